"""One channel's stages: descriptors, projection, coding and pooling."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_empty, as_readonly_contiguous
from pyramatch._runtime.context import get_execution_context
from pyramatch._runtime.parallel import make_slices
from pyramatch.coding.pca import Projection
from pyramatch.config.pipeline import ChannelConfig, PoolingConfig
from pyramatch.descriptors.base import DescriptorGrid
from pyramatch.descriptors.image_view import ImageView
from pyramatch.pooling.pyramid import Pooler, compute_grid_cells
from pyramatch.pooling.spec import ChannelParameters
lazy from pyramatch._torch.pooling import ProjectionParameters, TensorPooling


def create_projector(
    config: ChannelConfig, parameters: ChannelParameters
) -> Callable[[Array, Array], Array]:
    """Return the function from (n, d) descriptors and (n, 2) positions to the points to code."""
    if not config.projection:
        return lambda descriptors, positions: descriptors
    project = Projection(
        parameters["pca_mean"],
        parameters["pca_axes"],
        unit_length=config.descriptor.has_unit_length,
    )
    weight = np.float32(config.projection.position_weight)
    return lambda descriptors, positions: project(
        descriptors, weight * positions if weight else positions[:, :0]
    )


class Channel:
    """A kind of descriptor with its learned `parameters`."""

    def __init__(
        self,
        name: str,
        config: ChannelConfig,
        pooling: PoolingConfig,
        parameters: ChannelParameters,
    ) -> None:
        self.name = name
        self.config = config
        self.descriptor = config.descriptor
        self.pooling = pooling
        self.parameters = parameters
        self._pooling_by_device: dict[str, TensorPooling] = {}

    def pool(self, images: Sequence[Sequence[ImageView]], resolution: int) -> list[list[Array]]:
        """Return the (cells, width) parts of each of `images`, pooled over its views and scales."""
        grids_by_image = [self._iterate_grids(views, resolution) for views in images]
        if device := get_execution_context().device:
            poolers = self._get_device_pooling(device)([list(grids) for grids in grids_by_image])
            return [pooler.compute_parts() for pooler in poolers]
        return [self._pool_grids(grids).compute_parts() for grids in grids_by_image]

    def compute_points(self, grid: DescriptorGrid, patch_indices: Array) -> Array:
        """Return the (n, d) points that the coder receives for the `patch_indices` of `grid`."""
        descriptors = aligned_empty((len(patch_indices), self.descriptor.dimension), np.float32)
        grid.compute_descriptors(patch_indices, descriptors)
        return self._project(descriptors, grid.get_positions()[patch_indices])

    def compute_attribution(
        self, grids: Sequence[DescriptorGrid], terms: Sequence[Array]
    ) -> list[Array]:
        """Return for each of `grids` the (rows, columns) contributions of its patches to `terms`.

        `terms` has a (cells, width) array for each part that the grids pool to.
        """
        pooler = self._create_pooler()
        all_points = []
        all_cells = []
        for grid in grids:
            for points, cells in self._iterate_points(grid, pooler.coder.block_size):
                pooler.add(points, cells)
                all_points.append(points.copy())
                all_cells.append(cells)
        contributions = np.empty(0)
        if all_points:
            contributions = pooler.compute_attribution(
                terms, np.concatenate(all_points), np.concatenate(all_cells)
            )
        by_grid = np.split(contributions, np.cumsum([len(grid) for grid in grids])[:-1])
        return [
            values.reshape(len(grid.y), len(grid.x))
            for values, grid in zip(by_grid, grids, strict=True)
        ]

    def _iterate_grids(
        self, views: Sequence[ImageView], resolution: int
    ) -> Iterator[DescriptorGrid]:
        for view in views:
            yield from self.descriptor.iterate_grids(view, resolution)

    def _pool_grids(self, grids: Iterable[DescriptorGrid]) -> Pooler:
        pooler = self._create_pooler()
        for grid in grids:
            for points, cells in self._iterate_points(grid, pooler.coder.block_size):
                pooler.add(points, cells)
        return pooler

    def _iterate_points(
        self, grid: DescriptorGrid, block_size: int
    ) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of points with their finest cells. A block may overwrite the one before."""
        buffer = aligned_empty((min(block_size, len(grid)), self.descriptor.dimension), np.float32)
        cells = compute_grid_cells(len(grid.y), len(grid.x), self.pooling.levels)
        positions = grid.get_positions() if self.config.projection else np.empty((len(grid), 0))
        for block in make_slices(len(grid), block_size):
            descriptors = buffer[: block.stop - block.start]
            grid.compute_descriptors(np.arange(block.start, block.stop), descriptors)
            yield as_readonly_contiguous(self._project(descriptors, positions[block])), cells[block]

    def _get_device_pooling(self, device: str) -> TensorPooling:
        if device not in self._pooling_by_device:
            projection = None
            if self.config.projection:
                projection = ProjectionParameters(
                    self.parameters["pca_mean"],
                    self.parameters["pca_axes"],
                    self.descriptor.has_unit_length,
                    self.config.projection.position_weight,
                )
            self._pooling_by_device[device] = TensorPooling(
                self._create_pooler,
                self.descriptor.dimension,
                self.pooling.levels,
                projection,
                device,
            )
        return self._pooling_by_device[device]

    @functools.cached_property
    def _create_pooler(self) -> Callable[[], Pooler]:
        return self.pooling.coder.create_pooler_factory(
            self.config.points, self.parameters, self.pooling.levels
        )

    @functools.cached_property
    def _project(self) -> Callable[[Array, Array], Array]:
        return create_projector(self.config, self.parameters)
