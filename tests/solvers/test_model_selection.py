import numpy as np
import pytest

from pyramatch.datasets.targets import PRESENT, Labels, encode_indicators
from pyramatch.solvers.model_selection import select_and_calibrate


@pytest.mark.parametrize(("error_counts", "expected"), [((0, 2, 2), 1), ((8, 12, 0), 2)])
def test_middle_candidate_is_selected_unless_another_is_significantly_better(
    error_counts, expected
):
    labels = Labels.from_values(np.arange(100) % 2)
    scores = np.tile(labels.indicator_matrix.astype(float), (3, 1, 1))
    for candidate_scores, error_count in zip(scores, error_counts, strict=True):
        candidate_scores[:error_count] *= -1
    best, _ = select_and_calibrate(scores, np.arange(100), labels, uses_matrix=False)
    assert best == expected


@pytest.mark.parametrize(("uses_matrix", "low", "high"), [(False, 0.6, 0.7), (True, 0.8, 1)])
def test_matrix_calibration_infers_a_class_from_the_other_scores(uses_matrix, low, high):
    # The score of class 0 is uninformative, but classes 1 and 2 both score high on its samples.
    labels = Labels.from_values(np.repeat([0, 1, 2], 200))
    means = np.array([[-1, 0.6, 0.6], [-1, 1, -1], [-1, -1, 1]])
    scores = means[labels.targets] + np.random.default_rng(0).normal(0, 0.2, (600, 3))
    _, calibration = select_and_calibrate(
        scores[None], np.arange(600), labels, uses_matrix=uses_matrix
    )
    assert low <= np.mean(calibration.mix_scores(scores).argmax(axis=1) == labels.targets) <= high


@pytest.mark.parametrize(("uses_matrix", "low", "high"), [(False, 0.6, 0.75), (True, 0.9, 1)])
def test_matrix_calibration_infers_a_label_from_a_correlated_label(uses_matrix, low, high):
    rng = np.random.default_rng(0)
    indicators = encode_indicators(np.tile(rng.random((2000, 1)) < 0.3, 2))
    scores = indicators * [1, 0] + rng.normal(0, 0.5, indicators.shape)
    _, calibration = select_and_calibrate(
        scores[None], np.arange(2000), Labels(np.arange(2), indicators), uses_matrix=uses_matrix
    )
    is_detected = calibration.mix_scores(scores)[:, 1] > 0
    assert low < np.mean(is_detected == (indicators[:, 1] == PRESENT)) < high
