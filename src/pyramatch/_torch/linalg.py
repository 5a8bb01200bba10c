"""Batched linear algebra on low-dimensional vectors."""

from collections.abc import Callable

import torch

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.locks import ForkSafeLock
from pyramatch._runtime.torch_device import Tensor, upload

# PyTorch loads its CUDA solvers on the first call, and fails if two threads make that call.
_SOLVER_LOCK = ForkSafeLock()


def make_projection(mean: Array, axes: Array, device: str) -> Callable[[Tensor], Tensor]:
    """Return a function that maps (n, d) samples x to the (n, components) `axes` · (x - `mean`)."""
    device_mean, device_axes = upload(mean, device), upload(axes, device)
    return lambda samples: (samples - device_mean) @ device_axes.T


def solve_batch(matrices: Tensor, right_hand_sides: Tensor) -> Tensor:
    """Return the (n, k) solutions for (n, k, k) `matrices` and (n, k) `right_hand_sides`."""
    with _SOLVER_LOCK:
        return torch.linalg.solve_ex(matrices, right_hand_sides[..., None])[0][..., 0]
