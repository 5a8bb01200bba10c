"""Squared distances between vectors after uniform scalar quantization to one integer grid.

For a quantized sample q, a quantized atom a and the midpoint m of the grid,

    ‖q - a‖² = 2 · score + ‖q‖²,   score = (‖a‖²/2 - m · a) + a · (m - q).

The last term is the dot product of an unsigned and a signed byte vector, or of int16 vectors on a
processor without that instruction. Scores are rounded down, so they can underestimate a squared
distance by 1.

A panel is a batch of samples that are scored together. Each SIMD lane holds one of them, so that
comparing atoms needs no operations across lanes.
"""

import math
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import (
    FLOATS_PER_CACHE_LINE,
    Array,
    aligned_empty,
    aligned_zeros,
    round_up,
)
from pyramatch._simd.gemm import (
    COLUMN_DTYPE,
    DOT_GROUP_SIZE,
    ROW_DTYPE,
    TILE_ROWS,
    compute_tile_sums,
    store_tile,
)
from pyramatch._simd.intrinsics import (
    TRANSPOSE_SIZE,
    broadcast,
    convert,
    load,
    maximum,
    minimum,
    prefetch,
    reduce_sum,
    store,
    transpose,
)
from pyramatch._simd.jit import jit_inline
from pyramatch._simd.target import LANES

#: The number of samples in a panel. A processor with 16 lanes also has twice as many registers.
PANEL_SIZE = LANES * LANES // 4
#: A score that is never selected, such as that of the atoms that pad a tile.
EXCLUDED_SCORE = 2**31 - 1
_VALUES_PER_PANEL_GROUP = PANEL_SIZE * DOT_GROUP_SIZE


class QuantizedAtoms(NamedTuple):
    """Atoms on the grid round((x - `origin`) · `scale`), with coordinates from 0 to `max_level`."""

    #: Padded to a multiple of `LANES`.
    origin: Array
    scale: np.float32
    max_level: int
    #: The largest norm of an atom's quantization error, in grid steps.
    max_error: float
    #: a of each atom, padded to multiples of `TILE_ROWS` rows and `DOT_GROUP_SIZE` columns.
    rows: Array
    #: ‖a‖²/2 - m · a of each atom, the term of the score that does not depend on the sample.
    biases: Array

    @property
    def score_bound(self) -> int:
        """An upper bound on the magnitude of a score."""
        return int(self.max_level**2 * self.rows.shape[1])


class QuantizedSamples(NamedTuple):
    """The working memory for one panel of samples."""

    #: m - q of each sample, and a view with each group of `DOT_GROUP_SIZE` values as one int32.
    rows: Array
    row_groups: Array
    #: The transpose of `rows`, with the axes (group, sample, coordinate), and its int32 view.
    columns: Array
    column_groups: Array
    #: The squared norm of each sample's quantization error, and ‖q‖².
    squared_errors: Array
    squared_norms: Array


def quantize_atoms(atoms: Array, low: Array, high: Array) -> QuantizedAtoms:
    """Return (m, d) float32 `atoms` on a cubic grid that contains the box from `low` to `high`."""
    atom_count, width = atoms.shape
    # The second bound keeps max_level² · d, and therefore every score, well within 32 bits.
    max_level = min(256**COLUMN_DTYPE.itemsize - 1, math.isqrt(2**29 // width))
    side_length = max(float((high - low).max()), 1e-30)
    scale = np.float32(max_level / side_length)
    # Clipped samples are slow to search, so a narrower coordinate gets a margin at both ends.
    low = np.minimum(low, (low + high - np.float32(side_length)) / 2)
    scaled = (atoms - low) * scale
    rounded = np.rint(scaled)
    errors = np.subtract(scaled, rounded, out=scaled)
    max_error = math.sqrt(np.einsum("ij,ij->i", errors, errors).max())
    levels = rounded.astype(np.int32)

    padded_shape = (round_up(atom_count, TILE_ROWS), round_up(width, DOT_GROUP_SIZE))
    rows = aligned_zeros(padded_shape, ROW_DTYPE)
    rows[:atom_count, :width] = levels
    midpoint = max_level // 2
    biases = np.full(len(rows), EXCLUDED_SCORE, np.int32)
    biases[:atom_count] = np.einsum("ij,ij->i", levels, levels - 2 * midpoint) // 2
    origin = aligned_zeros((round_up(width, LANES),), np.float32)
    origin[:width] = low
    return QuantizedAtoms(origin, scale, max_level, max_error, rows, biases)


def allocate_quantized_samples(grid: QuantizedAtoms) -> QuantizedSamples:
    """Return one thread's working memory for quantizing samples to `grid`."""
    padded_width = round_up(len(grid.origin), TRANSPOSE_SIZE * DOT_GROUP_SIZE)
    rows = aligned_empty((PANEL_SIZE, padded_width), COLUMN_DTYPE)
    column_groups = aligned_empty((padded_width // DOT_GROUP_SIZE, PANEL_SIZE), np.int32)
    padded_columns = column_groups.view(COLUMN_DTYPE).reshape(-1, PANEL_SIZE, DOT_GROUP_SIZE)
    return QuantizedSamples(
        rows=rows,
        row_groups=rows.view(np.int32),
        columns=padded_columns[: grid.rows.shape[1] // DOT_GROUP_SIZE],
        column_groups=column_groups,
        squared_errors=np.empty(PANEL_SIZE, np.float32),
        squared_norms=np.empty(PANEL_SIZE, np.int32),
    )


@jit_inline
def quantize_panel(
    samples: Array, sample_count: int, grid: QuantizedAtoms, out: QuantizedSamples
) -> None:
    """Round and clip the first `sample_count` `samples` to `grid`, and write them to `out`.

    The samples have the padded width of `grid.origin`.
    """
    for row in range(sample_count):
        error_squares = broadcast(samples, 0, LANES)
        level_squares = broadcast(out.squared_norms, 0, LANES)
        for j in range(0, samples.shape[1], LANES):
            scaled = (load(samples, (row, j), LANES) - load(grid.origin, (j,), LANES)) * grid.scale
            levels = convert(minimum(maximum(scaled + 0.5, 0), grid.max_level), out.squared_norms)
            rounded = convert(levels, samples)
            midpoint = broadcast(samples, grid.max_level // 2, LANES)
            store(out.rows, (row, j), convert(midpoint - rounded, out.rows))
            error_squares += (scaled - rounded) * (scaled - rounded)
            level_squares += levels * levels
        out.squared_errors[row] = reduce_sum(error_squares)
        out.squared_norms[row] = reduce_sum(level_squares)
    for row in range(0, sample_count, TRANSPOSE_SIZE):
        for group in range(0, len(out.columns), TRANSPOSE_SIZE):
            transpose(out.row_groups, (row, group), out.column_groups, (group, row))


@jit_inline
def score_panel(
    grid: QuantizedAtoms,
    columns: Array,
    scores: Array,
    tile_minima: Array,
    samples: Array,
    next_start: int,
) -> None:
    """Write the (m, `PANEL_SIZE`) `scores` of the quantized `columns`, and their `tile_minima`.

    It also prefetches the next panel, which begins at `samples[next_start]`.
    """
    biases = grid.biases
    for tile in range(len(tile_minima)):
        for line in range(PANEL_SIZE // FLOATS_PER_CACHE_LINE):
            offset = PANEL_SIZE * tile + FLOATS_PER_CACHE_LINE * line
            prefetch(samples, (next_start, min(offset, PANEL_SIZE * samples.shape[1])))
        tile_start = np.uintp(tile * TILE_ROWS)
        tile_biases = biases[tile_start:]
        initial_sums = (
            broadcast(biases, tile_biases[0], PANEL_SIZE),
            broadcast(biases, tile_biases[1], PANEL_SIZE),
            broadcast(biases, tile_biases[2], PANEL_SIZE),
            broadcast(biases, tile_biases[3], PANEL_SIZE),
            broadcast(biases, tile_biases[4], PANEL_SIZE),
            broadcast(biases, tile_biases[5], PANEL_SIZE),
        )
        tile_rows = grid.rows[tile_start:]
        sums = compute_tile_sums(tile_rows, columns, 0, _VALUES_PER_PANEL_GROUP, initial_sums)
        store_tile(scores, tile * TILE_ROWS, 0, sums)
        a, b, c, d, e, f = sums
        minima = minimum(minimum(minimum(a, b), minimum(c, d)), minimum(e, f))
        store(tile_minima, (tile, 0), minima)
