"""AVIF and HEIC decoding, at the stored bit depth."""

import io
import re
from typing import BinaryIO

import numpy as np
from PIL import AvifImagePlugin
lazy import imagecodecs

from pyramatch.images.alpha import unpremultiply_alpha
from pyramatch.images.orientation import parse_orientation
from pyramatch.images.raster import Raster, check_pixel_count

#: libavif's own limit is 16384² pixels.
_AVIF_MAX_MEGAPIXELS = 268
#: The type field of the item information entry that declares EXIF metadata.
_EXIF_ITEM_TYPE = re.compile(rb"(?<=infe\x02.{7})Exif", re.DOTALL)


def decode_avif(file: BinaryIO) -> Raster:
    """Decode the first frame of an AVIF `file`."""
    # libavif rejects a file with malformed EXIF data, but skips an item of an unknown type.
    content = _EXIF_ITEM_TYPE.sub(b"skip", file.read(), count=1)
    # Pillow reports the container's rotation and mirroring, but decodes to 8 bits only.
    header = AvifImagePlugin.AvifImageFile(io.BytesIO(content))
    check_pixel_count(*header.size, _AVIF_MAX_MEGAPIXELS)
    bit_depth = imagecodecs.avif_info(content, 0)["bitspersample"]
    orientation = parse_orientation(header.info.get("exif", b""), header.info.get("xmp", b""))
    return Raster.from_bit_depth(imagecodecs.avif_decode(content, 0), bit_depth, orientation)


def decode_heic(file: BinaryIO) -> Raster:
    """Decode the primary image of a HEIC `file`."""
    try:
        import pillow_heif
    except ImportError as error:
        raise ValueError('HEIC needs the extra heic: pip install ".[heic]" in a clone') from error
    image = pillow_heif.open_heif(file, convert_hdr_to_8bit=False)
    check_pixel_count(*image.size)
    pixels = np.array(image)
    white = np.iinfo(pixels.dtype).max
    if image.premultiplied_alpha:
        unpremultiply_alpha(pixels, white)
    return Raster.from_array(pixels, declared_white=white if white > 255 else None)
