"""Contrast-normalized grayscale patches, for texture that is finer than the bins of SIFT.

The descriptor of a patch p of 5×5 pixels is

    (p - mean p) / √(‖p - mean p‖² + 25 ε²),

so it depends on contrast only if that is as low as ε. ε is a fraction of the image's maximum, or of
1 if that is smaller, so that a darker copy of an image has the same descriptors.
"""

import math

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._simd.jit import jit
from pyramatch.descriptors.base import DescriptorGrid

SIDE = 5
DIMENSION = SIDE * SIDE
#: descriptor[MIRROR_PERMUTATION] is the descriptor of the horizontally flipped patch.
MIRROR_PERMUTATION = np.arange(DIMENSION).reshape(SIDE, SIDE)[:, ::-1].ravel()


class RawPatchGrid(DescriptorGrid):
    """The patches of a grayscale `image`. `contrast_threshold` is ε relative to its maximum."""

    def __init__(self, image: Array, step: int, contrast_threshold: float = 0.01) -> None:
        super().__init__(image.shape, step, SIDE)
        self.pixels: Array = as_readonly_contiguous(image, np.float32)
        self._step = step
        epsilon = contrast_threshold * min(1, image.max(initial=0))
        self._regularizer = np.float32(DIMENSION * epsilon**2 + 1e-30)

    def compute_descriptors(self, patch_indices: Array, out: Array) -> None:
        """Write the descriptors of the (n,) `patch_indices` to the (n, 25) float32 `out`."""
        patch_indices = as_readonly_contiguous(patch_indices)
        _normalize_patches(
            self.pixels, len(self.x), self._step, self._regularizer, patch_indices, out
        )


@jit
def _normalize_patches(
    image: Array,
    grid_width: int,
    step: int,
    regularizer: np.float32,
    patch_indices: Array,
    out: Array,
) -> None:
    """Write the descriptor of each patch of `image` to `out`. `regularizer` is 25 ε²."""
    for index in range(len(patch_indices)):
        top = patch_indices[index] // grid_width * step
        left = patch_indices[index] % grid_width * step
        # Subtracting one pixel first avoids cancellation in the variance of a low-contrast patch.
        offset = image[top, left]
        total = square_sum = np.float32(0)
        for i in range(SIDE):
            for j in range(SIDE):
                value = image[np.uintp(top + i), np.uintp(left + j)] - offset
                out[index, i * SIDE + j] = value
                total += value
                square_sum += value * value
        mean = total * np.float32(1 / DIMENSION)
        scale = np.float32(1) / math.sqrt(square_sum - total * mean + regularizer)
        for j in range(DIMENSION):
            out[index, j] = (out[index, j] - mean) * scale
