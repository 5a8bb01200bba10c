import numpy as np
from numpy.testing import assert_allclose

from pyramatch.datasets.targets import (
    ABSENT,
    PRESENT,
    UNKNOWN,
    compute_balanced_weights,
    compute_indicator_weights,
)


def test_balanced_weights_give_each_present_class_same_total():
    assert_allclose(compute_balanced_weights(np.array([0, 0, 0, 2])), [2 / 3, 2 / 3, 2 / 3, 2])


def test_indicator_weights_balance_known_samples():
    indicators = np.array([ABSENT, ABSENT, UNKNOWN, ABSENT, PRESENT])
    assert_allclose(compute_indicator_weights(indicators), [2 / 3, 2 / 3, 0, 2 / 3, 2])
