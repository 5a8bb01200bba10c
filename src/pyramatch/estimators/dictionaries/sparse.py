"""Dictionaries that encode a sample as a sparse linear combination of atoms."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from pyramatch._runtime.arrays import Array, check_positive
from pyramatch._runtime.scaling import compute_exponent, rescale
from pyramatch._runtime.seeds import RandomState, resolve_seed
from pyramatch.coding.sparse.lasso import lasso
from pyramatch.coding.sparse.omp import omp
from pyramatch.dictionaries.ksvd import REFERENCE_CLASS, learn_ksvd, learn_rksvd
from pyramatch.dictionaries.online_l1 import learn_l1
from pyramatch.estimators.dictionaries.base import Dictionary

# For rescaled samples, a smaller α gives the codes of α → 0, and a larger α gives zero codes.
_MIN_ALPHA = 1e-300
_MAX_ALPHA = 1e300


class L1Dictionary(Dictionary):
    """A dictionary for the lasso, which encodes samples with `lasso`.

    It minimizes Σ_i ½‖x_i - c_i A‖² + α‖c_i‖₁ over atoms A of norm at most 1.

    Parameters
    ----------
    n_components : int, default=800
        The number of atoms.
    alpha : float, default=0.15
        The penalty weight α > 0. The default suits samples of unit norm, and α should be
        proportional to the norm of the samples.
    max_iter : int, default=10
        The number of epochs, or passes over the samples.
    random_state : int, RandomState, Generator or None, default=0
        The seed for the initial atoms and the order of the samples.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores. The result does not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, d)
        The atoms. The dtype is float32 for float32 samples, and otherwise float64.
    error_ : ndarray of shape (max_iter,)
        The mean objective per sample in each epoch.
    n_iter_ : int
        The number of epochs that were run.
    n_features_in_ : int
        The dimension d of the samples.

    Examples
    --------
    >>> dictionary = L1Dictionary(1, alpha=1).fit([[3.0, 4.0], [6.0, 8.0]])
    >>> dictionary.components_.round(6).tolist(), dictionary.transform([[3, 4]]).data.round(6)
    ([[0.6, 0.8]], array([4.]))
    """

    def __init__(
        self,
        n_components: int = 800,
        *,
        alpha: float = 0.15,
        max_iter: int = 10,
        random_state: RandomState = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the atoms from the samples `X`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The training samples.
        y : object, default=None
            Ignored.

        Returns
        -------
        L1Dictionary
            This estimator, fitted.
        """
        samples = self._validate_training_samples(X)
        seed = resolve_seed(self.random_state)
        check_positive(alpha=self.alpha)
        exponent = compute_exponent(samples, "X")
        samples = rescale(samples, -exponent, samples.dtype)
        alpha = float(rescale(self.alpha, -exponent).clip(_MIN_ALPHA, _MAX_ALPHA))
        learned = learn_l1(samples, self.n_components, alpha, self.max_iter, seed, self.n_jobs)
        self.components_ = learned.atoms
        self.error_ = rescale(learned.objectives, 2 * exponent)
        self.n_iter_ = len(self.error_)
        return self

    def _encode_samples(self, samples: Array) -> csr_array:
        return lasso(samples, self.components_, alpha=self.alpha, n_jobs=self.n_jobs)


class KSVD(Dictionary):
    """A dictionary learned by K-SVD, which encodes samples with `omp`.

    It minimizes Σ_i w_i ‖x_i - c_i A‖² over unit atoms A and codes c_i with at most `n_nonzero`
    nonzeros. Between iterations, an atom that is rarely used or nearly parallel to another is
    replaced by one of the samples with the largest errors.

    Parameters
    ----------
    n_components : int, default=800
        The number of atoms.
    n_nonzero : int or None, default=None
        The maximum number of atoms per sample. None is d // 10, clipped to [1, `n_components`].
    max_iter : int, default=20
        The number of iterations. Each encodes the samples and then updates every atom.
    update : {"exact", "approximate"}, default="exact"
        The update of an atom: the best rank-one approximation, or one power step toward it.
    dict_init : array-like of shape (n_components, d) or None, default=None
        The initial atoms. None selects random samples.
    warm_start : bool, default=False
        Whether `fit` starts from the atoms of the previous fit.
    random_state : int, RandomState, Generator or None, default=0
        The seed for selecting the initial atoms.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores. The result does not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, d)
        The atoms. The dtype is float32 for float32 samples, and otherwise float64.
    error_ : ndarray of shape (max_iter,)
        The weighted mean of ‖x - cA‖² after each iteration of the last fit.
    n_nonzero_ : int
        `n_nonzero`, or the value selected for None.
    n_iter_ : int
        The number of iterations that were run.
    n_features_in_ : int
        The dimension d of the samples.

    Examples
    --------
    >>> dictionary = KSVD(2, n_nonzero=1).fit([[3.0, 4.0], [6.0, 8.0], [0.0, -2.0]])
    >>> sorted((dictionary.components_.round(6) + 0).tolist())
    [[0.0, -1.0], [0.6, 0.8]]
    """

    def __init__(
        self,
        n_components: int = 800,
        *,
        n_nonzero: int | None = None,
        max_iter: int = 20,
        update: str = "exact",
        dict_init: ArrayLike | None = None,
        warm_start: bool = False,
        random_state: RandomState = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.max_iter = max_iter
        self.update = update
        self.dict_init = dict_init
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the atoms from the samples `X`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The training samples.
        y : object, default=None
            Ignored.
        sample_weight : array-like of shape (n,) or None, default=None
            The weights w ≥ 0 of the samples. None gives each sample a weight of 1.

        Returns
        -------
        KSVD
            This estimator, fitted.
        """
        if self.update not in ("exact", "approximate"):
            raise ValueError(f"update is {self.update!r}; expected 'exact' or 'approximate'")
        is_resuming = self.warm_start and hasattr(self, "components_")
        samples = self._validate_training_samples(X, reset=not is_resuming)
        sample_count, dimension = samples.shape
        initial_atoms = self.components_ if is_resuming else self.dict_init
        if initial_atoms is not None:
            initial_atoms = self._validate_initial_atoms(initial_atoms, dimension)
        n_nonzero = _resolve_n_nonzero(self.n_nonzero, self.n_components, dimension)
        seed = resolve_seed(self.random_state)
        weights = None if sample_weight is None else _validate_weights(sample_weight, sample_count)
        learned = learn_ksvd(
            samples,
            self.n_components,
            n_nonzero,
            self.max_iter,
            seed,
            self.n_jobs,
            weights=weights,
            initial_atoms=initial_atoms,
            exact=self.update == "exact",
        )
        self.components_ = learned.atoms
        self.error_ = learned.objectives
        self.n_nonzero_ = n_nonzero
        self.n_iter_ = len(self.error_)
        return self

    def _validate_initial_atoms(self, initial_atoms: ArrayLike, dimension: int) -> Array:
        """Return `initial_atoms` as a finite (n_components, dimension) array."""
        atoms: Array = check_array(initial_atoms, dtype=self._input_dtypes, input_name="dict_init")
        expected_shape = (self.n_components, dimension)
        if atoms.shape != expected_shape:
            raise ValueError(
                f"the initial atoms have shape {atoms.shape}; expected {expected_shape}"
            )
        return atoms

    def _encode_samples(self, samples: Array) -> csr_array:
        return omp(samples, self.components_, n_nonzero=self.n_nonzero_, n_jobs=self.n_jobs)


class RKSVD(Dictionary):
    """A K-SVD dictionary that also fits reference samples, and encodes samples with `omp`.

    It minimizes ‖X - CA‖² + μ‖R - SA‖² for samples X and references R. The atoms A are divided
    evenly among the classes of X, and are initialized by K-SVD within each class. An atom keeps its
    class: if it becomes redundant, a sample of that class replaces it.

    Parameters
    ----------
    n_components : int, default=1024
        The number of atoms.
    n_nonzero : int or None, default=None
        The maximum number of atoms per sample. None is d // 10, clipped to [1, `n_components`].
    mu : float, default=4.0
        The weight μ > 0 of the references.
    max_iter : int, default=10
        The number of iterations on all samples and references.
    random_state : int, RandomState, Generator or None, default=0
        The seed for selecting the initial atoms.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores. The result does not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, d)
        The atoms. The dtype is float32 for float32 samples, and otherwise float64.
    atom_classes_ : ndarray of shape (n_components,)
        The class label of each atom.
    error_ : ndarray of shape (max_iter,)
        The weighted mean of ‖x - cA‖² after each iteration.
    n_nonzero_ : int
        `n_nonzero`, or the value selected for None.
    n_iter_ : int
        The number of iterations that were run.
    n_features_in_ : int
        The dimension d of the samples.

    Examples
    --------
    >>> dictionary = RKSVD(2, n_nonzero=1).fit([[3.0, 4.0], [0.0, -2.0]], ["up", "down"])
    >>> dictionary.atom_classes_.tolist(), (dictionary.components_.round(6) + 0).tolist()
    (['down', 'up'], [[0.0, -1.0], [0.6, 0.8]])
    """

    def __init__(
        self,
        n_components: int = 1024,
        *,
        n_nonzero: int | None = None,
        mu: float = 4.0,
        max_iter: int = 10,
        random_state: RandomState = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.mu = mu
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, references: ArrayLike | None = None
    ) -> Self:
        """Learn the atoms from the samples `X`, their labels `y` and the `references`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The training samples.
        y : array-like of shape (n,) or None, default=None
            The class labels of the samples. None puts all samples in one class.
        references : array-like of shape (m, d) or None, default=None
            The reference samples R. None omits their term from the objective.

        Returns
        -------
        RKSVD
            This estimator, fitted.
        """
        check_positive(mu=self.mu)
        samples = self._validate_training_samples(X)
        labels = np.zeros(len(samples), int) if y is None else column_or_1d(y)
        check_consistent_length(samples, labels)
        class_labels, sample_classes = np.unique(labels, return_inverse=True)
        if references is not None:
            reference_rows = self._validate_samples(references, reset=False)
            # The samples determine the dtype, unless the references may exceed its range.
            if not compute_exponent(reference_rows, "references"):
                reference_rows = reference_rows.astype(samples.dtype)
            samples = np.vstack([samples, reference_rows])
            sample_classes = np.r_[sample_classes, [REFERENCE_CLASS] * len(reference_rows)]
        n_nonzero = _resolve_n_nonzero(self.n_nonzero, self.n_components, samples.shape[1])
        learned = learn_rksvd(
            samples,
            sample_classes,
            self.n_components,
            n_nonzero,
            self.mu,
            self.max_iter,
            resolve_seed(self.random_state),
            self.n_jobs,
        )
        self.components_ = learned.atoms
        self.atom_classes_ = class_labels[learned.atom_classes]
        self.error_ = learned.objectives
        self.n_nonzero_ = n_nonzero
        self.n_iter_ = len(self.error_)
        return self

    def _encode_samples(self, samples: Array) -> csr_array:
        return omp(samples, self.components_, n_nonzero=self.n_nonzero_, n_jobs=self.n_jobs)


def _resolve_n_nonzero(n_nonzero: int | None, atom_count: int, dimension: int) -> int:
    """Return `n_nonzero`, or for None a tenth of `dimension` clipped to [1, `atom_count`]."""
    return min(max(dimension // 10, 1), atom_count) if n_nonzero is None else n_nonzero


def _validate_weights(sample_weight: ArrayLike, sample_count: int) -> Array:
    """Return `sample_weight` as (sample_count,) float64 weights, or raise `ValueError`."""
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (sample_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected {(sample_count,)}")
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError(
            f"sample_weight ranges from {weights.min():g} to {weights.max():g}; "
            "expected finite, non-negative values that are not all zero"
        )
    return weights
