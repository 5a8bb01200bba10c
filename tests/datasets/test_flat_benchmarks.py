from collections import Counter

import pytest

from pyramatch import DataError, load_dataset
from tests.datasets.builders import create_files

MIT_DIRECTORY = "spatial_envelope_256x256_static_8outdoorcategories"


def list_numbered_paths(directory, numbers):
    return [f"{directory}/image_{number:04}.jpg" for number in numbers]


def count_labels(root):
    return Counter(load_dataset(root).labels.tolist())


@pytest.mark.parametrize(
    "wrapper", ["101_ObjectCategories", "caltech-101/101_ObjectCategories", "scene_categories", "."]
)
def test_archive_wrapper_directory_is_skipped(tmp_path, wrapper):
    names = [
        *list_numbered_paths("ant", [1, 2]),
        *list_numbered_paths("BACKGROUND_Google", [1]),
        "BACKGROUND_Google/tmp",
    ]
    create_files(tmp_path / wrapper, *names, "ant/Thumbs.db")
    if wrapper != ".":
        create_files(tmp_path, "Annotations/ant/annotation_0001.mat", "__MACOSX/._a.jpg")
    assert count_labels(tmp_path) == {"ant": 2, "BACKGROUND_Google": 1}


def test_non_image_files_of_caltech_256_are_ignored(tmp_path):
    names = ["056.dog/056_0001.jpg", "198.spider/198_0001.jpg", "198.spider/RENAME2"]
    create_files(tmp_path / "256_ObjectCategories", *names)
    (tmp_path / "256_ObjectCategories/056.dog/greg/vision309").mkdir(parents=True)
    assert count_labels(tmp_path) == {"056.dog": 1, "198.spider": 1}


def test_class_named_like_a_wrapper_is_not_skipped(tmp_path):
    create_files(tmp_path, "scene_categories/x/a.jpg", "objects/b.jpg")
    assert count_labels(tmp_path) == {"scene_categories": 1, "objects": 1}


@pytest.mark.parametrize("directory", [".", "any"])
def test_complete_flowers_17_is_detected_in_any_directory(tmp_path, directory):
    dataset = load_dataset(create_files(tmp_path, *list_numbered_paths(directory, range(1, 1361))))
    assert list(Counter(dataset.labels.tolist()).values()) == [80] * 17
    boundary_labels = dataset.labels[[0, 79, 80, 1359]].tolist()
    assert boundary_labels == ["daffodil", "daffodil", "snowdrop", "pansy"]


def test_incomplete_flowers_17_needs_files_txt_or_parent_name(tmp_path):
    paths = list_numbered_paths("jpg", [1, 80, 81])
    with pytest.raises(DataError, match="no images in class directories"):
        load_dataset(create_files(tmp_path / "holiday", *paths) / "jpg")
    for root in (
        create_files(tmp_path / "a", *paths, "jpg/files.txt"),
        create_files(tmp_path / "flowers", *paths),
    ):
        for path in (root, root / "jpg"):
            assert count_labels(path) == {"daffodil": 2, "snowdrop": 1}


def test_flowers_102_is_not_flowers_17(tmp_path):
    with pytest.raises(DataError, match="no images in class directories"):
        load_dataset(create_files(tmp_path / "flowers/jpg", "image_00001.jpg", "image_00100.jpg"))


def test_mit_8_is_labeled_by_file_name_prefix(tmp_path):
    create_files(
        tmp_path / MIT_DIRECTORY,
        "coast_n203015.jpg",
        "coast_bea1.jpg",
        "insidecity_a_1.jpg",
        "Thumbs.db",
    )
    for path in (tmp_path, tmp_path / MIT_DIRECTORY):
        assert count_labels(path) == {"coast": 2, "insidecity": 1}
    with pytest.raises(DataError, match="no images in class directories"):
        load_dataset(create_files(tmp_path / MIT_DIRECTORY, "beach_1.jpg"))
