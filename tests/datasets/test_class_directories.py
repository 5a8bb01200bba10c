import contextlib
import os
import re

import pytest

from pyramatch import DataError, SettingError, load_dataset
from tests.datasets.builders import create_files, list_samples


def test_system_files_are_neither_classes_nor_images(tmp_path):
    create_files(tmp_path, "b/1.JPG", "ä/deep/2.png", "b/._1.jpg", "b/Thumbs.db", ".DS_Store")
    create_files(tmp_path, "__MACOSX/b/1.jpg", "b/.ipynb_checkpoints/1.jpg", ".git/x.png", "a.txt")
    assert list_samples(tmp_path) == {"b/1.JPG": "b", "ä/deep/2.png": "ä"}


def test_order_is_independent_of_file_system(tmp_path, monkeypatch):
    create_files(tmp_path, "b/2.png", "a/9.png", "a b/1.png", "b/1.png", "a/3.png")
    expected = load_dataset(tmp_path).paths
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: contextlib.nullcontext([*scandir(path)][::-1]))
    assert expected == sorted(expected)
    assert load_dataset(str(tmp_path)).paths == expected


def test_links_are_followed_except_for_cycles(tmp_path):
    create_files(tmp_path, "data/a/1.png", "elsewhere/2.png")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/itself").symlink_to(tmp_path / "data")
    (tmp_path / "data/a/self_link").symlink_to(tmp_path / "data/a/self_link")
    with pytest.warns(UserWarning, match="itself, which has no images"):
        assert list_samples(tmp_path / "data") == {"a/1.png": "a", "b/2.png": "b"}


@pytest.mark.parametrize(
    ("train", "validation", "test"),
    [
        ("Train", "val", "test"),
        ("training_set", "dev", "test_set"),
        ("TrainSet", "validation data", "testset"),
        ("train2017", "val2017", "test2017"),
        ("train", "valid", "hold-out"),
        ("1_training", "2_validation", "3_evaluation"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
        ("train/train", "val/val", "test/test"),
        ("train/images", "val/images", "test/images"),
        ("train/pets", "val/pets", "test/pets"),
        ("archive/cars_train", "archive/val", "archive/cars_test"),
        ("train_augmented", "val", "final_test"),
        ("train_data/train", "train_data/val", "train_data/test"),
    ],
)
def test_split_directories_are_not_classes(tmp_path, train, validation, test):
    expected = {
        f"{directory}/{label}/1.png": f"{label} (test)" if directory == test else label
        for directory in (train, validation, test)
        for label in ("cat", "dog")
    }
    assert list_samples(create_files(tmp_path, *expected)) == expected
    assert "train 2, validation 2 (trained on), test 2" in load_dataset(tmp_path).summary


@pytest.mark.parametrize(
    "expected",
    [
        {"bus/1.png": "bus", "train/steam/2.png": "train"},
        {"bus/1.png": "bus", "train/2.png": "train", "test/3.png": "test"},
        {"bus/1.png": "bus", "car/1.png": "car", "train/x/2.png": "train", "test/3.png": "test"},
        {"control/1.png": "control", "test/2.png": "test"},
        {"valid/1.png": "valid", "invalid/2.png": "invalid"},
        {"test1/1.png": "test1", "test2/2.png": "test2"},
        {"train_station/1.png": "train_station", "test_tube/2.png": "test_tube"},
        {
            "train/train/1.png": "train",
            "train/bus/2.png": "bus",
            "test/train/3.png": "train (test)",
        },
        {"cat/train/1.png": "cat", "cat/test/2.png": "cat (test)", "dog/3.png": "dog"},
        {"cat/1.png": "cat", "dog/2.png": "dog", "test/cat/3.png": "cat (test)"},
        {"cat/unsorted/1.png": "cat", "dog/test/2.png": "dog"},
        {"train/a/1.png": "a", "train/A/2.png": "A", "test/A/3.png": "A (test)"},
        {"train/big ant/1.png": "big ant", "train/b/2.png": "b", "val/Big_Ant/3.png": "big ant"},
        {"train/caf\u00e9/1.png": "caf\u00e9", "test/cafe\u0301/2.png": "caf\u00e9 (test)"},
        {"export/2024/a/day 1/1.png": "a", "export/2024/a/2.png": "a", "export/2024/b/3.png": "b"},
        {"test_data/a/1.png": "a", "test_data/b/2.png": "b"},
    ],
    ids=lambda expected: " ".join(expected),
)
def test_classes_and_splits_are_distinguished(tmp_path, expected):
    assert list_samples(create_files(tmp_path, *expected)) == expected


@pytest.mark.parametrize(
    ("prefix", "unlabeled"),
    [
        ("", "x.png"),
        ("", "unlabelled/x.png"),
        ("", "to_predict/x.png"),
        ("", "test_images/x.png"),
        ("train/", "test/x.png"),
        ("train/", "test1/test1/x.png"),
        ("train/", "test/unknown/x.png"),
        ("train/", "single_prediction/x.png"),
        ("train/", "samples/x.png"),
        ("train/", "train/Unlabeled/x.png"),
        ("seg_train/seg_train/", "seg_pred/seg_pred/x.png"),
    ],
)
def test_unlabeled_images_are_omitted_with_warning(tmp_path, prefix, unlabeled):
    expected = {f"{prefix}a/1.png": "a", f"{prefix}b/2.png": "b"}
    with pytest.warns(UserWarning, match=r"omitted 1 image.* no class directory.*x\.png"):
        assert list_samples(create_files(tmp_path, *expected, unlabeled)) == expected


def test_directory_without_images_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="c, which has no images"):
        dataset = load_dataset(create_files(tmp_path, "a/1.png", "b/2.png", "c/x.doc"))
    assert "c, which has no images" in dataset.summary


@pytest.mark.parametrize(
    "paths",
    [
        ["1.png", "2.png"],
        ["images/1.png", "images/2.png"],
        ["images_001/1.png", "images_002/2.png"],
        ["train/cat.1.png", "train/dog.1.png", "test1/1.png"],
        ["train/1.png", "valid/2.png", "test/3.png", "figures/4.png"],
        ["train_images/1.png", "test_images/2.png", "figures/4.png"],
        ["cat_train/1.png", "cat_test/2.png", "dog_train/3.png", "dog_test/4.png"],
    ],
)
def test_missing_class_directories_are_an_error(tmp_path, paths):
    with pytest.raises(DataError, match=r"no images in class directories.*--label-pattern"):
        load_dataset(create_files(tmp_path, *paths))


def test_error_for_ambiguous_splits_names_both_options(tmp_path):
    names = ("train", "test", "bus", "car")
    create_files(tmp_path, *(f"{name}/{time}/1.png" for name in names for time in ("day", "night")))
    with pytest.raises(DataError, match=r"can be splits, or classes.*--exclude.*--label-pattern"):
        load_dataset(tmp_path)
    assert set(list_samples(tmp_path, label_pattern="^([^/]+)/").values()) == set(names)
    labels = set(list_samples(tmp_path, exclude=["bus", "car"]).values())
    assert labels == {"day", "night", "day (test)", "night (test)"}


def test_nested_duplicate_of_archive_is_not_a_class(tmp_path):
    create_files(tmp_path, "a/1.png", "b/2.png", "cells/a/1.png", "cells/b/2.png")
    with pytest.warns(UserWarning, match=r"omitted 2 image.*cells"):
        assert list_samples(tmp_path) == {"a/1.png": "a", "b/2.png": "b"}


@pytest.mark.parametrize("paths", [["external/a/3.png", "external/b/4.png"], ["external/3.png"]])
def test_unknown_directory_beside_train_is_an_error(tmp_path, paths):
    create_files(tmp_path, "train/a/1.png", "train/b/2.png", *paths)
    with pytest.raises(DataError, match=r"'train' can be splits, or classes like 'external'"):
        load_dataset(tmp_path)


def test_test_directory_alone_is_not_trained_on(tmp_path):
    create_files(tmp_path, "test/a/1.png", "test/b/2.png")
    with pytest.raises(DataError, match="the data has none"):
        load_dataset(tmp_path).get_training_subset()
    assert len(load_dataset(tmp_path, split_column="none").get_training_subset().paths) == 2


def test_unsupported_and_misnamed_images_are_listed(tmp_path):
    create_files(tmp_path, "a/shot.NEF", "a/scan.dcm", "a/phone.HEIC", "b/notes.md")
    (tmp_path / "b/download").write_bytes(b"\xff\xd8\xff\xe0")
    (tmp_path / "b/log").write_text("BMI of P1 and P2")
    (tmp_path / "b/gone.png").symlink_to("nowhere")
    names = [path.name for path in load_dataset(tmp_path).paths]
    assert names == ["phone.HEIC", "scan.dcm", "shot.NEF", "download", "gone.png"]


@pytest.mark.parametrize("pattern", [r"(cat|dog)\.", "^(cat|dog)", r"(\w+)/(?P<label>\w+)\.\d+\."])
def test_label_pattern_keeps_splits(tmp_path, pattern):
    expected = {"train/cat.1.png": "cat", "train/dog.1.png": "dog", "test/dog.2.png": "dog (test)"}
    with pytest.warns(UserWarning, match=r"1 image.* do not match the label pattern"):
        actual = list_samples(create_files(tmp_path, *expected, "x.png"), label_pattern=pattern)
    assert actual == expected


def test_group_pattern_assigns_groups_from_paths(tmp_path):
    create_files(tmp_path, "a/p1_1.png", "a/p2_1.png", "b/p1_2.png", "b/x.png", "b/y.png")
    with pytest.warns(UserWarning, match=r"2 image.* do not match the group pattern"):
        assert load_dataset(tmp_path, group_pattern=r"p\d+").groups.tolist() == [0, 1, 0, 3, 4]
    with pytest.raises(DataError, match=r"--group-pattern.* matches no path.*a/p1_1.png"):
        load_dataset(tmp_path, group_pattern="patient")


@pytest.mark.parametrize("pattern", ["old", "old/", "*_v0.png", "**/old/**", "a/old/*", "{}/a/old"])
def test_exclude_matches_at_any_depth(tmp_path, pattern):
    create_files(tmp_path, "a/1.png", "a/old/1_v0.png", "bold/2.png")
    actual = list_samples(tmp_path, exclude=pattern.format(tmp_path))
    assert actual == {"a/1.png": "a", "bold/2.png": "bold"}


def test_exclude_without_match_warns(tmp_path):
    with pytest.warns(UserWarning, match="'x' matches no file"):
        load_dataset(create_files(tmp_path, "a/1.png", "b/2.png"), exclude="x")


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"label_pattern": "("}, SettingError, "--label-pattern.*regular expression"),
        ({"encoding": "hex"}, SettingError, "--encoding.*'hex'"),
        ({"label_separator": ""}, SettingError, "--label-separator"),
        ({"label_column": "x", "label_pattern": "x"}, SettingError, "not both"),
        ({"group_column": "x"}, DataError, "--group-column.* needs a label file"),
        ({"image_directory": "absent"}, DataError, "--image-directory.* not a directory"),
        ({"exclude": "*.png"}, DataError, "omits all images"),
    ],
)
def test_invalid_option_raises(tmp_path, options, error_type, message):
    with pytest.raises(error_type, match=message):
        load_dataset(create_files(tmp_path, "a/1.png", "b/2.png"), **options)


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz", "DATA.7Z"])
def test_archive_must_be_extracted(tmp_path, name):
    for path in (create_files(tmp_path, name), tmp_path / name):
        with pytest.raises(DataError, match=r"archive.*extract it"):
            load_dataset(path)


@pytest.mark.parametrize("sibling", ["originals/originals/cat/9.png", "test/test/9.png"])
def test_dataset_with_splits_beside_another_directory_is_not_a_class(tmp_path, sibling):
    paths = [f"pets/pets/{split}/{label}/1.png" for split in ("train", "val") for label in "ab"]
    create_files(tmp_path, *paths, sibling)
    with pytest.raises(DataError, match=r"'a', 'b' within 'train', 'val'.*pets.pets as DATA"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("prefix", ["fold_", "Split ", "part"])
def test_numbered_folds_are_not_classes(tmp_path, prefix):
    expected = {f"{prefix}{index}/{label}/1.png": label for index in range(3) for label in "ab"}
    create_files(tmp_path, *expected)
    pattern = "^[^/]+/([^/]+)/"
    with pytest.raises(DataError, match=re.escape(pattern)):
        load_dataset(tmp_path)
    assert list_samples(tmp_path, label_pattern=pattern) == expected
