import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import correlate

from pyramatch.images.filters import sharpen_image


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (30, 20)])
def test_sharpen_image_matches_unsharp_mask(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    blurred = correlate(image, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")
    assert_allclose(sharpen_image(image, 1.5), image + 1.5 * (image - blurred), atol=1e-6)
