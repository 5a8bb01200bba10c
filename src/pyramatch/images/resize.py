"""Antialiased bicubic resampling. It gives Pillow's values for floats, several times as fast.

With r the ratio of the sizes, output pixel i is the mean of the input pixels j, weighted by Keys's
cubic (a = -½) of (j + ½ - (i + ½) r) / max(r, 1).
"""

import math

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._simd.intrinsics import TRANSPOSE_SIZE, transpose
from pyramatch._simd.jit import jit, jit_strict


def scale_shape(shape: tuple[int, ...], factor: float) -> tuple[int, int]:
    """Return the height and width of `shape` times `factor`, rounded to at least one pixel."""
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def resize(image: Array, shape: tuple[int, int]) -> Array:
    """Return the float32 H×W or H×W×3 `image` resampled to the height and width `shape`."""
    if image.shape[:2] == shape:
        return image
    # Only rows vectorize, so the width changes while the image is transposed.
    height, width = image.shape[:2]
    transposed = _transpose_matrix(image.reshape(height, -1)).reshape(width, -1)
    resized_rows = _transpose_matrix(_resize_height(transposed, shape[1]).reshape(-1, height))
    resized = _resize_height(resized_rows, shape[0]).reshape(*shape, *image.shape[2:])
    return resized.clip(min(0, image.min()), max(1, image.max()), out=resized)


def _transpose_matrix(matrix: Array) -> Array:
    transposed = np.empty(matrix.shape[::-1], np.float32)
    _transpose_tiles(as_readonly_contiguous(matrix, np.float32), transposed)
    return transposed


def _resize_height(matrix: Array, height: int) -> Array:
    resampled = np.empty((height, matrix.shape[1]), np.float32)
    _resample_rows(matrix, np.empty(len(matrix)), np.empty(matrix.shape[1]), resampled)
    return resampled


@jit
def _transpose_tiles(matrix: Array, out: Array) -> None:
    height, width = matrix.shape
    if min(height, width) < TRANSPOSE_SIZE:
        for y in range(height):
            for x in range(width):
                out[x, y] = matrix[y, x]
        return
    # The last tile of a row or a column overlaps the previous one.
    for top in range(0, height, 2 * TRANSPOSE_SIZE):
        upper = min(top, height - TRANSPOSE_SIZE)
        lower = min(top + TRANSPOSE_SIZE, height - TRANSPOSE_SIZE)
        for left in range(0, width, TRANSPOSE_SIZE):
            x = min(left, width - TRANSPOSE_SIZE)
            transpose(matrix, (upper, x), out, (x, upper))
            transpose(matrix, (lower, x), out, (x, lower))


@jit_strict
def _resample_rows(matrix: Array, weights: Array, sums: Array, out: Array) -> None:
    """Resample `matrix` to the height of `out`. `weights` and `sums` are scratch buffers."""
    ratio = len(matrix) / len(out)
    stretch = max(ratio, 1.0)
    for row in range(len(out)):
        center = (row + 0.5) * ratio
        first_tap = max(0, math.floor(center - 2 * stretch + 0.5))
        tap_count = min(len(matrix), math.floor(center + 2 * stretch + 0.5)) - first_tap
        weight_sum = 0.0
        for tap in range(tap_count):
            weights[tap] = _evaluate_cubic(abs(first_tap + tap - center + 0.5) * (1 / stretch))
            weight_sum += weights[tap]
        sums[:] = 0
        for tap in range(tap_count):
            source_row = matrix[first_tap + tap]
            weight = weights[tap] / weight_sum
            for x in range(len(sums)):
                sums[x] += source_row[x] * weight
        for x in range(len(sums)):
            out[row, x] = sums[x]


@jit_strict
def _evaluate_cubic(x: float) -> float:
    """Return Keys's cubic at the distance `x` ≥ 0."""
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return -0.5 * (((x - 5) * x + 8) * x - 4) if x < 2 else 0.0
