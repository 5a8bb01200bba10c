"""Fast image classification on a CPU, with dense SIFT, dictionaries and pyramid match kernels."""

# Its fork handlers must be registered before the first lazy import.
from pyramatch._runtime import locks as _locks  # noqa: F401
from pyramatch._version import __version__
from pyramatch.errors import (
    BackboneError,
    DataError,
    HardwareError,
    ImageError,
    ModelFileError,
    PyramatchError,
    SettingError,
    UnusedSettingWarning,
)
lazy from pyramatch.coding.llc import llc
lazy from pyramatch.coding.neighbors.index import nearest_atoms
lazy from pyramatch.coding.sparse.lasso import lasso
lazy from pyramatch.coding.sparse.omp import omp
lazy from pyramatch.datasets.dataset import Dataset, load_dataset
lazy from pyramatch.descriptors.sift import dense_sift
lazy from pyramatch.estimators.classifier import ImageClassifier, load
lazy from pyramatch.estimators.dictionaries.clustering import GaussianDictionary, KMeansDictionary
lazy from pyramatch.estimators.dictionaries.sparse import KSVD, RKSVD, L1Dictionary
lazy from pyramatch.estimators.encoder import ImageEncoder
lazy from pyramatch.images.load import read_image
lazy from pyramatch.kernels.pairwise import chi2_distance, intersection_kernel
lazy from pyramatch.pooling.fisher import fisher_vector
lazy from pyramatch.pooling.vlad import vlad_vector
lazy from pyramatch.references.reference_set import ReferenceSet
lazy from pyramatch.references.sampling import sample_references

__all__ = [
    "KSVD",
    "RKSVD",
    "BackboneError",
    "DataError",
    "Dataset",
    "GaussianDictionary",
    "HardwareError",
    "ImageClassifier",
    "ImageEncoder",
    "ImageError",
    "KMeansDictionary",
    "L1Dictionary",
    "ModelFileError",
    "PyramatchError",
    "ReferenceSet",
    "SettingError",
    "UnusedSettingWarning",
    "__version__",
    "chi2_distance",
    "dense_sift",
    "fisher_vector",
    "intersection_kernel",
    "lasso",
    "llc",
    "load",
    "load_dataset",
    "nearest_atoms",
    "omp",
    "read_image",
    "sample_references",
    "vlad_vector",
]
