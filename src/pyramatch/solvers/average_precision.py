"""Average precision, as the PASCAL VOC challenges define it.

The interpolated precision p(r) is the highest precision at a recall of r or more. The area form
of average precision is ∫ p(r) dr. The 11-point form of VOC 2007 is the mean of p(0), p(0.1), …,
p(1).
"""

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.targets import PRESENT, UNKNOWN


def compute_average_precisions(scores: Array, indicators: Array) -> tuple[Array, Array]:
    """Return the (classes,) area and 11-point forms, for (n, classes) `scores` and `indicators`.

    Both are NaN for a class that is never PRESENT. UNKNOWN entries are ignored.
    """
    by_class = list(map(_compute_average_precision, scores.T, indicators.T, strict=True))
    area, eleven_point = np.array(by_class).T
    return area, eleven_point


def _compute_average_precision(scores: Array, indicators: Array) -> tuple[float, float]:
    """Return the area and 11-point forms for the (n,) `scores` and `indicators` of one class."""
    if PRESENT not in indicators:
        return np.nan, np.nan
    is_known = indicators != UNKNOWN
    # Tied scores share a rank, so that the result does not depend on the order of the images.
    _, ranks = np.unique(-scores[is_known], return_inverse=True)
    positives_by_rank = np.bincount(ranks, indicators[is_known] == PRESENT)
    true_positives = positives_by_rank.cumsum()
    positive_count = true_positives[-1]
    precisions = true_positives / np.bincount(ranks).cumsum()
    interpolated = np.maximum.accumulate(precisions[::-1])[::-1]
    # The recalls are compared as integers, since 3/10 < 3 × 0.1 in floating point.
    recall_ranks = np.searchsorted(10 * true_positives, np.arange(11) * positive_count)
    area = (positives_by_rank * interpolated).sum() / positive_count
    return area, interpolated[recall_ranks].mean()
