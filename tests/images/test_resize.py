import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from pyramatch.images.resize import resize

pytestmark = pytest.mark.compiled

shapes = st.tuples(st.integers(1, 70), st.integers(1, 70))


@given(
    shape=shapes,
    output_shape=shapes,
    channel_shape=st.sampled_from([(), (3,)]),
    seed=st.integers(0, 99),
)
def test_resize_matches_pillow(shape, output_shape, channel_shape, seed):
    image = np.random.default_rng(seed).random((*shape, *channel_shape), np.float32)
    pillow_planes = [
        Image.fromarray(plane).resize(output_shape[::-1], Image.Resampling.BICUBIC)
        for plane in np.moveaxis(np.atleast_3d(image), 2, 0)
    ]
    expected = np.dstack(pillow_planes).reshape(*output_shape, *channel_shape).clip(0, 1)
    assert_allclose(resize(image, output_shape), expected, atol=1e-6)
