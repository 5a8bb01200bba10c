"""Pillow images, and the formats that Pillow decodes: BMP, GIF, WebP and Netpbm."""

import math
import re
from typing import BinaryIO

import numpy as np
from PIL import BmpImagePlugin, ExifTags, GifImagePlugin, Image, PpmImagePlugin, WebPImagePlugin

from pyramatch._runtime.arrays import Array
from pyramatch.images.orientation import parse_orientation
from pyramatch.images.raster import PILLOW_MAX_MEGAPIXELS, Raster, check_pixel_count

# `Image.convert` would clip these modes to 8 bits.
_HIGH_DEPTH_MODES = {"I;16", "I;16L", "I;16B", "I;16N", "I", "F"}


def convert_pillow_image(image: Image.Image) -> Raster:
    """Convert a caller's Pillow `image`, which is decoded first if it was opened lazily."""
    check_pixel_count(*image.size)
    if getattr(image, "tile", None):
        file = getattr(image, "fp", None)
        if file is None or getattr(file, "closed", False):
            raise ValueError(
                "the Pillow image was closed before its pixels were loaded; "
                "call its load() while the file is open, or pass the path"
            )
    pixels = get_pillow_pixels(image)
    try:
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # Malformed EXIF data raises errors of many types.
        orientation = _parse_image_orientation(image)
    return Raster.from_array(pixels, orientation)


def get_pillow_pixels(image: Image.Image) -> Array:
    """Return the H×W gray, H×W×3 RGB or H×W×4 RGBA pixels of `image`, at their bit depth."""
    if image.mode in _HIGH_DEPTH_MODES:
        pixels = np.asarray(image)
        return pixels.astype(np.uint16) if image.mode == "I" and image.format == "PPM" else pixels
    if image.mode == "La":
        image = image.convert("LA")
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def decode_bmp(file: BinaryIO) -> Raster:
    """Decode a BMP `file`."""
    image = BmpImagePlugin.BmpImageFile(file)
    tile = image.tile[0]
    raster = _decode_image(image)
    is_padded = isinstance(tile.args, tuple) and tile.args[0] == "BGRX"
    if not is_padded or (raster.pixels != raster.pixels[0, 0]).any():
        return raster
    # The fourth byte is padding by the specification, but writers store alpha there.
    assert isinstance(tile.args, tuple)
    file.seek(tile.offset)
    image_with_alpha = Image.frombytes(
        "RGBA", image.size, file.read(), "raw", "BGRA", *tile.args[1:]
    )
    return _decode_image(image_with_alpha)


def decode_gif(file: BinaryIO) -> Raster:
    """Decode the first frame of a GIF `file`."""
    return _decode_image(GifImagePlugin.GifImageFile(file))


def decode_webp(file: BinaryIO) -> Raster:
    """Decode the first frame of a WebP `file`."""
    try:
        image = WebPImagePlugin.WebPImageFile(file)
    except Image.DecompressionBombError as error:
        raise ValueError(
            f"the limit for WebP is {PILLOW_MAX_MEGAPIXELS} megapixels: {error}"
        ) from error
    check_pixel_count(*image.size, PILLOW_MAX_MEGAPIXELS)
    return _decode_image(image)


def decode_netpbm(file: BinaryIO) -> Raster:
    """Decode a binary or plain PBM, PGM, PPM or grayscale PFM `file`."""
    image = PpmImagePlugin.PpmImageFile(file)
    tile = image.tile[0]
    if tile.codec_name == "raw" or not isinstance(tile.args, tuple):
        return _decode_image(image)
    max_value = tile.args[-1]
    if tile.codec_name == "ppm_plain" and (max_value <= 255 or image.mode != "RGB"):
        return _decode_image(image)._replace(declared_white=65535 if max_value > 255 else None)
    # Pillow would decode the rest one pixel at a time, and color to 8 bits.
    check_pixel_count(*image.size)
    shape = (image.height, image.width, len(image.getbands()))
    file.seek(tile.offset)
    if tile.codec_name == "ppm_plain":
        values = np.fromstring(re.sub(rb"#.*", b"", file.read()), np.uint16, sep=" ")
    else:
        values = np.frombuffer(file.read(), ">u2" if max_value > 255 else "u1", math.prod(shape))
    values = values[: math.prod(shape)].clip(max=max_value).astype(np.uint32)
    pixels = (values * 65535 // max_value).astype(np.uint16).reshape(shape)
    return Raster.from_array(pixels, declared_white=65535 if max_value < 65535 else None)


def _decode_image(image: Image.Image) -> Raster:
    check_pixel_count(*image.size)
    return Raster.from_array(get_pillow_pixels(image), _parse_image_orientation(image))


def _parse_image_orientation(image: Image.Image) -> int | None:
    exif, xmp = (image.info.get(key) for key in ("exif", "xmp"))
    return parse_orientation(*(data if isinstance(data, bytes) else b"" for data in (exif, xmp)))
