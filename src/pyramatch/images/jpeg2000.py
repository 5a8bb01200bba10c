"""JPEG 2000 decoding, at the stored bit depth."""

import io
from typing import BinaryIO

import numpy as np
from PIL import Jpeg2KImagePlugin
lazy import imagecodecs

from pyramatch.images.alpha import check_fourth_band
from pyramatch.images.color import convert_cmyk_to_rgb
from pyramatch.images.pillow import get_pillow_pixels
from pyramatch.images.raster import Raster, check_pixel_count

_CODESTREAM_START = b"\xff\x4f\xff\x51"


def decode_jpeg2000(file: BinaryIO) -> Raster:
    """Decode a JP2 `file` or a bare codestream."""
    content = file.read()
    info = imagecodecs.jpeg2k_info(content)
    height, width, channel_count = (*info["shape"], 1)[:3]
    check_pixel_count(width, height)
    if channel_count > 4:
        raise ValueError(f"it has {channel_count} channels; save up to three of them")
    bit_depth = info["bitspersample"]
    is_cmyk = info["colorspace"] == imagecodecs.JPEG2K.CLRSPC.CMYK
    # Only the channel definition box can declare a channel as alpha.
    declares_alpha = b"cdef" in content[: content.find(_CODESTREAM_START)]
    if bit_depth <= 8 and (channel_count != 2 or declares_alpha):
        pixels = get_pillow_pixels(Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(content)))
    else:
        pixels = imagecodecs.jpeg2k_decode(content)
        if pixels.dtype.kind == "i" and bit_depth <= 16:
            offset = np.int32(2 ** (bit_depth - 1))
            pixels = (pixels + offset).astype(np.uint16 if bit_depth > 8 else np.uint8)
        if is_cmyk:
            pixels = convert_cmyk_to_rgb(pixels, 2**bit_depth - 1)
    if channel_count == 4 and not is_cmyk:
        check_fourth_band(pixels, is_tag_reliable=declares_alpha and bit_depth <= 8)
    elif channel_count == 2 and not declares_alpha:
        pixels = np.pad(pixels, ((0, 0), (0, 0), (0, 1)))
    return Raster.from_bit_depth(pixels, bit_depth)
