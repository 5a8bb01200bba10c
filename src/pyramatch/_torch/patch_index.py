"""The coordinates of the patches in a batch of grids, computed on the device to save an upload."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from pyramatch._runtime.torch_device import Tensor, upload
from pyramatch.descriptors.base import DescriptorGrid


class PatchIndex(NamedTuple):
    """Tensors with one element for each patch of the concatenated grids."""

    grid_indices: Tensor
    #: The position of the patch in its grid.
    rows: Tensor
    columns: Tensor
    #: The size of that grid.
    row_counts: Tensor
    column_counts: Tensor


def build_patch_index(grids: Sequence[DescriptorGrid], device: str) -> PatchIndex:
    """Return the index of all patches of `grids`, on `device`."""
    sizes = np.array([len(grid) for grid in grids])
    heights, widths = [len(grid.y) for grid in grids], [len(grid.x) for grid in grids]
    table = np.array([sizes, sizes.cumsum() - sizes, heights, widths])
    patch_counts, starts, row_counts, column_counts = upload(table, device)
    grid_indices = torch.repeat_interleave(patch_counts, output_size=int(sizes.sum()))
    indices_in_grid = torch.arange(len(grid_indices), device=device) - starts[grid_indices]
    column_counts = column_counts[grid_indices]
    return PatchIndex(
        grid_indices=grid_indices,
        rows=indices_in_grid // column_counts,
        columns=indices_in_grid % column_counts,
        row_counts=row_counts[grid_indices],
        column_counts=column_counts,
    )
