import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pyramatch.pooling.quantization import quantize_rows

pytestmark = pytest.mark.compiled


@given(n=st.integers(0, 5), d=st.integers(1, 200), magnitude=st.sampled_from([0, 1e-20, 1, 1e20]))
def test_rows_round_to_nearest_value_in_full_int8_range(n, d, magnitude):
    rows = np.float32(np.random.default_rng(d).normal(size=(n, d)) * magnitude)
    values, scales = quantize_rows(rows)
    assert (np.abs(values * scales[:, None] - rows) <= 0.501 * scales[:, None]).all()
    assert_array_equal(np.abs(values).max(axis=1), 127 if magnitude else 0)
