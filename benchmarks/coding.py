"""The sparse coders and their dictionary learners, on one thread."""

from collections.abc import Iterator
from pathlib import Path

import dictlearn
import faiss
import numpy as np
import spams
from scipy import sparse
from sklearn.linear_model import orthogonal_mp_gram

import pyramatch
from benchmarks.inputs import DICTIONARY_SIZE, read_images, sample_raw_patches, sample_sift
from benchmarks.timing import Comparison, time_against_baseline

ALPHA = 0.15
N_NONZERO = 10
NEIGHBOR_COUNT = 5
PATCH_DICTIONARY_SIZE = 256
TEST_SAMPLE_COUNT = 40_000
KSVD_SAMPLE_COUNT = 20_000
KSVD_ITERATIONS = 5
# The NumPy implementation of LLC is fastest with batches that fit in the CPU cache.
_LLC_BATCH_SIZE = 256


def compare_coding(paths: list[Path]) -> Iterator[Comparison]:
    """Yield the comparisons of the coders and the learners, on the images in `paths`.

    Each coder uses a dictionary from its own learner, fitted on other images than it encodes.
    """
    test_images, training_images = read_images(paths)
    grids = (pyramatch.dense_sift(image)[0] for image in test_images)
    ordered_sift = np.concatenate([np.roll(grid, len(grid) // 2, axis=0)[:4000] for grid in grids])
    sift_test_sets = {
        "SIFT in grid order": ordered_sift,
        "shuffled SIFT": sample_sift(test_images, TEST_SAMPLE_COUNT, step=3),
    }
    patch_test_sets = {"8×8 patches": sample_raw_patches(test_images, TEST_SAMPLE_COUNT)}
    for name, X_train, n_atoms, test_sets in (
        ("SIFT", sample_sift(training_images), DICTIONARY_SIZE, sift_test_sets),
        (
            "8×8 patches",
            sample_raw_patches(training_images),
            PATCH_DICTIONARY_SIZE,
            patch_test_sets,
        ),
    ):
        for compare_coder, learner in (
            (compare_omp, pyramatch.KSVD(n_atoms, n_nonzero=N_NONZERO, max_iter=KSVD_ITERATIONS)),
            (compare_lasso, pyramatch.L1Dictionary(n_atoms, alpha=ALPHA)),
            (compare_llc, pyramatch.KMeansDictionary(n_atoms)),
        ):
            atoms = learner.fit(X_train).components_
            yield from (compare_coder(test_name, X, atoms) for test_name, X in test_sets.items())
        for update in ("exact", "approximate"):
            yield _compare_ksvd(name, X_train[:KSVD_SAMPLE_COUNT], n_atoms, update)
        yield _compare_l1_dictionary(name, X_train, list(test_sets.values())[-1], n_atoms)


def encode_spams_lasso(X: np.ndarray, atoms: np.ndarray, alpha: float) -> sparse.spmatrix:
    """Return the (n, m) lasso codes of the samples `X` from SPAMS."""
    return spams.lasso(X.T, D=atoms.T, lambda1=alpha, numThreads=1).T


def fit_spams_dictionary(X: np.ndarray, n_atoms: int, alpha: float) -> np.ndarray:
    """Return the (n_atoms, d) atoms that SPAMS learns in two passes over the samples `X`."""
    options = {"K": n_atoms, "lambda1": alpha, "batchsize": 512, "iter": 2 * len(X) // 512}
    return spams.trainDL(X.T, numThreads=1, verbose=False, **options).T


def encode_faiss_llc(
    X: np.ndarray, atoms: np.ndarray, index: faiss.Index
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, k) atom indices and values of the LLC codes of `X`. `index` holds `atoms`."""
    identity = np.eye(NEIGHBOR_COUNT, dtype=np.float32)
    atom_indices = index.search(X, NEIGHBOR_COUNT)[1]
    values = np.empty(atom_indices.shape, np.float32)
    for start in range(0, len(X), _LLC_BATCH_SIZE):
        batch = slice(start, start + _LLC_BATCH_SIZE)
        offsets = atoms[atom_indices[batch]]
        offsets -= X[batch, None]
        covariances = offsets @ offsets.swapaxes(1, 2)
        covariances += 1e-4 * np.einsum("nii->n", covariances)[:, None, None] * identity
        values[batch] = np.linalg.solve(covariances, identity.sum(axis=1))
    return atom_indices, values / values.sum(axis=1, keepdims=True)


def _compute_squared_error(X: np.ndarray, codes: sparse.sparray, atoms: np.ndarray) -> float:
    return ((X - codes @ atoms.astype(np.float64)) ** 2).sum()


def _compute_lasso_objective(X: np.ndarray, codes: sparse.sparray, atoms: np.ndarray) -> float:
    penalty = ALPHA * np.abs(codes.data).sum(dtype=np.float64)
    return _compute_squared_error(X, codes, atoms) / 2 + penalty


def compare_omp(name: str, X: np.ndarray, atoms: np.ndarray) -> Comparison:
    """Compare OMP's time per sample of `X` with SPAMS, and its error with scikit-learn."""

    def run_ours() -> sparse.sparray:
        return pyramatch.omp(X, atoms, n_nonzero=N_NONZERO, n_jobs=1)

    def run_baseline() -> sparse.spmatrix:
        return spams.omp(X.T, atoms.T, L=N_NONZERO, eps=0.0, lambda1=0.0, numThreads=1).T

    # scikit-learn is slow, and warns about samples that are 0.
    subset = np.flatnonzero(X.any(axis=1))[::20]
    atoms_float64 = atoms.astype(np.float64)
    sklearn_codes = orthogonal_mp_gram(
        atoms_float64 @ atoms_float64.T, atoms_float64 @ X[subset].T, n_nonzero_coefs=N_NONZERO
    ).T
    our_error, baseline_error, sklearn_error = (
        _compute_squared_error(X[subset], codes, atoms)
        for codes in (run_ours()[subset], run_baseline()[subset], sklearn_codes)
    )
    return Comparison(
        f"`omp`, {name}",
        "`spams.omp`",
        time_against_baseline(run_ours, run_baseline, rounds=5, item_count=len(X)),
        f"error {our_error / sklearn_error - 1:+.3%} on scikit-learn's, "
        f"{our_error / baseline_error - 1:+.1%} on SPAMS's",
        abs(our_error / sklearn_error - 1) < 1e-3,
    )


def compare_lasso(name: str, X: np.ndarray, atoms: np.ndarray) -> Comparison:
    """Compare the lasso's time per sample of `X`, and its objective, with SPAMS."""

    def run_ours() -> sparse.sparray:
        return pyramatch.lasso(X, atoms, alpha=ALPHA, n_jobs=1)

    def run_baseline() -> sparse.spmatrix:
        return encode_spams_lasso(X, atoms, ALPHA)

    our_objective = _compute_lasso_objective(X, run_ours(), atoms)
    relative_difference = our_objective / _compute_lasso_objective(X, run_baseline(), atoms) - 1
    return Comparison(
        f"`lasso`, {name}",
        "`spams.lasso`",
        time_against_baseline(run_ours, run_baseline, rounds=5, item_count=len(X)),
        f"objective {relative_difference:+.1e}",
        abs(relative_difference) < 1e-3,
    )


def compare_llc(name: str, X: np.ndarray, atoms: np.ndarray) -> Comparison:
    """Compare LLC's time per sample of `X`, and its codes, with faiss and NumPy."""
    index = faiss.IndexFlatL2(atoms.shape[1])
    index.add(atoms)

    def run_ours() -> sparse.sparray:
        return pyramatch.llc(X, atoms, k=NEIGHBOR_COUNT, n_jobs=1)

    def run_baseline() -> tuple[np.ndarray, np.ndarray]:
        return encode_faiss_llc(X, atoms, index)

    our_codes = run_ours()
    baseline_indices, baseline_values = run_baseline()
    order = baseline_indices.argsort(axis=1)
    baseline_indices = np.take_along_axis(baseline_indices, order, axis=1)
    baseline_values = np.take_along_axis(baseline_values, order, axis=1)
    our_indices = our_codes.indices.reshape(baseline_indices.shape)
    is_tie = (our_indices != baseline_indices).any(axis=1)
    our_distances, baseline_distances = (
        np.sort(((X[is_tie, None] - atoms[indices[is_tie]].astype(np.float64)) ** 2).sum(axis=2))
        for indices in (our_indices, baseline_indices)
    )
    max_error = np.abs(our_codes.data.reshape(baseline_values.shape) - baseline_values)[
        ~is_tie
    ].max()
    return Comparison(
        f"`llc`, {name}",
        "faiss and NumPy",
        time_against_baseline(run_ours, run_baseline, rounds=9, item_count=len(X)),
        f"differ by at most {max_error:.0e}, but for {is_tie.sum()} float32 ties in {len(X):,}",
        max_error < 1e-2 and bool((np.abs(our_distances - baseline_distances) < 1e-5).all()),
    )


def _compare_ksvd(name: str, X: np.ndarray, n_atoms: int, update: str) -> Comparison:
    """Compare K-SVD on `X` with dictlearn, from the same initial atoms."""
    initial_atoms = pyramatch.KSVD(n_atoms, n_nonzero=1, max_iter=1).fit(X).components_
    our_learner = pyramatch.KSVD(
        n_atoms,
        n_nonzero=N_NONZERO,
        update=update,
        max_iter=KSVD_ITERATIONS,
        dict_init=initial_atoms,
        n_jobs=1,
    )
    baseline_learner = dictlearn.DictionaryLearning(
        n_atoms,
        n_nonzero_coefs=N_NONZERO,
        fit_algorithm="ksvd" if update == "exact" else "aksvd",
        transform_algorithm="batch_omp",
        max_iter=KSVD_ITERATIONS,
        dict_init=initial_atoms,
        random_state=0,
    )
    our_error, baseline_error = (
        _compute_squared_error(X, pyramatch.omp(X, atoms, n_nonzero=N_NONZERO), atoms)
        for atoms in (our_learner.fit(X).components_, baseline_learner.fit(X).components_)
    )
    return Comparison(
        f"`KSVD`, {update}, {len(X):,} {name} × {KSVD_ITERATIONS} iterations",
        f"`dictlearn` {baseline_learner.fit_algorithm}",
        time_against_baseline(
            lambda: our_learner.fit(X), lambda: baseline_learner.fit(X), rounds=3
        ),
        f"error {our_error / baseline_error - 1:+.2%}",
        our_error < 1.02 * baseline_error,
    )


def _compare_l1_dictionary(
    name: str, X_train: np.ndarray, X_test: np.ndarray, n_atoms: int
) -> Comparison:
    """Compare learning on `X_train` with SPAMS, by the lasso objective on `X_test`."""
    # Ours makes more passes, because SPAMS updates its atoms more often within a pass.
    learner = pyramatch.L1Dictionary(n_atoms, alpha=ALPHA, max_iter=4, n_jobs=1)
    dictionaries = {}

    def run_ours() -> None:
        dictionaries["ours"] = learner.fit(X_train).components_

    def run_baseline() -> None:
        dictionaries["baseline"] = fit_spams_dictionary(X_train, n_atoms, ALPHA)

    timing = time_against_baseline(run_ours, run_baseline, rounds=1)
    our_objective, baseline_objective = (
        _compute_lasso_objective(X_test, pyramatch.lasso(X_test, atoms, alpha=ALPHA), atoms)
        for atoms in (dictionaries["ours"], dictionaries["baseline"])
    )
    return Comparison(
        f"`L1Dictionary`, {len(X_train):,} {name}, 4 passes against 2",
        "`spams.trainDL`",
        timing,
        f"objective {our_objective / baseline_objective - 1:+.2%} on other images",
        our_objective < 1.005 * baseline_objective,
    )
