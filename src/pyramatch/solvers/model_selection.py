"""Selection of the SVM's penalty, and its calibration, from out-of-fold scores."""

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.targets import Labels, compute_balanced_weights
from pyramatch.solvers.average_precision import compute_average_precisions
from pyramatch.solvers.calibration import Calibration, fit_calibration, fit_multilabel_calibration


def select_and_calibrate(
    scores: Array, indices: Array, labels: Labels, *, uses_matrix: bool
) -> tuple[int, Calibration]:
    """Return the index of the best candidate and its calibration.

    `scores` is (candidates, n, classes), for the n images at `indices` among `labels`. The metric
    is the mean recall, or the mean average precision for multi-label data.
    """
    targets = labels.targets[indices]
    best = 0
    if labels.is_multilabel:
        if len(scores) > 1:
            precisions = [compute_average_precisions(candidate, targets)[0] for candidate in scores]
            best = _select_candidate(np.nan_to_num(precisions))
        return best, fit_multilabel_calibration(scores[best], targets, uses_matrix=uses_matrix)

    class_counts = np.bincount(labels.targets)
    if len(scores) > 1:
        is_correct = []
        for candidate in scores:
            offsets = fit_calibration(candidate, targets, class_counts, uses_matrix=False).offsets
            is_correct.append((candidate + offsets).argmax(axis=1) == targets)
        best = _select_candidate(np.array(is_correct) * compute_balanced_weights(targets))
    return best, fit_calibration(scores[best], targets, class_counts, uses_matrix=uses_matrix)


def _select_candidate(metrics: Array) -> int:
    """Return the best row of the (candidates, n) `metrics` if it beats the middle row clearly.

    That means by two standard errors of the paired difference. Otherwise the result is the middle
    row. Taking the maximum follows noise, and costs small data sets one or two points.
    """
    default = len(metrics) // 2
    gains = metrics - metrics[default]
    margins = gains.sum(axis=1) - 2 * np.sqrt((gains**2).sum(axis=1))
    return int(margins.argmax()) if margins.max() > 0 else default
