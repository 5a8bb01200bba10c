"""Pyramids whose cells hold dense vectors: Fisher vectors, VLAD, or means and standard deviations.

Each cell is quantized to int8 with its own scale. The scale is not stored, because the kernel
normalizes each cell.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from pyramatch._runtime.arrays import Array, safe_divide
from pyramatch.coding.base import Coder, Codes, make_fixed_length_codes
from pyramatch.pooling.pyramid import Pooler, build_pyramid_levels, map_cells_to_level
from pyramatch.pooling.quantization import quantize_rows
from pyramatch.pooling.statistics import (
    MomentCoefficients,
    Moments,
    allocate_moments,
    compute_residual_vectors,
)


class MomentPyramid(Pooler):
    """A pooler of the moments, up to `order`, of the residuals from the atoms of `coder`."""

    def __init__(self, level_count: int, coder: Coder, order: int) -> None:
        self.coder = coder
        self.finest_level = allocate_moments(4 ** (level_count - 1), coder.atoms, order)

    def add(self, samples: Array, cells: Array) -> None:
        """Encode (n, d) `samples` and add their moments to the (n,) finest-level `cells`."""
        self.finest_level.add_samples(
            samples, self.coder.atoms, self.coder.encode_block(samples), cells
        )

    def compute_parts(self) -> list[Array]:
        """Return a (cells, width) int8 array for each facet of each level, coarsest level first."""
        return [
            quantize_rows(facet.reshape(len(facet), -1))[0]
            for moments in self._build_level_moments()
            for facet in self._compute_facets(moments)
        ]

    @abstractmethod
    def _compute_facets(self, moments: Moments) -> list[Array]:
        """Return a (cells, ...) array for each facet of the level that has `moments`."""

    def _build_level_moments(self) -> list[Moments]:
        """Return the moments of each level, coarsest first."""
        level_masses = build_pyramid_levels(self.finest_level.masses, np.add)
        level_sums = build_pyramid_levels(self.finest_level.sums, np.add)
        return list(map(Moments, level_masses, level_sums, strict=True))

    def _group_by_level(self, terms: Sequence[Array]) -> list[tuple[Moments, Sequence[Array]]]:
        """Return the moments of each level, paired with the `terms` of that level's facets."""
        level_moments = self._build_level_moments()
        facet_count = len(terms) // len(level_moments)
        level_terms = itertools.batched(terms, facet_count, strict=True)
        return list(zip(level_moments, level_terms, strict=True))


class ResidualPyramid(MomentPyramid):
    """A pooler of Fisher or VLAD vectors, as defined by `coefficients`.

    The vectors take signed square roots, and the subvector of each atom is divided by its norm to
    the power `intra_normalization`. A last facet holds the square roots of the atoms' masses:
    residuals alone miss a class that has atoms to itself, because their mean is then 0.

    With (d,) `mirror_signs`, the second half of the atoms are the first half times `mirror_signs`,
    that is, their mirror images. The vectors of a mirrored image are then a signed permutation of
    those of the original. So they split, at no cost, into an even facet, which a horizontal flip
    preserves, and an odd facet, which it negates.
    """

    def __init__(
        self,
        level_count: int,
        coder: Coder,
        coefficients: MomentCoefficients,
        intra_normalization: float,
        mirror_signs: Array | None,
    ) -> None:
        super().__init__(level_count, coder, order=len(coefficients.sum_factors))
        self._coefficients = coefficients
        self._intra_normalization = intra_normalization
        self._mirror_signs = mirror_signs

    def _compute_facets(self, moments: Moments) -> list[Array]:
        if self._mirror_signs is None:
            return [self._compute_vectors(moments), np.sqrt(moments.masses)]
        original, mirrored = self._compute_paired_vectors(moments)
        original_masses, mirrored_masses = _split_mirrored_pairs(moments.masses)
        even = original + mirrored
        odd = original - mirrored
        return [even, odd, np.sqrt(original_masses + mirrored_masses)]

    def _compute_vectors(self, moments: Moments) -> Array:
        """Return the normalized (cells, order, atoms, d) vectors of `moments`."""
        return compute_residual_vectors(
            moments,
            self._coefficients,
            signed_sqrt=True,
            intra_normalization=self._intra_normalization,
        )

    def _compute_paired_vectors(self, moments: Moments) -> tuple[Array, Array]:
        """Return the (cells, order, atoms / 2, d) vectors of the image and of its mirror image."""
        original, mirrored = _split_mirrored_pairs(self._compute_vectors(moments), atom_axis=2)
        mirrored[:, 0] *= self._mirror_signs  # Second-order moments do not change sign.
        return original, mirrored

    def _compute_atom_terms(self, terms: Sequence[Array]) -> list[Array]:
        return [
            self._reduce_facet_terms(moments, facet_terms)
            for moments, facet_terms in self._group_by_level(terms)
        ]

    def _reduce_facet_terms(self, moments: Moments, facet_terms: Sequence[Array]) -> Array:
        """Return the (cells, atoms) terms of the level that has `moments` and `facet_terms`.

        The term of a mirrored pair is divided between its two atoms in proportion to their
        contributions to the value of the facet.
        """
        if self._mirror_signs is None:
            vector_terms, mass_terms = facet_terms
            vector_terms = vector_terms.reshape(moments.sums.shape)
            atom_terms: Array = vector_terms.sum(axis=(1, 3)) + mass_terms
            return atom_terms
        even_terms, odd_terms, mass_terms = facet_terms
        original, mirrored = self._compute_paired_vectors(moments)
        original_masses, mirrored_masses = _split_mirrored_pairs(moments.masses)
        even_weights = safe_divide(even_terms.reshape(original.shape), original + mirrored)
        odd_weights = safe_divide(odd_terms.reshape(original.shape), original - mirrored)
        mass_weights = safe_divide(mass_terms, original_masses + mirrored_masses)
        original_terms = (original * (even_weights + odd_weights)).sum(axis=(1, 3))
        original_terms += original_masses * mass_weights
        mirrored_terms = (mirrored * (even_weights - odd_weights)).sum(axis=(1, 3))
        mirrored_terms += mirrored_masses * mass_weights
        return np.hstack([original_terms, _mirror_cells(mirrored_terms)])


def _split_mirrored_pairs(values: Array, atom_axis: int = 1) -> tuple[Array, Array]:
    """Split (cells, ...) `values` in half along `atom_axis`, and mirror the second half's cells."""
    original, mirrored = np.split(values, 2, axis=atom_axis)
    return original, _mirror_cells(mirrored)


def _mirror_cells(values: Array) -> Array:
    """Return a copy of the (cells, ...) `values` of one level, with each row of cells reversed."""
    cells_per_side = math.isqrt(len(values))
    mirrored: Array = values[np.arange(len(values)) ^ (cells_per_side - 1)]
    return mirrored


class MeanDeviationPyramid(MomentPyramid):
    """A pooler of the samples' mean and, if `facet_count` is 2, their standard deviation."""

    def __init__(self, level_count: int, dimension: int, facet_count: int) -> None:
        super().__init__(level_count, OriginCoder(np.zeros((1, dimension), np.float32)), order=2)
        self._facet_count = facet_count

    def _compute_facets(self, moments: Moments) -> list[Array]:
        raw_moments = moments.sums[:, :, 0] / moments.masses.clip(1)[:, None]
        means, mean_squares = raw_moments.swapaxes(0, 1)
        deviations = np.sqrt((mean_squares - means**2).clip(0))
        return [means, deviations][: self._facet_count]

    def compute_attribution(self, terms: Sequence[Array], samples: Array, cells: Array) -> Array:
        """Return the (n,) contributions of `samples` to a score that is the sum of `terms`.

        The term of a coordinate is distributed over the samples of its cell in proportion to
        their contributions to the mean or to the variance.
        """
        samples = samples.astype(np.float64)
        levels = self._group_by_level(terms)
        attribution = np.zeros(len(samples))
        for level, (moments, facet_terms) in enumerate(levels):
            level_cells = map_cells_to_level(level, cells, len(levels))
            means = self._compute_facets(moments)[0]
            squared_residuals = (samples - means[level_cells]) ** 2
            for cell_terms, amounts in zip(facet_terms, (samples, squared_residuals), strict=False):
                totals = np.zeros(cell_terms.shape)
                np.add.at(totals, level_cells, amounts)
                proportional = safe_divide(cell_terms, totals)[level_cells] * amounts
                # Rounding can leave a nonzero term where the total is 0. Distribute it uniformly.
                uniform = cell_terms * (totals == 0) / moments.masses.clip(1)
                attribution += (proportional + uniform[level_cells]).sum(axis=1)
        return attribution


class OriginCoder(Coder):
    """A coder that assigns every sample to its only atom, with coefficient 1."""

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of the (n, d) `samples`."""
        ones = np.ones((len(samples), 1), samples.dtype)
        return make_fixed_length_codes(ones, np.zeros(ones.shape, np.int32))
