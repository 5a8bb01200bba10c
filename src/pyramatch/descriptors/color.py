"""Local color statistics.

A patch has 4×4 bins. Each bin contributes the mean and ½√σ, with σ the standard deviation, of the
opponent colors

    (R + G + B) / 3,   (R - G) / 2,   (R + G - 2B) / 4.

Bin (i, j) fills the six elements from index 24j + 6i, means first. As for SIFT, each bin is
computed once, on a lattice that contains the bins of all patches.
"""

import math

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._simd.jit import jit
from pyramatch.descriptors.base import DescriptorGrid

BINS_PER_SIDE = 4
_VALUES_PER_BIN = 6
DIMENSION = BINS_PER_SIDE * BINS_PER_SIDE * _VALUES_PER_BIN
#: descriptor[MIRROR_PERMUTATION] is the descriptor of the horizontally flipped patch.
MIRROR_PERMUTATION = (
    np.arange(DIMENSION).reshape(BINS_PER_SIDE, BINS_PER_SIDE, _VALUES_PER_BIN)[:, ::-1].ravel()
)

# Decoding a grayscale JPEG leaves differences between channels of a few levels in 255.
_MIN_CHANNEL_DIFFERENCE = 0.02
# A colored stamp or cursor does not make a color image.
_MIN_COLORED_FRACTION = 0.005

f32 = np.float32


def has_color(image: Array) -> bool:
    """Return whether the channels of `image` differ, relative to its brightest value."""
    if image.ndim == 2:
        return False
    differences = np.abs(image[..., :2] - image[..., 1:])
    is_colored = differences > _MIN_CHANNEL_DIFFERENCE * min(1, image.max())
    return bool(is_colored.mean() > _MIN_COLORED_FRACTION)


class ColorGrid(DescriptorGrid):
    """The color descriptors of an H×W×3 `image`, with `step` and `bin_size` in pixels."""

    def __init__(self, image: Array, step: int, bin_size: int) -> None:
        super().__init__(image.shape, step, BINS_PER_SIDE * bin_size)
        spacing = math.gcd(step, bin_size)
        self._lattice_step = step // spacing
        self._lattice_bin_size = bin_size // spacing
        lattice_shape = [max(0, (length - bin_size) // spacing + 1) for length in self.shape]
        self._bins = np.empty((*lattice_shape, _VALUES_PER_BIN), np.float32)
        column_sums = np.empty((image.shape[1], _VALUES_PER_BIN))
        pixels = as_readonly_contiguous(image, np.float32)
        _compute_bins(pixels, bin_size, spacing, column_sums, self._bins)

    def compute_descriptors(self, patch_indices: Array, out: Array) -> None:
        """Write the descriptors of the (n,) `patch_indices` to the (n, 96) float32 `out`."""
        _gather_descriptors(
            self._bins,
            len(self.x),
            self._lattice_step,
            self._lattice_bin_size,
            as_readonly_contiguous(patch_indices),
            out,
        )


@jit
def _compute_bins(
    image: Array, bin_size: int, spacing: int, column_sums: Array, bins: Array
) -> None:
    """Fill the (rows, columns, 6) `bins`, which start `spacing` pixels apart in `image`.

    `column_sums` is a (W, 6) buffer. It is float64, because the square roots would amplify the
    rounding error of float32 in a uniform bin.
    """
    for row in range(len(bins)):
        for x in range(len(column_sums)):
            sum_0 = sum_1 = sum_2 = square_sum_0 = square_sum_1 = square_sum_2 = 0.0
            for y in range(np.uintp(row * spacing), np.uintp(row * spacing + bin_size)):
                red, green, blue = image[y, x, 0], image[y, x, 1], image[y, x, 2]
                intensity = (red + green + blue) * (1 / 3)
                red_green = (red - green) * 0.5
                yellow_blue = (red + green - 2 * blue) * 0.25
                sum_0 += intensity
                sum_1 += red_green
                sum_2 += yellow_blue
                square_sum_0 += intensity * intensity
                square_sum_1 += red_green * red_green
                square_sum_2 += yellow_blue * yellow_blue
            column_sums[x, 0] = sum_0
            column_sums[x, 1] = sum_1
            column_sums[x, 2] = sum_2
            column_sums[x, 3] = square_sum_0
            column_sums[x, 4] = square_sum_1
            column_sums[x, 5] = square_sum_2
        inverse_area = 1 / (bin_size * bin_size)
        for column in range(bins.shape[1]):
            for channel in range(3):
                total = square_sum = 0.0
                for x in range(np.uintp(column * spacing), np.uintp(column * spacing + bin_size)):
                    total += column_sums[x, channel]
                    square_sum += column_sums[x, 3 + channel]
                variance = f32(max(square_sum * inverse_area - (total * inverse_area) ** 2, 0.0))
                bins[row, column, channel] = total * inverse_area
                bins[row, column, 3 + channel] = f32(0.5) * math.sqrt(math.sqrt(variance))


@jit
def _gather_descriptors(
    bins: Array, grid_width: int, step: int, bin_size: int, patch_indices: Array, out: Array
) -> None:
    """Copy the `bins` of each patch to `out`. `step` and `bin_size` are in lattice points."""
    for index in range(len(patch_indices)):
        top = patch_indices[index] // grid_width * step
        left = patch_indices[index] % grid_width * step
        for j in range(BINS_PER_SIDE):
            for i in range(BINS_PER_SIDE):
                row, column = np.uintp(top + j * bin_size), np.uintp(left + i * bin_size)
                for k in range(_VALUES_PER_BIN):
                    out[index, (j * BINS_PER_SIDE + i) * _VALUES_PER_BIN + k] = bins[row, column, k]
