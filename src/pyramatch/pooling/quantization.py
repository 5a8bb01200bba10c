"""Symmetric int8 quantization, with one scale for each row."""

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._simd.jit import jit

_INT8_MAX = 127


def quantize_rows(rows: Array) -> tuple[Array, Array]:
    """Return (n, d) int8 values and (n,) float64 scales with values · scales ≈ the (n, d) `rows`.

    The largest magnitude in a row maps to 127, and values are rounded to the nearest integer.
    """
    rows = as_readonly_contiguous(rows, np.float32)
    values = np.empty(rows.shape, np.int8)
    scales = np.empty(len(rows))
    _quantize_into(rows, rows.view(np.int32), values, scales)
    return values, scales


@jit
def _quantize_into(rows: Array, row_bits: Array, values: Array, scales: Array) -> None:
    """Write the quantized `rows` into `values` and `scales`. `row_bits` views `rows` as int32."""
    for i in range(len(rows)):
        # Magnitudes are ordered like their bit patterns, and only an integer maximum vectorizes.
        max_bits = np.int32(0)
        for j in range(rows.shape[1]):
            max_bits = max(max_bits, np.int32(row_bits[i, j] & 0x7FFFFFFF))
        max_magnitude = max(np.int32(max_bits).view(np.float32), np.float32(1e-30))
        inverse_scale = np.float32(_INT8_MAX) / max_magnitude
        scales[i] = max_magnitude / _INT8_MAX
        for j in range(rows.shape[1]):
            values[i, j] = np.int32(np.rint(rows[i, j] * inverse_scale))
