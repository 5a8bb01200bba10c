"""Spatial pyramids: their layout, and the pooling of codes over their cells.

Level l of a pyramid has 2^l × 2^l cells, indexed in row-major order. Samples are pooled into the
cells of the finest level only, and each coarser level is merged from the next finer one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, safe_divide
from pyramatch._simd.jit import jit
from pyramatch.coding.base import Coder, Codes

#: One (images, cells, width) array for each `FeaturePart`.
type Features = list[Array]


class FeaturePart(NamedTuple):
    """One pyramid level of one channel, computed on the image downscaled by 2^`resolution`."""

    channel: str
    resolution: int
    level: int
    #: The name of this vector if a cell has several, such as "even" or "mass", and otherwise "".
    facet: str
    #: The length of the vector of one cell.
    width: int
    #: The kernel weight of one cell, relative to its channel and resolution.
    weight: float

    @property
    def cell_count(self) -> int:
        """The number of cells, 4^`level`."""
        return int(4**self.level)

    @property
    def name(self) -> str:
        """The identifier of the part, such as sift_r0_l1 or color_r0_l1_even."""
        return f"{self.channel}_r{self.resolution}_l{self.level}_{self.facet}".rstrip("_")


def compute_level_weight(level: int, level_count: int, halving: bool, averaged: bool) -> float:
    """Return the weight of one cell of `level`, in a pyramid of `level_count` levels.

    Levels have equal weights, unless `halving` selects equation 9 of the HSMK paper: with
    L = level_count - 1, level 0 has weight 1/2^L and level l has weight 1/2^(L - l + 1).
    With `averaged`, the weight of a level is divided among its cells.

    >>> [compute_level_weight(level, 3, halving=True, averaged=False) for level in range(3)]
    [0.25, 0.25, 0.5]
    """
    level_weight = 2.0 ** (max(level, 1) - level_count) if halving else 1 / level_count
    return level_weight / 4.0**level if averaged else level_weight


def compute_grid_cells(row_count: int, column_count: int, level_count: int) -> Array:
    """Return the (row_count · column_count,) finest-level cell indices of a grid of patches."""
    rows = np.arange(row_count)[:, None]
    columns = np.arange(column_count)
    cells: Array = compute_finest_cell(rows, columns, row_count, column_count, level_count)
    return cells.ravel()


def compute_finest_cell(
    row: Any, column: Any, row_count: Any, column_count: Any, level_count: int
) -> Any:
    """Return the index of the finest-level cell containing the center of patch (`row`, `column`).

    The cells divide the grid of `row_count` × `column_count` patches evenly. The first four
    arguments are integers, NumPy arrays or PyTorch tensors, and are broadcast together.
    """
    cells_per_side = 2 ** (level_count - 1)
    cell_row = (2 * row + 1) * cells_per_side // (2 * row_count)
    cell_column = (2 * column + 1) * cells_per_side // (2 * column_count)
    return cell_row * cells_per_side + cell_column


def map_cells_to_level(level: int, finest_cells: Array, level_count: int) -> Array:
    """Return the index of the cell of `level` that contains each of `finest_cells`."""
    cell_rows, cell_columns = np.divmod(finest_cells, 2 ** (level_count - 1))
    shift = level_count - 1 - level
    cells: Array = ((cell_rows >> shift) << level) + (cell_columns >> shift)
    return cells


def build_pyramid_levels(finest: Array, merge: np.ufunc) -> list[Array]:
    """Return all levels, coarsest first, by reducing 2 × 2 cells of `finest` with `merge`.

    `finest` and each returned level have shape (cells, ...).
    """
    levels = [finest]
    cells_per_side = math.isqrt(len(finest))
    while cells_per_side := cells_per_side // 2:
        quadrants = levels[0].reshape(cells_per_side, 2, cells_per_side, 2, -1)
        merged = merge.reduce(quadrants, axis=(1, 3))
        levels.insert(0, merged.reshape(cells_per_side**2, *finest.shape[1:]))
    return levels


class Pooler(ABC):
    """An accumulator that encodes the samples of one image and pools them into a pyramid."""

    coder: Coder

    @abstractmethod
    def add(self, samples: Array, cells: Array) -> None:
        """Encode (n, d) `samples` and pool them into their (n,) finest-level `cells`.

        n is at most `coder.block_size`.
        """

    @abstractmethod
    def compute_parts(self) -> list[Array]:
        """Return a (cells, width) array for each facet of each level, coarsest level first."""

    def compute_attribution(self, terms: Sequence[Array], samples: Array, cells: Array) -> Array:
        """Return the (n,) contributions of `samples` to a score that is the sum of `terms`.

        `terms` has the layout of `compute_parts`. `samples` and `cells` are the concatenation of
        everything passed to `add`. The term of an atom in a cell is distributed over the samples
        of that cell in proportion to the magnitudes of their coefficients.
        """
        codes = self.coder.encode(samples)
        sample_indices = np.repeat(np.arange(len(samples)), np.diff(codes.indptr))
        magnitudes = np.abs(codes.values)
        level_terms = self._compute_atom_terms(terms)
        attribution = np.zeros(len(samples))
        for level, atom_terms in enumerate(level_terms):
            level_cells = map_cells_to_level(level, cells, len(level_terms))
            term_indices = level_cells[sample_indices] * atom_terms.shape[1] + codes.atoms
            fractions = safe_divide(magnitudes, np.bincount(term_indices, magnitudes)[term_indices])
            contributions = fractions * atom_terms.ravel()[term_indices]
            attribution += np.bincount(sample_indices, contributions, len(samples))
        return attribution

    def _compute_atom_terms(self, terms: Sequence[Array]) -> Sequence[Array]:
        """Return `terms` reduced to one (cells, atoms) array for each level."""
        return terms


class CodePyramid(Pooler):
    """A pooler of the coefficients c that `coder` gives.

    `rule` is "sum" for Σ|c|, "max" for max |c|, "signed-sum" for Σc, or "signed-max" for
    max(c, 0).
    """

    def __init__(self, level_count: int, coder: Coder, rule: str) -> None:
        self.coder = coder
        self.keeps_sign = "signed" in rule
        self.is_sum = "sum" in rule
        self.finest_level = np.zeros((4 ** (level_count - 1), len(coder.atoms)))

    def add(self, samples: Array, cells: Array) -> None:
        """Encode (n, d) `samples` and pool their codes into the (n,) finest-level `cells`."""
        _pool_codes(
            self.coder.encode_block(samples), cells, self.keeps_sign, self.is_sum, self.finest_level
        )

    def compute_parts(self) -> list[Array]:
        """Return a (cells, atoms) array for each level, coarsest first.

        The dtype is uint16 for counts that fit it, and otherwise float32.
        """
        merge = np.add if self.is_sum else np.maximum
        has_counts = self.coder.has_integer_values
        return [
            level.astype(np.uint16 if has_counts and level.max() < 2**16 else np.float32)
            for level in build_pyramid_levels(self.finest_level, merge)
        ]


@jit
def _pool_codes(codes: Codes, cells: Array, keeps_sign: bool, is_sum: bool, pooled: Array) -> None:
    """Update the (cells, atoms) sums or maxima in `pooled` with `codes`."""
    for row in range(len(cells)):
        cell_values = pooled[cells[row]]
        for entry in range(np.uintp(codes.indptr[row]), np.uintp(codes.indptr[row + 1])):
            atom = np.uintp(codes.atoms[entry])
            value = codes.values[entry] if keeps_sign else abs(codes.values[entry])
            cell_values[atom] = (
                cell_values[atom] + value if is_sum else max(cell_values[atom], value)
            )


def stack_features(pyramids: Iterable[Sequence[Array]], image_count: int) -> Features:
    """Return the parts of `image_count` images, stacked while `pyramids` yields them.

    A stacked part is promoted to a wider dtype only if one of its images needs that.
    """
    features: Features = []
    for image_index, parts in enumerate(pyramids):
        if not features:
            features = [np.zeros((image_count, *part.shape), part.dtype) for part in parts]
        for part_index, part in enumerate(parts):
            dtype = np.result_type(features[part_index], part)
            features[part_index] = features[part_index].astype(dtype, copy=False)
            features[part_index][image_index] = part
    return features
