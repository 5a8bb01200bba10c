import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime, minimize
from scipy.special import log_softmax

from pyramatch.datasets.targets import UNKNOWN, encode_indicators
from pyramatch.solvers import mkl_loo
from pyramatch.solvers.mkl_loo import fit_loo_weights, select_validation_subset

UNIFORM_SHARES = np.full(3, 1 / 3)
NO_ZERO_PRIORS = np.zeros(3, bool)


def make_grams(targets, signal_strengths):
    """Return a linear Gram matrix of variance 1 for each of the `signal_strengths`."""
    rng = np.random.default_rng(0)
    grams = []
    for strength in signal_strengths:
        class_means = strength * rng.normal(size=(targets.max() + 1, 40))
        points = class_means[targets] + rng.normal(size=(len(targets), 40))
        gram = points @ points.T
        grams.append(gram / (gram.diagonal().mean() - gram.mean()))
    return np.array(grams)


def make_indicators(targets):
    """Return `targets` as an indicator matrix, with UNKNOWN entries and an empty extra class."""
    indicators = encode_indicators(targets[:, None] == np.arange(targets.max() + 2))
    indicators[::7, 0] = UNKNOWN
    return indicators


@pytest.fixture
def objectives(monkeypatch):
    """The functions that `fit_loo_weights` minimizes, from parameters to (loss, gradient)."""
    recorded = []

    def record_and_minimize(function, initial, *, args, **options):
        recorded.append(lambda parameters: function(parameters, *args))
        return minimize(function, initial, args=args, **options)

    monkeypatch.setattr(mkl_loo, "minimize", record_and_minimize)
    return recorded


@pytest.mark.parametrize("encode_targets", [np.asarray, make_indicators])
def test_noise_kernels_are_suppressed_at_any_scale(encode_targets):
    targets = np.arange(300) % 5
    scales = np.array([1000, 1, 1e-2])
    grams = make_grams(targets, [0, 0.3, 0]) * scales[:, None, None] + 5
    weights = fit_loo_weights(grams, UNIFORM_SHARES, NO_ZERO_PRIORS, encode_targets(targets))
    assert_allclose(weights.sum(), 1)
    assert weights[1] > 0.8 * (weights @ scales)


@pytest.mark.parametrize("groups", [np.arange(12), np.array([5, 1, 1, 2, 5, 3, 3, 3, 7, 5, 8, 2])])
def test_closed_form_loss_matches_refitting_without_each_group(objectives, groups):
    targets = np.arange(12) % 3
    grams = make_grams(targets, [0.5, 1, 0])
    fit_loo_weights(grams, UNIFORM_SHARES, NO_ZERO_PRIORS, targets, groups)
    actual_loss, _ = objectives[0](np.array([1.0, 1, 1, 0]))

    one_hot = np.eye(3)[targets]
    centering = np.eye(12) - 1 / 12
    gram = centering @ grams.mean(axis=0) @ centering + 1
    expected_loss = 0
    for i in range(12):
        is_training = groups != groups[i]
        regularized = gram[is_training][:, is_training] + 0.05 * np.eye(is_training.sum())
        duals = np.linalg.solve(regularized, one_hot[is_training])
        expected_loss -= log_softmax(10 * gram[i, is_training] @ duals)[targets[i]]
    assert_allclose(actual_loss, expected_loss, rtol=1e-4)


@pytest.mark.parametrize("encode_targets", [np.asarray, make_indicators])
@pytest.mark.parametrize("groups", [None, np.arange(31) ** 2 // 60])
def test_gradient_matches_central_differences(objectives, encode_targets, groups):
    targets = np.r_[np.arange(30) % 3, 3]
    grams = make_grams(targets, [0.2, 0.3, 0])
    fit_loo_weights(grams, UNIFORM_SHARES, NO_ZERO_PRIORS, encode_targets(targets), groups)
    objective = objectives[0]
    parameters = np.array([0.5, 2, 1, 0.3])
    _, gradient = objective(parameters)
    one_sided = [approx_fprime(parameters, lambda x: objective(x)[0], h) for h in (1e-2, -1e-2)]
    assert_allclose(gradient, np.mean(one_sided, axis=0), atol=0.02)


def test_one_sample_per_class_gives_default_weights():
    default_shares = np.array([0.5, 0.3, 0.2])
    targets = np.arange(4)
    grams = make_grams(targets, [0, 1, 5])
    assert_allclose(fit_loo_weights(grams, default_shares, NO_ZERO_PRIORS, targets), default_shares)


@pytest.mark.parametrize(
    ("signal_strengths", "dominant_index", "min_weight"),
    [
        pytest.param([3, 0, 0.3], 0, 0.95, id="redundant"),
        pytest.param([0, 0, 0.5], 2, 0.6, id="necessary"),
    ],
)
def test_zero_prior_kernel_gets_weight_only_if_it_lowers_loss(
    signal_strengths, dominant_index, min_weight
):
    targets = np.arange(100) % 4
    has_zero_prior = np.array([False, True, True])
    grams = make_grams(targets, signal_strengths)
    weights = fit_loo_weights(grams, UNIFORM_SHARES, has_zero_prior, targets)
    assert weights[dominant_index] > min_weight


def test_all_constant_kernels_give_uniform_weights():
    targets = np.arange(6) % 2
    weights = fit_loo_weights(np.ones((3, 6, 6)), UNIFORM_SHARES, NO_ZERO_PRIORS, targets)
    assert_array_equal(weights, UNIFORM_SHARES)


def test_constant_kernel_gets_zero_weight():
    targets = np.arange(6) % 2
    grams = np.r_[np.ones((2, 6, 6)), make_grams(targets, [0])]
    assert_array_equal(fit_loo_weights(grams, UNIFORM_SHARES, NO_ZERO_PRIORS, targets), [0, 0, 1])


@pytest.mark.parametrize(
    ("class_sizes", "expected_sizes"),
    [([3, 900], [3, 900]), ([5000, 10, 800], [595, 10, 595]), ([30] * 100, [20] * 60)],
)
def test_validation_subset_is_bounded_and_keeps_minimum_class_size(class_sizes, expected_sizes):
    targets = np.repeat(np.arange(len(class_sizes)), class_sizes)
    indices = select_validation_subset(targets, 0)
    assert (np.diff(indices) > 0).all()
    assert np.unique(targets[indices], return_counts=True)[1].tolist() == expected_sizes
