"""Exact nearest atoms: integer arithmetic filters the candidates, and float32 ranks them.

Samples and atoms are embedded in fewer dimensions by a map that never increases a distance, and
are quantized to one integer grid. A distance D on that grid costs a small fraction of a float32
distance. If the quantization error is e for a sample and at most f for any atom, then by the
triangle inequality

    D ≤ true distance + e + f.

First, the float32 distances of k atoms with low D are computed. If u is the largest of them, any
nearer atom has D ≤ u + e + f, so the float32 distances of those atoms are computed too. For a SIFT
descriptor and k = 1, that is about three float32 distances in total.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pyramatch._runtime.arrays import (
    Array,
    aligned_empty,
    as_readonly_contiguous,
    check_counts,
    round_up,
)
from pyramatch._runtime.parallel import make_slices, run_in_slices
from pyramatch._runtime.scaling import ScaleError, check_finite, rescale
from pyramatch._simd.intrinsics import broadcast, load, maximum, minimum, shift_in, store
from pyramatch._simd.jit import jit, jit_inline
from pyramatch._simd.vector_ops import compute_squared_distance
from pyramatch.coding.base import MAX_VALUE, NON_FINITE_MESSAGE, validate_samples_and_atoms
from pyramatch.coding.neighbors.candidates import (
    ATOM_MASK,
    MAX_THRESHOLD,
    CandidateBuffers,
    allocate_candidate_buffers,
    select_initial_candidates,
    select_remaining_candidates,
)
from pyramatch.coding.neighbors.extreme_distances import (
    has_extreme_atoms,
    rank_by_differences,
    rank_by_projections,
)
from pyramatch.coding.neighbors.lower_bound import (
    IDENTITY,
    EmbeddedSamples,
    Embedding,
    allocate_embedded_samples,
    embed_samples,
    fit_embedding,
)
from pyramatch.coding.neighbors.quantized import (
    PANEL_SIZE,
    QuantizedAtoms,
    QuantizedSamples,
    allocate_quantized_samples,
    quantize_atoms,
    quantize_panel,
    score_panel,
)

# The number of samples that determine the range of the grid, together with the atoms.
_GRID_SAMPLE_COUNT = 64
_MIN_MULTIPLICATIONS_PER_THREAD = 200_000_000
_RANKING_LANES = 8
# It sorts after all other ranking keys, and its distance bits are a NaN.
_EMPTY_KEY = 2**63 - 1
# Relative to the atoms' largest squared norm. Above it, float32 rounds most distances to a tie.
_MAX_SQUARED_DISTANCE_RATIO = 2.0**20
# Below this, terms of a float32 squared distance can have underflowed.
_MIN_SQUARED_DISTANCE = 2.0**-100
_FLOAT64_BLOCK_SIZE = 1024


def nearest_atoms(X: ArrayLike, atoms: ArrayLike, *, k: int = 1, n_jobs: int | None = -1) -> Array:
    """Find the `k` nearest atoms of each sample, by Euclidean distance.

    The result is exact up to ties in float32, which are broken in favor of the lower index.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The samples.
    atoms : array-like of shape (m, d)
        The dictionary, with one atom in each row.
    k : int, default=1
        The number of neighbors of each sample, at most m.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores.

    Returns
    -------
    ndarray of shape (n, k)
        The integer indices of the atoms, nearest first.

    Examples
    --------
    >>> nearest_atoms([[0.9, 0.0], [0.1, 0.2]], [[0, 0], [1, 0], [0, 1]], k=2).tolist()
    [[1, 0], [0, 2]]
    """
    samples, atoms = validate_samples_and_atoms(X, atoms)
    if not has_extreme_atoms(atoms):
        with contextlib.suppress(ScaleError), np.errstate(over="ignore"):
            return AtomIndex(atoms, k, samples, check_scale=True).search(samples, n_jobs)[0]
    return search_at_any_scale(samples, atoms, k, n_jobs)


def search_at_any_scale(samples: Array, atoms: Array, k: int, n_jobs: int | None) -> Array:
    """Return the (n, `k`) nearest atom indices for finite `samples` and `atoms` of any magnitudes.

    The search runs on rescaled copies. Samples that float32 still cannot rank, because they are far
    outside the atoms or close to several, are ranked in float64.
    """
    check_counts(k=k)
    check_finite(samples, "X")
    check_finite(atoms, "atoms")
    exponent = np.frexp(np.abs(rescale(atoms, 0)).max())[1]
    scaled_atoms = rescale(atoms, -exponent, np.float32)
    scaled_samples = rescale(samples, -exponent, np.float32)
    squared_norms = np.einsum("ij,ij->i", scaled_samples, scaled_samples)
    is_far = squared_norms > _compute_max_squared_distance(scaled_atoms)
    scaled_samples = np.where(is_far[:, None], np.float32(0), scaled_samples)
    # The second neighbor shows whether a sample is close to several atoms.
    index = AtomIndex(scaled_atoms, max(k, min(2, len(atoms))), scaled_samples)
    nearest, squared_distances = index.search(scaled_samples, n_jobs)
    nearest = np.ascontiguousarray(nearest[:, :k])

    far_rows = np.flatnonzero(is_far)
    for block in make_slices(len(far_rows), _FLOAT64_BLOCK_SIZE):
        nearest[far_rows[block]] = rank_by_projections(samples[far_rows[block]], atoms)[:, :k]
    is_ambiguous = ~is_far & (squared_distances[:, :2].max(axis=1) < _MIN_SQUARED_DISTANCE)
    if is_ambiguous.any():
        unique_samples, inverse = np.unique(samples[is_ambiguous], axis=0, return_inverse=True)
        rankings = np.array([rank_by_differences(sample, atoms)[:k] for sample in unique_samples])
        nearest[is_ambiguous] = rankings[inverse]
    return nearest


def _compute_max_squared_distance(atoms: Array) -> float:
    """Return the squared distance from `atoms` above which float32 cannot rank them."""
    return _MAX_SQUARED_DISTANCE_RATIO * float(np.einsum("ij,ij->i", atoms, atoms).max())


class AtomIndex:
    """An index of (m, d) `atoms`, built once for many searches of the `k` nearest.

    `samples` are the expected queries, if known. Their range determines the grid, and their number
    determines whether fitting an embedding is worth its cost. Queries far outside the grid are
    still searched exactly, but slowly.

    `input_transform` is applied to the queries of a search, one panel at a time. `atoms` and
    `samples` must already be transformed.

    A search raises `ScaleError` if a distance is not finite. With `check_scale`, it also does so
    for a sample that is too far from the atoms for float32 to rank them.
    """

    def __init__(
        self,
        atoms: Array,
        k: int = 1,
        samples: Array | None = None,
        input_transform: Embedding = IDENTITY,
        *,
        check_scale: bool = False,
    ) -> None:
        check_counts(k=k)
        if k > len(atoms):
            raise ValueError(f"k is {k}, but there are only {len(atoms)} atoms")
        aligned_atoms = aligned_empty(atoms.shape, np.float32)
        aligned_atoms[:] = atoms
        covered_points = aligned_atoms
        if samples is not None:
            subsample = samples[:: len(samples) // _GRID_SAMPLE_COUNT + 1]
            covered_points = np.concatenate([aligned_atoms, subsample])
        if not -MAX_VALUE < covered_points.min() <= covered_points.max() < MAX_VALUE:
            raise ScaleError(NON_FINITE_MESSAGE)

        embedding = fit_embedding(aligned_atoms, math.inf if samples is None else len(samples), k)
        embedded = allocate_embedded_samples(embedding, len(covered_points))
        embed_samples(as_readonly_contiguous(covered_points, np.float32), embedding, embedded)
        points = embedded.points[:, : embedding.width]
        self._data = _IndexData(
            atoms=aligned_atoms,
            embedding=embedding,
            grid=quantize_atoms(points[: len(atoms)], points.min(axis=0), points.max(axis=0)),
            max_squared_norm=float(embedded.squared_norms.max()),
            input_transform=input_transform,
        )
        self._k = int(k)
        self._max_squared_distance = (
            _compute_max_squared_distance(aligned_atoms) if check_scale else None
        )

    def search(self, samples: Array, n_jobs: int | None = 1) -> tuple[Array, Array]:
        """Return the (n, k) nearest atom indices of (n, d) `samples`, and the squared distances."""
        samples = as_readonly_contiguous(samples, np.float32)
        nearest = np.empty((len(samples), self._k), np.intp)
        squared_distances = np.empty((len(samples), self._k), np.float32)
        run_in_slices(
            lambda rows: self._search_slice(samples[rows], nearest[rows], squared_distances[rows]),
            len(samples),
            n_jobs,
            min_slice_length=_MIN_MULTIPLICATIONS_PER_THREAD // self._data.atoms.size,
        )
        limit = self._max_squared_distance
        if limit is not None and (actual := float(squared_distances.max(initial=0))) >= limit:
            raise ScaleError(f"a squared distance is {actual}; expected below {limit}")
        return nearest, squared_distances

    def _search_slice(self, samples: Array, nearest: Array, squared_distances: Array) -> None:
        """Write the results for `samples` to `nearest` and `squared_distances`, on this thread."""
        data = self._data
        workspace = _Workspace(
            transformed=allocate_embedded_samples(data.input_transform, PANEL_SIZE),
            embedded=allocate_embedded_samples(data.embedding, PANEL_SIZE),
            quantized=allocate_quantized_samples(data.grid),
            ranking=aligned_empty((PANEL_SIZE, round_up(self._k, _RANKING_LANES)), np.int64),
        )
        buffers = allocate_candidate_buffers(data.grid, len(data.atoms), self._k)
        distance_bits = squared_distances.view(np.int32)
        if not _search_panels(samples, data, workspace, buffers, nearest, distance_bits):
            raise ScaleError(NON_FINITE_MESSAGE)


class _IndexData(NamedTuple):
    """The read-only data of an `AtomIndex`, in a form that compiled functions accept."""

    atoms: Array
    embedding: Embedding
    #: The embedded atoms on the integer grid.
    grid: QuantizedAtoms
    #: An upper bound on ‖a - mean‖² of all atoms.
    max_squared_norm: float
    input_transform: Embedding


class _Workspace(NamedTuple):
    """The working memory for one panel of samples."""

    #: The samples after the input transform, after the embedding, and after quantization.
    transformed: EmbeddedSamples
    embedded: EmbeddedSamples
    quantized: QuantizedSamples
    #: The ascending keys of each sample's nearest atoms so far. A key is (bits of the float32
    #: squared distance) · 2³² + atom, which sorts by distance and then by atom index.
    ranking: Array


@jit
def _search_panels(
    samples: Array,
    data: _IndexData,
    workspace: _Workspace,
    buffers: CandidateBuffers,
    nearest: Array,
    distance_bits: Array,
) -> bool:
    """Write the (n, k) `nearest` atoms of `samples`, and the bits of their squared distances.

    Return False if a distance is not finite.
    """
    k = nearest.shape[1]
    ranking = workspace.ranking
    # Each step processes an entire panel, so that the samples' dependency chains overlap.
    for start in range(0, len(samples), PANEL_SIZE):
        panel = samples[start : start + PANEL_SIZE]
        if len(data.input_transform.mean):
            embed_samples(panel, data.input_transform, workspace.transformed)
            panel = workspace.transformed.points[: len(panel)]
        embed_samples(panel, data.embedding, workspace.embedded)
        quantize_panel(workspace.embedded.points, len(panel), data.grid, workspace.quantized)
        for lane in range(len(panel)):
            for rank in range(0, k, _RANKING_LANES):
                store(ranking, (lane, rank), broadcast(ranking, _EMPTY_KEY, _RANKING_LANES))
        columns = workspace.quantized.columns
        next_start = start + PANEL_SIZE
        score_panel(data.grid, columns, buffers.scores, buffers.tile_minima, samples, next_start)

        candidate_count = select_initial_candidates(buffers, len(panel))
        if not _rank_candidates(
            panel, data.atoms, buffers.candidates[:candidate_count], ranking, k
        ):
            return False
        for lane in range(len(panel)):
            buffers.thresholds[lane] = _compute_score_threshold(data, workspace, lane, k)
        candidate_count = select_remaining_candidates(buffers, len(panel))
        _rank_candidates(panel, data.atoms, buffers.candidates[:candidate_count], ranking, k)

        for lane in range(len(panel)):
            for rank in range(k):
                nearest[start + lane, rank] = ranking[lane, rank] & ATOM_MASK
                distance_bits[start + lane, rank] = ranking[lane, rank] >> 32
    return True


@jit_inline
def _compute_score_threshold(data: _IndexData, workspace: _Workspace, lane: int, k: int) -> int:
    """Return the bound D ≤ u + e + f as a score, for the sample in `lane`.

    If fewer than `k` atoms are ranked, u is NaN and the threshold admits all atoms.
    """
    kth_squared_distance = np.int32(workspace.ranking[lane, k - 1] >> 32).view(np.float32)
    squared_norm = workspace.embedded.squared_norms[lane]
    embedding_error = 2 * data.embedding.gamma * (squared_norm + data.max_squared_norm)
    quantization_error = math.sqrt(workspace.quantized.squared_errors[lane]) + data.grid.max_error
    bound = math.sqrt(kth_squared_distance + embedding_error) * data.grid.scale + quantization_error
    # The factor 1.002 covers the float32 errors in scaling to the grid and in computing e and f.
    score = 0.5 * (1.002 * bound * bound - workspace.quantized.squared_norms[lane]) + 2
    return int(score) if score < MAX_THRESHOLD else MAX_THRESHOLD


@jit_inline
def _rank_candidates(
    samples: Array, atoms: Array, candidates: Array, ranking: Array, k: int
) -> bool:
    """Insert `candidates` into `ranking` by float32 distance, and return whether all are finite."""
    is_finite = True
    for candidate in candidates:
        row = candidate >> 32
        atom = candidate & ATOM_MASK
        squared_distance = compute_squared_distance(samples[np.uintp(row)], atoms[np.uintp(atom)])
        is_finite &= bool(squared_distance < np.inf)
        key = (np.int64(np.float32(squared_distance).view(np.int32)) << 32) + atom
        if k == 1:
            ranking[np.uintp(row), 0] = min(ranking[np.uintp(row), 0], key)
            continue
        # A branchless sorted insertion: new[i] = min(old[i], max(old[i - 1], key)).
        previous_keys = broadcast(ranking, 0, _RANKING_LANES)
        for rank in range(0, k, _RANKING_LANES):
            keys = load(ranking, (row, rank), _RANKING_LANES)
            store(ranking, (row, rank), minimum(keys, maximum(shift_in(previous_keys, keys), key)))
            previous_keys = keys
    return is_finite
