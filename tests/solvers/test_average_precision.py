import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyramatch.solvers.average_precision import compute_average_precisions


def compute_both_forms(indicators, scores=None):
    """Return the area and 11-point forms. Without `scores`, `indicators` is in ranking order."""
    scores = -np.arange(len(indicators)) if scores is None else scores
    area, eleven_point = compute_average_precisions(np.c_[scores], np.c_[indicators])
    return area[0], eleven_point[0]


@pytest.mark.parametrize(
    ("indicators", "area", "eleven_point"),
    [
        ([1, 1, -1, -1], 1, 1),
        ([-1, -1, -1, 1], 1 / 4, 1 / 4),
        # The precision is 1 up to a recall of 1/2, which covers six points, and then 2/3.
        ([1, -1, 1], (1 + 2 / 3) / 2, (6 + 5 * 2 / 3) / 11),
        # The second positive has a precision of 2/4, which interpolation raises to 3/5.
        ([1, -1, -1, 1, 1], (1 + 2 * 3 / 5) / 3, (4 + 7 * 3 / 5) / 11),
        # UNKNOWN indicators, which VOC calls difficult, are ignored.
        ([0, 1, 0, -1, 0, 1], (1 + 2 / 3) / 2, (6 + 5 * 2 / 3) / 11),
        # A recall of exactly 3/10 includes the fourth point.
        ([1] * 3 + [-1] * 10 + [1] * 7, (3 + 7 / 2) / 10, (4 + 7 / 2) / 11),
    ],
)
def test_average_precision_matches_worked_examples(indicators, area, eleven_point):
    assert compute_both_forms(indicators) == pytest.approx((area, eleven_point))


@pytest.mark.parametrize("indicators", [[1, -1, -1, -1], [-1, -1, -1, 1]])
def test_tied_scores_give_prevalence_in_any_order(indicators):
    assert compute_both_forms(indicators, np.zeros(4)) == (1 / 4, 1 / 4)


def test_class_without_positives_gives_nan():
    assert np.isnan(compute_both_forms([-1, 0, -1])).all()


@given(st.lists(st.tuples(st.sampled_from([1, -1, 0]), st.integers(0, 9)), max_size=30))
def test_average_precision_matches_exhaustive_threshold_search(indicator_score_pairs):
    indicators, scores = np.transpose([(1, 5), *indicator_score_pairs])
    positive_scores = scores[indicators == 1]
    known_scores = scores[indicators != 0]
    true_positives = (positive_scores >= known_scores[:, None]).sum(axis=1)
    precisions = true_positives / (known_scores >= known_scores[:, None]).sum(axis=1)

    def interpolate_precision(min_true_positives):
        return precisions[true_positives >= min_true_positives - 1e-9].max()

    positive_count = len(positive_scores)
    area = np.mean([interpolate_precision(count + 1) for count in range(positive_count)])
    eleven_point = np.mean([interpolate_precision(positive_count * i / 10) for i in range(11)])
    assert compute_both_forms(indicators, scores) == pytest.approx((area, eleven_point))
