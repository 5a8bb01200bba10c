"""Equation 10 of the reference paper: S = 1 - γ(k/2, d/2) / Γ(k/2), the χ² survival function.

S underflows for a small k, so this module computes log S. The function costs more than the
distance d itself, so it is interpolated from a table over √d, on which the χ² distribution has the
same width for every k.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaincc

from pyramatch._runtime.arrays import Array

#: For nearly identical images, the mean distance that serves as the unit is rounding error.
MIN_DISTANCE_UNIT = 1e-3

# Linear interpolation is then within 10⁻⁶ of log S.
_NODES_PER_UNIT = 1024
_MIN_TAIL = 1e-280
# This covers distances up to 4·10⁶. Larger ones are computed directly.
_MAX_TABLE_SIZE = 2**21


class Similarity(NamedTuple):
    """S with k = `dof`, for distances that are divided by `distance_unit`."""

    dof: float
    distance_unit: float

    def compute_logs(self, distances: Array) -> Array:
        """Return float64 log S in the shape of `distances`."""
        return compute_log_similarity(distances / self.distance_unit, self.dof)


def compute_log_similarity(distances: Array, dof: float) -> Array:
    """Return float64 log S in the shape of the `distances` d ≥ 0, for k = `dof` ≥ 1."""
    positions = np.sqrt(distances, dtype=np.float64)
    positions *= _NODES_PER_UNIT
    is_beyond_table = positions >= _MAX_TABLE_SIZE
    positions[is_beyond_table] = 0
    nodes = positions.astype(np.intp)
    # The nodes are at fixed positions, so a result does not depend on the other distances.
    values, slopes = _build_table(dof, 2 ** int(nodes.max(initial=0)).bit_length())
    logs: Array = np.subtract(positions, nodes, out=positions)
    logs *= slopes[nodes]
    logs += values[nodes]
    if is_beyond_table.any():
        logs[is_beyond_table] = _compute_log_tails(distances[is_beyond_table], dof)
    return logs


@functools.lru_cache(maxsize=4)
def _build_table(dof: float, size: int) -> tuple[Array, Array]:
    values = _compute_log_tails((np.arange(size + 1) / _NODES_PER_UNIT) ** 2, dof)
    return values, np.diff(values)


def _compute_log_tails(distances: Array, dof: float) -> Array:
    a = dof / 2
    x = distances.astype(np.float64) / 2
    tails = gammaincc(a, x)
    logs: Array = np.log(np.maximum(tails, _MIN_TAIL))
    # Where the tail underflows, two terms of Legendre's continued fraction are accurate.
    is_underflow = tails < _MIN_TAIL
    x = x[is_underflow]
    fraction = x + 1 - a - (1 - a) / (x + 3 - a)
    logs[is_underflow] = a * np.log(x) - x - math.lgamma(a) - np.log(fraction)
    return logs
