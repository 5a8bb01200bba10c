"""Dense SIFT, as VLFeat defines it with the flat window.

With bin size b, each pixel's gradient magnitude is split between the two nearest of 8 orientation
planes, and each plane is filtered with the triangle 1 - |u|/b in x and y. The patch at (x, y) reads
bin (i, j) at (x + ib, y + jb) into index 32j + 8i + orientation. The descriptor is then weighted by
the window, normalized, clipped at 0.2 and normalized again.

The filtered planes are computed once, and only on the lattice that contains the bins of all
patches. Their layout makes a row of four bins 32 contiguous floats, so a descriptor is four loads.
"""

import functools
import math

import numpy as np

from pyramatch._runtime.arrays import (
    Array,
    aligned_empty,
    as_readonly_contiguous,
    check_counts,
    round_up,
)
from pyramatch._runtime.parallel import run_in_slices
from pyramatch._simd.intrinsics import broadcast, concatenate, load, minimum, reduce_sum, store
from pyramatch._simd.jit import jit, jit_inline
from pyramatch.descriptors.base import DescriptorGrid
from pyramatch.images.load import ImageSource, read_image

DIMENSION = 128
ORIENTATION_COUNT = 8
#: descriptor[MIRROR_PERMUTATION] is the descriptor of the horizontally flipped patch.
MIRROR_PERMUTATION = np.arange(DIMENSION).reshape(4, 4, 8)[:, ::-1, (4 - np.arange(8)) % 8].ravel()
CLIP_THRESHOLD = 0.2
EPSILON = np.float32(2.0**-23)
MIN_SQUARED_NORM = 1e-8
#: VLFeat approximates atan2 by a cubic. The exact function would change descriptors by up to 0.013.
ARCTANGENT_COEFFICIENTS = (0.1821, 0.9675)
_FILTER_LANES = 64

# Below these, starting a thread costs more than it saves.
_MIN_PIXELS_PER_THREAD = 250_000
_MIN_PATCHES_PER_THREAD = 20_000

f32 = np.float32


def dense_sift(
    image: ImageSource, *, step: int = 1, bin_size: int = 4, n_jobs: int | None = -1
) -> tuple[Array, Array]:
    """Return SIFT descriptors on a regular grid, equal to VLFeat's `vl_dsift` with the flat window.

    Parameters
    ----------
    image : str, path-like, bytes, ndarray or PIL.Image.Image
        The image, in any form that `read_image` accepts. Color is converted to grayscale.
    step : int, default=1
        The distance between adjacent patches, in pixels.
    bin_size : int, default=4
        The side of each of a patch's 4×4 spatial bins, in pixels.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores, and None uses one.

    Returns
    -------
    descriptors : ndarray of shape (n, 128), float32
        The descriptors of the patches in row-major order, so x changes fastest. n is 0 if a side of
        `image` is shorter than 3 · `bin_size` + 1.
    xy : ndarray of shape (n, 2), float32
        The x and y of the patch centers, in pixels.

    Raises
    ------
    ImageError
        If `image` cannot be read.
    ValueError
        If `step` or `bin_size` is not a positive integer.

    Examples
    --------
    >>> descriptors, xy = dense_sift(np.tile(np.arange(13) / 12, (13, 1)))
    >>> descriptors.shape, xy.tolist(), round(float(descriptors[0, 0]), 4)
    ((1, 128), [[6.0, 6.0]], 0.2427)
    """
    check_counts(step=step, bin_size=bin_size)
    grid = SiftGrid(read_image(image), int(step), int(bin_size))
    grid.compute_bins(n_jobs)
    descriptors = aligned_empty((len(grid), DIMENSION), np.float32)
    run_in_slices(
        lambda rows: grid.compute_descriptors(np.arange(rows.start, rows.stop), descriptors[rows]),
        len(grid),
        n_jobs,
        min_slice_length=_MIN_PATCHES_PER_THREAD,
    )
    xy = np.empty((len(grid.y), len(grid.x), 2), np.float32)
    xy[..., 0], xy[..., 1] = grid.x, grid.y[:, None]
    return descriptors, xy.reshape(-1, 2)


class SiftGrid(DescriptorGrid):
    """The SIFT descriptors of a grayscale `image`, with `step` and `bin_size` in pixels."""

    pixels: Array

    def __init__(self, image: Array, step: int, bin_size: int) -> None:
        super().__init__(image.shape, step, 3 * bin_size + 1)
        self.pixels = image
        self.step = step
        self.bin_size = bin_size
        # Every bin of every patch lies on a lattice of this spacing.
        self._spacing = math.gcd(step, bin_size)
        self._has_bins = False

    def compute_bins(self, n_jobs: int | None) -> None:
        """Filter the orientation planes on `n_jobs` threads, unless that is already done.

        `compute_descriptors` calls this. Call it first if several threads will share the grid.
        """
        if self._has_bins or len(self) == 0:
            return
        image = as_readonly_contiguous(self.pixels, np.float32)
        lattice_step = self.step // self._spacing
        lattice_bin_size = self.bin_size // self._spacing
        row_count, column_count = (
            (len(centers) - 1) * lattice_step + 3 * lattice_bin_size + 1
            for centers in (self.y, self.x)
        )
        columns_per_phase = -(-column_count // lattice_bin_size)
        shape = (row_count, lattice_bin_size, columns_per_phase, ORIENTATION_COUNT)
        self._bins = aligned_empty(shape, np.float32)
        run_in_slices(
            functools.partial(self._compute_bin_rows, image, column_count),
            row_count,
            n_jobs,
            min_slice_length=_MIN_PIXELS_PER_THREAD // (self._spacing * image.shape[1]),
        )
        self._has_bins = True

    def compute_descriptors(self, patch_indices: Array, out: Array) -> None:
        """Write the descriptors of the (n,) `patch_indices` to the (n, 128) float32 `out`."""
        if len(patch_indices):
            self.compute_bins(1)
            _gather_descriptors(
                self._bins,
                len(self.x),
                self.step // self._spacing,
                compute_flat_window(self.bin_size),
                as_readonly_contiguous(patch_indices),
                out,
            )

    def _compute_bin_rows(self, image: Array, column_count: int, rows: slice) -> None:
        """Fill the bins in the lattice's `rows`, which have `column_count` points each."""
        offsets = np.arange(1 - self.bin_size, self.bin_size, dtype=np.float32)
        taps = 1 - np.abs(offsets) / f32(self.bin_size)
        padded_width = round_up((image.shape[1] + len(taps)) * ORIENTATION_COUNT, _FILTER_LANES)
        planes = aligned_empty((len(taps) + 1, padded_width), np.float32)
        gradients = aligned_empty((2, image.shape[1]), np.float32)
        _filter_rows(
            image,
            taps,
            self._spacing,
            column_count,
            rows.start,
            rows.stop,
            gradients,
            planes,
            self._bins,
        )


class RootSiftGrid(SiftGrid):
    """RootSIFT: √(d / Σd) of each descriptor d, which makes Euclidean distances Hellinger's."""

    def compute_descriptors(self, patch_indices: Array, out: Array) -> None:
        """Write the descriptors of the (n,) `patch_indices` to the (n, 128) float32 `out`."""
        super().compute_descriptors(patch_indices, out)
        _convert_to_root_sift(out)


@jit
def _convert_to_root_sift(descriptors: Array) -> None:
    """Replace each row d of the (n, 128) `descriptors` by √(d / Σd)."""
    for row in range(len(descriptors)):
        scale = f32(1) / (reduce_sum(load(descriptors, (row, 0), DIMENSION)) + EPSILON)
        for j in range(DIMENSION):
            descriptors[row, j] = math.sqrt(abs(descriptors[row, j]) * scale)


@functools.lru_cache
def compute_flat_window(bin_size: int) -> Array:
    """Return (128,) weights: the mean over each bin of a Gaussian with σ = 2 · `bin_size`."""
    offsets = np.arange(1 - bin_size, bin_size) + (np.arange(4)[:, None] - 1.5) * bin_size
    weights = np.exp(-0.5 * (offsets / (2 * bin_size)) ** 2).mean(axis=1)
    window = np.repeat(np.outer(weights, weights), ORIENTATION_COUNT)
    return as_readonly_contiguous(window, np.float32)


@jit_inline
def _compute_norm(squared_norm: np.float32) -> np.float32:
    """Return √`squared_norm`, or 0 if `squared_norm` is below 10⁻⁸, as VLFeat does."""
    return f32(0) if squared_norm < f32(MIN_SQUARED_NORM) else f32(math.sqrt(squared_norm))


@jit_inline
def _compute_polar_gradients(image: Array, y: int, out: Array) -> None:
    """Write the gradient magnitudes of row `y` to out[0], and the angles in π/4 to out[1]."""
    height, width = image.shape
    above, below = max(y - 1, 0), min(y + 1, height - 1)
    vertical_scale = f32(1) / f32(below - above)
    out[0, 0] = image[y, 1] - image[y, 0]
    for x in range(width - 2):
        out[0, x + 1] = f32(0.5) * (image[y, x + 2] - image[y, x])
    out[0, width - 1] = image[y, width - 1] - image[y, width - 2]
    for x in range(width):
        gx = out[0, x]
        gy = vertical_scale * (image[below, x] - image[above, x])
        abs_gy = abs(gy) + EPSILON
        ratio = (gx - abs_gy if gx >= 0 else gx + abs_gy) / (abs(gx) + abs_gy)
        cubic = (
            f32(ARCTANGENT_COEFFICIENTS[0]) * ratio * ratio - f32(ARCTANGENT_COEFFICIENTS[1])
        ) * ratio
        angle = (f32(1) if gx >= 0 else f32(3)) + cubic * f32(4 / math.pi)
        angle = -angle if gy < 0 else angle
        out[0, x] = _compute_norm(gx * gx + gy * gy)
        out[1, x] = angle + f32(ORIENTATION_COUNT) if angle < 0 else angle


@jit_inline
def _split_orientations(gradients: Array, margin: int, planes: Array, row: int) -> None:
    """Write the 8 orientation values of each pixel in the polar `gradients` to planes[row].

    The first and the last pixel are repeated `margin` times as padding.
    """
    width = gradients.shape[1]
    for offset in range(0, planes.shape[1], _FILTER_LANES):
        store(planes, (row, offset), broadcast(planes, 0, _FILTER_LANES))
    for x in range(width):
        magnitude, angle = gradients[0, x], gradients[1, x]
        lower_orientation = np.int32(angle)
        upper_magnitude = magnitude * (angle - f32(lower_orientation))
        start = (margin + x) * ORIENTATION_COUNT
        planes[row, np.uintp(start + (lower_orientation & 7))] = magnitude - upper_magnitude
        planes[row, np.uintp(start + ((lower_orientation + 1) & 7))] = upper_magnitude
    first_pixel = load(planes, (row, margin * ORIENTATION_COUNT), ORIENTATION_COUNT)
    last_pixel = load(planes, (row, (margin + width - 1) * ORIENTATION_COUNT), ORIENTATION_COUNT)
    for x in range(margin):
        store(planes, (row, x * ORIENTATION_COUNT), first_pixel)
        store(planes, (row, (margin + width + x) * ORIENTATION_COUNT), last_pixel)


@jit
def _filter_rows(
    image: Array,
    taps: Array,
    spacing: int,
    column_count: int,
    start_row: int,
    stop_row: int,
    gradients: Array,
    planes: Array,
    bins: Array,
) -> None:
    """Fill bins[start_row:stop_row] with the orientation planes of `image`, filtered by `taps`.

    Lattice column c is stored in bins[row, c % p, c // p], where p is the bin size in lattice
    points. c % p is the column's phase.

    `gradients` and `planes` are buffers. The first len(taps) rows of `planes` are a ring buffer of
    the image rows under the filter, and the last row holds their weighted sum.
    """
    tap_count = len(taps)
    margin = len(taps) // 2
    phase_count = bins.shape[1]
    # Image row y has the padded index y + margin, so that the rows above the image start at 0.
    next_padded_y = 0
    for row in range(start_row, stop_row):
        top = row * spacing
        for padded_y in range(max(next_padded_y, top), top + tap_count):
            y = min(max(padded_y - margin, 0), len(image) - 1)
            _compute_polar_gradients(image, y, gradients)
            _split_orientations(gradients, margin, planes, padded_y % tap_count)
        next_padded_y = top + tap_count

        oldest_slot = top % tap_count
        for offset in range(0, planes.shape[1], _FILTER_LANES):
            vertical_sum = broadcast(planes, 0, _FILTER_LANES)
            slot = oldest_slot
            for tap in range(tap_count):
                vertical_sum += load(planes, (slot, offset), _FILTER_LANES) * taps[tap]
                slot = slot + 1 if slot + 1 < tap_count else 0
            store(planes, (tap_count, offset), vertical_sum)

        for phase in range(phase_count):
            for index in range((column_count - phase + phase_count - 1) // phase_count):
                left = (index * phase_count + phase) * spacing
                bin_sum = broadcast(planes, 0, ORIENTATION_COUNT)
                for tap in range(tap_count):
                    offset = (left + tap) * ORIENTATION_COUNT
                    bin_sum += load(planes, (tap_count, offset), ORIENTATION_COUNT) * taps[tap]
                store(bins, (row, phase, index, 0), bin_sum)


@jit
def _gather_descriptors(
    bins: Array, grid_width: int, step: int, window: Array, patch_indices: Array, out: Array
) -> None:
    """Write the `bins` of each patch to `out`, weighted by `window` and normalized.

    `step` and the bin size are in lattice points.
    """
    bin_size = bins.shape[1]
    weights = load(window, (0,), DIMENSION)
    for i in range(len(patch_indices)):
        patch_index = np.uintp(patch_indices[i])
        row = np.intp(patch_index // np.uintp(grid_width)) * step
        column = patch_index % np.uintp(grid_width) * np.uintp(step)
        index, phase = column // np.uintp(bin_size), column % np.uintp(bin_size)
        upper_half = concatenate(
            load(bins, (row, phase, index, 0), 32),
            load(bins, (row + bin_size, phase, index, 0), 32),
        )
        lower_half = concatenate(
            load(bins, (row + 2 * bin_size, phase, index, 0), 32),
            load(bins, (row + 3 * bin_size, phase, index, 0), 32),
        )
        values = concatenate(upper_half, lower_half) * weights
        scale = f32(1) / (_compute_norm(reduce_sum(values * values)) + EPSILON)
        values = minimum(values * scale, CLIP_THRESHOLD)
        scale = f32(1) / (_compute_norm(reduce_sum(values * values)) + EPSILON)
        store(out, (i, 0), values * scale)
