"""One pass over the images before training, to collect metadata and find unusable images."""

import functools
from collections.abc import Sequence

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.progress import track_progress
from pyramatch.errors import DataError, ImageError, raise_if_error
from pyramatch.features.batch_map import ImageTask, map_image_tasks
from pyramatch.features.cache import NO_CACHE, Cache
from pyramatch.features.loader import ImageLoader, create_unusable_error
from pyramatch.features.working_size import check_patch_fits, has_patch
from pyramatch.images.intensity import IntensityRanges
from pyramatch.images.load import ImageSource, add_index_to_error, get_source_name, read_raster
from pyramatch.images.metadata import METADATA_DTYPE, compute_metadata, list_statistics

# Small files decode faster than threads can exchange them one by one.
_MAX_TASK_SIZE = 8


def scan_images(
    images: Sequence[ImageSource],
    loader: ImageLoader,
    n_jobs: int | None,
    cache: Cache = NO_CACHE,
    *,
    strict: bool,
) -> tuple[Array, dict[int, ImageError]]:
    """Return the `METADATA_DTYPE` records of the usable `images`, and the others' errors by index.

    If `loader` is fitted, an image is usable if `loader` accepts it. Otherwise it is usable if a
    model that is fitted to `images` would accept it. With `strict`, the first error is raised.
    """
    task_size = min(_MAX_TASK_SIZE, 1 + len(images) // 256)
    scan = functools.partial(_scan_task, loader, cache)
    results = map_image_tasks(scan, images, task_size, n_jobs)
    metadata = np.zeros(len(images), METADATA_DTYPE)
    errors = {}
    for index, result in enumerate(track_progress(results, len(images), "Checking images")):
        if isinstance(result, ImageError) and not strict:
            errors[index] = result
        else:
            metadata[index] = raise_if_error(result)[0]

    decoded = [index for index in range(len(images)) if index not in errors]
    causes = _find_unusable([images[index] for index in decoded], metadata[decoded], loader)
    for row, cause in sorted(causes.items()):
        index = decoded[row]
        error = create_unusable_error(images[index], cause)
        errors[index] = add_index_to_error(error, images[index], index)
        if strict:
            raise errors[index]
    return np.delete(metadata, list(errors)), dict(sorted(errors.items()))


def _scan_task(loader: ImageLoader, cache: Cache, task: ImageTask) -> list[Array | ImageError]:
    def compute_record(source: ImageSource) -> list[Array]:
        raster = read_raster(source, loader.config.max_side)
        loader.preload(source, raster, cache.images)
        return [compute_metadata(raster).view(np.uint8)]

    def scan_image(index: int, source: ImageSource) -> Array | ImageError:
        try:
            arrays = cache.features.get_or_compute(
                ["metadata"], [source], lambda: compute_record(source)
            )
        except ImageError as error:
            return add_index_to_error(error, source, index)
        return arrays[0].view(METADATA_DTYPE)

    return [scan_image(index, source) for index, source in task.items()]


def _find_unusable(
    images: Sequence[ImageSource], metadata: Array, loader: ImageLoader
) -> dict[int, ValueError]:
    """Return by index why decoded `images` are too narrow or in another intensity range."""
    shapes = [tuple(shape) for shape in metadata["shape"].tolist()]
    shape_errors = _find_narrow_shapes(set(shapes), loader)
    if not loader.is_fitted and shapes and len(shape_errors) == len(set(shapes)):
        example = f"{get_source_name(images[0])}: {shape_errors[shapes[0]]}"
        raise DataError(f"no image is large enough for one patch; for example, {example}")
    causes = {i: shape_errors[shape] for i, shape in enumerate(shapes) if shape in shape_errors}

    statistics = dict(enumerate(list_statistics(metadata)))
    # Rejecting an image can change the fitted ranges, so this repeats until none is rejected.
    while statistics := {i: image for i, image in statistics.items() if i not in causes}:
        ranges = loader.intensity_ranges
        if not loader.is_fitted:
            ranges = IntensityRanges.fit(list(statistics.values()))
        rejected_count = len(causes)
        for index, image in statistics.items():
            try:
                ranges.match_statistics(image)
            except ValueError as error:
                causes[index] = error
        if len(causes) == rejected_count:
            break
    return causes


def _find_narrow_shapes(
    shapes: set[tuple[int, ...]], loader: ImageLoader
) -> dict[tuple[int, ...], ValueError]:
    # Training keeps every channel that has a patch in some image.
    requires_primary = loader.is_fitted or any(
        has_patch(shape, loader.config, descriptor)
        for descriptor in loader.descriptors
        if descriptor.is_primary
        for shape in shapes
    )
    errors = {}
    for shape in shapes:
        try:
            check_patch_fits(
                shape, loader.config, loader.descriptors, requires_primary=requires_primary
            )
        except ValueError as error:
            errors[shape] = error
    return errors
