"""Dictionaries that encode a sample by its cluster memberships."""

import contextlib
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import csr_array

from pyramatch._runtime.arrays import Array, check_positive, select_working_dtype
from pyramatch._runtime.scaling import (
    MAX_SUMMAND_EXPONENT,
    ScaleError,
    compute_exponent,
    compute_row_exponents,
    compute_row_norms,
    rescale,
)
from pyramatch._runtime.seeds import RandomState, resolve_seed
from pyramatch.coding.base import Coder, make_fixed_length_codes
from pyramatch.coding.gmm import MIN_POSTERIOR_CUTOFF, Mixture, PosteriorCoder
from pyramatch.coding.gmm_wide_range import WideRangePosteriorCoder, has_ordinary_scale
from pyramatch.coding.neighbors.index import AtomIndex, nearest_atoms
from pyramatch.dictionaries.gmm import learn_mixture
from pyramatch.dictionaries.kmeans import learn_kmeans, learn_wide_range_kmeans
from pyramatch.estimators.dictionaries.base import Dictionary

# log₂ of the largest ratio between the maximum and the median row magnitude that float32 handles.
_MAX_EXPONENT_RANGE = 40


class KMeansDictionary(Dictionary):
    """A codebook of k-means centers, which encodes a sample as the one-hot of its nearest codeword.

    Parameters
    ----------
    n_components : int, default=800
        The number of codewords.
    max_iter : int, default=20
        The maximum number of Lloyd iterations. Fitting stops earlier if no assignment changes.
    random_state : int, RandomState, Generator or None, default=0
        The seed for selecting the initial codewords.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores. The result does not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, d)
        The codewords a_j. The dtype is float32, or float64 for float64 samples of extreme scale.
    inertia_ : float
        Σ_i min_j ‖x_i - a_j‖² over the training samples.
    n_iter_ : int
        The number of iterations that were run.
    n_features_in_ : int
        The dimension d of the samples.

    Examples
    --------
    >>> dictionary = KMeansDictionary(2).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> sorted(dictionary.components_.ravel().tolist()), dictionary.inertia_
    ([0.5, 10.5], 1.0)
    """

    _preserved_dtypes: ClassVar[list[str]] = ["float32"]
    _input_dtypes: ClassVar[str] = "numeric"

    def __init__(
        self,
        n_components: int = 800,
        *,
        max_iter: int = 20,
        random_state: RandomState = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the codewords from the samples `X`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The training samples.
        y : object, default=None
            Ignored.

        Returns
        -------
        KMeansDictionary
            This estimator, fitted.
        """
        samples = self._validate_training_samples(X)
        sample_dtype = select_working_dtype(samples)
        exponent = compute_exponent(samples, "X")
        seed = resolve_seed(self.random_state)
        if _has_wide_range(samples):
            exponent -= MAX_SUMMAND_EXPONENT
            samples = rescale(samples, -exponent)
            learned = learn_wide_range_kmeans(
                samples, self.n_components, self.max_iter, seed, self.n_jobs
            )
            nearest = nearest_atoms(samples, learned.codewords, n_jobs=self.n_jobs).ravel()
            distances = rescale(compute_row_norms(samples - learned.codewords[nearest]), exponent)
            self.inertia_ = float(np.einsum("i,i", distances, distances))
        else:
            samples = rescale(samples, -exponent, np.float32)
            learned = learn_kmeans(samples, self.n_components, self.max_iter, seed, self.n_jobs)
            index = AtomIndex(learned.codewords, samples=samples)
            _, squared_distances = index.search(samples, self.n_jobs)
            self.inertia_ = float(rescale(squared_distances.sum(dtype=np.float64), 2 * exponent))
        self.components_ = _restore_centers(learned.codewords, exponent, sample_dtype)
        self.n_iter_ = learned.iteration_count
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the index of the nearest codeword for each sample of `X`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The samples.

        Returns
        -------
        ndarray of shape (n,)
            Row indices into `components_`.
        """
        samples = self._validate_query_samples(X)
        return nearest_atoms(samples, self.components_, n_jobs=self.n_jobs).ravel()

    def _encode_samples(self, samples: Array) -> csr_array:
        nearest = nearest_atoms(samples, self.components_, n_jobs=self.n_jobs)
        codes = make_fixed_length_codes(np.ones(nearest.shape, np.float32), nearest)
        return codes.to_csr(len(self.components_))


class GaussianDictionary(Dictionary):
    """A Gaussian mixture with diagonal covariances, which encodes a sample by its posteriors.

    Parameters
    ----------
    n_components : int, default=256
        The number of mixture components.
    variance_floor : float, default=0.01
        The minimum variance, as a fraction of the variance of that coordinate over all samples.
    max_iter : int, default=20
        The number of expectation-maximization (EM) iterations, after initialization by k-means.
    random_state : int, RandomState, Generator or None, default=0
        The seed of the k-means initialization.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores. The result does not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, d)
        The means. The dtype is float32, or float64 for float64 samples of extreme scale.
    variances_ : ndarray of shape (n_components, d)
        The variances. The dtype is float32, or float64 for samples of extreme scale.
    weights_ : ndarray of shape (n_components,)
        The float32 weights of the components, which sum to 1.
    n_iter_ : int
        The number of EM iterations that were run.
    n_features_in_ : int
        The dimension d of the samples.

    Examples
    --------
    >>> mixture = GaussianDictionary(2).fit([[0.0], [2.0], [10.0], [12.0]])
    >>> sorted(mixture.components_.round().ravel().tolist()), mixture.weights_.tolist()
    ([1.0, 11.0], [0.5, 0.5])
    """

    _preserved_dtypes: ClassVar[list[str]] = ["float32"]
    _input_dtypes: ClassVar[str] = "numeric"
    #: If `fit` scaled the samples by 2^-exponent: the mixture of the scaled samples, and exponent.
    _scaled_mixture: tuple[Mixture, int] | None = None

    def __init__(
        self,
        n_components: int = 256,
        *,
        variance_floor: float = 0.01,
        max_iter: int = 20,
        random_state: RandomState = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.variance_floor = variance_floor
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the mixture from the samples `X`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The training samples.
        y : object, default=None
            Ignored.

        Returns
        -------
        GaussianDictionary
            This estimator, fitted.
        """
        check_positive(variance_floor=self.variance_floor)
        samples = self._validate_training_samples(X)
        exponent = compute_exponent(samples, "X")
        mixture = learn_mixture(
            rescale(samples, -exponent, np.float32),
            self.n_components,
            self.variance_floor,
            self.max_iter,
            resolve_seed(self.random_state),
            self.n_jobs,
        )
        variance_dtype = np.float64 if exponent else np.float32
        self.weights_ = mixture.weights
        self.components_ = _restore_centers(mixture.means, exponent, select_working_dtype(samples))
        self.variances_ = rescale(mixture.variances, 2 * exponent, variance_dtype)
        self.n_iter_ = self.max_iter
        # The variances of float64 samples can exceed its range, so `transform` uses scaled ones.
        self._scaled_mixture = (mixture, exponent) if exponent else None
        return self

    def _encode_samples(self, samples: Array) -> csr_array:
        fitted_mixture = Mixture(self.weights_, self.components_, self.variances_)
        mixture, exponent = self._scaled_mixture or (fitted_mixture, 0)
        coder: Coder
        if has_ordinary_scale(mixture):
            with contextlib.suppress(ScaleError), np.errstate(over="ignore"):
                scaled_samples = rescale(samples, -exponent, np.float32) if exponent else samples
                coder = PosteriorCoder(mixture, MIN_POSTERIOR_CUTOFF)
                return coder.encode_to_csr(scaled_samples, self.n_jobs)
        float64_mixture = Mixture._make(np.asarray(array, np.float64) for array in mixture)
        coder = WideRangePosteriorCoder(float64_mixture, MIN_POSTERIOR_CUTOFF)
        return coder.encode_to_csr(rescale(samples, -exponent), self.n_jobs).astype(np.float32)


def _has_wide_range(samples: Array) -> bool:
    """Return whether `samples` has outliers so large that the squares of typical rows underflow."""
    if not compute_row_exponents(samples, "X").any():
        return False
    nonzero_rows = samples[samples.any(axis=1)]
    _, exponents = np.frexp(np.abs(nonzero_rows).max(axis=1))
    return bool(exponents.max() - np.median(exponents) > _MAX_EXPONENT_RANGE)


def _restore_centers(centers: Array, exponent: int, sample_dtype: DTypeLike) -> Array:
    """Return `centers` · 2^`exponent`, in `sample_dtype`, or in float32 if `exponent` is 0."""
    return rescale(centers, exponent, sample_dtype if exponent else np.float32)
