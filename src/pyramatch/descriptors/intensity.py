"""Local brightness and contrast, to which the other grayscale descriptors are invariant."""

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.descriptors.base import DescriptorGrid

DIMENSION = 2
SIDE = 4


class IntensityGrid(DescriptorGrid):
    """The mean and ½√σ of each 4×4 block of a grayscale `image`, with σ its standard deviation."""

    def __init__(self, image: Array) -> None:
        super().__init__(image.shape, SIDE, SIDE)
        row_count, column_count = len(self.y), len(self.x)
        cropped = image[: row_count * SIDE, : column_count * SIDE]
        blocks = cropped.reshape(row_count, SIDE, column_count, SIDE)
        pixels = blocks.transpose(1, 3, 0, 2).reshape(SIDE**2, len(self))
        self._descriptors = np.column_stack([pixels.mean(axis=0), np.sqrt(pixels.std(axis=0)) / 2])

    def compute_descriptors(self, patch_indices: Array, out: Array) -> None:
        """Write the descriptors of the (n,) `patch_indices` to the (n, 2) float32 `out`."""
        out[:] = self._descriptors[patch_indices]
