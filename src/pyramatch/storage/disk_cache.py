"""A size-limited cache of arrays on disk, which evicts the least recently used entries.

An entry is one file, written atomically and with a checksum. Processes can therefore share the
directory without locks, and a damaged entry is only a cache miss.
"""

import contextlib
import os
import re
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.locks import ForkSafeLock
from pyramatch.storage.atomic_write import PARTIAL_FILE_PATTERN, write_atomically

# No other file is ever deleted, whichever directory the cache is given.
_CACHE_FILE_PATTERN = re.compile(rf"[0-9a-f]{{64}}\.arrays|{PARTIAL_FILE_PATTERN}")
# Listing the directory is slow, so each eviction frees this fraction of the size limit.
_EVICTION_FRACTION = 0.1
_CHECKSUM_BYTES = 4


class DiskCache:
    """Lists of arrays by 32-byte key, in files in `directory` that total at most `max_bytes`."""

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.directory = directory
        self.max_bytes = max_bytes
        # What can be written before the next eviction.
        self._free_bytes = 0
        self._lock = ForkSafeLock()
        self._has_write_failed = False

    def get(self, key: bytes) -> list[Array]:
        """Return the arrays stored under `key`, or an empty list on a cache miss."""
        path = self._get_entry_path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return []
        payload = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != _compute_checksum(key, payload):
            return []
        # The modification time records the last use.
        with contextlib.suppress(OSError):
            os.utime(path)
        arrays_by_name = safetensors.numpy.load(payload)
        return [arrays_by_name[str(index)] for index in range(len(arrays_by_name))]

    def put(self, key: bytes, arrays: Sequence[Array]) -> None:
        """Store `arrays` under `key`, unless they alone exceed `max_bytes`.

        The first failed write gives a warning and disables all later ones.
        """
        payload = safetensors.numpy.save(
            {str(index): np.ascontiguousarray(array) for index, array in enumerate(arrays)}
        )
        content = _compute_checksum(key, payload) + payload
        if self._has_write_failed or len(content) > self.max_bytes:
            return
        try:
            self._reserve_space(len(content))
            write_atomically(self._get_entry_path(key), content, durable=False)
        except OSError as error:
            with self._lock:
                is_first_failure = not self._has_write_failed
                self._has_write_failed = True
            if is_first_failure:
                message = f"nothing more is cached in {self.directory}: {error.strerror}"
                warnings.warn(message, stacklevel=1)

    def _get_entry_path(self, key: bytes) -> Path:
        return self.directory / f"{key.hex()}.arrays"

    def _reserve_space(self, byte_count: int) -> None:
        """Account for a new file of `byte_count` bytes, and evict entries if it would not fit."""
        with self._lock:
            if byte_count > self._free_bytes:
                self._free_bytes = max(byte_count, int(_EVICTION_FRACTION * self.max_bytes))
                # Features reveal much about their images, which may be private.
                self.directory.mkdir(0o700, parents=True, exist_ok=True)
                self._evict_entries(self.max_bytes - self._free_bytes)
            self._free_bytes -= byte_count

    def _evict_entries(self, max_remaining_bytes: int) -> None:
        """Delete the least recently used files until at most `max_remaining_bytes` remain."""
        files = []
        for entry in os.scandir(self.directory):
            # Another process may be evicting too.
            with contextlib.suppress(FileNotFoundError):
                if _CACHE_FILE_PATTERN.fullmatch(entry.name):
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.name))
        total_bytes = 0
        for _, byte_count, name in sorted(files, reverse=True):
            total_bytes += byte_count
            if total_bytes > max_remaining_bytes:
                (self.directory / name).unlink(missing_ok=True)


def _compute_checksum(key: bytes, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES)
