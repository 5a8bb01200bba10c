"""Out-of-core one-vs-rest linear SVMs, trained by block coordinate ascent on the dual.

With z_i the mapped and centered features, the weights of a class are w = Σ_i β_i z_i, and its dual
problem is

    max Σ_i y_i β_i - ½‖w‖²,   0 ≤ y_i β_i ≤ C_i.

A step reads one shard of samples, once for all classes. To optimize the β of that shard,
coordinate ascent needs only its scores and its own small Gram matrix. The bias is the weight of an
additional constant feature.

Each step biases w towards its shard, and that oscillation decays slowly. After a few passes, the
mean of w over the steps classifies as accurately as the optimum, so the number of passes is fixed.

liblinear would need all samples in memory, at 16 bytes for each value, and scikit-learn's SGD
reads them once for each class.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import map_in_threads
from pyramatch._runtime.progress import track_progress
from pyramatch._simd.jit import jit
from pyramatch._simd.vector_ops import add_multiple
from pyramatch.datasets.targets import (
    Labels,
    compute_balanced_weights,
    compute_indicator_weights,
)
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.feature_map import CenteredFeatureMap

# With fewer shards, a pass consists of several epochs, so that the mean of w has enough terms.
_MIN_STEPS_PER_PASS = 16
_SWEEPS_PER_STEP = 10


class LinearSolution(NamedTuple):
    """The parameters of one linear SVM for each class."""

    #: (classes, length) float32. They apply to the centered features, until `remove_centering`.
    weights: Array
    #: (classes,) float64.
    bias: Array


class ShardedSvm:
    """One-vs-rest linear SVMs on n samples that are read one shard at a time.

    Parameters
    ----------
    base : str
        The base kernel, whose feature map is applied to the samples.
    read_shard : callable
        Returns the parts of the shard with a given index. Shard 0 determines the center and the
        variance of the features.
    shard_slices : sequence of slice
        The samples of `labels` that each shard holds.
    labels : Labels
        The labels of all n samples.
    C : float
        The penalty, relative to the variance of the features.
    min_relative_variance : float
        The lower bound on that variance, as a fraction of the mean K(x, x).
    seed : int
        The seed for the order of the shards.
    n_jobs : int or None
        The number of threads.
    """

    def __init__(
        self,
        base: str,
        read_shard: Callable[[int], list[BlockMatrix]],
        shard_slices: Sequence[slice],
        labels: Labels,
        C: float,
        min_relative_variance: float,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self._read_shard = read_shard
        self._shard_slices = shard_slices
        self._labels = labels
        self._rng = np.random.default_rng(seed)

        first_shard = read_shard(0)
        self._feature_map = CenteredFeatureMap(base, first_shard, n_jobs)
        self._gram_by_shard = {0: self._feature_map.compute_gram(first_shard)}
        variance = float(self._gram_by_shard[0].diagonal().mean())
        mean_diagonal = variance + float(np.square(self._feature_map.mean).sum())
        # This is also the square of the constant feature.
        self._kernel_scale = max(variance, min_relative_variance * mean_diagonal) or 1.0
        self._penalty = C / self._kernel_scale
        self._sample_weights = _compute_sample_weights(labels)

        class_count = len(labels.classes)
        self._duals = np.zeros((class_count, len(labels.targets)), np.float32)
        self._iterate = LinearSolution(
            weights=np.zeros((class_count, len(self._feature_map.mean)), np.float32),
            bias=np.zeros(class_count),
        )

    def reset(self) -> None:
        """Set the solver's state to 0, so that the next `train` does not warm-start."""
        self._duals[:] = 0
        self._iterate.weights[:] = 0
        self._iterate.bias[:] = 0

    def train(self, training_mask: Array, pass_count: int, description: str) -> LinearSolution:
        """Run `pass_count` ≥ 2 more passes over the samples in the (n,) `training_mask`.

        Return the mean of the iterates of the last two passes. `description` labels the progress
        bar.
        """
        shard_indices = self._find_shards(training_mask)
        epochs_per_pass = -(-_MIN_STEPS_PER_PASS // len(shard_indices))
        schedule = [
            shard_index
            for _ in range(pass_count * epochs_per_pass)
            for shard_index in self._rng.permutation(shard_indices).tolist()
        ]
        averaged_step_count = 2 * epochs_per_pass * len(shard_indices)
        weights = np.zeros_like(self._iterate.weights)
        bias = np.zeros_like(self._iterate.bias)
        # A second thread prefetches the next shard.
        shards = map_in_threads(self._read_shard, schedule, 2, buffer_size=1)
        for step, shard in enumerate(track_progress(shards, len(schedule), description)):
            self._optimize_shard(schedule[step], shard, training_mask)
            if len(schedule) - step <= averaged_step_count:
                weights += self._iterate.weights
                bias += self._iterate.bias
        weights /= averaged_step_count
        bias /= averaged_step_count
        return LinearSolution(weights, bias)

    def compute_scores(self, solution: LinearSolution, mask: Array) -> Array:
        """Return the (selected samples, classes) scores of `solution` for the (n,) `mask`."""
        scores = [np.empty((0, len(solution.bias)))]
        for shard_index in self._find_shards(mask):
            shard_scores = self._score_shard(solution, self._read_shard(shard_index))
            scores.append(shard_scores.T[mask[self._shard_slices[shard_index]]])
        return np.vstack(scores)

    def remove_centering(self, solution: LinearSolution) -> LinearSolution:
        """Return the equivalent of `solution` for mapped features that are not centered."""
        shift = np.einsum("cd,d->c", solution.weights, self._feature_map.mean, dtype=np.float64)
        return solution._replace(bias=solution.bias - shift)

    def _find_shards(self, mask: Array) -> list[int]:
        """Return the indices of the shards that hold a sample in the (n,) `mask`."""
        return [index for index, rows in enumerate(self._shard_slices) if mask[rows].any()]

    def _score_shard(self, solution: LinearSolution, shard: list[BlockMatrix]) -> Array:
        """Return the (classes, samples) scores of `solution` for `shard`."""
        products = self._feature_map.compute_scores(solution.weights, shard)
        scores: Array = products + solution.bias[:, None]
        return scores

    def _compute_signed_bounds(self, rows: slice) -> Array:
        """Return the (classes, samples) float32 y_i C_i of the samples in `rows`."""
        bounds = self._labels.subset(rows).indicator_matrix.T.astype(np.float32, order="C")
        bounds *= self._sample_weights[..., rows]
        bounds *= self._penalty
        return bounds

    def _optimize_shard(
        self, shard_index: int, shard: list[BlockMatrix], training_mask: Array
    ) -> None:
        """Update the duals of `shard` and the iterate. Duals outside `training_mask` become 0."""
        if shard_index not in self._gram_by_shard:
            self._gram_by_shard[shard_index] = self._feature_map.compute_gram(shard)
        gram = self._gram_by_shard[shard_index] + np.float32(self._kernel_scale)
        rows = self._shard_slices[shard_index]
        signed_bounds = self._compute_signed_bounds(rows) * training_mask[rows]
        duals = self._duals[:, rows].copy()
        scores = self._score_shard(self._iterate, shard).astype(np.float32)
        _run_coordinate_ascent(gram, signed_bounds, duals, scores)
        dual_changes = duals - self._duals[:, rows]
        self._duals[:, rows] = duals
        self._feature_map.add_weighted_rows(self._iterate.weights, dual_changes, shard)
        self._iterate.bias[:] += self._kernel_scale * dual_changes.sum(axis=1)


def _compute_sample_weights(labels: Labels) -> Array:
    """Return C_i / C as in `fit_one_vs_rest`: (n,), or (classes, n) for multi-label `labels`."""
    if not labels.is_multilabel:
        return compute_balanced_weights(labels.targets)
    weights = np.zeros(labels.targets.T.shape, np.float32)
    for row, indicators in zip(weights, labels.targets.T, strict=True):
        row[:] = compute_indicator_weights(indicators)
    return weights


@jit
def _run_coordinate_ascent(gram: Array, signed_bounds: Array, duals: Array, scores: Array) -> None:
    """Update the (classes, m) `duals` and `scores` of one shard, whose (m, m) kernel is `gram`.

    Each dual stays between 0 and its entry in the (classes, m) `signed_bounds`.
    """
    for class_index in range(len(duals)):
        for _ in range(_SWEEPS_PER_STEP):
            for i in range(len(gram)):
                bound = signed_bounds[class_index, i]
                previous = duals[class_index, i]
                unclipped = previous + (np.sign(bound) - scores[class_index, i]) / gram[i, i]
                duals[class_index, i] = min(max(unclipped, min(bound, 0)), max(bound, 0))
                if duals[class_index, i] != previous:
                    add_multiple(scores[class_index], duals[class_index, i] - previous, gram[i])
