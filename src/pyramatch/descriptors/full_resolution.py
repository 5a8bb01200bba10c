"""Raw patches of a large image at the scales 1, ½, ¼ and so on, which downscaling would remove.

Each of these octaves is divided into about 600 tiles, and each tile contributes two patches. The
patch at its center samples the texture. The patch around its largest absolute Laplacian detects a
small defect, such as a scratch, that a sparse grid would miss. The patches are stored side by side
in a mosaic, to which flips and rotations apply as to an image.
"""

import math

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._simd.jit import jit
from pyramatch.descriptors.raw_patches import SIDE, RawPatchGrid

OCTAVE_COUNT = 5
_TILES_PER_OCTAVE = 600
#: A tile gives two patches.
PATCHES_PER_OCTAVE = 2 * _TILES_PER_OCTAVE
# Higher than the default, because fine textures can differ in their contrast alone.
_CONTRAST_THRESHOLD = 0.05
_MARGIN = SIDE // 2


def build_detail_mosaics(image: Array, working_side: int) -> list[Array]:
    """Return the `OCTAVE_COUNT` mosaics of the grayscale `image`, finest first.

    A mosaic is empty if its octave is smaller than a patch, or is downscaled and has no side
    longer than `working_side`.
    """
    image = as_readonly_contiguous(image, np.float32)
    mosaics: list[Array] = []
    while min(image.shape) >= SIDE and len(mosaics) < OCTAVE_COUNT:
        mosaics.append(_build_mosaic(image))
        if max(image.shape) // 2 <= working_side:
            break
        downscaled = np.empty((len(image) // 2, image.shape[1] // 2), np.float32)
        _downscale_by_two(image, downscaled)
        image = as_readonly_contiguous(downscaled)
    return mosaics + [np.empty((0, 0), np.float32)] * (OCTAVE_COUNT - len(mosaics))


class DetailGrid(RawPatchGrid):
    """The patches in the `mosaic` of one `octave`. The octave replaces their position."""

    def __init__(self, mosaic: Array, octave: int) -> None:
        super().__init__(mosaic, SIDE, _CONTRAST_THRESHOLD)
        self._octave = octave

    def get_positions(self) -> Array:
        """Return (n, 2) float32 positions, in which x is 0 and y is the octave."""
        return np.tile(np.array([0, self._octave], np.float32), (len(self), 1))


def _build_mosaic(image: Array) -> Array:
    """Return the (tile rows · SIDE, tile columns · 2 SIDE) mosaic of one octave's `image`."""
    height, width = (length - 2 * _MARGIN for length in image.shape)
    tile_side = max(SIDE, math.sqrt(height * width / _TILES_PER_OCTAVE))
    row_count, column_count = (
        int(np.clip(length / tile_side, 1, _TILES_PER_OCTAVE)) for length in (height, width)
    )
    mosaic = np.empty((row_count * SIDE, 2 * column_count * SIDE), np.float32)
    _fill_mosaic(image, np.empty(width, np.float32), np.empty(width, np.int32), mosaic)
    return mosaic


@jit
def _fill_mosaic(image: Array, peaks: Array, peak_rows: Array, mosaic: Array) -> None:
    """Copy the two patches of each tile of `image` to `mosaic`.

    `peaks` and `peak_rows` are buffers for the largest absolute Laplacian in each pixel column of a
    row of tiles, and for its y. All coordinates are those of a patch's top left pixel.
    """
    height, width = len(image) - 2 * _MARGIN, len(peaks)
    row_count, column_count = len(mosaic) // SIDE, mosaic.shape[1] // (2 * SIDE)
    for row in range(row_count):
        top, bottom = row * height // row_count, (row + 1) * height // row_count
        for x in range(width):
            peaks[x] = 0
            peak_rows[x] = top
        for y in range(top, bottom):
            above, center, below = image[y + 1], image[y + 2], image[y + 3]
            for x in range(width):
                neighbor_sum = above[x + 2] + below[x + 2] + center[x + 1] + center[x + 3]
                laplacian = abs(np.float32(4) * center[x + 2] - neighbor_sum)
                peak, peak_row = peaks[x], peak_rows[x]
                peak_rows[x] = np.int32(y) if laplacian > peak else peak_row
                peaks[x] = laplacian if laplacian > peak else peak
        for column in range(column_count):
            left, right = column * width // column_count, (column + 1) * width // column_count
            peak_x = left
            for x in range(left, right):
                peak_x = x if peaks[x] > peaks[peak_x] else peak_x
            for i in range(SIDE):
                out = mosaic[row * SIDE + i, 2 * column * SIDE :]
                for j in range(SIDE):
                    out[j] = image[(top + bottom) // 2 + i, (left + right) // 2 + j]
                    out[SIDE + j] = image[peak_rows[peak_x] + i, peak_x + j]


@jit
def _downscale_by_two(image: Array, out: Array) -> None:
    """Write the mean of each 2×2 block of `image` to `out`."""
    for y in range(len(out)):
        upper, lower = image[2 * y], image[2 * y + 1]
        for x in range(out.shape[1]):
            left, right = np.uintp(2 * x), np.uintp(2 * x + 1)
            out[y, x] = np.float32(0.25) * (upper[left] + upper[right] + lower[left] + lower[right])
