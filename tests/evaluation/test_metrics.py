import numpy as np
import pytest

from pyramatch.datasets.targets import Labels
from pyramatch.evaluation.metrics import ScoredImages, compute_confusion_matrix, compute_metrics

LABELS = Labels.from_values(np.array(list("aaab")))
REPEATS = [
    ScoredImages(np.arange(4), LABELS.indicator_matrix, np.eye(2)[predictions])
    for predictions in ([0, 0, 0, 0], [0, 1, 1, 1])
]


def test_metrics_match_known_values():
    metrics = compute_metrics(LABELS.classes, REPEATS, is_multilabel=False)
    assert metrics.repeats == pytest.approx([1 / 2, 2 / 3])
    assert metrics.mean_class_accuracy == pytest.approx(7 / 12)
    assert metrics.std == pytest.approx(1 / 6 / np.sqrt(2))
    assert metrics.accuracy == pytest.approx(5 / 8)
    assert metrics.class_accuracy == pytest.approx({"a": 2 / 3, "b": 1 / 2})


def test_confusion_matrix_pools_repeats_and_normalizes_rows():
    expected = np.array([[2 / 3, 1 / 3], [1 / 2, 1 / 2]])
    assert compute_confusion_matrix(REPEATS) == pytest.approx(expected)
