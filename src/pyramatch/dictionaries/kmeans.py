"""Lloyd's k-means with exact nearest-neighbor search: min Σ_i min_j ‖x_i - a_j‖².

The codewords a_j are initialized with distinct random samples. If there are fewer distinct samples
than codewords, some codewords are duplicates. A codeword whose cluster becomes empty is moved to a
sample with the largest error.
"""

from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._runtime.progress import track_progress
from pyramatch._runtime.scaling import compute_row_norms
from pyramatch._simd.jit import jit
from pyramatch._simd.vector_ops import add_multiple
from pyramatch.coding.neighbors.index import AtomIndex, search_at_any_scale
from pyramatch.dictionaries.atoms import draw_distinct_samples, find_largest_errors


class LearnedCodewords(NamedTuple):
    """The (codewords, d) cluster centers, and the number of Lloyd iterations that were run."""

    codewords: Array
    iteration_count: int


def learn_kmeans(
    samples: Array, codeword_count: int, max_iter: int, seed: int, n_jobs: int | None
) -> LearnedCodewords:
    """Return `codeword_count` float32 codewords for the (n, d) `samples`.

    Stops after `max_iter` iterations, or earlier if no assignment changes.
    """
    samples = as_readonly_contiguous(samples, np.float32)
    codewords = _initialize_codewords(samples, codeword_count, seed)
    sums = np.zeros(codewords.shape)
    counts = np.zeros(codeword_count, np.intp)
    assignments = np.full(len(samples), -1, np.intp)
    for iteration in track_progress(range(max_iter), max_iter, "Learning the dictionary"):
        nearest, squared_distances = AtomIndex(codewords, samples=samples).search(samples, n_jobs)
        if not _reassign_samples(samples, nearest.ravel(), assignments, sums, counts):
            return LearnedCodewords(codewords, iteration + 1)
        _update_codewords(codewords, sums, counts, samples, squared_distances.ravel())
    return LearnedCodewords(codewords, max_iter)


def learn_wide_range_kmeans(
    samples: Array, codeword_count: int, max_iter: int, seed: int, n_jobs: int | None
) -> LearnedCodewords:
    """Return `learn_kmeans` computed in float64, for `samples` of too wide a range for float32."""
    codewords = _initialize_codewords(samples, codeword_count, seed)
    assignments = np.full(len(samples), -1, np.intp)
    for iteration in track_progress(range(max_iter), max_iter, "Learning the dictionary"):
        nearest = search_at_any_scale(samples, codewords, 1, n_jobs).ravel()
        if np.array_equal(nearest, assignments):
            return LearnedCodewords(codewords, iteration + 1)
        assignments = nearest
        distances = compute_row_norms(samples - codewords[nearest])
        # The sums restart from zero: subtracting a large sample would also cancel the small ones.
        sums = np.zeros(codewords.shape)
        np.add.at(sums, nearest, samples)
        counts = np.bincount(nearest, minlength=codeword_count)
        _update_codewords(codewords, sums, counts, samples, distances)
    return LearnedCodewords(codewords, max_iter)


def learn_mirrored_kmeans(
    samples: Array,
    codeword_count: int,
    max_iter: int,
    seed: int,
    n_jobs: int | None,
    mirror_signs: Array | None,
) -> Array:
    """Return (codeword_count, d) codewords for `samples`, in mirrored pairs with `mirror_signs`.

    With (d,) `mirror_signs`, `codeword_count` must be even, and the second half of the codewords
    are the first half times `mirror_signs`. The first half is learned after reflecting all samples
    into the half-space in which the first negated coordinate is non-negative.
    """
    if mirror_signs is None:
        return learn_kmeans(samples, codeword_count, max_iter, seed, n_jobs).codewords
    needs_reflection = samples[:, [mirror_signs.argmin()]] < 0
    samples = np.where(needs_reflection, samples * mirror_signs, samples)
    first_half = learn_kmeans(samples, codeword_count // 2, max_iter, seed, n_jobs).codewords
    return np.concatenate([first_half, first_half * mirror_signs])


def _initialize_codewords(samples: Array, codeword_count: int, seed: int) -> Array:
    """Return `codeword_count` distinct random `samples`, repeated if there are too few."""
    distinct_samples = draw_distinct_samples(samples, codeword_count, np.random.default_rng(seed))
    return np.resize(distinct_samples, (codeword_count, samples.shape[1]))


def _update_codewords(
    codewords: Array, sums: Array, counts: Array, samples: Array, distances: Array
) -> None:
    """Set `codewords` to `sums / counts`, or for empty clusters to `samples` of top `distances`."""
    np.divide(sums, counts[:, None], out=codewords, where=counts[:, None] > 0, casting="same_kind")
    if len(empty_clusters := np.flatnonzero(counts == 0)[: len(samples)]):
        codewords[empty_clusters] = samples[find_largest_errors(distances, len(empty_clusters))]


@jit
def _reassign_samples(
    samples: Array, nearest: Array, assignments: Array, sums: Array, counts: Array
) -> int:
    """Set `assignments` to `nearest`, update `sums` and `counts`, and return how many changed."""
    changed_count = 0
    for i in range(len(samples)):
        old_cluster = assignments[i]
        new_cluster = nearest[i]
        if old_cluster == new_cluster:
            continue
        changed_count += 1
        assignments[i] = new_cluster
        counts[new_cluster] += 1
        add_multiple(sums[new_cluster], 1, samples[i])
        if old_cluster >= 0:
            counts[old_cluster] -= 1
            add_multiple(sums[old_cluster], -1, samples[i])
    return changed_count
