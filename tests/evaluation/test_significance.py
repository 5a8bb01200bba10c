import numpy as np
import pytest

from pyramatch.datasets.targets import encode_indicators
from pyramatch.evaluation.metrics import MethodResult, ScoredImages, compute_metrics
from pyramatch.evaluation.significance import compare_methods, compute_standard_error


def make_result(indicators, scores_by_repeat, method="method", *, is_multilabel=False):
    image_count, class_count = indicators.shape
    classes = np.arange(class_count)
    repeats = [
        ScoredImages(np.arange(image_count), indicators, scores) for scores in scores_by_repeat
    ]
    metrics = compute_metrics(classes, repeats, is_multilabel=is_multilabel)
    return MethodResult(
        method, metrics, repeats, seconds=0, seconds_per_image=0, classes=classes, pipeline=None
    )


def make_binary_result(targets, correct_masks, method="method"):
    """Return a result for two classes, with a mask of the correct predictions for each repeat."""
    scores = [np.eye(2)[np.where(mask, targets, 1 - targets)] for mask in correct_masks]
    return make_result(encode_indicators(np.eye(2)[targets] > 0), scores, method)


def test_comparison_has_standard_error_of_paired_differences():
    rng = np.random.default_rng(0)
    targets = np.repeat([0, 1], 1000)
    differences = []
    standard_errors = []
    for _ in range(40):
        baseline_mask = rng.random(2000) < 0.6
        mask = baseline_mask ^ (rng.random(2000) < 0.05)
        comparison = compare_methods(
            make_binary_result(targets, [mask]), make_binary_result(targets, [baseline_mask])
        )
        assert comparison.difference == pytest.approx(mask.mean() - baseline_mask.mean())
        differences.append(comparison.difference)
        standard_errors.append(comparison.standard_error)
    # The unpaired standard error would be three times as large.
    assert np.mean(standard_errors) == pytest.approx(np.sqrt(0.05 / 2000), rel=0.06)
    assert np.mean(standard_errors) == pytest.approx(np.std(differences), rel=0.3)


def test_identical_repeats_do_not_reduce_standard_error():
    targets = np.repeat([0, 1], 30)
    mask, baseline_mask = np.random.default_rng(0).random((2, 60)) < 0.7

    def compare_repeats(repeat_count):
        return compare_methods(
            make_binary_result(targets, [mask] * repeat_count, "a"),
            make_binary_result(targets, [baseline_mask] * repeat_count, "b"),
        )

    single = compare_repeats(1)
    repeated = compare_repeats(3)
    assert repeated.method == "a"
    assert repeated.baseline == "b"
    assert repeated.repeats == single.repeats * 3
    assert repeated.standard_error == pytest.approx(single.standard_error)
    assert single.standard_error > 0


def test_standard_error_of_one_image_is_none():
    result = make_binary_result(np.array([0]), [np.array([True])])
    comparison = compare_methods(result, result)
    assert comparison.difference == 0
    assert comparison.standard_error is None


def test_multilabel_comparison_uses_average_precision():
    rng = np.random.default_rng(0)
    indicators = encode_indicators(rng.random((200, 3)) < 0.3)

    def make_noisy_result(noise_std):
        scores = indicators + rng.normal(0, noise_std, indicators.shape)
        return make_result(indicators, [scores], is_multilabel=True)

    result = make_noisy_result(0.5)
    baseline = make_noisy_result(3)
    comparison = compare_methods(result, baseline)
    expected = result.metrics.mean_average_precision - baseline.metrics.mean_average_precision
    assert comparison.difference == pytest.approx(expected)
    assert 0 < 5 * comparison.standard_error < expected


@pytest.mark.parametrize("group_size", [1, 10])
def test_standard_error_is_binomial_in_number_of_independent_groups(group_size):
    rng = np.random.default_rng(0)
    targets = np.repeat([0, 1], 1000)
    groups = np.arange(2000) // group_size
    group_count = 2000 // group_size
    standard_errors = []
    for _ in range(10):
        result = make_binary_result(targets, [(rng.random(group_count) < 0.8)[groups]])
        standard_errors.append(compute_standard_error(result, groups if group_size > 1 else None))
    assert np.mean(standard_errors) == pytest.approx(np.sqrt(0.16 / group_count), rel=0.1)
