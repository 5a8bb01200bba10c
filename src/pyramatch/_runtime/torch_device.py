"""Selection of a PyTorch device, limits on its use, and transfers to and from it."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
lazy import torch

from pyramatch._runtime.arrays import Array
from pyramatch.errors import HardwareError, SettingError

#: A `torch.Tensor`, which cannot be named without importing PyTorch.
type Tensor = Any

# One batch can upload while another computes. A third would only take more device memory.
_SLOT_COUNT = 2
# By process id, because a forked child must not inherit the slots that other threads hold.
_slots_by_process: dict[int, threading.Semaphore] = {}
# With this ratio, the batches in all slots together take about a fifth of the GPU's memory.
_GPU_BYTES_PER_MATRIX_ELEMENT = 128
_MAX_CPU_MATRIX_SIZE = 2**26


def resolve_torch_device(name: str) -> str | None:
    """Return the PyTorch device for the user's device `name`, or None for the compiled functions.

    `name` is cpu, cuda, cuda:N or torch-cpu. Raises `HardwareError` if the device is unavailable.
    """
    if name == "cpu":
        return None
    if not re.fullmatch(r"cuda(:(0|[1-9]\d*))?|torch-cpu", str(name)):
        raise SettingError(f"the device must be cpu, cuda, cuda:N or torch-cpu, not {name!r}")
    try:
        import torch
    except ImportError as error:
        raise HardwareError(
            f"the device {name} needs PyTorch: pip install 'pyramatch[gpu]'"
        ) from error
    if name == "torch-cpu":
        return "cpu"
    gpu_index = int(name.partition(":")[2] or 0)
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if gpu_index >= gpu_count:
        cause = (
            f"PyTorch finds {gpu_count} GPU(s)"
            if torch.backends.cuda.is_built()
            else "this PyTorch was built without CUDA"
        )
        raise HardwareError(f"the device {name} is not available: {cause}")
    return str(name)


@contextlib.contextmanager
def acquire_device_slot() -> Iterator[None]:
    """Run the block, one batch's work on a device, in one of `_SLOT_COUNT` slots without autograd.

    Raises `HardwareError` if the block runs out of device memory.
    """
    slots = _slots_by_process.setdefault(os.getpid(), threading.Semaphore(_SLOT_COUNT))
    with slots, torch.no_grad():
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise HardwareError("the GPU is out of memory; free some, or use the CPU") from error


def get_max_matrix_size(device: str) -> int:
    """Return the maximum number of elements in one temporary matrix on `device`.

    Larger matrices need fewer operations, each of which has a launch overhead.
    """
    if device == "cpu":
        return _MAX_CPU_MATRIX_SIZE
    gpu_bytes = int(torch.cuda.get_device_properties(device).total_memory)
    return gpu_bytes // _GPU_BYTES_PER_MATRIX_ELEMENT


def upload(array: Array, device: Any) -> Tensor:
    """Return a copy of `array` on `device`. uint16, which few operations support, becomes int32."""
    dtype = np.int32 if array.dtype == np.uint16 else None
    return torch.tensor(np.ascontiguousarray(array, dtype), device=device)


def to_host(values: Array | Tensor) -> Array:
    """Return `values`, an array or a tensor on any device, as a NumPy array."""
    array: Array = values if isinstance(values, np.ndarray) else values.cpu().numpy()
    return array
