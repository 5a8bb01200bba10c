import numpy as np
from numpy.testing import assert_allclose

from pyramatch.descriptors.intensity import IntensityGrid


def test_descriptor_is_block_mean_and_half_root_of_standard_deviation():
    image = np.random.default_rng(0).random((9, 14), np.float32)
    descriptors = np.empty((1, 2), np.float32)
    IntensityGrid(image).compute_descriptors(np.array([5]), descriptors)
    block = image[4:8, 8:12]
    assert_allclose(descriptors[0], [block.mean(), block.std() ** 0.5 / 2], rtol=1e-5)
