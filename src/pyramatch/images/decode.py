"""Format detection, and dispatch of each kind of image source to its decoder."""

import io
import os
import re
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from pyramatch._runtime.arrays import Array
from pyramatch.images.jpeg import END_OF_IMAGE, decode_jpeg
from pyramatch.images.png import END_CHUNK, decode_png
from pyramatch.images.raster import Raster
lazy from pyramatch.images.heif import decode_avif, decode_heic
lazy from pyramatch.images.jpeg2000 import decode_jpeg2000
lazy from pyramatch.images.nodata import fill_missing
lazy from pyramatch.images.pillow import (
    convert_pillow_image,
    decode_bmp,
    decode_gif,
    decode_netpbm,
    decode_webp,
)
lazy from pyramatch.images.tiff import decode_tiff

#: Image formats without a decoder. A camera raw file would otherwise pass as its TIFF preview.
UNSUPPORTED_SUFFIXES = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"),
    *(".czi", ".dcm", ".dicom", ".dm3", ".dm4", ".fits", ".lif", ".nd2", ".nii", ".oib", ".vsi"),
    *(".exr", ".hdr", ".jxl", ".pcx", ".psd", ".svg", ".tga", ".xcf"),
}
SIGNATURE_BYTES = 16

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_PNG_SIGNATURE = b"\x89PNG"
# Below the size from which malloc maps memory, which would cost two more system calls.
_FIRST_READ_BYTES = 120_000

#: The decoders by a regular expression for the file signature. The lambdas defer the lazy imports.
#: `Image.open` cannot replace this table: six of the formats need other libraries, and it enforces
#: a lower, process-wide size limit, with a warning from half of that.
_DECODERS: dict[bytes, Callable[[BinaryIO], Raster]] = {
    _JPEG_SIGNATURE: lambda file: decode_jpeg(file.read()),
    _PNG_SIGNATURE: lambda file: decode_png(file.read()),
    rb"II[*+]\x00|MM\x00[*+]": lambda file: decode_tiff(file),
    rb"BM.{12}[\x0c(48@l|]\x00": lambda file: decode_bmp(file),
    rb"GIF8[79]a": lambda file: decode_gif(file),
    rb"RIFF....WEBP": lambda file: decode_webp(file),
    rb"P[1-6f]\s+[#\d]": lambda file: decode_netpbm(file),
    rb"....ftypavi[fs]": lambda file: decode_avif(file),
    rb"....ftyp(he[iv][cxms]|m[is]f1)": lambda file: decode_heic(file),
    rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51": lambda file: decode_jpeg2000(file),
}


def decode(source: Any, min_side: int | None = None, *, grayscale: bool = False) -> Raster:
    """Decode a path, a file's bytes, a Pillow image or an array.

    `min_side` and `grayscale` apply to large JPEG files, as in `decode_jpeg`. A damaged file
    raises errors of many types.
    """
    if isinstance(source, str | os.PathLike):
        return _decode_path(source, min_side, grayscale)
    if isinstance(source, bytes):
        return _decode_content(source, min_side, grayscale)
    if isinstance(source, Image.Image):
        return convert_pillow_image(source)
    if type(source) is not np.ndarray and np.ma.is_masked(source):
        return Raster.from_array(_fill_masked_array(source))
    return Raster.from_array(np.asarray(source))


def find_decoder(signature: bytes) -> Callable[[BinaryIO], Raster] | None:
    """Return the decoder for a file whose first `SIGNATURE_BYTES` are `signature`, or None."""
    for pattern, decoder in _DECODERS.items():
        if re.match(pattern, signature, re.DOTALL):
            return decoder
    return None


def _decode_path(path: str | os.PathLike[str], min_side: int | None, grayscale: bool) -> Raster:
    # Each system call releases the GIL. A small file takes three here, and five with `open`.
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        content = os.read(descriptor, _FIRST_READ_BYTES)
        if (suffix := "." + os.fsdecode(path).rpartition(".")[2].lower()) in UNSUPPORTED_SUFFIXES:
            raise ValueError(f"{suffix} files are not supported; export it as TIFF or PNG")
        if len(content) == _FIRST_READ_BYTES or not content.endswith((END_OF_IMAGE, END_CHUNK)):
            with open(descriptor, "rb", closefd=False) as file:
                if file.seekable() and not content.startswith((_JPEG_SIGNATURE, _PNG_SIGNATURE)):
                    # A stack of many gigabytes is rejected by its header, without being read.
                    return _decode_file(file)
                content += file.read()
    finally:
        os.close(descriptor)
    return _decode_content(content, min_side, grayscale)


def _decode_content(content: bytes, min_side: int | None, grayscale: bool) -> Raster:
    if content.startswith(_JPEG_SIGNATURE):
        return decode_jpeg(content, min_side, grayscale=grayscale)
    if content.startswith(_PNG_SIGNATURE):
        return decode_png(content)
    return _decode_file(io.BytesIO(content))


def _decode_file(file: BinaryIO) -> Raster:
    file.seek(0)
    signature = file.read(SIGNATURE_BYTES)
    if (decoder := find_decoder(signature)) is None:
        raise ValueError("not an image of a known format" if signature else "the file is empty")
    file.seek(0)
    return decoder(file)


def _fill_masked_array(source: np.ma.MaskedArray) -> Array:
    pixels = Raster.from_array(source.filled(0)).pixels.copy()
    fill_missing(pixels, np.atleast_3d(np.ma.getmaskarray(source)))
    return pixels
