"""Dense SIFT of a batch of images on a device. `descriptors/sift.py` has the definition.

The images are padded to a common size by repeating their edge pixels.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.torch_device import Tensor, upload
from pyramatch._torch.patch_index import PatchIndex
from pyramatch.descriptors.sift import (
    ARCTANGENT_COEFFICIENTS,
    CLIP_THRESHOLD,
    EPSILON,
    MIN_SQUARED_NORM,
    ORIENTATION_COUNT,
    RootSiftGrid,
    SiftGrid,
    compute_flat_window,
)

_EPSILON = float(EPSILON)


class SiftBatch:
    """The descriptors of the patches in `index`, whose `grids` share their type and parameters."""

    def __init__(self, grids: Sequence[SiftGrid], index: PatchIndex) -> None:
        step = grids[0].step
        bin_size = grids[0].bin_size
        device = index.grid_indices.device
        planes = _compute_orientation_planes(grids, bin_size - 1, device)
        # A triangular filter is a box filter applied twice.
        for box_shape in ((bin_size, 1), (1, bin_size)) * 2:
            planes = avg_pool2d(planes, box_shape, stride=1)
        height, width = planes.shape[2:]
        bins = planes.permute(0, 2, 3, 1).contiguous()
        # A view of the patch at every pixel. Indexing the bins individually is 30 times slower.
        patch_count = bins.numel() // ORIENTATION_COUNT - 3 * bin_size * (width + 1)
        strides = [ORIENTATION_COUNT * stride for stride in (1, bin_size * width, bin_size)]
        self._patches = bins.as_strided((patch_count, 4, 4, ORIENTATION_COUNT), (*strides, 1))
        top_rows = index.grid_indices * height + index.rows * step
        self._top_left_pixels = top_rows * width + index.columns * step
        self._window = upload(compute_flat_window(bin_size) * np.float32(bin_size**2), device)
        self._is_root_sift = isinstance(grids[0], RootSiftGrid)

    def __getitem__(self, patches: slice) -> Tensor:
        """Return the (n, 128) float32 descriptors of `patches`."""
        values = self._patches[self._top_left_pixels[patches]].flatten(1).mul_(self._window)
        values = _normalize_rows(_normalize_rows(values).clamp_(max=CLIP_THRESHOLD))
        if self._is_root_sift:
            values = values.div_(values.sum(1, keepdim=True) + _EPSILON).sqrt_()
        return values


def _compute_orientation_planes(
    grids: Sequence[SiftGrid], margin: int, device: torch.device
) -> Tensor:
    """Return the (images, 8, H + 2 `margin`, W + 2 `margin`) orientation planes of `grids`."""
    shapes = np.array([grid.shape for grid in grids])
    pixels = upload(np.concatenate([grid.pixels.ravel() for grid in grids]), device).float()
    sizes = shapes.prod(axis=1)
    starts = upload((sizes.cumsum() - sizes)[:, None, None], device)
    widths = upload(shapes[:, 1, None, None], device)

    def compute_neighbor_indices(lengths: Array) -> Tensor:
        """Return the (3, images, padded length) previous, current and next index along an axis."""
        last = lengths[:, None] - 1
        current = np.arange(-margin, lengths.max() + margin).clip(0, last)
        return upload(np.stack([current - 1, current, current + 1]).clip(0, last), device)

    above, y, below = compute_neighbor_indices(shapes[:, 0])[:, :, :, None]
    left, x, right = compute_neighbor_indices(shapes[:, 1])[:, :, None]

    def gather_pixels(rows: Tensor, columns: Tensor) -> Tensor:
        return pixels[starts + rows * widths + columns]

    gx = (gather_pixels(y, right) - gather_pixels(y, left)) / (right - left)
    gy = (gather_pixels(below, x) - gather_pixels(above, x)) / (below - above)
    abs_gy = gy.abs() + _EPSILON
    ratio = torch.where(gx >= 0, gx - abs_gy, gx + abs_gy) / (gx.abs() + abs_gy)
    cubic = (ARCTANGENT_COEFFICIENTS[0] * ratio * ratio - ARCTANGENT_COEFFICIENTS[1]) * ratio
    angle = cubic * (4 / math.pi) + 1 + 2 * (gx < 0)
    angle = torch.where(gy < 0, -angle, angle)[:, None]
    magnitude = _compute_norms(gx * gx + gy * gy)[:, None]
    lower_orientation = angle.floor()
    upper_magnitude = magnitude * (angle - lower_orientation)
    lower_orientation = lower_orientation.long()
    planes = gx.new_zeros((len(grids), ORIENTATION_COUNT, *gx.shape[1:]))
    planes.scatter_(1, lower_orientation % ORIENTATION_COUNT, magnitude - upper_magnitude)
    return planes.scatter_(1, (lower_orientation + 1) % ORIENTATION_COUNT, upper_magnitude)


def _compute_norms(squared_norms: Tensor) -> Tensor:
    """Return √`squared_norms`, or 0 where they are below 10⁻⁸, as VLFeat does."""
    return squared_norms.sqrt() * (squared_norms >= MIN_SQUARED_NORM)


def _normalize_rows(values: Tensor) -> Tensor:
    """Scale the rows of `values` to unit norm in place, and return `values`."""
    squared_norms = torch.linalg.vector_norm(values, dim=1, keepdim=True).square_()
    return values.div_(_compute_norms(squared_norms) + _EPSILON)
