"""Flowers-17 and MIT-8, whose archives have all images in one directory."""

import re
from collections.abc import Sequence
from pathlib import Path

from pyramatch.datasets.samples import ReadLog, Sample

# The archive numbers its images in this order, and names no class.
_FLOWER_CLASSES = (
    *("daffodil", "snowdrop", "lily_of_the_valley", "bluebell", "crocus", "iris", "tiger_lily"),
    *("tulip", "fritillary", "sunflower", "daisy", "coltsfoot", "dandelion", "cowslip"),
    *("buttercup", "windflower", "pansy"),
)
_FLOWERS_PER_CLASS = 80
_MIT_PREFIX = re.compile(
    "(coast|forest|highway|insidecity|mountain|opencountry|street|tallbuilding)_"
)


def read_flat_benchmark(root: Path, images: Sequence[str], log: ReadLog) -> list[Sample] | None:
    """Return the samples of `images`, which are relative to `root`, or None for other data."""
    directories = {path.rpartition("/")[0] for path in images}
    if len(directories) != 1:
        return None
    names = [path.rpartition("/")[2] for path in images]
    if labels := _get_flower_labels((root / directories.pop()).absolute(), names):
        log.layout = "Flowers-17, with classes from the image numbers"
    elif labels := _get_mit_labels(names):
        log.layout = "MIT-8, with classes from the file names"
    else:
        return None
    return [Sample(path, label) for path, label in zip(images, labels, strict=True)]


def _get_flower_labels(directory: Path, names: Sequence[str]) -> list[str] | None:
    label_by_name = {
        f"image_{index + 1:04}.jpg": _FLOWER_CLASSES[index // _FLOWERS_PER_CLASS]
        for index in range(len(_FLOWER_CLASSES) * _FLOWERS_PER_CLASS)
    }
    # Other images can have such names, so an incomplete dataset needs more evidence.
    is_archive_directory = directory.name == "jpg" and (
        (directory / "files.txt").exists() or "flower" in directory.parent.name.lower()
    )
    is_complete = len(names) == len(label_by_name)
    if label_by_name.keys() >= set(names) and (is_archive_directory or is_complete):
        return [label_by_name[name] for name in names]
    return None


def _get_mit_labels(names: Sequence[str]) -> list[str] | None:
    labels = [match[1] for name in names if (match := _MIT_PREFIX.match(name))]
    return labels if len(labels) == len(names) and len(set(labels)) > 1 else None
