import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image
from skimage import data

from pyramatch import read_image
from pyramatch.descriptors.color import ColorGrid, has_color
from tests.descriptors.grids import GRID_STRATEGIES, compute_all_descriptors
from tests.reference_implementations import compute_color_descriptor, extract_patches

pytestmark = pytest.mark.compiled


@pytest.fixture
def gray_rgb_image():
    return np.dstack([data.camera()] * 3)


@given(**GRID_STRATEGIES, bin_size=st.integers(1, 5), contrast=st.sampled_from([0, 0.5]))
def test_descriptors_match_reference_implementation(height, width, step, bin_size, contrast):
    noise = np.random.default_rng(width).random((height, width, 3))
    image = np.float32([0.1, 0.45, 0.3] + contrast * noise)
    patches = extract_patches(image, step, 4 * bin_size)
    expected = [compute_color_descriptor(patch) for patch in patches]
    actual = compute_all_descriptors(ColorGrid(image, step, bin_size), 96)
    assert_allclose(actual, np.reshape(expected, (-1, 96)), atol=1e-4)


def test_has_color_ignores_jpeg_artifacts(gray_rgb_image, tmp_path):
    Image.fromarray(gray_rgb_image).convert("CMYK").save(tmp_path / "gray.jpg", quality=30)
    assert not has_color(read_image(tmp_path / "gray.jpg", color=True))


def test_has_color_ignores_small_colored_region(gray_rgb_image):
    gray_rgb_image[:10, :40] = [255, 0, 0]
    assert not has_color(read_image(gray_rgb_image, color=True))


def test_has_color_detects_color_in_dark_image():
    assert has_color(read_image(data.chelsea() * np.uint16(16), color=True))


def test_has_color_detects_uniform_tint(gray_rgb_image):
    assert has_color(read_image(gray_rgb_image * [1, 0.9, 0.8], color=True))
