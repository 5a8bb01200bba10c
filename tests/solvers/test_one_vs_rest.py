import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from pyramatch.datasets.targets import ABSENT, PRESENT, UNKNOWN
from pyramatch.solvers.one_vs_rest import fit_one_vs_rest
from tests.heads.synthetic_classes import draw_classes, draw_multilabel_classes


def test_solutions_reused_for_a_smaller_penalty_equal_separate_fits():
    X, y = draw_classes([30, 10, 20], 0)
    gram = rbf_kernel(X)
    penalties = [100, 10, 1, 0.1]
    all_duals = np.array([duals for duals, _ in fit_one_vs_rest(gram, y, penalties, 1)])
    for index, penalty in enumerate(penalties):
        expected = [duals[0] for duals, _ in fit_one_vs_rest(gram, y, [penalty], 1)]
        assert_allclose(all_duals[:, index], expected, atol=1e-2)


def test_iteration_limit_warns_far_from_the_optimum():
    X, y = draw_classes([100, 100], 0, separation=1, dimension=3)
    with pytest.warns(UserWarning, match="did not converge; set a lower C"):
        fit_one_vs_rest(X @ X.T, y, [1e6], 1)
    with pytest.warns(UserWarning, match="did not converge; set a lower C"):
        fit_one_vs_rest(X @ X.T, y, [10], 1, max_iterations=10)


def test_iteration_limit_is_silent_near_the_optimum():
    X, y = draw_classes([100, 100], 0, separation=1, dimension=3)
    gram = X @ X.T
    iteration_count = SVC(kernel="precomputed", C=10).fit(gram, y).n_iter_[0]
    _, (duals, biases) = fit_one_vs_rest(gram, y, [10], 1, max_iterations=iteration_count // 2)
    _, (converged_duals, _) = fit_one_vs_rest(gram, y, [10], 1)
    assert not np.array_equal(duals, converged_duals)
    assert np.mean((gram @ duals[0] + biases[0] > 0) == y) > 0.7


def test_unknown_indicator_excludes_a_sample_from_that_class_only():
    X, indicators = draw_multilabel_classes(80, 0)
    indicators[:20, 1] = UNKNOWN
    gram = rbf_kernel(X)
    for column, (duals, biases) in enumerate(fit_one_vs_rest(gram, indicators, [3.0], 1)):
        is_known = indicators[:, column] != UNKNOWN
        svc = SVC(C=3, gamma=0.1, class_weight="balanced")
        svc.fit(X[is_known], indicators[is_known, column])
        assert_allclose(gram @ duals[0] + biases[0], svc.decision_function(X), atol=1e-2)


@pytest.mark.parametrize(("indicator", "bias"), [(PRESENT, 1), (ABSENT, -1), (UNKNOWN, -1)])
def test_constant_indicators_give_a_constant_score(indicator, bias):
    X, _ = draw_multilabel_classes(20, 0)
    ((duals, biases),) = fit_one_vs_rest(rbf_kernel(X), np.full((20, 1), indicator), [3.0], 1)
    assert not duals.any()
    assert biases.tolist() == [bias]
