"""The disk cache of compiled functions. A damaged, stale or unwritable entry is a cache miss.

Numba's own cache loads machine code without verifying it, raises on I/O errors, and checks only the
function's own file for changes.
"""

import functools
import hashlib
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Parsing the syntax trees instead would slow every start. A test compares the two.
# A doctest's import is skipped, because it would make the entire package a dependency.
_IMPORT_PATTERN = re.compile(
    rb"(?:from(?<!>>> from)|import(?<!>>> import)) pyramatch\b([.\w]*)(?= import|\s*$|\s+#| as )",
    re.M,
)
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class CompilationCache(FunctionCache):  # type: ignore[misc]
    """The cached machine code of `function`. Raises `RuntimeError` if no directory is writable.

    `on_write_failure` is called with the cache directory and the error of each failed write.
    """

    def __init__(
        self, function: Callable[..., Any], on_write_failure: Callable[[str, OSError], None]
    ) -> None:
        super().__init__(function)
        self._on_write_failure = on_write_failure
        source_stamp = (
            self._impl.locator.get_source_stamp(),
            _hash_dependencies(Path(function.__code__.co_filename)),
        )
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, source_stamp
        )

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Save `compile_result` under `signature`, if the cache directory accepts it."""
        try:
            super().save_overload(signature, compile_result)
        except OSError as error:
            self._on_write_failure(self.cache_path, error)


class _VerifiedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Numba's index and data files, each with a checksum of its name, content and sources."""

    def save(self, key: Any, data: Any) -> None:
        # Concurrent processes can give one data file to two keys, so the file records its key.
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> Any:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: Any) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        try:
            content = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        return pickle.loads(payload) if checksum == self._compute_checksum(name, payload) else None

    def _save_data(self, name: str, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._compute_checksum(name, payload) + payload)

    def _compute_checksum(self, name: str, payload: bytes) -> bytes:
        context = repr((name, numba.__version__, self._source_stamp))
        return hashlib.sha256(context.encode() + payload).digest()


def find_dependencies(path: Path) -> set[Path]:
    """Return `path` and the package's source files that it imports, directly or indirectly."""
    dependencies = {path}
    pending_paths = [path]
    while pending_paths:
        _, imported_paths = _scan_source(pending_paths.pop())
        pending_paths += imported_paths - dependencies
        dependencies |= imported_paths
    return dependencies


@functools.cache
def _hash_dependencies(path: Path) -> bytes:
    """Return a hash of every file whose functions or constants the code in `path` can inline."""
    source_hashes = sorted(_scan_source(dependency)[0] for dependency in find_dependencies(path))
    return hashlib.sha256(b"".join(source_hashes)).digest()


@functools.cache
def _scan_source(path: Path) -> tuple[bytes, set[Path]]:
    """Return the hash of the file at `path`, and the package's source files that it imports."""
    # A frozen or zipped application has no source files. Numba's own stamp covers it.
    source = path.read_bytes() if path.is_file() else b""
    imported_paths: set[Path] = set()
    for module_name in _IMPORT_PATTERN.findall(source):
        stem = _PACKAGE_DIRECTORY.joinpath(*module_name.decode().split("."))
        # `from package import name` can import any of the package's modules.
        imported_paths.update(stem.rglob("*.py") if stem.is_dir() else [stem.with_suffix(".py")])
    return hashlib.sha256(source).digest(), imported_paths
