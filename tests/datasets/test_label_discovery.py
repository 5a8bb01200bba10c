"""Directories whose labels are in files: Roboflow, Hugging Face, Kaggle."""

import pytest

from pyramatch import DataError, load_dataset
from tests.datasets.builders import create_files, list_samples, write_file

KAGGLE = {"train/a.jpg": "cat", "train/b.jpg": "dog"}
CLASSES = {"cat/a.jpg": "cat", "cat/b.jpg": "cat", "dog/c.jpg": "dog"}

# name: (label files, expected samples, unlabeled images)
LAYOUTS = {
    "Roboflow CSV": (
        {
            "train/_classes.csv": "filename, case, target\na.jpg, 1, 0\nb.jpg, 0, 1\n",
            "valid/_classes.csv": "filename, target\na.jpg, 1\n",
            "test/_classes.csv": "filename, case, target\na.jpg, 1, 0\n",
            "README.roboflow.txt": "Exported",
        },
        {
            "train/a.jpg": "case",
            "train/b.jpg": "target",
            "valid/a.jpg": "target",
            "test/a.jpg": "case (test)",
        },
        [],
    ),
    "Hugging Face, flat": (
        {"metadata.csv": "file_name,label\na.jpg,cat\nb.jpg,dog\n"},
        {"a.jpg": "cat", "b.jpg": "dog"},
        [],
    ),
    "Hugging Face, a file per split": (
        {
            "data/train/metadata.jsonl": '{"file_name": "a.jpg", "label": 0, "text": "A cat"}\n',
            "data/test/metadata.jsonl": '{"file_name": "a.jpg", "label": 1, "text": "A dog"}\n',
        },
        {"data/train/a.jpg": "0", "data/test/a.jpg": "1 (test)"},
        [],
    ),
    "Hugging Face, one file above the splits": (
        {"metadata.csv": "file_name,label\ntrain/a.jpg,cat\ntest/a.jpg,dog\n"},
        {"train/a.jpg": "cat", "test/a.jpg": "dog (test)"},
        [],
    ),
    "Hugging Face, labels override directories": (
        {"metadata.csv": "file_name,label\nx/a.jpg,cat\nx/b.jpg,dog\ny/c.jpg,dog\n"},
        {"x/a.jpg": "cat", "x/b.jpg": "dog", "y/c.jpg": "dog"},
        [],
    ),
    "Hugging Face, captions": (
        {"metadata.csv": "file_name,text\ncat/a.jpg,One\ncat/b.jpg,Two\ndog/c.jpg,Three\n"},
        CLASSES,
        [],
    ),
    "Kaggle": (
        {
            "labels.csv": "id,breed\na,cat\nb,dog\n",
            "sample_submission.csv": "id,breed\nc,cat\nd,cat\n",
        },
        KAGGLE,
        ["test/c.jpg", "test/d.jpg"],
    ),
    "Kaggle, test ids repeat training ids": (
        {"train.csv": "id,label\na,cat\nb,dog\n", "test.csv": "id\na\nb\n"},
        KAGGLE,
        ["test/a.jpg", "test/b.jpg"],
    ),
    "Kaggle, repeated ids and no split in the file name": (
        {"labels.csv": "id,label\na,cat\nb,dog\n"},
        KAGGLE,
        ["test/a.jpg", "test/b.jpg"],
    ),
    "Kaggle, test.csv with another column": (
        {"train.csv": "image,sex,target\na,f,cat\nb,m,dog\n", "test.csv": "image,sex\nc,f\n"},
        KAGGLE,
        ["test/c.jpg"],
    ),
    "Kaggle, labeled test.csv": (
        {"Training_set.csv": "a.jpg,cat\nb.jpg,dog\n", "Testing_set.csv": "c.jpg,cat\n"},
        {"images/a.jpg": "cat", "images/b.jpg": "dog", "images/c.jpg": "cat (test)"},
        [],
    ),
    "Kaggle, images in shards": (
        {"meta/table.csv": "image_id,diagnosis\na,cat\nb,dog\n"},
        {"HAM_images_part_1/a.jpg": "cat", "HAM_images_part_2/b.jpg": "dog"},
        [],
    ),
    "Kaggle, doubly nested": (
        {"train.csv": "id,has_cactus\na.jpg,1\nb.jpg,0\n"},
        {"train/train/a.jpg": "1", "train/train/b.jpg": "0"},
        ["test/test/c.jpg"],
    ),
    "lists of Caffe": (
        {"train.txt": "a.jpg 0\nb.jpg 1\n", "test.txt": "c.jpg 1\n"},
        {"images/a.jpg": "0", "images/b.jpg": "1", "images/c.jpg": "1 (test)"},
        [],
    ),
    "class directories and labels for a flat test split": (
        {"test.csv": "file,label\nc.jpg,dog\n"},
        {"train/cat/a.jpg": "cat", "train/dog/b.jpg": "dog", "test/c.jpg": "dog (test)"},
        [],
    ),
    "class directories and unrelated tables": (
        {
            "notes.csv": "date,note\n2024,x\n",
            "sizes.csv": "file,width,height\ncat/a.jpg,3,4\n",
            "out.csv": "path,label,probability\ncat/a.jpg,dog,0.6\n",
            "broken.xlsx": "x",
            "cat/a.csv": "file,label\na.jpg,x\n",
        },
        CLASSES,
        [],
    ),
    "class directories and class numbers": (
        {"labels.csv": "file,label\ncat/a.jpg,0\ndog/c.jpg,1\n"},
        CLASSES,
        [],
    ),
    "class directories and a split file": (
        {"split.csv": "file,split\na.jpg,train\nb.jpg,test\nc.jpg,train\n"},
        CLASSES | {"cat/b.jpg": "cat (test)"},
        [],
    ),
}


def write_layout(root, files, images):
    for name, content in files.items():
        write_file(root / name, content)
    return create_files(root, *images)


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_is_read_without_options(tmp_path, name):
    files, expected, unlabeled_images = LAYOUTS[name]
    assert list_samples(write_layout(tmp_path, files, [*expected, *unlabeled_images])) == expected


def test_summary_names_file_columns_and_unlabeled_images(tmp_path):
    files, expected, unlabeled_images = LAYOUTS["Kaggle"]
    dataset = load_dataset(write_layout(tmp_path, files, [*expected, *unlabeled_images]))
    assert dataset.summary.splitlines() == [
        f"Read 2 images from {tmp_path}",
        "  layout   label file 'labels.csv'",
        "  columns  path 'id'; label 'breed'",
        "  splits   none",
        "  classes  2: cat (1), dog (1)",
        "  groups   none",
        "  omitted  2 image(s) without a label, such as test/c.jpg",
    ]


@pytest.mark.parametrize(
    "table",
    [
        "file,patient\na.jpg,1\nb.jpg,2\nc.jpg,1\n",
        "file,label,patient\na.jpg,cat,1\nb.jpg,cat,2\nc.jpg,dog,1\n",
    ],
)
def test_table_adds_groups_to_class_directories(tmp_path, table):
    dataset = load_dataset(write_layout(tmp_path, {"info.csv": table}, CLASSES))
    assert dataset.labels.tolist() == ["cat", "cat", "dog"]
    assert dataset.groups.tolist() == [0, 1, 0]


def test_roboflow_unlabeled_column_is_not_a_class(tmp_path):
    table = "filename,Unlabeled,cat,dog\na.jpg,0,1,0\nb.jpg,0,0,1\nc.jpg,1,0,0\n"
    write_layout(tmp_path, {"train/_classes.csv": table}, [*KAGGLE, "train/c.jpg"])
    with pytest.warns(UserWarning, match=r"1 row.* no label.* line 4"):
        assert list_samples(tmp_path) == KAGGLE


@pytest.mark.parametrize(
    ("files", "images", "message", "options", "labels"),
    [
        (
            {"labels.csv": "file,label\na.jpg,x\nb.jpg,y\nc.jpg,y\n"},
            CLASSES,
            "disagrees with the class directories.*as DATA.*--exclude",
            {"exclude": "labels.csv"},
            "cat cat dog",
        ),
        (
            {"table.csv": "image_id,dx,age\na,x,5\nb,y,6\n"},
            ["skin_images_1/a.jpg", "skin_images_2/b.jpg"],
            "no label column among 'image_id', 'dx', 'age'.*--label-column",
            {"label_column": "dx"},
            "x y",
        ),
        (
            {"v1.csv": "id,label\na,x\nb,y\n", "v2.csv": "id,label\na,y\nb,x\n"},
            KAGGLE,
            "several label files.*'v1.csv', 'v2.csv'.*--exclude",
            {"exclude": "v1.csv"},
            "y x",
        ),
        (
            {"train.csv": "id,label\na,x\n", "external.csv": "id,label\nb,y\n"},
            KAGGLE,
            "several label files",
            {"exclude": "external.csv"},
            "x",
        ),
        (
            {"train/metadata.csv": "id,label\na,x\n", "ext/metadata.csv": "id,label\nb,y\n"},
            ["train/a.jpg", "ext/b.jpg"],
            "ext/metadata.csv is not named after a split.*--split-column",
            {"split_column": "none"},
            "y x",
        ),
        (
            {"labels.csv": "id,label\na,x\nb,y\n"},
            ["jpeg/a.jpg", "jpeg/b.jpg", "small/a.jpg", "small/b.jpg"],
            "'a' can be any of 'jpeg/a.jpg', 'small/a.jpg'.*--image-directory",
            {"exclude": "small"},
            "x y",
        ),
        (
            {"labels.csv": "id,label\na,кот\nb,пёс\n".encode("cp1251")},
            KAGGLE,
            "labels.csv, line 2.*--encoding",
            {"encoding": "cp1251"},
            "кот пёс",
        ),
    ],
)
def test_ambiguity_is_resolved_by_named_option(tmp_path, files, images, message, options, labels):
    with pytest.raises(DataError, match=message):
        load_dataset(write_layout(tmp_path, files, images))
    assert load_dataset(tmp_path, **options).labels.tolist() == labels.split()


def test_unusable_table_is_named_in_error(tmp_path):
    write_layout(tmp_path, {"Labels.CSV": "id,label\nx,cat\n"}, ["images/1.png", "images/2.png"])
    with pytest.raises(DataError, match=r"none of the images in .*Labels\.CSV exists"):
        load_dataset(tmp_path)
