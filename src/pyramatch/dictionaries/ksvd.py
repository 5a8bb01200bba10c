"""K-SVD, and its variant R-KSVD that also fits reference samples.

K-SVD minimizes Σ_i w_i ‖x_i - c_i A‖² over unit atoms A and codes c_i with at most T nonzeros. It
alternates OMP with a sweep of rank-one updates. A weight w is equivalent to scaling a sample by √w.

R-KSVD, equations 3 to 7 of the reference paper, minimizes ‖X - CA‖² + μ‖R - SA‖². That is K-SVD on
the samples X and the references R scaled by √μ. Its atoms are divided evenly among the classes of
X, and are initialized by a few K-SVD iterations within each class.
"""

from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._runtime.parallel import map_in_threads
from pyramatch._runtime.progress import track_progress
from pyramatch._runtime.scaling import compute_exponent, rescale
from pyramatch.coding.sparse.correlations import compute_atom_gram
from pyramatch.coding.sparse.omp import OmpCoder
from pyramatch.dictionaries.atoms import (
    LearnedAtoms,
    compute_residuals,
    compute_squared_norms,
    draw_distinct_samples,
    find_largest_errors,
    make_unit_atoms,
    replace_atoms,
)
from pyramatch.dictionaries.ksvd_update import run_sweep

#: The class index that marks a row of R.
REFERENCE_CLASS = -1

# An atom is redundant if fewer samples use it, or if it has a larger |cosine| with an atom that
# more samples use.
_MIN_USAGE_COUNT = 4
_MAX_COHERENCE = 0.99
_PER_CLASS_ITERATIONS = 3


class ClassIndices(NamedTuple):
    """The class index of each sample and of each atom."""

    sample_classes: Array
    atom_classes: Array


class LearnedClassAtoms(NamedTuple):
    """The fields of `LearnedAtoms`, and the class index of each atom."""

    atoms: Array
    objectives: Array
    atom_classes: Array


class _WeightedRows(NamedTuple):
    """The distinct samples that have a positive weight."""

    #: (m, d) the samples, each scaled in proportion to the square root of its total weight.
    rows: Array
    #: (n,) the index in `rows` of each sample, or -1 if its total weight is 0.
    row_indices: Array
    #: The factor from a sum of squared errors over `rows` to a weighted mean over the samples.
    error_scale: float


def learn_ksvd(
    samples: Array,
    atom_count: int,
    n_nonzero: int,
    max_iter: int,
    seed: int,
    n_jobs: int | None,
    *,
    weights: Array | None = None,
    initial_atoms: Array | None = None,
    classes: ClassIndices | None = None,
    exact: bool = True,
) -> LearnedAtoms:
    """Return unit atoms for the (n, d) `samples`, and the mean ‖x - cA‖² after each sweep.

    `n_nonzero` is T, and the (n,) `weights` default to 1. The (atom_count, d) `initial_atoms` are
    normalized, and default to random samples. With `classes`, a redundant atom is replaced by a
    sample of its class. `exact` selects the update, as in `run_sweep`.
    """
    rng = np.random.default_rng(seed)
    classes = classes or ClassIndices(np.zeros(len(samples)), np.zeros(atom_count))
    weights = np.ones(len(samples)) if weights is None else weights
    exponent = compute_exponent(samples, "X")
    weighted = _merge_and_weight_samples(rescale(samples, -exponent, samples.dtype), weights)
    rows = weighted.rows
    if initial_atoms is None:
        initial_atoms = draw_distinct_samples(rows, atom_count, rng)
    atoms = make_unit_atoms(initial_atoms, atom_count, rng).astype(rows.dtype)
    objectives = np.empty(max_iter)
    for iteration in track_progress(range(max_iter), max_iter, "Learning the dictionary"):
        codes = OmpCoder(atoms, n_nonzero).encode(rows, n_jobs)
        residuals = compute_residuals(rows, codes, atoms)
        codes_by_atom = codes.to_csr(atom_count).tocsc()
        run_sweep(atoms, codes_by_atom, residuals, exact=exact)
        errors = compute_squared_norms(residuals)
        objectives[iteration] = weighted.error_scale * errors.sum()
        usage_counts = np.diff(codes_by_atom.indptr)
        if iteration < max_iter - 1:
            is_redundant = _find_redundant_atoms(atoms, usage_counts)
        else:
            # No later sweep could compensate for replacing an atom that is in use.
            is_redundant = usage_counts == 0
        _replace_within_classes(atoms, is_redundant, weighted, errors, classes, rng)
    return LearnedAtoms(atoms, rescale(objectives, 2 * exponent))


def learn_rksvd(
    samples: Array,
    sample_classes: Array,
    atom_count: int,
    n_nonzero: int,
    mu: float,
    max_iter: int,
    seed: int,
    n_jobs: int | None,
) -> LearnedClassAtoms:
    """Return the R-KSVD atoms for the (n, d) `samples`, which hold the rows of both X and R.

    `sample_classes` has the (n,) class indices, with `REFERENCE_CLASS` for the rows of R.
    """
    is_reference = sample_classes == REFERENCE_CLASS
    atom_classes = np.sort(np.resize(np.unique(sample_classes[~is_reference]), atom_count))
    classes = ClassIndices(sample_classes, atom_classes)
    learned = learn_ksvd(
        samples,
        atom_count,
        n_nonzero,
        max_iter,
        seed,
        n_jobs,
        weights=np.where(is_reference, mu, 1.0),
        initial_atoms=initialize_class_atoms(samples, classes, n_nonzero, seed, n_jobs),
        classes=classes,
    )
    return LearnedClassAtoms(learned.atoms, learned.objectives, atom_classes)


def initialize_class_atoms(
    samples: Array, classes: ClassIndices, n_nonzero: int, seed: int, n_jobs: int | None
) -> Array:
    """Return atoms for the sorted `classes.atom_classes`, by K-SVD on each class's `samples`."""

    def learn_class_atoms(class_index: int) -> Array:
        class_samples = samples[classes.sample_classes == class_index]
        atom_count = int((classes.atom_classes == class_index).sum())
        sparsity = min(n_nonzero, atom_count)
        return learn_ksvd(
            class_samples, atom_count, sparsity, _PER_CLASS_ITERATIONS, seed, n_jobs=1
        ).atoms

    class_indices = np.unique(classes.atom_classes).tolist()
    return np.concatenate(list(map_in_threads(learn_class_atoms, class_indices, n_jobs)))


def _merge_and_weight_samples(samples: Array, weights: Array) -> _WeightedRows:
    """Return the distinct `samples`, scaled by the square roots of their total `weights`.

    A duplicated sample is thus equivalent to one of larger weight, and cannot initialize or replace
    two atoms. The rows have magnitudes of about 1, so that their fourth powers fit float32.
    """
    row_dtype = np.dtype((np.void, samples[0].nbytes))
    row_bytes = as_readonly_contiguous(samples).view(row_dtype).ravel()
    _, first_indices, groups = np.unique(row_bytes, return_index=True, return_inverse=True)
    total_weights = np.bincount(groups, weights / weights.max())
    has_weight = total_weights > 0
    row_indices = np.where(has_weight, np.cumsum(has_weight) - 1, -1)[groups]
    rows = samples[first_indices[has_weight]]
    row_weights = total_weights[has_weight]
    max_magnitude = float(max(rows.max(), -rows.min())) or 1.0
    rows /= max_magnitude
    rows *= np.sqrt(row_weights / row_weights.max()).astype(rows.dtype)[:, None]
    error_scale = max_magnitude * max_magnitude * row_weights.max() / row_weights.sum()
    return _WeightedRows(rows, row_indices, error_scale)


def _find_redundant_atoms(atoms: Array, usage_counts: Array) -> Array:
    """Return a mask of the `atoms` that are rarely used, or nearly parallel to a more used atom."""
    order = np.argsort(-usage_counts, kind="stable")
    cosines = compute_atom_gram(atoms[order]).matrix[: len(atoms), : len(atoms)]
    # With few samples per atom, a low usage count is normal.
    min_usage_count = min(_MIN_USAGE_COUNT, usage_counts.mean() / _MIN_USAGE_COUNT)
    is_redundant: Array = usage_counts < min_usage_count
    is_redundant[order] |= np.tril(np.abs(cosines) > _MAX_COHERENCE, -1).any(axis=1)
    return is_redundant


def _replace_within_classes(
    atoms: Array,
    is_redundant: Array,
    weighted: _WeightedRows,
    errors: Array,
    classes: ClassIndices,
    rng: np.random.Generator,
) -> None:
    """Overwrite `atoms[is_redundant]` with the rows of largest `errors` in each atom's class."""
    for class_index in np.unique(classes.atom_classes[is_redundant]):
        is_candidate = (classes.sample_classes == class_index) & (weighted.row_indices >= 0)
        candidates = np.unique(weighted.row_indices[is_candidate])
        is_replaced = is_redundant & (classes.atom_classes == class_index)
        worst_indices = candidates[find_largest_errors(errors[candidates], is_replaced.sum())]
        replace_atoms(atoms, is_replaced, weighted.rows[worst_indices], errors[worst_indices], rng)
