"""The interfaces of the sparse estimators. tests/dictionaries covers their algorithms."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch import KSVD, RKSVD
from tests.synthetic_points import draw_planted_samples

SAMPLES, PLANTED_ATOMS = draw_planted_samples(np.random.default_rng(0), 1500)


def test_warm_start_resumes_from_previous_atoms():
    model = KSVD(50, n_nonzero=3, max_iter=4, warm_start=True).fit(SAMPLES)
    initial_atoms = model.components_.copy()
    previous_error = model.error_[-1]
    expected = KSVD(50, n_nonzero=3, max_iter=4, dict_init=initial_atoms).fit(SAMPLES)
    assert_array_equal(initial_atoms, model.components_, err_msg="fit modified dict_init")
    model.fit(SAMPLES)
    assert_array_equal(model.components_, expected.components_)
    assert model.error_[-1] < previous_error


def test_warm_start_rejects_different_dimension():
    model = KSVD(50, max_iter=1, warm_start=True).fit(SAMPLES)
    with pytest.raises(ValueError, match="expecting 20 features"):
        model.fit(SAMPLES[:, :5])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_nonzero": 21}, "n_nonzero is 21"),
        ({"n_nonzero": 0}, "n_nonzero must be"),
        ({"update": "svd"}, "update is 'svd'; expected 'exact' or 'approximate'"),
        ({"dict_init": np.ones((50, 3))}, r"shape \(50, 3\); expected \(50, 20\)"),
        ({"dict_init": PLANTED_ATOMS * np.nan}, "dict_init contains NaN"),
    ],
)
def test_invalid_ksvd_parameter_raises_value_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        KSVD(50, **parameters).fit(SAMPLES)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(3), r"sample_weight has shape \(3,\); expected \(1500,\)"),
        (np.r_[-1, np.ones(1499)], "from -1 to 1; expected finite, non-negative"),
        (np.r_[np.nan, np.ones(1499)], "expected finite"),
    ],
)
def test_invalid_sample_weight_raises_value_error(weights, message):
    with pytest.raises(ValueError, match=message):
        KSVD(50).fit(SAMPLES, sample_weight=weights)


@pytest.mark.parametrize(
    ("parameters", "fit_arguments", "message"),
    [
        ({"mu": 0}, {}, "mu must be a positive"),
        ({}, {"y": np.zeros(1499)}, "inconsistent numbers"),
        ({}, {"references": np.ones((5, 11))}, "11 features"),
    ],
)
def test_invalid_rksvd_argument_raises_value_error(parameters, fit_arguments, message):
    with pytest.raises(ValueError, match=message):
        RKSVD(3, **parameters).fit(SAMPLES, **fit_arguments)
