"""The image patches that are nearest to the codewords or atoms of a dictionary."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, safe_divide
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._runtime.parallel import map_in_threads
from pyramatch._runtime.progress import track_progress
from pyramatch.config.constraints import check_name
from pyramatch.descriptors.base import DescriptorGrid
from pyramatch.descriptors.image_view import ImageView, ViewTransform
from pyramatch.errors import DataError, ImageError, SettingError
from pyramatch.features.channel import Channel
from pyramatch.features.extractor import FeatureExtractor
from pyramatch.features.views import create_views
from pyramatch.images.color import to_color, to_pillow
from pyramatch.images.load import ImageSource

PATCHES_PER_CODEWORD = 9
THUMBNAIL_SIDE = 20
_MAX_IMAGE_COUNT = 200
_MAX_PATCHES_PER_GRID = 1500


class CodewordPatches(NamedTuple):
    """Example patches of a channel's codewords, the most frequent codeword first."""

    channel: str
    #: The (codewords,) row indices in the dictionary.
    codeword_indices: Array
    #: (codewords, patches, side, side, 3) uint8 thumbnails: nearest first, one from each image.
    patches: Array


class _ImageMatches(NamedTuple):
    """For each codeword, its nearest patch in one image."""

    distances: Array
    #: The number of the image's patches that are assigned to the codeword.
    assignment_counts: Array
    #: The index in `images` of the image to crop the patch from.
    image_indices: Array
    #: (codewords, 4) left, top, right and bottom in that image.
    boxes: Array
    #: The loaded image, and then the `pixels` of those grids that have them.
    images: list[Array]


def find_codeword_patches(
    extractor: FeatureExtractor,
    channel_name: str | None,
    images: Sequence[ImageSource],
    max_codeword_count: int,
    n_jobs: int | None,
) -> CodewordPatches:
    """Return patches of `images` for up to `max_codeword_count` codewords of `channel_name`.

    None means the first channel of `extractor` that has a dictionary.
    """
    channels = {
        channel.name: channel for channel in extractor.channels if channel.config.dictionary
    }
    if not channels:
        raise SettingError("this model has no dictionary")
    channel_name = channel_name or next(iter(channels))
    check_name("channel", channel_name, channels)
    images = images[:: math.ceil(len(images) / _MAX_IMAGE_COUNT)]

    def search_image(index: int) -> _ImageMatches | None:
        try:
            image = extractor.loader.load(images[index], index)
        except ImageError as error:
            warnings.warn(str(error), stacklevel=1)
            return None
        (view,) = create_views([(image, ViewTransform())], extractor.config, extractor.backbone)
        resolution_count = extractor.config.kernel.resolution_count
        rng = np.random.default_rng(index)
        return _match_patches(channels[channel_name], view, resolution_count, rng)

    with limit_blas_threads():
        results = map_in_threads(search_image, range(len(images)), n_jobs)
        matches = list(filter(None, track_progress(results, len(images), "Searching patches")))
    if not matches:
        raise DataError("no image could be read that is large enough for a patch")
    counts = np.sum([match.assignment_counts for match in matches], axis=0)
    codewords = np.argsort(-counts, kind="stable")[:max_codeword_count]
    rankings = np.argsort([match.distances for match in matches], axis=0, kind="stable")
    patches = [
        [_crop_patch(matches[i], codeword) for i in rankings[:PATCHES_PER_CODEWORD, codeword]]
        for codeword in codewords
    ]
    return CodewordPatches(channel_name, codewords, np.array(patches))


def _match_patches(
    channel: Channel, view: ImageView, resolution_count: int, rng: np.random.Generator
) -> _ImageMatches | None:
    """Return the nearest patches among a random sample of `view`, or None if it has no patch."""
    images = [view.pixels]
    grid_points = []
    boxes = []
    image_indices = []
    for resolution in range(resolution_count):
        for grid in filter(len, channel.descriptor.iterate_grids(view, resolution)):
            patch_indices = np.sort(rng.permutation(len(grid))[:_MAX_PATCHES_PER_GRID])
            image_index = 0
            if grid.pixels is not None:
                image_index = len(images)
                images.append(grid.pixels)
            grid_points.append(channel.compute_points(grid, patch_indices))
            boxes.append(_compute_boxes(grid, patch_indices, images[image_index].shape))
            image_indices += [image_index] * len(patch_indices)
    if not grid_points:
        return None

    points = np.vstack(grid_points)
    atoms = channel.parameters["dictionary"]
    products = points @ atoms.T
    if channel.config.dictionary and channel.config.dictionary.has_signed_atoms:
        products = np.abs(products)
    distances = (points**2).sum(axis=1, keepdims=True) + (atoms**2).sum(axis=1) - 2 * products
    nearest = distances.argmin(axis=0)
    return _ImageMatches(
        distances.min(axis=0),
        np.bincount(distances.argmin(axis=1), minlength=len(atoms)),
        np.array(image_indices)[nearest],
        np.vstack(boxes)[nearest],
        images,
    )


def _compute_boxes(grid: DescriptorGrid, patch_indices: Array, shape: tuple[int, ...]) -> Array:
    """Return the (n, 4) left, top, right and bottom of the patches, in an image of `shape`."""
    rows, columns = np.divmod(patch_indices, len(grid.x))
    centers = np.column_stack([grid.x[columns], grid.y[rows]]) + 0.5
    scales = np.divide(shape[:2], grid.shape)[::-1]
    return np.hstack([(centers + sign * grid.side / 2) * scales for sign in (-1, 1)])


def _crop_patch(matches: _ImageMatches, codeword: int) -> Array:
    left, top, right, bottom = np.rint(matches.boxes[codeword]).astype(int)
    image_index = matches.image_indices[codeword]
    patch = matches.images[image_index][top : max(bottom, top + 1), left : max(right, left + 1)]
    if image_index:  # The descriptors of such a grid ignore contrast.
        patch = safe_divide(patch - patch.min(), np.ptp(patch))
    return np.asarray(to_pillow(to_color(patch)).resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE)))
