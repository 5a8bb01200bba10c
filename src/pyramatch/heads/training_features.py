"""The input of `Head.fit`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.folds import Fold
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.pooling.pyramid import Features


@dataclass(eq=False)
class TrainingFeatures:
    """The features of n training images. They and their Gram matrix are computed on first use."""

    kernel: PyramidKernel
    #: It is None after `release`.
    compute_features: Callable[[], Features] | None
    #: The (n, n) Gram matrix, once it is known.
    gram: Array | None = None
    #: For learned kernel weights: the features under the weights of each fold's training images.
    fold_versions: dict[Fold, TrainingFeatures] = field(default_factory=dict)
    #: For reference descriptors: the features if the images at some indices were no references.
    compute_features_without: Callable[[Array], Features] | None = None

    @functools.cached_property
    def pooled(self) -> Features:
        """The features before normalization."""
        assert self.compute_features, "the features were released"
        return self.compute_features()

    @functools.cached_property
    def blocks(self) -> list[BlockMatrix]:
        """The normalized features, with a matrix of n rows for each part of `kernel`."""
        return self.kernel.normalize_features(self.pooled)

    def get_gram(self, n_jobs: int | None) -> Array:
        """Return the (n, n) float64 Gram matrix."""
        if self.gram is None:
            self.gram = self.kernel.compute_gram(self.blocks, None, n_jobs)
        return self.gram

    def get_fold_version(self, fold: Fold) -> TrainingFeatures:
        """Return features of all n images that do not depend on the labels of `fold.testing`."""
        if (compute_without := self.compute_features_without) is None:
            return self.fold_versions.get(fold, self)
        return TrainingFeatures(
            self.kernel,
            lambda: compute_without(fold.testing),
            compute_features_without=lambda indices: compute_without(np.r_[fold.testing, indices]),
        )

    def subset(self, rows: Array) -> TrainingFeatures:
        """Return the features of the images at the indices `rows`."""
        subset = TrainingFeatures(self.kernel, lambda: [part[rows] for part in self.pooled])
        if compute_without := self.compute_features_without:
            subset.compute_features_without = lambda indices: [
                part[rows] for part in compute_without(rows[indices])
            ]
        return subset

    def release(self) -> list[BlockMatrix]:
        """Return `blocks` and drop all other references to the arrays, so they can be freed."""
        blocks = self.blocks
        del self.blocks, self.pooled
        self.compute_features = self.gram = None
        self.fold_versions = {}
        return blocks
