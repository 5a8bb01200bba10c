"""Cached results. A key is the hash of all inputs and of the code, so no entry can be stale."""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.context import get_execution_context
from pyramatch._simd.versions import get_environment_versions
from pyramatch.errors import SettingError
from pyramatch.features.loader import DecodedImageCache
from pyramatch.images.load import ImageSource
from pyramatch.storage.directories import get_cache_directory
from pyramatch.storage.disk_cache import DiskCache

_DEFAULT_GIGABYTES = 5
# Dictionaries and scores are small and slow to compute, so features must not evict them.
_RESULT_FRACTION = 0.1
# These packages only present results, so their code is in no key.
_UNHASHED_PACKAGES = ("cli", "reports")


class CacheEntry(NamedTuple):
    """The cached `arrays` of one key, which are none after a cache miss."""

    arrays: list[Array]
    write: Callable[[list[Array]], None]

    def extend(self, new_arrays: list[Array]) -> None:
        """Append `new_arrays` to `arrays`, and write all of them to the cache."""
        self.arrays.extend(new_arrays)
        self.write(self.arrays)


class CacheNamespace(NamedTuple):
    """One kind of result. Without `disk_cache`, every lookup is a miss."""

    disk_cache: DiskCache | None = None

    def get_entry(self, keys: Iterable[object], images: Sequence[ImageSource]) -> CacheEntry:
        """Return the entry for `keys`, as `compute_hash` takes them, and the files `images`."""
        if (disk_cache := self.disk_cache) is None:
            return CacheEntry([], lambda arrays: None)
        prefix = compute_hash(_hash_code(), get_execution_context().device, *keys)
        key = compute_hash(prefix, *map(_hash_file, images))

        def write(arrays: list[Array]) -> None:
            # A file may have changed since the lookup.
            if key == compute_hash(prefix, *map(_hash_file, images)):
                disk_cache.put(key, arrays)

        return CacheEntry(disk_cache.get(key), write)

    def get_or_compute(
        self,
        keys: Iterable[object],
        images: Sequence[ImageSource],
        compute: Callable[[], list[Array]],
    ) -> list[Array]:
        """Return the arrays cached for `keys` and `images`. After a miss, `compute` gives them."""
        entry = self.get_entry(keys, images)
        if not entry.arrays:
            entry.extend(compute())
        return entry.arrays


class Cache(NamedTuple):
    """The caches of one run."""

    #: Results that depend on one image.
    features: CacheNamespace = CacheNamespace()
    #: Dictionaries and scores, which depend on many images.
    results: CacheNamespace = CacheNamespace()
    #: It is keyed by path, so it is valid only while the files do not change.
    images: DecodedImageCache | None = None

    @staticmethod
    def from_directory(directory: Path, max_bytes: int) -> Cache:
        """Return a cache that keeps at most `max_bytes` in `directory`."""
        result_bytes = int(_RESULT_FRACTION * max_bytes)
        return Cache(
            CacheNamespace(DiskCache(directory / "features", max_bytes - result_bytes)),
            CacheNamespace(DiskCache(directory / "results", result_bytes)),
        )

    def with_image_cache(self) -> Cache:
        """Return a copy with an empty in-memory cache of decoded images."""
        return self._replace(images=DecodedImageCache())

    def __reduce__(self) -> tuple[object, ...]:
        # A worker shares neither the directory nor the memory.
        return Cache, ()


NO_CACHE = Cache()


def open_user_cache() -> Cache:
    """Return the cache in the user's cache directory, with the size in PYRAMATCH_CACHE_GB."""
    size = os.environ.get("PYRAMATCH_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        gigabytes = float(size)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < math.inf:
        raise SettingError(f"PYRAMATCH_CACHE_GB must be a number of gigabytes, not {size!r}")
    directory = get_cache_directory()
    return Cache.from_directory(directory, int(gigabytes * 1e9)) if directory else NO_CACHE


def compute_hash(*keys: object) -> bytes:
    """Return the SHA-256 of `keys`: numeric arrays, or values that their `repr` shows in full."""
    values = [
        (key.dtype.str, key.shape, hashlib.sha256(key.tobytes()).digest())
        if isinstance(key, np.ndarray)
        else key
        for key in keys
    ]
    return hashlib.sha256(repr(values).encode()).digest()


def _hash_file(source: ImageSource) -> bytes | None:
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()
    assert isinstance(source, str | os.PathLike), "only image files are cached"
    try:
        with Path(source).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None  # The decoder will report the cause.


@functools.cache
def _hash_code() -> bytes:
    package = Path(__file__).parents[1]
    paths = sorted(path.relative_to(package) for path in package.rglob("*.py"))
    sources = (package / path for path in paths if path.parts[0] not in _UNHASHED_PACKAGES)
    return compute_hash(get_environment_versions(), *(path.read_bytes() for path in sources))
