import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from pyramatch.coding.vq import WhitenedVqCoder
from tests.reference_implementations import whiten_points

pytestmark = pytest.mark.compiled


@pytest.mark.parametrize("power", [0.1, 0.4, 0.5])
@pytest.mark.parametrize("codeword_count", [1, 2, 40, 200])
def test_selects_nearest_codeword_by_whitened_distance(sift_samples, codeword_count, power):
    descriptors, codewords = sift_samples
    X = np.vstack([descriptors[::7], np.zeros((1, 128), np.float32)])
    codewords = codewords[:codeword_count]
    nearest = WhitenedVqCoder(codewords, power).encode(X).atoms
    whitened_codewords = whiten_points(codewords, codewords, power)
    distances = cdist(whiten_points(X, codewords, power), whitened_codewords)
    assert_allclose(distances[np.arange(len(nearest)), nearest], distances.min(axis=1), rtol=2e-3)
    assert (nearest == distances.argmin(axis=1)).mean() > 0.995


def test_selects_first_of_identical_codewords(sift_samples):
    descriptors, codewords = sift_samples
    coder = WhitenedVqCoder(np.repeat(codewords[:1], 5, axis=0), 0.4)
    assert coder.encode(descriptors[:20]).atoms.tolist() == [0] * 20
