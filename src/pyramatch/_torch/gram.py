"""The block-additive kernel of `kernels/pyramid_kernel.py`, computed per block on a device."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import make_slices
from pyramatch._runtime.torch_device import Tensor, acquire_device_slot, to_host, upload

# As on the CPU, at most this many terms are summed in float32. For int8 values, that sum is exact.
_MAX_COLUMNS_PER_SUM = 1024
_MAX_TEMPORARY_SIZE = 2**26


class BlockMatrixLike(Protocol):
    """The fields of `kernels.block_matrix.BlockMatrix`, which this layer cannot import."""

    @property
    def values(self) -> Array:
        """The (n, columns) features."""

    @property
    def width(self) -> int:
        """The number of columns in a block."""

    @property
    def inner_scales(self) -> Array:
        """The (n,) factors t of the values."""

    @property
    def outer_scales(self) -> Array:
        """The (n, blocks) factors s of the kernel values."""


class _DeviceBlocks(NamedTuple):
    """The arrays of a `BlockMatrixLike` on a device."""

    values: Tensor
    inner_scales: Tensor
    outer_scales: Tensor

    def scale_columns(self, block: slice, columns: slice) -> Tensor:
        """Return the `columns` within `block`, times the inner scales, as float32."""
        return self.values[:, block][:, columns] * self.inner_scales[:, None].float()


def compute_torch_gram(
    base: str, x: Sequence[BlockMatrixLike], y: Sequence[BlockMatrixLike], device: str
) -> Array:
    """Return the (n, m) float64 Gram matrix of kernel `base`, summed over the parts of x and y."""
    with acquire_device_slot():
        shape = (len(x[0].values), len(y[0].values))
        gram = torch.zeros(shape, dtype=torch.float64, device=device)
        for x_part, y_part in zip(x, y, strict=True):
            left, right = _upload_blocks(x_part, device), _upload_blocks(y_part, device)
            for index, block in enumerate(make_slices(x_part.values.shape[1], x_part.width)):
                scales = left.outer_scales[:, index, None] * right.outer_scales[:, index]
                for columns in make_slices(block.stop - block.start, _MAX_COLUMNS_PER_SUM):
                    x_values = left.scale_columns(block, columns)
                    y_values = right.scale_columns(block, columns)
                    gram.addcmul_(_BASE_KERNELS[base](x_values, y_values).double(), scales)
        return to_host(gram)


def _upload_blocks(blocks: BlockMatrixLike, device: str) -> _DeviceBlocks:
    return _DeviceBlocks(
        upload(blocks.values, device),
        upload(blocks.inner_scales, device),
        upload(blocks.outer_scales, device),
    )


def _compute_intersection_kernel(x: Tensor, y: Tensor) -> Tensor:
    """Return Σ min(x, y) = (Σx + Σy - Σ|x - y|) / 2 for all pairs of rows of `x` and `y`."""
    return (x.sum(1, keepdim=True) + y.sum(1) - torch.cdist(x, y, p=1)) / 2


def _compute_chi2_kernel(x: Tensor, y: Tensor) -> Tensor:
    """Return Σ 2xy / (x + y) for all pairs of rows of `x` and `y`."""
    # 2xy / (x + y) = 2 / (1/x + 1/y), which is 0 if x or y is 0.
    x, y = x.reciprocal(), y.reciprocal()
    batch_size = max(1, _MAX_TEMPORARY_SIZE // y.numel())
    return 2 * torch.cat([(rows[:, None] + y).reciprocal_().sum(2) for rows in x.split(batch_size)])


_BASE_KERNELS = {
    "intersection": _compute_intersection_kernel,
    "chi2": _compute_chi2_kernel,
    "linear": torch.inner,
}
