"""JPEG decoding with libjpeg-turbo, which runs without the GIL.

The marker segments are parsed here, because the size limit applies before decoding, malformed
metadata must be ignored, and libjpeg-turbo fills in a truncated scan without an error.
"""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
lazy import imagecodecs

from pyramatch._runtime.arrays import Array
from pyramatch.images.orientation import EXIF_PREFIX, parse_orientation
from pyramatch.images.raster import Raster, check_pixel_count

END_OF_IMAGE = b"\xff\xd9"

_APP1 = 0xE1
_START_OF_SCAN = 0xDA
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_LOSSLESS_FRAME_MARKERS = frozenset({0xC3, 0xCB})
#: Any marker but SOI and RSTn. A search for it skips entropy-coded data and fill bytes.
_MARKER_PATTERN = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
# A smaller JPEG is always decoded at full size, and so equals its pixels in any other format.
_MIN_SIDE_TO_DOWNSCALE = 1800
#: What libjpeg-turbo outputs for a block that has no data.
_FILL_VALUE = 128
#: Arbitrary entropy-coded bytes, before and after each of the eight restart markers.
_PROBE_DATA = b"".join(b"\xa5\x5a" * 8 + bytes([0xFF, 0xD0 + index % 8]) for index in range(9))


class _Header(NamedTuple):
    height: int
    width: int
    component_count: int
    is_lossless: bool
    orientation: int | None
    #: The offset of the first scan's entropy-coded data.
    data_offset: int


def decode_jpeg(content: bytes, min_side: int | None = None, *, grayscale: bool = False) -> Raster:
    """Decode the primary image of the JPEG file `content`.

    A large image is downscaled by 2, 4 or 8 while its longest side remains at least `min_side`,
    and has only its luma decoded if `grayscale` is true.
    """
    header = _parse_header(content)
    shape = (header.height, header.width)
    if max(shape) < _MIN_SIDE_TO_DOWNSCALE:
        return Raster.from_array(_decode_pixels(content, header), header.orientation)
    scale = 1 if header.is_lossless else _choose_scale(shape, min_side)
    grayscale = grayscale and header.component_count == 3 and not header.is_lossless
    pixels = _decode_pixels(content, header, scale, grayscale)
    return Raster.from_array(pixels, header.orientation)._replace(
        shape=shape[::-1] if header.orientation in (5, 6, 7, 8) else shape,
        scan_data=memoryview(content)[header.data_offset :],
    )


def _iterate_segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the marker and the payload's start and stop offsets of each segment, through EOI."""
    stop = 2
    while match := _MARKER_PATTERN.search(content, stop):
        offset = match.end()
        if match[0] == END_OF_IMAGE:
            yield END_OF_IMAGE[1], offset, offset
            return
        stop = offset + max(2, int.from_bytes(content[offset : offset + 2]))
        if stop > len(content):
            return
        yield content[offset - 1], offset + 2, stop


def _parse_header(content: bytes) -> _Header:
    exif = xmp = b""
    frame = None
    for marker, start, stop in _iterate_segments(content):
        if marker == _APP1:
            if not exif and content.startswith(EXIF_PREFIX, start):
                exif = content[start:stop]
            elif content.startswith(_XMP_PREFIX, start):
                xmp = content[start:stop]
        elif marker in _FRAME_MARKERS:
            frame = marker, *struct.unpack_from(">BHHB", content, start)
        elif marker == _START_OF_SCAN and frame:
            frame_marker, precision, height, width, component_count = frame
            if precision != 8:
                raise ValueError(f"{precision}-bit JPEG is not supported; export it as TIFF or PNG")
            if height == 0:
                raise ValueError(
                    "the JPEG frame header declares a height of 0; expected at least 1"
                )
            check_pixel_count(width, height)
            is_lossless = frame_marker in _LOSSLESS_FRAME_MARKERS
            orientation = parse_orientation(exif, xmp)
            return _Header(height, width, component_count, is_lossless, orientation, stop)
    raise ValueError("the file is truncated within its JPEG header")


def _choose_scale(shape: tuple[int, int], min_side: int | None) -> int:
    """Return the largest of 8, 4, 2 and 1 that downscales `shape` to at least `min_side`."""
    fraction = min(1, (min_side or math.inf) / max(shape))
    max_scale = min(side // max(1, int(fraction * side)) for side in shape)
    return next(scale for scale in (8, 4, 2, 1) if scale <= max_scale)


def _decode_pixels(
    content: bytes, header: _Header, scale: int = 1, grayscale: bool = False
) -> Array:
    colorspace = "GRAY" if grayscale else None
    pixels: Array = imagecodecs.jpeg8_decode(content, scale=scale, outcolorspace=colorspace)
    ends_with_fill = pixels.item(-1) == _FILL_VALUE and (pixels[-1, -1] == _FILL_VALUE).all()
    if ends_with_fill or not content.endswith(END_OF_IMAGE):
        _check_scans_complete(content, header, ends_with_fill)
    if header.component_count != 4:
        return pixels
    # Adobe's convention, which all writers follow, stores CMYK inverted.
    image = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.data, "raw", "CMYK;I")
    return np.asarray(image.convert("RGB"))


def _check_scans_complete(content: bytes, header: _Header, ends_with_fill: bool) -> None:
    """Raise `ValueError` if entropy-coded data is missing, as opposed to only the EOI marker."""
    segments = [*_iterate_segments(content)]
    has_end_marker = segments[-1][0] == END_OF_IMAGE[1]
    if has_end_marker and not ends_with_fill:
        return
    scans = [(start, stop) for marker, start, stop in segments if marker == _START_OF_SCAN]
    next_marker = _MARKER_PATTERN.search(content, scans[-1][1])
    data = content[: next_marker.start()] if next_marker else content
    # An interrupted download may have left the rest of a preallocated file zero.
    if data.endswith(bytes(8)) and not has_end_marker:
        data = data.rstrip(b"\0")
    data = data.rstrip(b"\xff")
    coefficient_count = sum(_count_final_coefficients(content[start:stop]) for start, stop in scans)
    has_all_scans = header.is_lossless or coefficient_count >= 64 * header.component_count
    # A complete scan decodes the same whatever follows it.
    if not (has_all_scans or has_end_marker) or not np.array_equal(
        imagecodecs.jpeg8_decode(data + END_OF_IMAGE),
        imagecodecs.jpeg8_decode(data + _PROBE_DATA + END_OF_IMAGE),
    ):
        raise ValueError("the file is truncated: its JPEG data ends before the last pixel")


def _count_final_coefficients(scan_header: bytes) -> int:
    """Count the DCT coefficients, over all components, that the scan of `scan_header` ends."""
    first_index, last_index, approximation = scan_header[-3:]
    return 0 if approximation & 0x0F else scan_header[0] * (last_index - first_index + 1)
