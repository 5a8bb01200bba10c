import pytest

from pyramatch import DataError, load_dataset

TRAIN_AND_VAL = {
    "cat_train": "001  1\n002 -1\n",
    "cat_val": "003  0\n",
    "train_train": "001  1\n002  0\n",
    "train_val": "003  1\n",
    "train": "001\n002\n",
    "cat_trainval": "001  1\n002 -1\n003  0\n",
}
TEST = {"cat_test": "004 1\n", "train_test": "004 -1\n"}


def write_devkit(root, lists, ids=("001", "002", "003")):
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "JPEGImages").mkdir()
    for name, text in lists.items():
        content = text if isinstance(text, bytes) else text.encode()
        (root / f"ImageSets/Main/{name}.txt").write_bytes(content)
    for name in ids:
        (root / f"JPEGImages/{name}.jpg").touch()
    return root


def list_rows(root):
    dataset = load_dataset(root)
    assert dataset.classes.tolist() == ["cat", "train"]
    indicators = dataset.encode_labels().targets.tolist()
    rows = zip([path.stem for path in dataset.paths], indicators, dataset.is_test, strict=True)
    return dataset.test_split_name, list(rows)


EXPECTED = ("val", [("001", [1, 1], False), ("002", [-1, 0], False), ("003", [0, 1], True)])


@pytest.mark.parametrize("subdirectory", ["", "VOC2007", "VOCdevkit/VOC2007"])
def test_devkit_is_found_at_any_level_of_archive(tmp_path, subdirectory):
    write_devkit(tmp_path / subdirectory, TRAIN_AND_VAL)
    assert list_rows(tmp_path) == EXPECTED


def test_val_is_trained_on_if_test_images_exist(tmp_path):
    split_name, rows = list_rows(
        write_devkit(tmp_path, TRAIN_AND_VAL | TEST, ["001", "002", "003", "004"])
    )
    assert split_name == "test"
    assert rows[2:] == [("003", [0, 1], False), ("004", [1, -1], True)]


@pytest.mark.parametrize(
    ("test", "extra_ids"), [(TEST, []), ({"cat_test": "004 0\n"}, ["004"])], ids=["lists", "images"]
)
def test_incomplete_test_split_is_ignored(tmp_path, test, extra_ids):
    ids = ["001", "002", "003", *extra_ids]
    assert list_rows(write_devkit(tmp_path, TRAIN_AND_VAL | test, ids)) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff001 1\r\n002 -1",
        "\n 002\t-1 \n\n001 +1\n001 1\n",
        "001 1\r002 -1\r",
        "001\xa01\n002 -1",
    ],
)
def test_lists_tolerate_whitespace_and_line_ending_variants(tmp_path, text):
    lists = TRAIN_AND_VAL | {"cat_train": text, "._cat_train": b"\xff"}
    assert list_rows(write_devkit(tmp_path, lists)) == EXPECTED


def test_id_without_image_is_omitted_with_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"omitted 1 id.*002"):
        assert len(list_rows(write_devkit(tmp_path, TRAIN_AND_VAL, ["001", "003"]))[1]) == 2


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"cat_train": "001 1\n002 yes\n"}, r"cat_train.txt, line 2: expected .* not '002 yes'"),
        ({"cat_train": "001\n"}, "line 1: expected"),
        ({"cat_train": "001 1\n001 -1\n"}, "line 2: 001 has the value -1, but 1 on an earlier"),
        ({"cat_train": "é 1\n".encode("cp1252")}, "line 1.*--encoding"),
        ({"cat_train": "001 1\n", "cat_val": "001 1\n"}, "001 both for training and in val"),
        ({"cat_train": "009 1\n"}, "none of the listed images"),
        ({"cat_train": "001 1\n", "dog_train": ""}, "'dog' .* lack 001"),
        ({"cat_train": ""}, "no lists of labels"),
        ({"train": "001\n"}, "no lists of labels"),
    ],
)
def test_error_for_invalid_list_names_cause(tmp_path, lists, message):
    with pytest.raises(DataError, match=message):
        load_dataset(write_devkit(tmp_path, lists))


def test_two_years_are_ambiguous(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        write_devkit(tmp_path / year, TRAIN_AND_VAL)
    with pytest.raises(DataError, match="name one of them"):
        load_dataset(tmp_path)
