"""PNG decoding with libpng, which keeps 16 bits and runs without the GIL.

Only the chunks that determine the pixels reach libpng, so no metadata can make it fail.
"""

import contextlib
import struct
import zlib

lazy import imagecodecs

from pyramatch.images.orientation import parse_orientation
from pyramatch.images.raster import Raster, check_pixel_count

END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"

_SIGNATURE_LENGTH = 8
_PIXEL_CHUNK_TYPES = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_HEX_EXIF_KEYWORD = b"Raw profile type exif\0"
_MAX_TEXT_BYTES = 2**20


def decode_png(content: bytes) -> Raster:
    """Decode the PNG file `content`, or the default image of an animated one."""
    if content[12:16] != b"IHDR" or len(content) < 24:
        raise ValueError("the file is truncated or does not start with the PNG chunk IHDR")
    check_pixel_count(*struct.unpack_from(">II", content, 16))
    view = memoryview(content)
    chunks = [view[:_SIGNATURE_LENGTH]]
    exif = xmp = b""
    stop = _SIGNATURE_LENGTH
    while (start := stop) + 12 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, start)
        stop = start + length + 12
        if chunk_type in _PIXEL_CHUNK_TYPES:
            if stop > len(content):
                raise ValueError(f"the file is truncated within a {chunk_type.decode()} chunk")
            chunks.append(view[start:stop])
        elif chunk_type == b"IEND":
            break
        elif chunk_type == b"eXIf":
            exif = content[start + 8 : stop - 4]
        elif chunk_type in _TEXT_CHUNK_TYPES:
            with contextlib.suppress(ValueError, zlib.error):
                if content.startswith(_XMP_KEYWORD, start + 8):
                    xmp = _parse_text(chunk_type, content[start + 8 : stop - 4])
                elif content.startswith(_HEX_EXIF_KEYWORD, start + 8) and not exif:
                    lines = _parse_text(chunk_type, content[start + 8 : stop - 4]).split(b"\n")
                    exif = bytes.fromhex(b"".join(lines[3:]))
    pixels = imagecodecs.png_decode(b"".join([*chunks, END_CHUNK]))
    if pixels.dtype.char == "B" and pixels.shape[2:] == (2,):
        # Pillow gives RGBA for this in other formats, and duplicates must have one content hash.
        pixels = pixels[..., [0, 0, 0, 1]]
    return Raster.from_array(pixels, parse_orientation(exif, xmp))


def _parse_text(chunk_type: bytes, payload: bytes) -> bytes:
    """Return the text of a tEXt, zTXt or iTXt chunk, decompressed up to `_MAX_TEXT_BYTES`."""
    _, text = payload.split(b"\0", 1)
    is_compressed = chunk_type == b"zTXt" or (chunk_type == b"iTXt" and text[:1] == b"\1")
    if chunk_type == b"zTXt":
        text = text[1:]
    elif chunk_type == b"iTXt":
        _language, _translated_keyword, text = text[2:].split(b"\0", 2)
    return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES) if is_compressed else text
