"""Fitting of the `ReferenceTransform`, and the descriptors of the training images."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch.config.pipeline import ReferenceConfig
from pyramatch.datasets.targets import PRESENT, Labels
from pyramatch.errors import SettingError
from pyramatch.features.batching import FeatureBatch, iterate_feature_batches
from pyramatch.features.cache import Cache
from pyramatch.features.extractor import FeatureExtractor
from pyramatch.images.load import ImageSource
from pyramatch.images.perceptual_hash import find_duplicate_pairs
from pyramatch.kernels.distances import Gallery
from pyramatch.references.reference_set import ReferenceSet
from pyramatch.references.similarity import MIN_DISTANCE_UNIT, Similarity
from pyramatch.references.transform import ClassWeights, ReferenceTransform
from pyramatch.solvers.one_vs_rest import compute_kernel_variance, fit_one_vs_rest

# Similarities that differ by less are equal in float32.
_MIN_SPREAD = 1e-4
_MAX_SAMPLED_DISTANCE_COUNT = 1_000_000
# The C of the fitted weights, relative to the variance of the similarities.
_PENALTY = 10.0
_ROWS_PER_TASK = 128


def fit_reference_transform(
    extractor: FeatureExtractor,
    images: Sequence[ImageSource],
    labels: Labels | None,
    references: ReferenceSet | None,
    config: ReferenceConfig,
    n_jobs: int | None,
    cache: Cache,
) -> tuple[ReferenceTransform, TrainingSimilarities]:
    """Return the transform, and the similarities that give the descriptors of `images`.

    Without `references`, the training `images` and their `labels` are the references.
    """
    # It holds the perceptual hashes of `images` once `image_batches` is consumed.
    hashes: list[Array] = []

    def compute_vectors(batch: FeatureBatch) -> Array:
        hashes.extend(batch.perceptual_hashes)
        blocks = extractor.kernel.normalize_features(batch.get_features())
        return extractor.kernel.compute_vectors(blocks)

    def iterate_vectors(sources: Sequence[ImageSource], *, with_hashes: bool) -> Iterator[Array]:
        """Yield dense batches. All at once would take several times the gallery's memory."""
        return map(
            compute_vectors,
            iterate_feature_batches(extractor, sources, n_jobs, cache, with_hashes=with_hashes),
        )

    def build_gallery(batches: Iterator[Array]) -> Gallery:
        return Gallery.from_vectors(config.metric, (row for batch in batches for row in batch))

    uses_training_images = references is None
    image_batches = iterate_vectors(images, with_hashes=True)
    if references:
        gallery = build_gallery(iterate_vectors(references.images, with_hashes=False))
        distances = np.vstack([gallery.compute_distances(batch, n_jobs) for batch in image_batches])
    else:
        assert labels, "training images need labels to serve as references"
        gallery = build_gallery(image_batches)
        distances = gallery.compute_pairwise_distances(n_jobs)
        references = ReferenceSet(images, labels, np.array(hashes, np.float16))

    is_match = np.zeros(distances.shape, bool)
    image_hashes = np.array(hashes, np.float16)
    is_match[find_duplicate_pairs(image_hashes, references.perceptual_hashes)] = True
    similarity = fit_similarity(distances, is_match, config.dof, fits_weights=config.fits_weights)
    log_similarities = convert_to_log_similarities(distances, similarity, n_jobs)
    reference_gram = None
    if config.fits_weights and uses_training_images:
        reference_gram = np.exp(log_similarities)
    elif config.fits_weights:
        pairwise_distances = gallery.compute_pairwise_distances(n_jobs)
        reference_gram = convert_to_log_similarities(pairwise_distances, similarity, n_jobs)
        np.exp(reference_gram, out=reference_gram)

    similarities = TrainingSimilarities(
        log_similarities,
        is_match,
        references.labels.indicator_matrix,
        reference_gram,
        config.omits_self_match,
        n_jobs,
    )
    transform = ReferenceTransform(
        references.classes,
        gallery,
        similarity,
        similarities.class_weights,
        references.perceptual_hashes,
        uses_training_images,
    )
    return transform, similarities


def fit_similarity(
    distances: Array, is_match: Array, dof: float | None, *, fits_weights: bool
) -> Similarity:
    """Return the similarity for the (n, m) `distances` of the pairs where `is_match` is false.

    If `dof` is None, the mean uses the k at which the nearest tenth of the pairs have S above ½.
    Fitted weights need a positive definite kernel, so they use k = 2 in units of the mean
    distance: S = exp(-d / 2 mean d).
    """
    rows = slice(None, None, math.ceil(distances.size / _MAX_SAMPLED_DISTANCE_COUNT))
    sample = distances[rows] if is_match[rows].all() else distances[rows][~is_match[rows]]
    mean = float(sample.mean())
    first_decile, first_quartile, third_quartile = np.quantile(sample, [0.1, 0.25, 0.75])
    if dof is None and fits_weights:
        return Similarity(2.0, max(mean, MIN_DISTANCE_UNIT))
    if dof is None:
        return Similarity(max(1.0, float(round(first_decile))), 1.0)
    similarity = Similarity(dof, 1.0)
    high, low = similarity.compute_logs(np.array([first_quartile, third_quartile]))
    spread = np.exp(high) - np.exp(low) if fits_weights else high - low
    if spread < _MIN_SPREAD < third_quartile - first_quartile:
        raise SettingError(
            f"with dof={dof:g} the similarity is {np.exp(high):.3g} for most pairs of images, so "
            f"their descriptors would be the same; the distances are about {mean:.3g}, and "
            "dof=auto fits them"
        )
    return similarity


def convert_to_log_similarities(
    distances: Array, similarity: Similarity, n_jobs: int | None
) -> Array:
    """Overwrite the float64 `distances` with log S, and return that array."""

    def convert_rows(rows: slice) -> None:
        distances[rows] = similarity.compute_logs(distances[rows])

    list(map_in_threads(convert_rows, make_slices(len(distances), _ROWS_PER_TASK), n_jobs))
    return distances


@dataclass(frozen=True, eq=False)
class TrainingSimilarities:
    """The similarities of n training images to m references, which may include duplicates."""

    #: (n, m) log S.
    log_similarities: Array
    #: (n, m): whether the training image and the reference are duplicates.
    is_match: Array
    #: The (m, classes) indicator matrix of the references.
    indicator_matrix: Array
    #: The (m, m) similarities among the references if weights are fitted, or None for the mean.
    reference_gram: Array | None
    #: Whether the mean of a training image omits its matches.
    omits_self_match: bool
    n_jobs: int | None

    @functools.cached_property
    def class_weights(self) -> ClassWeights:
        """The weights over all references."""
        return self._fit_class_weights(np.arange(len(self.indicator_matrix)))

    @functools.cached_property
    def descriptors(self) -> Array:
        """The (n, classes) descriptors of the training images."""
        return self._compute_descriptors(np.arange(len(self.indicator_matrix)), self.class_weights)

    def compute_descriptors_without(self, image_indices: Array) -> Array:
        """Return `descriptors` without the references that match the images at `image_indices`."""
        remaining = np.flatnonzero(~self.is_match[image_indices].any(axis=0))
        is_unchanged = len(remaining) == len(self.indicator_matrix)
        # Without any labeled reference, there would be no descriptor.
        if is_unchanged or PRESENT not in self.indicator_matrix[remaining]:
            return self.descriptors
        return self._compute_descriptors(remaining, self._fit_class_weights(remaining))

    def _fit_class_weights(self, reference_indices: Array) -> ClassWeights:
        indicator_matrix = self.indicator_matrix[reference_indices]
        gram = self.reference_gram
        if gram is None:
            is_member = indicator_matrix.T == PRESENT
            weights = is_member / np.maximum(1, is_member.sum(axis=1, keepdims=True))
            return ClassWeights(weights.astype(np.float32, order="C"), None)
        if len(reference_indices) < len(gram):
            gram = gram[np.ix_(reference_indices, reference_indices)]
        penalty = _PENALTY / max(compute_kernel_variance(gram), _MIN_SPREAD)
        solutions = fit_one_vs_rest(gram, indicator_matrix, [penalty], self.n_jobs)
        duals, biases = map(np.concatenate, zip(*solutions, strict=True))
        return ClassWeights(duals.astype(np.float32), biases)

    def _compute_descriptors(self, reference_indices: Array, weights: ClassWeights) -> Array:
        def compute_rows(rows: slice) -> Array:
            log_similarities = self.log_similarities[rows].take(reference_indices, axis=1)
            if not self.omits_self_match:
                return weights.compute_descriptors(log_similarities, 1)
            is_omitted = self.is_match[rows][:, reference_indices]
            return _compute_partial_means(log_similarities, is_omitted, weights)

        tasks = make_slices(len(self.log_similarities), _ROWS_PER_TASK)
        return np.concatenate(list(map_in_threads(compute_rows, tasks, self.n_jobs)))


def _compute_partial_means(log_similarities: Array, is_omitted: Array, mean: ClassWeights) -> Array:
    """Return descriptors whose means are over the references where `is_omitted` is false."""
    # An image that matches every reference keeps them all.
    has_others = (~is_omitted & mean.weights.any(axis=0)).any(axis=1, keepdims=True)
    is_omitted = is_omitted & has_others
    fractions = np.einsum("nm,cm->nc", ~is_omitted, mean.weights)
    descriptors = mean.compute_descriptors(np.where(is_omitted, -np.inf, log_similarities), 1)
    descriptors = descriptors / np.where(fractions, fractions, 1)
    normalized: Array = descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True)
    return normalized
