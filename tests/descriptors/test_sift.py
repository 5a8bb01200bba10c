import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from benchmarks import vlfeat
from pyramatch import dense_sift, read_image
from pyramatch.descriptors.sift import RootSiftGrid
from tests import reference_implementations
from tests.descriptors.grids import compute_all_descriptors

pytestmark = pytest.mark.compiled


@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    step=st.integers(1, 13),
    bin_size=st.integers(1, 7),
    uniform_fraction=st.sampled_from([0, 0.5]),
    seed=st.integers(0, 99),
)
def test_descriptors_match_reference_implementation(shape, step, bin_size, uniform_fraction, seed):
    image = np.random.default_rng(seed).random(shape, np.float32)
    image[: int(uniform_fraction * len(image))] = 0.25
    descriptors, xy = dense_sift(image, step=step, bin_size=bin_size)
    expected_descriptors, expected_xy = reference_implementations.dense_sift(image, step, bin_size)
    assert descriptors.dtype == np.float32
    assert xy.dtype == np.float32
    assert_allclose(descriptors, expected_descriptors, atol=2e-5)
    assert_array_equal(xy, expected_xy)


def test_linear_ramp_gives_known_values():
    descriptors, xy = dense_sift(np.tile(np.arange(13) / 12, (13, 1)))
    assert xy.tolist() == [[6, 6]]
    assert_allclose(descriptors[0, [0, 40]], [0.242732, 0.252378], atol=5e-6)


@pytest.mark.skipif(vlfeat.LIBRARY is None, reason="VLFeat is not installed")
@pytest.mark.parametrize("load_image", [data.astronaut, data.coins, data.rocket])
@pytest.mark.parametrize(("step", "bin_size"), [(1, 4), (8, 4), (3, 5), (6, 8)])
def test_descriptors_match_vlfeat(load_image, step, bin_size):
    image = read_image(load_image(), max_side=200)
    sift_filter = vlfeat.DenseSift(image.shape, step, bin_size)
    _, expected_xy = sift_filter(image)
    descriptors, xy = dense_sift(image, step=step, bin_size=bin_size)
    assert_array_equal(xy, expected_xy)
    errors, rechecked_errors = vlfeat.compute_sift_errors(image, descriptors, step, bin_size)
    assert rechecked_errors.max() < 1e-2
    # Only the astronaut image has nearly constant patches, in the black of the helmet.
    assert np.mean(errors > 1e-3) <= (0.002 if load_image is data.astronaut else 0)


def test_root_sift_is_square_root_of_l1_normalized_sift(photograph):
    image = np.pad(photograph, (0, 40))
    descriptors, _ = dense_sift(image, step=5)
    expected = np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(1e-30))
    assert_allclose(compute_all_descriptors(RootSiftGrid(image, 5, 4), 128), expected, atol=1e-6)


def test_constant_image_gives_zero_descriptors():
    descriptors, _ = dense_sift(np.full((64, 64), 0.3))
    assert descriptors.shape == (52 * 52, 128)
    assert not descriptors.any()


def test_descriptors_are_independent_of_thread_count():
    image = np.random.default_rng(0).random((900, 700), np.float32)
    expected, _ = dense_sift(image, step=3, n_jobs=1)
    actual, _ = dense_sift(image, step=3, n_jobs=2)
    assert_array_equal(actual, expected)


def test_strided_read_only_image_matches_contiguous_copy(photograph):
    view = photograph[::-1, ::2]
    view.flags.writeable = False
    assert_array_equal(dense_sift(view)[0], dense_sift(view.copy())[0])


@pytest.mark.parametrize(
    ("name", "value"), [("step", 0), ("step", 1.5), ("bin_size", -1), ("step", True)]
)
def test_error_names_invalid_parameter(photograph, name, value):
    with pytest.raises(ValueError, match=name):
        dense_sift(photograph, **{name: value})
