import pytest
from numpy.testing import assert_allclose
from skimage import data

from pyramatch import read_image
from pyramatch.descriptors import color, raw_patches, sift
from tests.descriptors.grids import compute_all_descriptors

pytestmark = pytest.mark.compiled


@pytest.mark.parametrize(
    ("module", "make_grid", "is_color"),
    [
        (sift, lambda image: sift.SiftGrid(image, 1, 3), False),
        (raw_patches, lambda image: raw_patches.RawPatchGrid(image, 1), False),
        (color, lambda image: color.ColorGrid(image, 1, 3), True),
    ],
    ids=["sift", "raw_patches", "color"],
)
def test_horizontal_flip_permutes_descriptors_and_negates_x(module, make_grid, is_color):
    image = read_image(data.chelsea(), color=is_color, max_side=50)
    grid, flipped_grid = make_grid(image), make_grid(image[:, ::-1])
    shape = (len(grid.y), len(grid.x), -1)
    descriptors = compute_all_descriptors(grid, module.DIMENSION).reshape(shape)
    flipped_descriptors = compute_all_descriptors(flipped_grid, module.DIMENSION).reshape(shape)
    assert_allclose(
        descriptors[..., module.MIRROR_PERMUTATION], flipped_descriptors[:, ::-1], atol=1e-4
    )
    positions = grid.get_positions().reshape(shape)
    assert_allclose(positions[:, ::-1] * [-1, 1], positions, atol=1e-7)
