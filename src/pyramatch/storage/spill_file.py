"""Temporary storage of arrays in an unnamed file, which is deleted however the process ends."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.locks import ForkSafeLock
from pyramatch.errors import HardwareError
from pyramatch.storage.directories import get_cache_directory

SPILL_ADVICE = "set PYRAMATCH_SPILL_DIR to a directory on a larger disk"


def get_spill_directory() -> Path:
    """Return `PYRAMATCH_SPILL_DIR` if it is set, and otherwise the cache directory if writable.

    The system's temporary directory is the last resort, because it is often in memory.
    """
    if configured_directory := os.environ.get("PYRAMATCH_SPILL_DIR"):
        if not (Path(configured_directory).is_dir() and os.access(configured_directory, os.W_OK)):
            raise HardwareError(
                f"PYRAMATCH_SPILL_DIR is {configured_directory}; expected a writable directory"
            )
        return Path(configured_directory)
    if cache_directory := get_cache_directory():
        with contextlib.suppress(OSError):
            cache_directory.mkdir(parents=True, exist_ok=True)
            if os.access(cache_directory, os.W_OK):
                return cache_directory
    return Path(tempfile.gettempdir())


class _EntryLayout(NamedTuple):
    """The byte offset of an entry, and the shape and dtype of each of its consecutive arrays."""

    offset: int
    shapes_and_dtypes: list[tuple[tuple[int, ...], np.dtype[Any]]]


class SpillFile:
    """An append-only, thread-safe sequence on disk whose entries are lists of arrays.

    It takes `size` bytes in `directory` until it is closed.
    """

    def __init__(self) -> None:
        self.directory = get_spill_directory()
        self.size = 0
        self._lock = ForkSafeLock()
        self._file = tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115
        self._layouts: list[_EntryLayout] = []

    def __len__(self) -> int:
        return len(self._layouts)

    def append(self, arrays: Sequence[Array]) -> None:
        """Write `arrays` as one entry, or raise `HardwareError` if the disk is full."""
        with self._lock:
            self._file.seek(self.size)
            try:
                # Not `tofile`, which ignores a short write to a full disk.
                self._file.writelines(array.tobytes() for array in arrays)
                self._file.flush()
            except OSError as error:
                raise HardwareError(
                    f"cannot write more to {self.directory}; {SPILL_ADVICE}"
                ) from error
            shapes_and_dtypes = [(array.shape, array.dtype) for array in arrays]
            self._layouts.append(_EntryLayout(self.size, shapes_and_dtypes))
            self.size += sum(array.nbytes for array in arrays)

    def __getitem__(self, index: int) -> list[Array]:
        layout = self._layouts[index]
        arrays = [np.empty(shape, dtype) for shape, dtype in layout.shapes_and_dtypes]
        with self._lock:
            self._file.seek(layout.offset)
            for array in arrays:
                self._file.readinto(array.data)
        return arrays

    def close(self) -> None:
        """Close the file, which frees its disk space."""
        with contextlib.suppress(OSError):  # Closing retries a failed write.
            self._file.close()
