"""The orientation tag of EXIF and XMP metadata, and the transform that it stands for."""

import re
import struct
from collections.abc import Callable

from pyramatch._runtime.arrays import Array

EXIF_PREFIX = b"Exif\0\0"

_ORIENTATION_TAG = 0x0112
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
#: The `struct` codes of the TIFF field types SHORT, LONG, SSHORT and SLONG.
_INTEGER_CODES = {3: "H", 4: "I", 8: "h", 9: "i"}
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)(\d)')

_TRANSFORMS: dict[object, Callable[[Array], Array]] = {
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: pixels[::-1].swapaxes(0, 1),
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: pixels[:, ::-1].swapaxes(0, 1),
}


def apply_orientation(pixels: Array, orientation: object) -> Array:
    """Return an upright view of H×W×C `pixels`. An `orientation` outside 2 to 8 is ignored."""
    transform = _TRANSFORMS.get(orientation)
    return transform(pixels) if transform else pixels


def parse_orientation(exif: bytes, xmp: bytes = b"") -> int | None:
    """Return the orientation in `exif`, else the one in `xmp`, else None. It never raises."""
    if exif and (orientation := _parse_exif_orientation(exif)) is not None:
        return orientation
    match = _XMP_ORIENTATION.search(xmp)
    return int(match[1]) if match else None


def _parse_exif_orientation(exif: bytes) -> int | None:
    # Pillow's parser raises or warns if any other tag of the directory is malformed.
    while exif.startswith(EXIF_PREFIX):
        exif = exif.removeprefix(EXIF_PREFIX)
    try:
        order = _BYTE_ORDERS[exif[:2]]
        (directory_offset,) = struct.unpack_from(f"{order}I", exif, 4)
        (entry_count,) = struct.unpack_from(f"{order}H", exif, directory_offset)
        for offset in range(directory_offset + 2, directory_offset + 2 + 12 * entry_count, 12):
            tag, field_type = struct.unpack_from(f"{order}HH", exif, offset)
            if tag == _ORIENTATION_TAG:
                code = _INTEGER_CODES[field_type]
                return int(struct.unpack_from(order + code, exif, offset + 8)[0])
    except KeyError, struct.error:
        return None
    return None
