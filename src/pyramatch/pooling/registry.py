"""The coders that the setting `coder` can name, each with its way of pooling.

The imports are lazy, so that listing the settings, as `--help` does, loads no NumPy or Numba.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, override

from pyramatch.pooling.spec import ChannelParameters, CoderInput, CoderSpec, Facet, SparseCoderSpec
lazy from pyramatch._runtime.arrays import Array
lazy from pyramatch.coding.base import Coder
lazy from pyramatch.coding.gmm import Mixture, PosteriorCoder
lazy from pyramatch.coding.llc import DEFAULT_RIDGE, LlcCoder
lazy from pyramatch.coding.llc_full import DEFAULT_CUTOFF, FullLlcCoder
lazy from pyramatch.coding.sparse.lasso import LassoCoder
lazy from pyramatch.coding.sparse.omp import OmpCoder
lazy from pyramatch.coding.vq import (
    MIN_WHITENING_DIMENSION,
    VqCoder,
    WhitenedVqCoder,
    create_unbounded_vq_coder,
)
lazy from pyramatch.pooling.aggregation import MeanDeviationPyramid, ResidualPyramid
lazy from pyramatch.pooling.fisher import compute_fisher_coefficients
lazy from pyramatch.pooling.pyramid import Pooler
lazy from pyramatch.pooling.statistics import MomentCoefficients
lazy from pyramatch.pooling.vlad import compute_vlad_coefficients

# For the coders that hold a matrix of all pairs of atoms.
_MAX_PAIRWISE_DICTIONARY_SIZE = 20_000
# Smaller posteriors, relative to a point's largest, cost time and add no accuracy.
_POSTERIOR_CUTOFF = 0.01
# Most classes are invariant to flips, so the part that a flip negates has a lower weight.
_ODD_WEIGHT = 0.25
_MASS_WEIGHT = 0.1


@dataclass(frozen=True)
class VqSpec(SparseCoderSpec):
    """Vector quantization, after whitening by the power `whitening`."""

    whitening: float

    feature_bytes = 2

    @override
    def create_coder(self, atoms: Array, points: CoderInput) -> Coder:
        if points.is_projected:  # PCA has whitened them already.
            return create_unbounded_vq_coder(atoms)
        if self.whitening and points.dimension >= MIN_WHITENING_DIMENSION:
            return WhitenedVqCoder(atoms, self.whitening)
        return VqCoder(atoms)


@dataclass(frozen=True)
class LassoSpec(SparseCoderSpec):
    """The lasso with the penalty `alpha`."""

    alpha: float

    max_dictionary_size = _MAX_PAIRWISE_DICTIONARY_SIZE
    atom_pair_bytes = 4

    @override
    def create_coder(self, atoms: Array, points: CoderInput) -> Coder:
        return LassoCoder(atoms, self.alpha)


@dataclass(frozen=True)
class OmpSpec(SparseCoderSpec):
    """Orthogonal matching pursuit with `n_nonzero` atoms."""

    n_nonzero: int

    max_dictionary_size = _MAX_PAIRWISE_DICTIONARY_SIZE
    atom_pair_bytes = 4

    @override
    def create_coder(self, atoms: Array, points: CoderInput) -> Coder:
        return OmpCoder(atoms, self.n_nonzero)


@dataclass(frozen=True)
class LlcSpec(SparseCoderSpec):
    """Locality-constrained linear coding on the `k` nearest atoms."""

    k: int

    @override
    def create_coder(self, atoms: Array, points: CoderInput) -> Coder:
        return LlcCoder(atoms, self.k, DEFAULT_RIDGE)


@dataclass(frozen=True)
class FullLlcSpec(SparseCoderSpec):
    """Locality-constrained linear coding on all atoms, with the bandwidth `sigma` or "auto"."""

    sigma: float | str

    max_dictionary_size = _MAX_PAIRWISE_DICTIONARY_SIZE

    @override
    def create_coder(self, atoms: Array, points: CoderInput) -> Coder:
        sigma = None if isinstance(self.sigma, str) else self.sigma
        return FullLlcCoder(atoms, DEFAULT_RIDGE, sigma, DEFAULT_CUTOFF)


@dataclass(frozen=True)
class ResidualCoderSpec(CoderSpec):
    """A coder that pools the residuals of the points, with the intra-normalization `evening`."""

    evening: float

    is_dense = True
    supports_mirroring = True
    feature_bytes = 1
    #: The highest power of the residuals.
    order: ClassVar[int]

    @abstractmethod
    def create_coder(self, parameters: ChannelParameters) -> tuple[Coder, MomentCoefficients]:
        """Return the assignment to the atoms of `parameters`, and the scaling of the moments."""

    @override
    def list_facets(self, points: CoderInput) -> list[Facet]:
        atom_count = points.dictionary_size
        width = self.order * atom_count * points.dimension
        if not points.is_mirrored:
            return [Facet("", width, 1 - _MASS_WEIGHT), Facet("mass", atom_count, _MASS_WEIGHT)]
        return [
            Facet("even", width // 2, 1 - _ODD_WEIGHT - _MASS_WEIGHT),
            Facet("odd", width // 2, _ODD_WEIGHT),
            Facet("mass", atom_count // 2, _MASS_WEIGHT),
        ]

    @override
    def create_pooler_factory(
        self, points: CoderInput, parameters: ChannelParameters, levels: int
    ) -> Callable[[], Pooler]:
        coder, coefficients = self.create_coder(parameters)
        mirror_signs = parameters.get("mirror_signs")
        return lambda: ResidualPyramid(levels, coder, coefficients, self.evening, mirror_signs)


class FisherSpec(ResidualCoderSpec):
    """Fisher vectors."""

    required_dictionary = "gmm"
    order = 2

    @override
    def create_coder(self, parameters: ChannelParameters) -> tuple[Coder, MomentCoefficients]:
        mixture = Mixture(parameters["priors"], parameters["dictionary"], parameters["variances"])
        coder = PosteriorCoder(mixture, _POSTERIOR_CUTOFF, parameters.get("mirror_signs"))
        return coder, compute_fisher_coefficients(mixture)


class VladSpec(ResidualCoderSpec):
    """VLAD vectors."""

    order = 1

    @override
    def create_coder(self, parameters: ChannelParameters) -> tuple[Coder, MomentCoefficients]:
        atoms = parameters["dictionary"]
        return create_unbounded_vq_coder(atoms), compute_vlad_coefficients(atoms)


class MomentSpec(CoderSpec):
    """The mean and the standard deviation of the points, or an image's only point."""

    is_dense = True
    needs_dictionary = False
    feature_bytes = 1

    @override
    def list_facets(self, points: CoderInput) -> list[Facet]:
        if not points.is_local:
            return [Facet("", points.dimension, 1)]
        return [Facet("mean", points.dimension, 0.5), Facet("deviation", points.dimension, 0.5)]

    @override
    def create_pooler_factory(
        self, points: CoderInput, parameters: ChannelParameters, levels: int
    ) -> Callable[[], Pooler]:
        facet_count = len(self.list_facets(points))
        return lambda: MeanDeviationPyramid(levels, points.dimension, facet_count)


CODERS: dict[str, type[CoderSpec]] = {
    "vq": VqSpec,
    "lasso": LassoSpec,
    "omp": OmpSpec,
    "llc": LlcSpec,
    "llc-full": FullLlcSpec,
    "fisher": FisherSpec,
    "vlad": VladSpec,
    "moments": MomentSpec,
}
