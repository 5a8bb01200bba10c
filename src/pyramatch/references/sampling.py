"""Sampling of reference sets from labeled images."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pyramatch._runtime.arrays import check_counts
from pyramatch._runtime.seeds import RandomState, resolve_seed
from pyramatch.datasets.dataset import Dataset
from pyramatch.datasets.targets import PRESENT, Labels, check_class_limit
from pyramatch.datasets.validation import validate_images, validate_labels
from pyramatch.errors import PACKAGE_PREFIXES, DataError
from pyramatch.images.load import ImageSource
from pyramatch.images.perceptual_hash import (
    HASH_LENGTH,
    compute_perceptual_hashes,
    find_duplicate_pairs,
)
from pyramatch.references.reference_set import ReferenceSet, embed_images

type ImagesByClass = dict[str, list[ImageSource]]


def sample_references(
    images: Iterable[ImageSource],
    labels: Any,
    *,
    per_class: int = 30,
    max_side: int = 300,
    random_state: RandomState = 0,
    n_jobs: int | None = -1,
) -> ReferenceSet:
    """Draw a reference set without duplicates from labeled images.

    Parameters
    ----------
    images : iterable of n images
        In any form that `ImageClassifier.fit` accepts.
    labels : array-like of length n
        Their labels. An image with several labels is a candidate for each.
    per_class : int, default=30
        The number of images of each class. A class with fewer gives all, and a warning.
    max_side : int, default=300
        Larger images are downscaled to this longest side.
    random_state : int, RandomState, Generator or None, default=0
        The seed of the draw.
    n_jobs : int or None, default=-1
        The number of threads. -1 means all cores, and None means 1.

    Returns
    -------
    ReferenceSet
    """
    check_counts(per_class=per_class, max_side=max_side)
    sources = validate_images(images)
    images_by_class = group_images_by_class(sources, validate_labels(labels, len(sources)))
    references = draw_references(images_by_class, per_class, resolve_seed(random_state), n_jobs)
    return embed_images(references, max_side, n_jobs)


def group_images_by_class(images: Sequence[ImageSource], labels: Labels) -> ImagesByClass:
    """Return `images` by class name. An image with several `labels` is listed under each."""
    return {
        str(name): [images[index] for index in np.flatnonzero(indicators == PRESENT).tolist()]
        for name, indicators in zip(labels.classes.tolist(), labels.indicator_matrix.T, strict=True)
    }


def group_datasets_by_class(datasets: Mapping[str, Dataset]) -> ImagesByClass:
    """Return the images outside the test splits of `datasets`, under names such as scenes/coast.

    The classes of a data set whose name is empty have no prefix.
    """
    images_by_class = {}
    for name, dataset in datasets.items():
        subset = dataset.subset(~dataset.is_test)
        for label, images in group_images_by_class(subset.paths, subset.encode_labels()).items():
            images_by_class[f"{name}/{label}" if name else label] = images
    return images_by_class


def check_reference_classes(images_by_class: ImagesByClass) -> None:
    """Raise `DataError` if `images_by_class` has fewer than two classes, or too many."""
    check_class_limit(len(images_by_class))
    if len(images_by_class) < 2:
        raise DataError(
            f"a reference set needs two classes or more; the data has {list(images_by_class)}"
        )


def draw_references(
    images_by_class: ImagesByClass, per_class: int, seed: int, n_jobs: int | None
) -> ReferenceSet:
    """Return up to `per_class` random images of each class, none of which duplicates another."""
    check_reference_classes(images_by_class)
    rng = np.random.default_rng(seed)
    # Small classes draw first, because one image can have several labels.
    by_size = sorted(images_by_class.items(), key=lambda item: (len(item[1]), item[0]))
    queues = {name: [pool[i] for i in rng.permutation(len(pool))] for name, pool in by_size}
    missing_counts = dict.fromkeys(queues, per_class)
    images: list[ImageSource] = []
    names: list[str] = []
    hashes = np.empty((0, HASH_LENGTH), np.float16)
    while candidates := [
        (name, queue.pop())
        for name, queue in queues.items()
        for _ in range(min(missing_counts[name], len(queue)))
    ]:
        new_hashes = compute_perceptual_hashes([image for _, image in candidates], n_jobs)
        rows, columns = find_duplicate_pairs(new_hashes, np.concatenate([hashes, new_hashes]))
        repeated = rows[columns < len(hashes) + rows]
        accepted = np.setdiff1d(np.arange(len(candidates)), repeated)
        hashes = np.concatenate([hashes, new_hashes[accepted]])
        for name, image in (candidates[index] for index in accepted):
            images.append(image)
            names.append(name)
            missing_counts[name] -= 1
    if len(set(names)) < 2:
        raise DataError(
            "a reference set needs distinct images of two classes or more; "
            f"without duplicates, the data has {sorted(set(names))}"
        )
    if incomplete := sorted(name for name, count in missing_counts.items() if count):
        warnings.warn(
            f"{len(incomplete)} class(es) have fewer than {per_class} distinct images; "
            f"{incomplete[0]!r} has {per_class - missing_counts[incomplete[0]]}",
            skip_file_prefixes=PACKAGE_PREFIXES,
        )
    return ReferenceSet(images, Labels.from_values(np.array(names)), hashes)
