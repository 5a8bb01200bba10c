"""The per-image metadata that training collects before it starts."""

import hashlib
from typing import get_type_hints

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import make_slices
from pyramatch.images.raster import Raster
from pyramatch.images.statistics import PixelStatistics, compute_statistics

#: `content_hash` is equal for duplicates in any lossless format. `side` is the longest side of
#: `shape`.
METADATA_DTYPE = np.dtype(
    [
        ("content_hash", "<u8"),
        ("side", "<i8"),
        ("shape", "<i8", 2),
        ("statistics", [*get_type_hints(PixelStatistics).items()]),
    ]
)

_ROWS_PER_UPDATE = 256


def compute_metadata(raster: Raster) -> Array:
    """Return the (1,) `METADATA_DTYPE` record of `raster`."""
    record = (_hash_content(raster), max(raster.shape), raster.shape, compute_statistics(raster))
    return np.array([record], METADATA_DTYPE)


def list_statistics(metadata: Array) -> list[PixelStatistics]:
    """Return the statistics in the (n,) `METADATA_DTYPE` records `metadata`."""
    return [*map(PixelStatistics._make, metadata["statistics"].tolist())]


def _hash_content(raster: Raster) -> int:
    if raster.scan_data is not None:
        content_hash = hashlib.sha256(raster.scan_data)
    else:
        content_hash = hashlib.sha256(repr(raster.pixels.shape).encode())
        for rows in make_slices(len(raster.pixels), _ROWS_PER_UPDATE):
            content_hash.update(np.ascontiguousarray(raster.pixels[rows]).data)
    return int.from_bytes(content_hash.digest()[:8])
