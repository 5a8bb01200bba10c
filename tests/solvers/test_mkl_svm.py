from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.preprocessing import KernelCenterer
from sklearn.svm import SVC

from pyramatch.solvers.mkl_svm import fit_mkl_weights

SAMPLE_COUNT = 120
DIMENSION = 10


def make_feature_sets(class_count, separations, seed):
    """Return a Gaussian feature matrix for each of the class `separations`, and the targets."""
    rng = np.random.default_rng(seed)
    targets = np.arange(SAMPLE_COUNT) % class_count
    feature_sets = [
        rng.normal(size=(SAMPLE_COUNT, DIMENSION)) + separation * np.eye(DIMENSION)[targets]
        for separation in separations
    ]
    return feature_sets, targets


def compute_primal_objective(gram, targets, C):
    """Return the sum of the optimal objectives of libsvm's one-vs-rest SVMs on `gram`."""
    objective = 0
    for class_index in np.unique(targets):
        is_positive = targets == class_index
        svm = SVC(kernel="precomputed", C=C, tol=1e-7).fit(gram, is_positive)
        duals = svm.dual_coef_[0]
        margins = np.where(is_positive, 1, -1) * svm.decision_function(gram)
        objective += duals @ gram[np.ix_(svm.support_, svm.support_)] @ duals / 2
        objective += C * np.maximum(0, 1 - margins).sum()
    return objective


@pytest.mark.parametrize("kernel", [cosine_similarity, partial(rbf_kernel, gamma=0.03)])
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_noise_kernel_is_suppressed(kernel, class_count, seed):
    feature_sets, targets = make_feature_sets(class_count, [2, 0, 2], seed)
    theta = fit_mkl_weights(np.array([kernel(X) for X in feature_sets]), targets, None, 1)
    assert theta[1] < 0.01
    assert theta.min() >= 0
    assert theta.sum() == pytest.approx(1)


def test_high_variance_noise_kernel_is_suppressed():
    (X,), targets = make_feature_sets(3, [2], seed=0)
    noise_gram = cosine_similarity(np.random.default_rng(1).normal(size=(SAMPLE_COUNT, 500)))
    theta = fit_mkl_weights(np.array([cosine_similarity(X + 20), noise_gram]), targets, None, 1)
    assert theta[1] < 0.01


@pytest.mark.parametrize("C", [3, 0.01])
def test_weights_minimize_equation_7(C):
    feature_sets, targets = make_feature_sets(8, [2, 3.5], seed=0)
    # The kernels are centered and normalized, so their variances are already equal.
    grams = np.array(
        [KernelCenterer().fit_transform(rbf_kernel(X, gamma=0.05)) for X in feature_sets]
    )
    grams /= np.einsum("rii->r", grams)[:, None, None] / SAMPLE_COUNT
    candidates = np.linspace(0, 1, 51)
    objectives = [
        compute_primal_objective(weight * grams[0] + (1 - weight) * grams[1], targets, C)
        for weight in candidates
    ]
    best_weight = candidates[np.argmin(objectives)]
    # The initial, uniform weights must not pass.
    assert abs(best_weight - 0.5) > 0.04
    theta = fit_mkl_weights(7 * grams, targets, C, 1)
    assert_allclose(theta, [best_weight, 1 - best_weight], atol=0.02)


def test_zero_kernel_gets_zero_weight():
    (X,), targets = make_feature_sets(3, [3], seed=0)
    grams = np.array([np.zeros((SAMPLE_COUNT, SAMPLE_COUNT)), cosine_similarity(X)])
    assert fit_mkl_weights(grams, targets, None, 1).tolist() == [0, 1]


def test_all_constant_kernels_give_uniform_weights():
    grams = np.ones((2, SAMPLE_COUNT, SAMPLE_COUNT))
    targets = np.arange(SAMPLE_COUNT) % 3
    assert fit_mkl_weights(grams, targets, None, 1).tolist() == [0.5, 0.5]
