"""The interfaces of the clustering estimators. tests/dictionaries covers their algorithms."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.svm import LinearSVC

from pyramatch import GaussianDictionary, KMeansDictionary

X = np.random.default_rng(0).random((60, 3))


def test_kmeans_codes_are_one_hot():
    model = KMeansDictionary(5).fit(X)
    assert_array_equal(model.transform(X).toarray(), np.eye(5)[model.predict(X)])


def test_kmeans_codes_are_valid_input_for_linear_svc():
    model = KMeansDictionary(5).fit(X)
    codes = model.transform(X)
    labels = model.predict(X)
    assert LinearSVC().fit(codes, labels).score(codes, labels) == 1


def test_zero_variance_floor_raises_value_error():
    with pytest.raises(ValueError, match="variance_floor must be a positive"):
        GaussianDictionary(variance_floor=0).fit(X)
