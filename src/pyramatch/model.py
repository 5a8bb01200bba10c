"""A fitted pipeline: feature extractor → optional reference transform → head.

Using one needs no scikit-learn.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.errors import ImageError, raise_if_error
from pyramatch.features.batching import FeatureBatch, extract_features, iterate_feature_batches
from pyramatch.features.cache import NO_CACHE, Cache
from pyramatch.features.extractor import FeatureExtractor
from pyramatch.heads.base import Head
from pyramatch.images.load import ImageSource
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.pooling.pyramid import Features
from pyramatch.references.transform import ReferenceTransform


@dataclass(frozen=True, eq=False)
class FeaturePipeline:
    """The stages before the head. Their output is a `BlockMatrix` for each part of `kernel`."""

    extractor: FeatureExtractor
    reference: ReferenceTransform | None

    @property
    def kernel(self) -> PyramidKernel:
        """The kernel between the outputs for two images."""
        return self.reference.kernel if self.reference else self.extractor.kernel

    def transform_features(self, features: Features, n_jobs: int | None) -> list[BlockMatrix]:
        """Return the output for the extractor's `features`."""
        blocks = self.extractor.kernel.normalize_features(features)
        if not self.reference:
            return blocks
        vectors = self.extractor.kernel.compute_vectors(blocks)
        return self.reference.kernel.normalize_features(self.reference.transform(vectors, n_jobs))

    def map_images(
        self,
        function: Callable[[list[BlockMatrix]], Array],
        images: Sequence[ImageSource],
        n_jobs: int | None,
        cache: Cache = NO_CACHE,
        timeout: float = math.inf,
    ) -> Iterator[Array | ImageError]:
        """Yield for each of `images` its row of `function(output)`, or why it is unusable.

        This is the path of every prediction, with `Head.compute_scores` as the `function`:

        1. `ImageLoader.load` decodes, normalizes and downscales an image.
        2. `FeatureExtractor.extract` computes its descriptors, and codes and pools them.
        3. `transform_features` normalizes a batch, and applies any reference transform.
        4. `function` maps the batch to a row for each image.

        Steps 1 and 2 run in parallel. The first rows come after at most about `timeout` seconds.
        """

        def map_batch(batch: FeatureBatch) -> list[Array | ImageError]:
            if not batch.features:
                return batch.insert_errors([])
            return batch.insert_errors(function(self.transform_features(batch.features, n_jobs)))

        batches = iterate_feature_batches(self.extractor, images, n_jobs, cache, timeout=timeout)
        # A loop variable for the batch would hold its features while the next one is extracted.
        for rows in map(map_batch, batches):
            yield from rows

    def compute_blocks(
        self, images: Sequence[ImageSource], n_jobs: int | None, cache: Cache = NO_CACHE
    ) -> list[BlockMatrix]:
        """Return the output for all `images` at once. An unusable one raises `ImageError`."""
        features = extract_features(self.extractor, images, n_jobs, cache)
        return self.transform_features(features, n_jobs)

    def compute_vectors(
        self, images: Sequence[ImageSource], n_jobs: int | None, cache: Cache = NO_CACHE
    ) -> Array:
        """Return the output as (n, features) float32. An unusable image raises `ImageError`."""
        results = self.map_images(self.kernel.compute_vectors, images, n_jobs, cache)
        rows = map(raise_if_error, results)
        return np.fromiter(rows, np.dtype((np.float32, (self.kernel.feature_count,))), len(images))

    def compute_gram(
        self,
        images: Sequence[ImageSource],
        columns: list[BlockMatrix],
        n_jobs: int | None,
        cache: Cache = NO_CACHE,
    ) -> Array:
        """Return the (n, m) kernel from `images` to the output `columns` of m other images.

        Only one batch of `images` is in memory at a time. An unusable one raises `ImageError`.
        """
        rows = self.map_images(
            lambda blocks: self.kernel.compute_gram(blocks, columns, n_jobs), images, n_jobs, cache
        )
        return np.array([raise_if_error(row) for row in rows])

    def get_feature_names(self) -> list[str]:
        """Return the reference classes, or names such as sift_r0_l2_c15_799: part, cell, index."""
        if self.reference:
            return [str(name) for name in self.reference.classes.tolist()]
        return [
            f"{part.name}_c{cell}_{index}"
            for part in self.kernel.parts
            for cell in range(part.cell_count)
            for index in range(part.width)
        ]


class TrainingRecord(NamedTuple):
    """How a model was trained, and on what."""

    method: str
    settings: Settings
    seed: int
    image_count: int
    #: The (classes,) number of training images in each class.
    class_counts: Array
    #: The sorted hashes of the training images, by which evaluation recognizes exact duplicates.
    content_hashes: Array

    @property
    def solver(self) -> str:
        """The name of the solver: "linear" after out-of-core training, or else "exact"."""
        is_out_of_core = build_config(self.settings).head.is_out_of_core(self.image_count)
        return "linear" if is_out_of_core else "exact"


@dataclass(frozen=True, eq=False)
class Model(FeaturePipeline):
    """A trained classifier."""

    head: Head
    #: The labels, in the order of the scores.
    classes: Array
    record: TrainingRecord

    def iterate_scores(
        self,
        images: Sequence[ImageSource],
        n_jobs: int | None,
        cache: Cache = NO_CACHE,
        timeout: float = math.inf,
    ) -> Iterator[Array | ImageError]:
        """Yield for each of `images` its (classes,) scores or its error, as `map_images` does."""
        return self.map_images(
            lambda blocks: self.head.compute_scores(blocks, n_jobs), images, n_jobs, cache, timeout
        )

    def compute_scores(
        self, images: Sequence[ImageSource], n_jobs: int | None, cache: Cache = NO_CACHE
    ) -> Array:
        """Return the (n, classes) scores of `images`. An unusable one raises `ImageError`."""
        rows = map(raise_if_error, self.iterate_scores(images, n_jobs, cache))
        return np.fromiter(rows, np.dtype((np.float64, (len(self.classes),))))

    def predict(self, images: Sequence[ImageSource], n_jobs: int | None) -> Array:
        """Return the (n,) labels of `images`, or for multi-label data (n, classes) indicators."""
        if self.head.is_multilabel:
            return self.head.detect_labels(self.compute_scores(images, n_jobs)).astype(int)
        rows = map(raise_if_error, self.iterate_scores(images, n_jobs))
        return self.classes[[row.argmax() for row in rows]]
