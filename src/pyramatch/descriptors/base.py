"""The interface of all local descriptors: a regular grid of square patches."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from pyramatch._runtime.arrays import Array


def normalize_position(index: Any, count: Any) -> Any:
    """Return the center of row or column `index` among `count`, scaled to the range -½ to ½.

    The arguments can be arrays or tensors.
    """
    return (index + 0.5) / count - 0.5


class DescriptorGrid(ABC):
    """The patches of one image, indexed in row-major order. Descriptors are computed on demand.

    The image has the size `shape[:2]`. Each patch reads `side` × `side` pixels, and adjacent
    patches are `step` pixels apart.
    """

    #: The centers of the grid's columns and rows, in pixels.
    x: Array
    y: Array
    #: The grayscale image, if the descriptors encode its patterns and are nearly invariant to its
    #: contrast.
    pixels: Array | None = None

    def __init__(self, shape: tuple[int, ...], step: int, side: int) -> None:
        self.shape = shape[:2]
        self.side = side
        self.y, self.x = (
            np.arange(0, length - side + 1, step) + (side - 1) / 2 for length in self.shape
        )

    def __len__(self) -> int:
        return len(self.x) * len(self.y)

    def get_positions(self) -> Array:
        """Return the (n, 2) float32 x and y of all patches, from -½ to ½ across the grid."""
        row_count, column_count = len(self.y), len(self.x)
        positions = np.empty((row_count, column_count, 2), np.float32)
        positions[..., 0] = normalize_position(np.arange(column_count), max(1, column_count))
        positions[..., 1] = normalize_position(np.arange(row_count), max(1, row_count))[:, None]
        return positions.reshape(-1, 2)

    @abstractmethod
    def compute_descriptors(self, patch_indices: Array, out: Array) -> None:
        """Write the descriptors of the (n,) `patch_indices` to the (n, dimension) float32 `out`."""
