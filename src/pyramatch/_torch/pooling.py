"""Descriptors, coding and pooling into the finest pyramid cells, for a batch of images on a device.

Sums are float64, so that the order in which GPU threads add does not survive the final rounding.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import make_slices
from pyramatch._runtime.torch_device import (
    Tensor,
    acquire_device_slot,
    get_max_matrix_size,
    to_host,
    upload,
)
from pyramatch._torch.coders import TensorCodes, make_tensor_coder
from pyramatch._torch.linalg import make_projection
from pyramatch._torch.patch_index import PatchIndex, build_patch_index
from pyramatch._torch.sift import SiftBatch
from pyramatch.coding.pca import MIN_SQUARED_NORM
from pyramatch.descriptors.backbone.base import TokenGrid
from pyramatch.descriptors.base import DescriptorGrid, normalize_position
from pyramatch.descriptors.sift import SiftGrid
from pyramatch.pooling.aggregation import MomentPyramid
from pyramatch.pooling.pyramid import CodePyramid, Pooler, compute_finest_cell

# Besides its row of costs, a sample needs about this many times its size while it is encoded.
_COPIES_PER_SAMPLE = 4


class ProjectionParameters(NamedTuple):
    """The parameters of a `Projection`, and the weight of the position that it appends."""

    mean: Array
    axes: Array
    unit_length: bool
    position_weight: float


class TensorPooling:
    """Fills the poolers from `make_pooler` on `device`, with the result of `Pooler.add`.

    The descriptors have `dimension` elements, and are mapped by `projection` unless that is None.
    The pyramids have `level_count` levels.
    """

    def __init__(
        self,
        make_pooler: Callable[[], Pooler],
        dimension: int,
        level_count: int,
        projection: ProjectionParameters | None,
        device: str,
    ) -> None:
        self._make_pooler = make_pooler
        self._dimension = dimension
        self._level_count = level_count
        self._projection = projection
        self._device = device
        coder = make_pooler().coder
        self._encode = make_tensor_coder(coder, device)
        self._atoms = upload(coder.atoms, device)
        self._project = (
            make_projection(projection.mean, projection.axes, device) if projection else None
        )
        self._max_matrix_size = get_max_matrix_size(device)
        values_per_sample = max(len(coder.atoms), _COPIES_PER_SAMPLE * dimension)
        self._batch_size = self._max_matrix_size // values_per_sample

    def __call__(self, grids_by_image: Sequence[Sequence[DescriptorGrid]]) -> list[Pooler]:
        """Return a filled pooler for each image in `grids_by_image`.

        The grids at the same index must have the same type and parameters in all images.
        """
        image_count = len(grids_by_image)
        poolers = [self._make_pooler() for _ in range(image_count)]
        with acquire_device_slot():
            totals = [
                self._atoms.new_zeros(
                    (image_count * len(array), *array.shape[1:]), dtype=torch.float64
                )
                for array in _get_finest_arrays(poolers[0])
            ]
            for grids in zip(*grids_by_image, strict=True):
                for samples, cells in self._iterate_batches(grids):
                    codes = self._encode(samples)
                    if isinstance(poolers[0], CodePyramid):
                        [pooled_codes] = totals
                        _add_codes(poolers[0], codes, cells, pooled_codes)
                    else:
                        masses, sums = totals
                        self._add_moments(samples, codes, cells, masses, sums)
            host_totals = [np.split(to_host(total), image_count) for total in totals]
        for image_index, pooler in enumerate(poolers):
            for array, total in zip(_get_finest_arrays(pooler), host_totals, strict=True):
                array[:] = total[image_index]
        return poolers

    def _iterate_batches(self, grids: Sequence[DescriptorGrid]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of (n, d) samples and their (n,) finest cells, from one grid per image.

        The cells of all images are indexed consecutively.
        """
        image_indices = np.flatnonzero([len(grid) for grid in grids])
        if len(image_indices) == 0:
            return
        grids = [grid for grid in grids if len(grid)]
        projection = self._projection
        index = build_patch_index(grids, self._device)
        first_cells = upload(image_indices * 4 ** (self._level_count - 1), self._device)
        cells = first_cells[index.grid_indices] + compute_finest_cell(
            index.rows, index.columns, index.row_counts, index.column_counts, self._level_count
        )
        descriptors = self._compute_descriptors(grids, index)
        if projection and projection.position_weight:
            positions = self._compute_positions(grids, index) * projection.position_weight
        for batch in make_slices(len(cells), self._batch_size):
            samples = descriptors[batch]
            if projection and self._project:
                samples = self._project(samples)
                if projection.unit_length:
                    samples *= (samples.square().sum(1, keepdim=True) + MIN_SQUARED_NORM).rsqrt()
                if projection.position_weight:
                    samples = torch.cat([samples, positions[batch]], 1)
            yield samples, cells[batch]

    def _compute_descriptors(
        self, grids: Sequence[DescriptorGrid], index: PatchIndex
    ) -> SiftBatch | Tensor:
        """Return the descriptors of all patches of `grids`, as an object that can be sliced."""
        if sift_grids := [grid for grid in grids if isinstance(grid, SiftGrid)]:
            return SiftBatch(sift_grids, index)
        if tokens := [grid.tokens for grid in grids if isinstance(grid, TokenGrid)]:
            return torch.cat(tokens)
        # The other descriptors are cheap, so the host computes them.
        descriptors = np.empty((len(index.grid_indices), self._dimension), np.float32)
        ends = np.cumsum([len(grid) for grid in grids])
        for grid, out in zip(grids, np.split(descriptors, ends[:-1]), strict=True):
            grid.compute_descriptors(np.arange(len(grid)), out)
        return upload(descriptors, self._device)

    def _compute_positions(self, grids: Sequence[DescriptorGrid], index: PatchIndex) -> Tensor:
        """Return the (n, 2) positions of the patches, from `index` unless `grids` override them."""
        if type(grids[0]).get_positions is not DescriptorGrid.get_positions:
            return upload(np.concatenate([grid.get_positions() for grid in grids]), self._device)
        x = normalize_position(index.columns, index.column_counts)
        y = normalize_position(index.rows, index.row_counts)
        return torch.stack([x, y], 1)

    def _add_moments(
        self, samples: Tensor, codes: TensorCodes, cells: Tensor, masses: Tensor, sums: Tensor
    ) -> None:
        """Add the moments of `samples` under `codes` to their `cells` in `masses` and `sums`."""
        _, order_count, atom_count, dimension = sums.shape
        batch_size = self._max_matrix_size // (_COPIES_PER_SAMPLE * dimension)
        for batch in make_slices(len(codes.values), batch_size):
            sample_indices = codes.sample_indices[batch]
            atom_indices = codes.atom_indices[batch]
            values = codes.values[batch]
            batch_cells = cells[sample_indices]
            residuals = samples[sample_indices] - self._atoms[atom_indices]
            terms = values[:, None]
            masses.view(-1).index_add_(0, batch_cells * atom_count + atom_indices, values.double())
            for order in range(order_count):
                terms = terms * residuals
                flat_indices = (batch_cells * order_count + order) * atom_count + atom_indices
                sums.view(-1, dimension).index_add_(0, flat_indices, terms.double())


def _get_finest_arrays(pooler: Pooler) -> list[Array]:
    """Return the arrays in which `pooler` accumulates its finest level, with a row per cell."""
    if isinstance(pooler, CodePyramid):
        return [pooler.finest_level]
    assert isinstance(pooler, MomentPyramid)
    return [pooler.finest_level.masses, pooler.finest_level.sums]


def _add_codes(pyramid: CodePyramid, codes: TensorCodes, cells: Tensor, pooled: Tensor) -> None:
    """Pool `codes` into their `cells` of the (cells, atoms) `pooled`, by the rule of `pyramid`."""
    flat_indices = cells[codes.sample_indices] * pooled.shape[1] + codes.atom_indices
    values = codes.values if pyramid.keeps_sign else codes.values.abs()
    reduction = "sum" if pyramid.is_sum else "amax"
    pooled.view(-1).scatter_reduce_(0, flat_indices, values.double(), reduction)
