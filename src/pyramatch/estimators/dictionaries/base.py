"""The base class of the dictionary transformers."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from pyramatch._runtime.arrays import Array, check_counts


class Dictionary(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer that validates samples and encodes them with the fitted `components_`.

    A subclass has the parameters `n_components` and `max_iter`, and implements `fit` and
    `_encode_samples`.
    """

    #: The input dtypes that `transform` preserves.
    _preserved_dtypes: ClassVar[list[str]] = ["float64", "float32"]
    #: The `dtype` argument of `check_array`, which converts other input to the first of a list.
    _input_dtypes: ClassVar[list[str] | str] = _preserved_dtypes
    components_: Array

    def transform(self, X: ArrayLike) -> sparse.csr_array:
        """Return the codes of the samples `X`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The samples.

        Returns
        -------
        scipy.sparse.csr_array of shape (n, n_components)
            The coefficients of `components_` for each sample.
        """
        return self._encode_samples(self._validate_query_samples(X))

    def inverse_transform(self, X: ArrayLike | sparse.sparray) -> Array:
        """Return the samples reconstructed from the codes `X`.

        Parameters
        ----------
        X : array-like or sparse array of shape (n, n_components)
            The codes.

        Returns
        -------
        ndarray of shape (n, d)
            `X @ components_`.
        """
        check_is_fitted(self)
        samples: Array = check_array(X, accept_sparse="csr") @ self.components_
        return samples

    def _encode_samples(self, samples: Array) -> sparse.csr_array:
        """Return the (n, n_components) codes of the validated (n, d) `samples`."""
        raise NotImplementedError

    def _validate_training_samples(self, X: ArrayLike, *, reset: bool = True) -> Array:
        """Check `n_components` and `max_iter`, and return `X` as a C-ordered array."""
        check_counts(n_components=self.n_components, max_iter=self.max_iter)
        return self._validate_samples(X, order="C", reset=reset)

    def _validate_query_samples(self, X: ArrayLike) -> Array:
        """Check that the estimator is fitted, and return `X` as an array of the fitted width."""
        check_is_fitted(self)
        return self._validate_samples(X, reset=False)

    def _validate_samples(self, X: ArrayLike, **options: Any) -> Array:
        """Return `X` as an array, checked by scikit-learn's `validate_data` with `options`."""
        # scikit-learn first sums the samples, which can give inf - inf for finite values.
        with np.errstate(invalid="ignore"):
            samples: Array = validate_data(self, X, dtype=self._input_dtypes, **options)
        return samples

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = self._preserved_dtypes
        return tags
