import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch.descriptors.full_resolution import OCTAVE_COUNT, build_detail_mosaics

pytestmark = pytest.mark.compiled


def build_expected_mosaic(image, row_count, column_count):
    """Return the mosaic of each tile's center patch and patch of largest absolute Laplacian."""
    patches = np.lib.stride_tricks.sliding_window_view(image, (5, 5))
    neighbor_sums = sum(patches[..., i, j] for i, j in ((1, 2), (3, 2), (2, 1), (2, 3)))
    laplacians = np.abs(4 * patches[..., 2, 2] - neighbor_sums)
    row_bounds = np.arange(row_count + 1) * laplacians.shape[0] // row_count
    column_bounds = np.arange(column_count + 1) * laplacians.shape[1] // column_count

    def select_patches(row, column):
        top, bottom = row_bounds[row : row + 2]
        left, right = column_bounds[column : column + 2]
        y, x = divmod(laplacians[top:bottom, left:right].argmax(), right - left)
        center_patch = patches[(top + bottom) // 2, (left + right) // 2]
        return np.hstack([center_patch, patches[top + y, left + x]])

    return np.block([[select_patches(i, j) for j in range(column_count)] for i in range(row_count)])


@pytest.mark.parametrize(
    ("shape", "nonempty_count"),
    [((5, 5), 1), ((4, 90), 0), ((11, 4001), 2), ((333, 401), 3), ((1700, 90), 5)],
)
def test_mosaics_match_reference_implementation(shape, nonempty_count):
    image = np.random.default_rng(0).random(shape, np.float32)
    mosaics = build_detail_mosaics(image, 50)
    expected_nonempty = [octave < nonempty_count for octave in range(OCTAVE_COUNT)]
    assert [mosaic.size > 0 for mosaic in mosaics] == expected_nonempty
    for mosaic in mosaics[:nonempty_count]:
        row_count, column_count = len(mosaic) // 5, mosaic.shape[1] // 10
        assert row_count * column_count <= 600
        assert_allclose(mosaic, build_expected_mosaic(image, row_count, column_count), atol=1e-6)
        height, width = np.array(image.shape) // 2
        image = image[: 2 * height, : 2 * width].reshape(height, 2, width, 2).mean(axis=(1, 3))
