"""Conversion of rasters to float32 images with black at 0 and white at 1."""

import numpy as np
from PIL import Image

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import make_slices
from pyramatch.images.alpha import Compositing, choose_compositing
from pyramatch.images.color import to_grayscale
from pyramatch.images.intensity import Range, normalize_intensities
from pyramatch.images.raster import Raster
from pyramatch.images.resize import resize, scale_shape

#: Fast downscaling stops at this multiple of the target size, so that it hardly affects the result.
OVERSAMPLING = 3

_PIXELS_PER_STRIP = 2**19


def convert_raster(
    raster: Raster, intensity_range: Range, *, color: bool, max_side: int | None
) -> Array:
    """Return `raster` normalized by `intensity_range` and downscaled to at most `max_side`.

    The result is H×W×3 if `color` is true and `raster` has color, and H×W otherwise.
    """
    shape = compute_downscaled_shape(raster.shape, max_side)
    factor = max(1, max(raster.pixels.shape[:2]) // (OVERSAMPLING * max(shape)))
    return resize(reduce_raster(raster, intensity_range, factor, color=color), shape)


def compute_downscaled_shape(shape: tuple[int, ...], max_side: int | None) -> tuple[int, int]:
    """Return the height and width of `shape` after downscaling it to at most `max_side`."""
    return scale_shape(shape, min(1, max_side / max(shape)) if max_side else 1)


def reduce_raster(raster: Raster, intensity_range: Range, factor: int, *, color: bool) -> Array:
    """Return `raster` normalized by `intensity_range` and box-filtered by an integer `factor`."""
    height, width, channel_count = raster.pixels.shape
    compositing = choose_compositing(raster, intensity_range)
    # Strips bound the memory of the float intermediates.
    strip_height = factor * max(1, _PIXELS_PER_STRIP // (width * factor))
    if height <= strip_height:
        return _convert_strip(raster, intensity_range, compositing, factor, color)
    shape = (-(-height // factor), -(-width // factor))
    image = np.empty((*shape, 3) if color and channel_count >= 3 else shape, np.float32)
    for rows in make_slices(height, strip_height):
        strip = raster._replace(pixels=raster.pixels[rows])
        image[rows.start // factor : -(-rows.stop // factor)] = _convert_strip(
            strip, intensity_range, compositing, factor, color
        )
    return image


def _convert_strip(
    raster: Raster,
    intensity_range: Range,
    compositing: Compositing | None,
    factor: int,
    color: bool,
) -> Array:
    """Normalize `raster`, apply `compositing`, and box-filter the result by `factor`."""
    colors = raster.colors
    if colors.shape[2] == 1 or color:
        strip = normalize_intensities(colors, intensity_range)
    elif colors.dtype.char == "B":
        strip = to_grayscale(colors, intensity_range[1])[..., None]
    else:
        strip = to_grayscale(normalize_intensities(colors, intensity_range))[..., None]
    if compositing:
        opacity = normalize_intensities(raster.pixels[..., -1:], (0, compositing.opaque_value))
        strip *= opacity
        if compositing.background:
            strip += 1 - opacity
    if factor > 1:
        planes = map(Image.fromarray, strip.transpose(2, 0, 1))
        strip = np.dstack([np.asarray(plane.reduce(factor)) for plane in planes])
    return strip if strip.shape[2] == 3 else strip[..., 0]
