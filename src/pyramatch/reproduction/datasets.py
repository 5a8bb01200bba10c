"""The public data sets of the papers: their downloads, and their directories on disk."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyramatch.datasets.dataset import Dataset, load_dataset
from pyramatch.datasets.listing import find_images
from pyramatch.errors import PACKAGE_PREFIXES, DataError


class Benchmark(NamedTuple):
    """A data set as its authors publish it."""

    title: str
    image_count: int
    #: The directories that its archives create. They are accepted in addition to its own key.
    archive_directories: tuple[str, ...]
    #: The names and the URL of its archives.
    download: str


BENCHMARKS = {
    "caltech101": Benchmark(
        "Caltech-101",
        9144,
        ("caltech-101", "101_ObjectCategories"),
        "101_ObjectCategories.tar.gz, from inside caltech-101.zip at "
        "https://data.caltech.edu/records/mzrjq-6wc02",
    ),
    "caltech256": Benchmark(
        "Caltech-256",
        30_607,
        ("256_ObjectCategories",),
        "256_ObjectCategories.tar from https://data.caltech.edu/records/nyy15-4j048",
    ),
    "flowers17": Benchmark(
        "Flowers-17",
        1360,
        ("17flowers", "jpg"),
        "17flowers.tgz from https://www.robots.ox.ac.uk/~vgg/data/flowers/17/",
    ),
    "mit8": Benchmark(
        "MIT-8",
        2688,
        ("spatial_envelope_256x256_static_8outdoorcategories",),
        "spatial_envelope_256x256_static_8outdoorcategories.zip from "
        "https://people.csail.mit.edu/torralba/code/spatialenvelope/",
    ),
    "scene15": Benchmark(
        "Scene-15",
        4485,
        ("scene_categories",),
        "scene_categories.zip from http://www-cvr.ai.uiuc.edu/ponce_grp/data/",
    ),
    "voc2007": Benchmark(
        "VOC 2007",
        9963,
        ("VOCdevkit", "VOC2007"),
        "VOCtrainval_06-Nov-2007.tar and VOCtest_06-Nov-2007.tar from "
        "http://host.robots.ox.ac.uk/pascal/VOC/voc2007/",
    ),
}


def find_benchmark(name: str, data_directory: Path) -> Path | None:
    """Return the subdirectory of `data_directory` with the images of the benchmark `name`."""
    for directory_name in (name, *BENCHMARKS[name].archive_directories):
        directory = data_directory / directory_name
        if directory.is_dir() and any(find_images(directory)):
            return directory
    return None


def read_benchmark(name: str, data_directory: Path) -> Dataset:
    """Return the benchmark `name` from `data_directory`, and warn unless it has the right size."""
    benchmark = BENCHMARKS[name]
    if not (directory := find_benchmark(name, data_directory)):
        raise DataError(
            f"this table needs {benchmark.title}; "
            f"unpack {benchmark.download} into {data_directory / name}"
        )
    dataset = load_dataset(directory)
    if len(dataset.paths) != benchmark.image_count:
        warnings.warn(
            f"{directory} has {len(dataset.paths)} images, "
            f"and {benchmark.title} has {benchmark.image_count}",
            skip_file_prefixes=PACKAGE_PREFIXES,
        )
    if name == "voc2007":
        return dataset
    # Some mirrors are divided into train/ and test/, but the papers draw from all the images.
    return dataset._replace(is_test=np.zeros_like(dataset.is_test))
