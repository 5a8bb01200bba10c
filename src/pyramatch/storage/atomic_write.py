"""Atomic replacement of output files: a temporary file is written and then renamed."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

#: A regular expression for the names of the temporary files, which a killed process leaves behind.
PARTIAL_FILE_PATTERN = r"\.pyramatch-[0-9a-f]{16}\.part"


def check_writable(path: Path, input_paths: Iterable[Path] = ()) -> None:
    """Raise `OSError` if `path` cannot be written, or is the same file as one of `input_paths`."""
    with _open_temporary_sibling(path):
        pass
    if path.exists() and any(
        input_path.exists() and path.samefile(input_path) for input_path in input_paths
    ):
        raise OSError(errno.EEXIST, "cannot write: it is one of the inputs", str(path))


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace the file at `path` with `content`. `durable` is as in `open_atomically`."""
    with open_atomically(path, durable=durable) as file:
        file.write(content)


@contextlib.contextmanager
def open_atomically(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces the file at `path` when the block succeeds.

    If the block fails or the process is killed, an existing file stays intact. A `durable` write is
    slower, and also survives a power failure.
    """
    with _open_temporary_sibling(path) as (file, target_path):
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())
        file.close()
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target_path, file.name)
        Path(file.name).replace(target_path)


@contextlib.contextmanager
def _open_temporary_sibling(path: Path) -> Iterator[tuple[BinaryIO, Path]]:
    """Yield a new file beside the target of `path`, and that target with symbolic links resolved.

    The file is deleted unless the block renames it. An `OSError` is raised again with `path`.
    """
    target_path = Path(os.path.realpath(path))
    # Not `tempfile`, whose files only their owner can read.
    temporary_path = target_path.parent / f".pyramatch-{secrets.token_hex(8)}.part"
    try:
        # The target need not exist, and another process can delete it between the checks.
        with contextlib.suppress(FileNotFoundError):
            _check_replaceable(target_path)
        with temporary_path.open("xb") as file:
            yield file, target_path
    except OSError as error:
        cause = error.strerror if target_path.parent.is_dir() else "its directory does not exist"
        raise OSError(error.errno, f"cannot write: {cause}", str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def _check_replaceable(path: Path) -> None:
    """Raise `OSError` unless `path` is a writable regular file."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        file_type = "directory" if stat.S_ISDIR(status.st_mode) else "special file"
        raise OSError(errno.EINVAL, f"it is a {file_type}")
    # `os.access` is also false for a missing file, so the file must still be the same afterward.
    if not os.access(path, os.W_OK) and path.stat() == status:
        raise OSError(errno.EACCES, "it is read-only")
