"""Loading of files, arrays and Pillow images, with errors that name the image."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np
from PIL import Image

from pyramatch._runtime.arrays import Array, check_counts
from pyramatch.errors import ImageError
from pyramatch.images.color import to_color
from pyramatch.images.convert import OVERSAMPLING, convert_raster, reduce_raster
from pyramatch.images.decode import decode
from pyramatch.images.intensity import Range, choose_range
from pyramatch.images.raster import Raster
from pyramatch.images.statistics import PixelType, compute_statistics, get_pixel_type

type ImageSource = str | os.PathLike[str] | bytes | Array | Image.Image


def read_image(source: ImageSource, *, color: bool = False, max_side: int | None = None) -> Array:
    """Return `source` as an upright float32 image with values in [0, 1].

    uint8 and uint16 pixels are divided by the type's maximum. Other types are divided by the first
    of 1, 255, 4,095 and 65,535 that holds them, or are stretched to [0, 1] if none does or they
    would be left with no contrast. Transparent pixels become white, or black around a shape of one
    light color.

    Parameters
    ----------
    source : str, PathLike, bytes, PIL.Image.Image or ndarray
        A path, the content of a file, a Pillow image, or an array of shape (H, W) or (H, W, C) with
        C from 1 to 4: gray, gray and alpha, RGB or RGBA.
    color : bool, default=False
        Whether to return RGB. Otherwise gray is 0.299 R + 0.587 G + 0.114 B.
    max_side : int, optional
        The longest side in pixels to which a larger image is downscaled. By default, none is.

    Returns
    -------
    image : ndarray of shape (H, W), or (H, W, 3) with `color`
        The pixels in float32, with black at 0 and white at 1.

    Raises
    ------
    ImageError
        If `source` cannot be read.

    Examples
    --------
    >>> read_image(np.array([[0, 51, 255]], np.uint8))
    array([[0. , 0.2, 1. ]], dtype=float32)
    >>> read_image(np.zeros((400, 600), np.uint8), color=True, max_side=300).shape
    (200, 300, 3)
    """
    if max_side is not None:
        check_counts(max_side=max_side)
    raster = read_raster(source, max_side)
    if get_pixel_type(raster) == PixelType.OTHER:
        intensity_range = choose_range((float(raster.colors.min()), float(raster.colors.max())))
    else:
        intensity_range = (0, np.iinfo(raster.pixels.dtype).max)
    image = convert_raster(raster, intensity_range, color=color, max_side=max_side)
    image.clip(0, 1, out=image)
    return to_color(image) if color else image


def read_thumbnail(source: ImageSource, max_side: int, *, color: bool = True) -> Array:
    """Return `source` in [0, 1] within `max_side`, normalized by its own intensity range."""
    raster = read_raster(source, max_side)
    statistics = compute_statistics(raster)
    intensity_range = choose_range((statistics.low, statistics.high))
    if statistics.pixel_type == PixelType.UINT8:
        intensity_range = (0, 255)
    return convert_raster(raster, intensity_range, color=color, max_side=max_side).clip(0, 1)


def read_raster(source: ImageSource, max_side: int | None) -> Raster:
    """Decode `source` at a resolution that suffices for `max_side`, or raise `ImageError`."""
    return _decode_source(source, max_side and OVERSAMPLING * max_side, grayscale=False)


def read_full_resolution(
    source: ImageSource, raster: Raster, intensity_range: Range, max_side: int
) -> Array:
    """Return `source` in grayscale, reduced by the smallest integer factor that fits `max_side`.

    `raster` is its decoded form, which is reused unless it was decoded at a lower resolution.
    """
    if raster.pixels.shape[:2] != raster.shape:
        min_side = None if max(raster.shape) <= max_side else max_side // 2 + 1
        raster = _decode_source(source, min_side, grayscale=True)
    factor = -(-max(raster.pixels.shape[:2]) // max_side)
    return reduce_raster(raster, intensity_range, factor, color=False)


def add_index_to_error(error: ImageError, source: ImageSource, index: int) -> ImageError:
    """Return `error` prefixed with the image's `index`, or unchanged if `source` is a path."""
    return error if isinstance(source, str | os.PathLike) else ImageError(f"image {index}: {error}")


@contextlib.contextmanager
def add_index_to_errors(source: ImageSource, index: int) -> Iterator[None]:
    """Apply `add_index_to_error` to an `ImageError` that the block raises."""
    try:
        yield
    except ImageError as error:
        raise add_index_to_error(error, source, index) from error.__cause__


def get_source_name(source: ImageSource) -> str:
    """Return the path or the type of `source`, for an error message."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    return getattr(source, "filename", None) or f"the {type(source).__name__}"


def _decode_source(source: ImageSource, min_side: int | None, *, grayscale: bool) -> Raster:
    try:
        return decode(source, min_side, grayscale=grayscale)
    except MemoryError:
        raise
    except Exception as error:  # The decoders raise errors of many types on a damaged file.
        cause = getattr(error, "strerror", None) or str(error).strip() or "the file is damaged"
        raise ImageError(f"cannot read {get_source_name(source)}: {cause}") from error
