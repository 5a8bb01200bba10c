"""Computes a kernel matrix in tiles, on threads or on a cluster."""

from collections.abc import Callable, Iterator

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.context import map_distributed
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch._runtime.progress import track_progress

#: The rows and the columns of a submatrix.
type Tile = tuple[slice, slice]


def compute_tiled_matrix(
    shape: tuple[int, int],
    tile_shape: tuple[int, int],
    compute_tile: Callable[[Tile], Array],
    n_jobs: int | None,
    *,
    symmetric: bool,
    distributed: bool = False,
) -> Array:
    """Return the float64 matrix of `shape` whose submatrix at each tile is `compute_tile(tile)`.

    `tile_shape` must have at least as many rows as columns. If `symmetric` is set, only the lower
    triangle is computed. If `distributed` is set, the tiles are computed on the cluster of the
    execution context, if it has one, so `compute_tile` must be picklable.
    """
    matrix = np.empty(shape)
    row_count, column_count = shape
    tile_height, tile_width = tile_shape

    def write_tile(tile: Tile, values: Array) -> None:
        rows, columns = tile
        matrix[rows, columns] = values
        if symmetric:
            matrix[columns, rows] = values.T
            if rows.start == columns.start:
                # K(x, y) and K(y, x) may round differently, so one triangle is mirrored.
                square = values[: values.shape[1]]
                matrix[columns, columns] = np.tril(square) + np.tril(square, -1).T

    tiles = [
        (slice(start, min(start + tile_height, row_count)), columns)
        for columns in make_slices(column_count, tile_width)
        for start in range(columns.start if symmetric else 0, row_count, tile_height)
    ]
    writes: Iterator[None]
    if distributed:
        writes = map(write_tile, tiles, map_distributed(compute_tile, tiles, n_jobs), strict=True)
    else:
        writes = map_in_threads(lambda tile: write_tile(tile, compute_tile(tile)), tiles, n_jobs)
    list(track_progress(writes, len(tiles), "Computing kernel"))
    return matrix
