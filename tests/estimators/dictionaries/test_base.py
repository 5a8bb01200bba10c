"""The behavior that all dictionary estimators share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyramatch import KSVD, RKSVD, GaussianDictionary, KMeansDictionary, L1Dictionary

ESTIMATOR_CLASSES = [KMeansDictionary, GaussianDictionary, L1Dictionary, KSVD, RKSVD]


@parametrize_with_checks(
    [*(estimator_class(3) for estimator_class in ESTIMATOR_CLASSES), KSVD(5, update="approximate")]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_components_depend_on_seed_but_not_on_thread_count(estimator_class, sift_samples):
    descriptors, _ = sift_samples

    def fit_components(n_jobs, seed):
        model = estimator_class(700, max_iter=2, n_jobs=n_jobs, random_state=seed)
        return model.fit(descriptors).components_

    baseline = fit_components(n_jobs=1, seed=0)
    assert_array_equal(fit_components(n_jobs=2, seed=0), baseline)
    assert not np.array_equal(fit_components(n_jobs=2, seed=1), baseline)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "X",
    [np.eye(3), np.tile(np.eye(4, 3), (50, 1)), np.zeros((20, 3)), np.ones((1, 3))],
    ids=["three samples", "duplicates", "zeros", "one sample"],
)
def test_more_components_than_distinct_samples_reconstruct_samples(estimator_class, dtype, X):
    samples = X.astype(dtype)
    model = estimator_class(10).fit(samples)
    assert_array_equal(samples, X, err_msg="fit modified its input")
    assert model.components_.shape == (10, 3)
    shrinkage = model.alpha if estimator_class is L1Dictionary else 0
    errors = np.linalg.norm(X - model.inverse_transform(model.transform(samples)), axis=1)
    assert_allclose(errors, shrinkage * X.any(axis=1), atol=1e-4)
