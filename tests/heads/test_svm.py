import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from pyramatch.datasets.targets import PRESENT, Labels, encode_indicators
from pyramatch.heads.base import compute_probabilities
from pyramatch.heads.svm import compute_linear_scores, fit_dual_svm
from tests.heads.synthetic_classes import create_head_context, draw_classes, draw_multilabel_classes


def fit_rbf_svm(X, targets, n_jobs=1):
    """Return the solution for `X`, and a function from new points to their probabilities."""
    labels = Labels(
        np.arange(targets.shape[1] if targets.ndim == 2 else targets.max() + 1), targets
    )
    support, solution = fit_dual_svm(rbf_kernel(X), labels, create_head_context(n_jobs))

    def predict_proba(points):
        kernel_values = rbf_kernel(points, X[support])
        scores = compute_linear_scores(kernel_values, solution.weights, solution.bias)
        return compute_probabilities(solution.logit_scale * scores, solution.is_multilabel)

    return solution, predict_proba


def test_scores_match_scikit_learn_at_any_kernel_scale():
    X, y = draw_classes([25] * 4, 0)
    X_test, _ = draw_classes([5] * 4, 1)
    svc = OneVsRestClassifier(SVC(kernel="precomputed", C=3)).fit(rbf_kernel(X), y)
    context = create_head_context(C=3, calibration="temperature")
    support, solution = fit_dual_svm(50 * rbf_kernel(X), Labels.from_values(y), context)
    kernel_values = 50 * rbf_kernel(X_test, X[support])
    scores = compute_linear_scores(kernel_values, solution.weights, solution.bias)
    assert_allclose(scores, svc.decision_function(rbf_kernel(X_test, X)), atol=5e-3)


@pytest.mark.parametrize("class_sizes", [[200, 8], [200, 40, 8]])
def test_rare_class_keeps_its_recall(class_sizes):
    _, predict_proba = fit_rbf_svm(*draw_classes(class_sizes, 0))
    X_test, y_test = draw_classes([300] * len(class_sizes), 1)
    is_correct = predict_proba(X_test).argmax(axis=1) == y_test
    assert is_correct.reshape(-1, 300).mean(axis=1).min() > 0.65


@pytest.mark.parametrize("separation", [0, 1.5, 3])
def test_confidence_matches_test_accuracy(separation):
    _, predict_proba = fit_rbf_svm(*draw_classes([100] * 4, 0, separation))
    X_test, y_test = draw_classes([500] * 4, 1, separation)
    probabilities = predict_proba(X_test)
    assert_allclose(probabilities.sum(axis=1), 1)
    accuracy = np.mean(probabilities.argmax(axis=1) == y_test)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize("separation", [0, 1.5, 3])
def test_multilabel_probabilities_match_test_frequencies(separation):
    _, predict_proba = fit_rbf_svm(*draw_multilabel_classes(500, 0, separation))
    X_test, indicators = draw_multilabel_classes(4000, 1, separation)
    probabilities = predict_proba(X_test)
    for is_in_bin in (probabilities < 0.15, probabilities > 0.4):
        frequency = np.mean(indicators[is_in_bin] == PRESENT)
        assert probabilities[is_in_bin].mean() == pytest.approx(frequency, abs=0.07)


def test_perfect_validation_accuracy_does_not_give_probability_one():
    X, y = draw_classes([4, 4], 0, separation=10)
    _, predict_proba = fit_rbf_svm(X, y)
    assert 0.7 < predict_proba(X)[0, 0] < 0.999


def test_penalty_stays_at_the_default_without_a_validated_gain():
    solution, _ = fit_rbf_svm(*draw_classes([40] * 3, 0))
    assert solution.penalty == 10


def test_penalty_increases_if_classes_differ_along_a_low_variance_direction():
    y = np.repeat([0, 1], 100)
    X = np.c_[np.random.default_rng(0).normal(size=200) + 0.5 * y, 0.02 * y]
    _, solution = fit_dual_svm(X @ X.T, Labels.from_values(y), create_head_context())
    assert solution.penalty == 100


@pytest.mark.parametrize("class_sizes", [[1, 1], [1, 1, 1], [1, 6], [2, 2, 2]])
def test_classes_of_one_or_two_samples_are_learned(class_sizes):
    X, y = draw_classes(class_sizes, 0, separation=10)
    _, predict_proba = fit_rbf_svm(X, y)
    assert_array_equal(predict_proba(X).argmax(axis=1), y)


def test_labels_that_are_always_never_or_once_present_are_learned():
    X, indicators = draw_multilabel_classes(12, 0, separation=8)
    is_present = np.column_stack(
        [indicators[:, 0] == PRESENT, np.full(12, True), np.full(12, False), np.arange(12) == 0]
    )
    _, predict_proba = fit_rbf_svm(X, encode_indicators(is_present))
    assert_array_equal(predict_proba(X) > 0.5, is_present)


def test_solution_does_not_depend_on_the_thread_count():
    X, y = draw_classes([140] * 3, 0)
    serial, _ = fit_rbf_svm(X, y, n_jobs=1)
    threaded, _ = fit_rbf_svm(X, y, n_jobs=2)
    assert_array_equal(threaded.weights, serial.weights)
    assert threaded.logit_scale == serial.logit_scale
