"""Sample pixels, and functions that encode them as image files in memory."""

import io
import struct
import zlib

import numpy as np
import tifffile
from skimage import data

RGB = data.astronaut()[:60, 100:190]
GRAY = data.camera()[100:160, 200:290]
RGB_12_BIT = RGB.astype(np.uint16) * 16 + 5
DISK = np.hypot(*np.ogrid[-30:30, -45:45]) < 25


def encode_with_pillow(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def encode_tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def encode_png_chunk(chunk_type, payload):
    body = chunk_type + payload
    return struct.pack(">I", len(payload)) + body + struct.pack(">I", zlib.crc32(body))


def composite_over_white(rgba):
    fractions = rgba / np.iinfo(rgba.dtype).max
    return fractions[..., :3] * fractions[..., 3:] + 1 - fractions[..., 3:]
