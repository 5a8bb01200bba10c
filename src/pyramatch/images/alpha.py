"""Interpretation of alpha channels, and of fourth bands that are only tagged as alpha."""

from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.images.color import to_grayscale
from pyramatch.images.intensity import Range, find_standard_white, normalize_intensities
from pyramatch.images.raster import Raster

# A shape of one color this light would have next to no contrast over white.
_MIN_LIGHT_LUMA = 7 / 8
_MAX_UNIFORM_SPREAD = 1 / 16
# A band that is never opaque and has a lower mean than this would erase the other bands.
_MIN_MEAN_OPACITY = 0.1


class Compositing(NamedTuple):
    """The alpha value that means opaque, and the gray level in [0, 1] of the background."""

    opaque_value: float
    background: int


def choose_compositing(raster: Raster, intensity_range: Range) -> Compositing | None:
    """Return how to composite `raster`, or None if it has no alpha or its alpha is all zero.

    The background is white, unless the image is a shape of one light color.
    """
    if not raster.has_alpha:
        return None
    alpha = raster.pixels[..., -1]
    row, column = np.unravel_index(alpha.argmax(), alpha.shape)
    max_alpha = float(alpha[row, column])
    if max_alpha <= 0:
        return None
    # One pixel or a subsample rules out almost every image, at a fraction of the cost.
    pixel = raster._replace(pixels=raster.pixels[row : row + 1, column : column + 1])
    is_light_shape = alpha.min() < max_alpha and all(
        _is_uniformly_light(candidate, max_alpha / 2, intensity_range)
        for candidate in (pixel, raster.subsample(), raster)
    )
    return Compositing(_infer_opaque_value(max_alpha), 0 if is_light_shape else 1)


def check_fourth_band(pixels: Array, *, is_tag_reliable: bool) -> None:
    """Raise `ValueError` if the last band of H×W×4 `pixels` is data and not transparency.

    Scientific software tags any fourth band as alpha, so unless `is_tag_reliable`, the band must
    also look like a mask.
    """
    alpha = pixels[..., 3]
    if np.ptp(alpha) == 0 or (pixels[..., :3] == pixels[0, 0, :3]).all():
        return
    opaque_value = _infer_opaque_value(float(alpha.max()))
    is_opaque = alpha == opaque_value
    opaque_count = np.count_nonzero(is_opaque)
    # A mask consists of opaque regions, with partial opacity only along their edges.
    interior_count = np.count_nonzero(is_opaque[1:, 1:] & is_opaque[:-1, 1:] & is_opaque[1:, :-1])
    partial_count = np.count_nonzero(alpha) - opaque_count
    if 2 * interior_count >= opaque_count >= partial_count:
        return
    if is_tag_reliable and (interior_count > 0.1 * opaque_count or not _is_sparse(alpha)):
        return
    raise ValueError(
        "it has 4 channels, and the fourth holds data and not a transparency mask; "
        "save up to three channels, or save it as PNG if the fourth is transparency"
    )


def unpremultiply_alpha(pixels: Array, opaque_value: float) -> None:
    """Divide the colors of H×W×C `pixels` by their last channel, in place."""
    opacity = pixels[..., -1:].astype(np.float32) / opaque_value
    max_value = max(opaque_value, pixels.max())
    pixels[..., :-1] = np.minimum(pixels[..., :-1] / opacity.clip(1e-6), max_value)


def _infer_opaque_value(max_alpha: float) -> float:
    # A mask of 0 and 1, or of 0 and 255, is often stored in a wider type.
    return find_standard_white(max_alpha) or max_alpha


def _is_sparse(alpha: Array) -> bool:
    return bool(alpha.mean() < _MIN_MEAN_OPACITY * alpha.max())


def _is_uniformly_light(raster: Raster, min_alpha: float, intensity_range: Range) -> bool:
    """Return whether all pixels with at least `min_alpha` have nearly the same light color."""
    colors = raster.colors[raster.pixels[..., -1] >= min_alpha]
    if len(colors) == 0:
        return True
    extremes = normalize_intensities(np.stack([colors.min(0), colors.max(0)]), intensity_range)
    darkest = np.broadcast_to(extremes[0], (1, 1, 3))
    is_uniform = np.ptp(extremes, axis=0).max() <= _MAX_UNIFORM_SPREAD
    return bool(is_uniform and to_grayscale(darkest).item() >= _MIN_LIGHT_LUMA)
