"""One pass over the data before training, which removes unusable images and finds duplicates."""

import logging
import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import ImageConfig
from pyramatch.errors import PACKAGE_PREFIXES, DataError, ImageError
from pyramatch.features.cache import Cache
from pyramatch.features.loader import ImageLoader
from pyramatch.features.scan import scan_images
from pyramatch.training.context import TrainingData

_logger = logging.getLogger(__name__)

_MAX_LOGGED_CONFLICT_COUNT = 10
# Photographs lose little if they are downscaled by less than this factor.
_NOTABLE_DOWNSCALING = 3


class Screening(NamedTuple):
    """The usable images of some input, and what is wrong with the input."""

    #: It has metadata, exact duplicates share a group, and every class has an image.
    data: TrainingData
    #: The index in the input of each image of `data`.
    indices: Array
    #: Why each other image is unusable, by its index in the input.
    errors: dict[int, ImageError]
    #: For each set of duplicates with different labels, their indices in `data`.
    conflicts: list[list[int]]


def screen_images(
    data: TrainingData, loader: ImageLoader, n_jobs: int | None, cache: Cache, *, strict: bool
) -> Screening:
    """Return the images of `data` that `loader` can use, and warn of each of the others.

    With `strict`, the first unusable image raises `ImageError`. Label conflicts are logged.
    """
    screening = _remove_unusable(data, loader, n_jobs, cache, strict=strict)
    _log_conflicts(screening)
    return screening


def screen_and_run[Result](
    data: TrainingData,
    loader: ImageLoader,
    n_jobs: int | None,
    cache: Cache,
    action: Callable[[Screening], Result],
    *,
    strict: bool,
) -> Result:
    """Return the result of `action` for the `screen_images` of `data`.

    If a file becomes unreadable during `action`, that restarts without the file, unless `strict`.
    """
    screening = screen_images(data, loader, n_jobs, cache, strict=strict)
    while True:
        try:
            return action(screening)
        except ImageError:
            if strict:
                raise
            repeated = _remove_unusable(screening.data, loader, n_jobs, cache, strict=False)
            if not repeated.errors:
                raise
            new_errors = {int(screening.indices[i]): error for i, error in repeated.errors.items()}
            screening = repeated._replace(
                indices=screening.indices[repeated.indices], errors=screening.errors | new_errors
            )


def log_lost_detail(metadata: Array, method: str, config: ImageConfig) -> None:
    """Log a warning if `method` downscales most of the images in `metadata` by a large factor."""
    side = int(np.median(metadata["side"]))
    if side >= _NOTABLE_DOWNSCALING * config.max_side and config.detail_side is None:
        _logger.warning(
            "%s downscales these images from about %d to %d pixels; if fine detail matters, use "
            "the method auto, which also reads them at full size",
            method,
            side,
            config.max_side,
        )


def _remove_unusable(
    data: TrainingData, loader: ImageLoader, n_jobs: int | None, cache: Cache, *, strict: bool
) -> Screening:
    metadata, errors = scan_images(data.images, loader, n_jobs, cache, strict=strict)
    for error in errors.values():
        warnings.warn(str(error), skip_file_prefixes=PACKAGE_PREFIXES)
    indices = np.delete(np.arange(len(data.images)), list(errors))
    if len(indices) == 0:
        raise DataError("no image could be read")
    usable = data.subset(indices)._replace(metadata=metadata)
    if not usable.labels:
        return Screening(usable, indices, errors, [])
    labels = usable.labels.drop_empty_classes().grouped_by(metadata["content_hash"])
    conflicts = _find_conflicts(metadata["content_hash"], labels.targets)
    return Screening(usable._replace(labels=labels), indices, errors, conflicts)


def _find_conflicts(content_hashes: Array, targets: Array) -> list[list[int]]:
    """Return the sets of indices that have equal `content_hashes` and different `targets`."""
    duplicates: dict[int, list[int]] = {}
    for index, content_hash in enumerate(content_hashes.tolist()):
        duplicates.setdefault(content_hash, []).append(index)
    return [
        indices
        for indices in duplicates.values()
        if len(indices) > 1 and (targets[indices] != targets[indices[0]]).any()
    ]


def _log_conflicts(screening: Screening) -> None:
    def describe_image(index: int) -> str:
        source = screening.data.images[index]
        is_path = isinstance(source, str | os.PathLike)
        name = str(source) if is_path else f"image {screening.indices[index]}"
        labels = screening.data.get_labels()
        if labels.is_multilabel:
            return name
        return f"{name} as {str(labels.classes[labels.targets[index]])!r}"

    for indices in screening.conflicts[:_MAX_LOGGED_CONFLICT_COUNT]:
        descriptions = ", ".join(map(describe_image, indices))
        _logger.warning("duplicate images have different labels: %s", descriptions)
    if (unlogged_count := len(screening.conflicts) - _MAX_LOGGED_CONFLICT_COUNT) > 0:
        _logger.warning("%d more sets of duplicates have different labels", unlogged_count)
