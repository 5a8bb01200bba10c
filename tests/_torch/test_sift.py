"""The PyTorch implementation of SIFT matches the compiled one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch._runtime.torch_device import to_host
from pyramatch._torch.patch_index import build_patch_index
from pyramatch._torch.sift import SiftBatch
from pyramatch.descriptors.sift import RootSiftGrid, SiftGrid
from tests.descriptors.grids import compute_all_descriptors


# The square root amplifies the rounding error of values near 0.
@pytest.mark.parametrize(("grid_class", "tolerance"), [(SiftGrid, 1e-5), (RootSiftGrid, 2e-4)])
@pytest.mark.parametrize(("step", "bin_size"), [(1, 4), (3, 4), (8, 6), (2, 1), (5, 3)])
def test_descriptors_match_for_mixed_image_sizes(
    photograph, strict_device, grid_class, tolerance, step, bin_size
):
    images = [photograph[:90, :41], photograph[60:79, 20:150], np.full((30, 25), np.float32(0.5))]
    grids = [grid_class(image, step, bin_size) for image in images]
    expected = np.vstack([compute_all_descriptors(grid, 128) for grid in grids])
    actual = SiftBatch(grids, build_patch_index(grids, strict_device))[:]
    assert_allclose(to_host(actual), expected, atol=tolerance)
