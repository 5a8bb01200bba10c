import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyramatch.descriptors.raw_patches import RawPatchGrid
from tests.descriptors.grids import GRID_STRATEGIES, compute_all_descriptors
from tests.reference_implementations import compute_pixel_descriptor, extract_patches

pytestmark = pytest.mark.compiled


@given(**GRID_STRATEGIES, contrast=st.sampled_from([0, 0.003, 0.5]))
def test_descriptors_match_reference_implementation(height, width, step, contrast):
    image = np.float32(0.5 + contrast * np.random.default_rng(width).random((height, width)))
    patches = extract_patches(image, step, 5)
    expected = [compute_pixel_descriptor(patch, image.max()) for patch in patches]
    actual = compute_all_descriptors(RawPatchGrid(image, step), 25)
    assert_allclose(actual, np.reshape(expected, (-1, 25)), atol=1e-5)
