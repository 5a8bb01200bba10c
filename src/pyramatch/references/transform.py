"""The stage that replaces an image's features by one value for each class of reference images.

With S_i the image's similarity to reference i, the reference descriptor is

    F_c = Σ_i weights[c, i] · S_i + bias[c].

The paper's weights take the mean over class c (equation 11), and it scales F to unit length (12).
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.kernels.additive import compute_additive_gram
from pyramatch.kernels.block_matrix import make_block_matrix
from pyramatch.kernels.distances import Gallery
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.pooling.pyramid import FeaturePart, Features
from pyramatch.references.similarity import Similarity


class ClassWeights(NamedTuple):
    """The linear map from the similarities to m references to a value for each of their classes."""

    #: (classes, m) float32.
    weights: Array
    #: (classes,) float64 for fitted weights, and None for the mean.
    bias: Array | None

    def compute_descriptors(self, log_similarities: Array, n_jobs: int | None) -> Array:
        """Return (n, classes) float32 F for the (n, m) `log_similarities`."""
        if self.bias is None:
            # Normalization cancels a common factor, so the largest S is 1 and F cannot underflow.
            is_used = self.weights.any(axis=0)
            maxima = log_similarities.max(axis=1, keepdims=True, where=is_used, initial=-np.inf)
            log_similarities = np.minimum(log_similarities - maxima, 0)
        similarities = make_block_matrix(np.exp(log_similarities))
        weights = make_block_matrix(self.weights)
        sums = compute_additive_gram("linear", [weights], [similarities], n_jobs)
        descriptors = np.ascontiguousarray(sums.T)
        if self.bias is None:
            descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
        else:
            descriptors += self.bias
        return descriptors.astype(np.float32)


@dataclass(frozen=True, eq=False)
class ReferenceTransform:
    """The features of the references, and the fitted map from the distances to them to F."""

    #: The names of the reference classes.
    classes: Array
    gallery: Gallery
    similarity: Similarity
    class_weights: ClassWeights
    #: A row for each reference, by which evaluation recognizes its duplicates.
    perceptual_hashes: Array
    #: Whether the references are the training images. If not, they are a given reference set.
    uses_training_images: bool

    @functools.cached_property
    def kernel(self) -> PyramidKernel:
        """The kernel between reference descriptors, which is their dot product."""
        part = FeaturePart("references", 0, 0, "", width=len(self.classes), weight=1)
        return PyramidKernel("linear", "none", parts=(part,), groups=(0,), theta=(1.0,))

    def transform(self, vectors: Array, n_jobs: int | None) -> Features:
        """Return the descriptors of the (n, d) float32 feature `vectors`, laid out for `kernel`."""
        distances = self.gallery.compute_distances(vectors, n_jobs)
        log_similarities = self.similarity.compute_logs(distances)
        return convert_to_features(self.class_weights.compute_descriptors(log_similarities, n_jobs))


def convert_to_features(descriptors: Array) -> Features:
    """Return (n, classes) `descriptors` as features with one part of one cell."""
    return [descriptors[:, None]]
