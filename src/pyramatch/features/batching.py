"""Feature extraction for many images: in parallel, in batches and through the cache."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import batch_with_timeout
from pyramatch._runtime.progress import track_progress
from pyramatch.descriptors.image_view import LoadedImage
from pyramatch.errors import ImageError, raise_if_error
from pyramatch.features.batch_map import ImageTask, map_image_tasks
from pyramatch.features.cache import NO_CACHE, Cache
from pyramatch.features.extractor import FeatureExtractor
from pyramatch.features.views import get_task_size
from pyramatch.images.color import to_grayscale
from pyramatch.images.load import ImageSource
from pyramatch.images.perceptual_hash import compute_perceptual_hash
from pyramatch.pooling.pyramid import Features, stack_features

_MAX_BATCH_SIZE = 256
_MAX_BATCH_FEATURE_COUNT = 2**28


class _ImageFeatures(NamedTuple):
    parts: list[Array]
    perceptual_hash: Array | None


class FeatureBatch(NamedTuple):
    """Consecutive images, of which n are usable."""

    #: The features of the n images. The list is empty if n is 0.
    features: Features
    #: Their perceptual hashes, if those were requested.
    perceptual_hashes: list[Array]
    #: For every image, why it is unusable, or None.
    errors: list[ImageError | None]

    def insert_errors(self, rows: Iterable[Array]) -> list[Array | ImageError]:
        """Return for every image its error, or else the next of the n `rows`."""
        remaining_rows = iter(rows)
        return [error or next(remaining_rows) for error in self.errors]

    def get_features(self) -> Features:
        """Return `features`, or raise the first of the `errors`."""
        for error in self.errors:
            raise_if_error(error)
        return self.features


def get_batch_size(extractor: FeatureExtractor) -> int:
    """Return the number of images whose features are held in memory together."""
    count = _MAX_BATCH_FEATURE_COUNT // extractor.kernel.feature_count
    return int(np.clip(count, 1, _MAX_BATCH_SIZE))


def extract_features(
    extractor: FeatureExtractor,
    images: Sequence[ImageSource],
    n_jobs: int | None,
    cache: Cache = NO_CACHE,
) -> Features:
    """Return the features of one or more `images`. An unusable one raises `ImageError`."""
    results = _iterate_image_features(extractor, images, n_jobs, cache, with_hashes=False)
    return stack_features((raise_if_error(result).parts for result in results), len(images))


def iterate_feature_batches(
    extractor: FeatureExtractor,
    images: Sequence[ImageSource],
    n_jobs: int | None,
    cache: Cache = NO_CACHE,
    *,
    timeout: float = math.inf,
    batch_size: int | None = None,
    with_hashes: bool = False,
) -> Iterator[FeatureBatch]:
    """Yield the features of `images` in batches of `batch_size`, by default `get_batch_size`.

    A batch is yielded early after `timeout` seconds, which doubles with each batch. `with_hashes`
    adds the perceptual hashes, which saves decoding the images again.
    """
    results = _iterate_image_features(extractor, images, n_jobs, cache, with_hashes=with_hashes)
    for batch in batch_with_timeout(results, batch_size or get_batch_size(extractor), timeout):
        usable = [result for result in batch if isinstance(result, _ImageFeatures)]
        yield FeatureBatch(
            stack_features((result.parts for result in usable), len(usable)),
            [result.perceptual_hash for result in usable if result.perceptual_hash is not None],
            [result if isinstance(result, ImageError) else None for result in batch],
        )


def _iterate_image_features(
    extractor: FeatureExtractor,
    images: Sequence[ImageSource],
    n_jobs: int | None,
    cache: Cache,
    *,
    with_hashes: bool,
) -> Iterator[_ImageFeatures | ImageError]:
    extract = functools.partial(_extract_task, extractor, cache, with_hashes)
    results = map_image_tasks(extract, images, get_task_size(extractor.config), n_jobs)
    return track_progress(results, len(images), "Encoding images")


def _extract_task(
    extractor: FeatureExtractor, cache: Cache, with_hashes: bool, task: ImageTask
) -> list[_ImageFeatures | ImageError]:
    """Return the features of the images of `task`, computing only the uncached resolutions."""
    part_count = len(extractor.kernel.parts)
    entries = {
        index: cache.features.get_entry([extractor.cache_key], [source])
        for index, source in task.items()
    }
    uncached: dict[int, LoadedImage] = {}
    hashes: dict[int, Array] = {}
    errors: dict[int, ImageError] = {}
    for index, source in task.items():
        is_cached = len(entries[index].arrays) >= part_count
        if is_cached and not with_hashes:
            continue
        try:
            image = extractor.loader.load(source, index, cache.images)
        except ImageError as error:
            errors[index] = error
            continue
        if with_hashes:
            hashes[index] = compute_perceptual_hash(to_grayscale(image.pixels))
        if not is_cached:
            uncached[index] = image

    if uncached:
        first_part = min(len(entries[index].arrays) for index in uncached)
        first_resolution = extractor.kernel.parts[first_part].resolution
        results = extractor.extract(list(uncached.values()), first_resolution)
        for index, result in zip(uncached, results, strict=True):
            entries[index].extend(result.parts[len(entries[index].arrays) - first_part :])
    return [
        errors.get(index) or _ImageFeatures(entries[index].arrays[:part_count], hashes.get(index))
        for index in task
    ]
