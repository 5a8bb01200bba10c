"""The learners that the setting `dictionary` can name.

The imports are lazy, so that listing the settings, as `--help` does, loads no NumPy or Numba.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

lazy from pyramatch._runtime.arrays import Array
lazy from pyramatch.dictionaries.gmm import learn_mixture
lazy from pyramatch.dictionaries.kmeans import learn_mirrored_kmeans
lazy from pyramatch.dictionaries.ksvd import learn_ksvd, learn_rksvd
lazy from pyramatch.dictionaries.online_l1 import learn_l1


# The quotes keep the import of NumPy lazy. A dataclass would resolve the quoted names.
class DictionaryTrainingData(NamedTuple):
    """The input of a dictionary learner."""

    #: (n, d) float32.
    points: "Array"  # noqa: UP037
    #: The (n,) class index of each point's image, or `REFERENCE_CLASS`.
    classes: "Array"  # noqa: UP037
    #: The (d,) factors by which a flip multiplies a point, if atoms must form mirrored pairs.
    mirror_signs: "Array | None"  # noqa: UP037
    seed: int
    n_jobs: int | None


@dataclass(frozen=True)
class DictionarySpec(ABC):
    """A learner. A field that has the name of a setting receives that setting's value."""

    dictionary_size: int
    dictionary_iterations: int

    #: Whether it reads `DictionaryTrainingData.mirror_signs`.
    supports_mirroring: ClassVar[bool] = False
    #: Whether it reads the classes, and takes half of its points from any reference set.
    uses_references: ClassVar[bool] = False
    #: Whether an atom and its negative are equivalent.
    has_signed_atoms: ClassVar[bool] = False
    #: Its working memory: the bytes for each pair of atoms, and the copies of the points.
    atom_pair_bytes: ClassVar[int] = 0
    point_copy_count: ClassVar[int] = 1

    @abstractmethod
    def learn(self, data: DictionaryTrainingData) -> dict[str, Array]:
        """Return the float32 arrays that `get_shapes` lists, fitted to `data`."""

    def get_shapes(self, dimension: int) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the learned arrays by name, for points of length `dimension`."""
        return {"dictionary": (self.dictionary_size, dimension)}


class KMeansSpec(DictionarySpec):
    """The centroids of k-means."""

    supports_mirroring = True

    @override
    def learn(self, data: DictionaryTrainingData) -> dict[str, Array]:
        centroids = learn_mirrored_kmeans(
            data.points,
            self.dictionary_size,
            self.dictionary_iterations,
            data.seed,
            data.n_jobs,
            data.mirror_signs,
        )
        return {"dictionary": centroids}


@dataclass(frozen=True)
class L1Spec(DictionarySpec):
    """Online dictionary learning with the L1 penalty `alpha`."""

    alpha: float

    has_signed_atoms = True
    atom_pair_bytes = 12

    @override
    def learn(self, data: DictionaryTrainingData) -> dict[str, Array]:
        atoms, _ = learn_l1(
            data.points,
            self.dictionary_size,
            self.alpha,
            self.dictionary_iterations,
            data.seed,
            data.n_jobs,
        )
        return {"dictionary": atoms}


@dataclass(frozen=True)
class KsvdSpec(DictionarySpec):
    """K-SVD with `n_nonzero` atoms in a code."""

    n_nonzero: int

    has_signed_atoms = True
    atom_pair_bytes = 10
    point_copy_count = 3

    @override
    def learn(self, data: DictionaryTrainingData) -> dict[str, Array]:
        atoms, _ = learn_ksvd(
            data.points,
            self.dictionary_size,
            self.n_nonzero,
            self.dictionary_iterations,
            data.seed,
            data.n_jobs,
        )
        return {"dictionary": atoms}


@dataclass(frozen=True)
class ReferenceKsvdSpec(KsvdSpec):
    """R-KSVD, in which the points of the references have the weight `mu`."""

    mu: float

    uses_references = True

    @override
    def learn(self, data: DictionaryTrainingData) -> dict[str, Array]:
        result = learn_rksvd(
            data.points,
            data.classes,
            self.dictionary_size,
            self.n_nonzero,
            self.mu,
            self.dictionary_iterations,
            data.seed,
            data.n_jobs,
        )
        return {"dictionary": result.atoms}


@dataclass(frozen=True)
class GmmSpec(DictionarySpec):
    """A Gaussian mixture with diagonal covariances, whose means are the dictionary."""

    variance_floor: float

    supports_mirroring = True

    @override
    def learn(self, data: DictionaryTrainingData) -> dict[str, Array]:
        mixture = learn_mixture(
            data.points,
            self.dictionary_size,
            self.variance_floor,
            self.dictionary_iterations,
            data.seed,
            data.n_jobs,
            data.mirror_signs,
        )
        return {
            "dictionary": mixture.means,
            "variances": mixture.variances,
            "priors": mixture.weights,
        }

    @override
    def get_shapes(self, dimension: int) -> dict[str, tuple[int, ...]]:
        shape = (self.dictionary_size, dimension)
        return {"dictionary": shape, "variances": shape, "priors": (self.dictionary_size,)}


DICTIONARIES: dict[str, type[DictionarySpec]] = {
    "kmeans": KMeansSpec,
    "l1": L1Spec,
    "ksvd": KsvdSpec,
    "rksvd": ReferenceKsvdSpec,
    "gmm": GmmSpec,
}
