"""Gaussian mixtures with diagonal covariances, and the posteriors of their components.

The cost of component k is its negative log joint density with the sample,

    -log w_k N(x; μ_k, σ_k²) = c_k + Σ_j (x_j² / 2 - μ_kj x_j) / σ_kj²,

so all costs are one matrix product with the rows (x, x², 1). The posteriors are the softmax of the
negated costs. Few components are significant for any one sample, so the posteriors are sparse
codes, and only those components need an exponential.
"""

import math
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_zeros
from pyramatch._runtime.scaling import ScaleError
from pyramatch._simd.gemm import GEMM_BATCH_ROWS, GEMM_PANEL_WIDTH, multiply_panels, pack_panels
from pyramatch._simd.intrinsics import (
    broadcast,
    compare_less_equal,
    count_trailing_zeros,
    load,
    minimum,
    reduce_min,
    store,
)
from pyramatch._simd.jit import jit, jit_inline
from pyramatch.coding.base import NON_FINITE_MESSAGE, Coder, Codes, allocate_codes

#: VLFeat ignores posteriors and component weights below this.
MIN_POSTERIOR_CUTOFF = 1e-6
# The terms of the matrix product cancel. If Σ_j μ_kj² / σ_kj² exceeds this, float32 would leave an
# error of more than about 0.1% in the posteriors.
_MAX_FLOAT32_TERM = 1e4
# The cost of a component that has zero weight, or that pads a panel.
_EXCLUDED_COST = 1e37
_SCAN_LANES = 64


class Mixture(NamedTuple):
    """A Gaussian mixture: (k,) `weights` that sum to 1, and (k, d) `means` and `variances`."""

    weights: Array
    means: Array
    variances: Array


class _CostModel(NamedTuple):
    """The coefficients of the costs, for all components or for one of each mirrored pair."""

    #: (d,) The mean of the mixture. Subtracting it from x and μ reduces cancellation.
    center: Array
    #: The indices of the coordinates that mirroring preserves, and of those that it negates.
    even_indices: Array
    odd_indices: Array
    #: The packed coefficients of the rows (x[even_indices], x², 1) and of the rows x[odd_indices].
    even_panels: Array
    odd_panels: Array
    #: The component index of each column of the costs.
    components: Array


class PosteriorCoder(Coder):
    """Encodes a sample as its posteriors under `mixture`, omitting the negligible ones.

    Posteriors below `cutoff` times the sample's largest are omitted, and the rest are renormalized.

    With (d,) `signs`, the second half of the components must mirror the first: their means are
    those of the first half times `signs`. The costs of a pair are then a + b and a - b, where b is
    the term of the negated coordinates, which halves the matrix product.
    """

    def __init__(self, mixture: Mixture, cutoff: float, signs: Array | None = None) -> None:
        super().__init__(mixture.means)
        # The number of components without their mirror images.
        count = len(self.atoms) // (1 if signs is None else 2)
        is_odd = np.zeros(self.atoms.shape[1], bool) if signs is None else signs < 0
        weights = mixture.weights[:count].astype(np.float64)
        means = mixture.means[:count].astype(np.float64)
        variances = mixture.variances[:count].astype(np.float64)
        center = (~is_odd * (weights @ means) / weights.sum()).astype(self.atoms.dtype)
        means -= center

        mean_terms = (means**2 / variances).sum(axis=1)
        with np.errstate(divide="ignore"):
            constants = (mean_terms + np.log(variances).sum(axis=1)) / 2 - np.log(weights)
        linear_coefficients = -means / variances
        even_coefficients = np.column_stack(
            [linear_coefficients[:, ~is_odd], 0.5 / variances, constants.clip(max=_EXCLUDED_COST)]
        )
        padding = ((0, -count % _SCAN_LANES), (0, 0))
        even_coefficients = np.pad(even_coefficients, padding)
        even_coefficients[count:, -1] = _EXCLUDED_COST
        odd_coefficients = np.pad(linear_coefficients[:, is_odd], padding)
        half_starts = np.arange(0, len(self.atoms), count)
        components = np.add.outer(half_starts, np.arange(len(even_coefficients)))

        self.mixture = mixture
        #: The dtype in which the costs are computed.
        self.dtype = self.atoms.dtype if mean_terms.max() < _MAX_FLOAT32_TERM else np.float64
        #: The maximum amount by which a retained component's cost exceeds the sample's minimum.
        self.max_cost_gap = -math.log(cutoff)
        self._cost_model = _CostModel(
            center=center.astype(self.dtype),
            even_indices=np.flatnonzero(~is_odd).astype(np.uint32),
            odd_indices=np.flatnonzero(is_odd).astype(np.uint32),
            even_panels=pack_panels(even_coefficients.astype(self.dtype)),
            odd_panels=pack_panels(odd_coefficients.astype(self.dtype)),
            components=components.ravel().astype(np.int32),
        )

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        model = self._cost_model
        codes = allocate_codes(samples, len(self.atoms))
        even_rows = aligned_zeros((GEMM_BATCH_ROWS, model.even_panels.shape[1]), self.dtype)
        even_rows[:, -1] = 1
        odd_rows = aligned_zeros((GEMM_BATCH_ROWS, len(model.odd_indices)), self.dtype)
        costs = aligned_zeros((GEMM_BATCH_ROWS, len(model.components)), self.dtype)
        if not _compute_posteriors(
            samples, model, self.max_cost_gap, even_rows, odd_rows, costs, codes
        ):
            raise ScaleError(NON_FINITE_MESSAGE)
        return codes.trim()


@jit
def _compute_posteriors(
    samples: Array,
    model: _CostModel,
    max_cost_gap: float,
    even_rows: Array,
    odd_rows: Array,
    costs: Array,
    codes: Codes,
) -> bool:
    """Write to `codes` the posteriors whose costs are within `max_cost_gap` of the minimum.

    `even_rows`, `odd_rows` and `costs` are working memory for one batch of `samples`. Return False
    if the minimum cost of a sample is not finite.
    """
    center = model.center
    even_width = len(model.even_panels) * GEMM_PANEL_WIDTH
    value_count = 0
    for batch_start in range(0, len(samples), GEMM_BATCH_ROWS):
        batch_size = min(GEMM_BATCH_ROWS, len(samples) - batch_start)
        for row in range(batch_size):
            sample = samples[batch_start + row]
            squares = even_rows[row, len(model.even_indices) :]
            for i, j in enumerate(model.even_indices):
                even_rows[row, i] = sample[j] - center[j]
            for i, j in enumerate(model.odd_indices):
                odd_rows[row, i] = sample[j]
            for j in range(len(center)):
                squares[j] = (sample[j] - center[j]) * (sample[j] - center[j])
        multiply_panels(even_rows[:batch_size], model.even_panels, costs, 0)
        if even_width < costs.shape[1]:
            multiply_panels(odd_rows[:batch_size], model.odd_panels, costs, even_width)

        for row in range(batch_size):
            min_cost = _combine_and_find_min_cost(costs, row, even_width)
            code_start = value_count
            if not abs(min_cost) < _EXCLUDED_COST / 2:
                return False
            for start in range(0, costs.shape[1], _SCAN_LANES):
                lane_costs = load(costs, (row, start), _SCAN_LANES)
                lane_mask = compare_less_equal(lane_costs, min_cost + max_cost_gap)
                while lane_mask:
                    column = np.uintp(start + count_trailing_zeros(lane_mask))
                    lane_mask &= lane_mask - 1
                    codes.atoms[np.uintp(value_count)] = model.components[column]
                    codes.values[np.uintp(value_count)] = math.exp(min_cost - costs[row, column])
                    value_count += 1
            _normalize_sum(codes.values, code_start, value_count)
            codes.indptr[batch_start + row + 1] = value_count
    return True


@jit_inline
def _combine_and_find_min_cost(costs: Array, row: int, even_width: int) -> float:
    """Return the minimum of `costs[row]`.

    With mirrored components, the row holds a before column `even_width` and b from there on. These
    halves are first replaced by a + b and a - b.
    """
    minima = broadcast(costs, np.inf, GEMM_PANEL_WIDTH)
    for start in range(0, even_width, GEMM_PANEL_WIDTH):
        a = load(costs, (row, start), GEMM_PANEL_WIDTH)
        if even_width < costs.shape[1]:
            b = load(costs, (row, even_width + start), GEMM_PANEL_WIDTH)
            store(costs, (row, start), a + b)
            store(costs, (row, even_width + start), a - b)
            a = minimum(a + b, a - b)
        minima = minimum(a, minima)
    min_cost: float = reduce_min(minima)
    return min_cost


@jit_inline
def _normalize_sum(values: Array, start: int, stop: int) -> None:
    """Scale `values[start:stop]` to sum to 1."""
    total = values.dtype.type(0)
    for i in range(np.uintp(start), np.uintp(stop)):
        total += values[i]
    for i in range(np.uintp(start), np.uintp(stop)):
        values[i] /= total
