"""The checks that model files and reference set files share."""

import contextlib
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyramatch._version import __version__
from pyramatch.errors import ModelFileError

_SIGNATURE_BYTES = 64


class UnsupportedFeatureError(ValueError):
    """A valid file that names a setting, a method or a type that this version does not have."""


def create_version_header(format_version: int) -> dict[str, Any]:
    """Return the first fields of the JSON header of a file in `format_version`."""
    return {"format_version": format_version, "written_by": __version__}


def check_file_signature(path: Path, signature: str, kind: str) -> None:
    """Raise `ModelFileError` unless the first bytes of `path` contain the `kind`'s `signature`."""
    try:
        with path.open("rb") as file:
            start = file.read(_SIGNATURE_BYTES)
    except OSError as error:
        raise ModelFileError(f"cannot read the {kind} {path}: {error.strerror}") from error
    if not start:
        raise ModelFileError(f"{path} is empty")
    if signature.encode() not in start:
        raise ModelFileError(f"{path} is not a pyramatch {kind}")


def check_format_version(path: Path, header: dict[str, Any], max_version: int) -> None:
    """Raise unless the `header` of the file `path` has a format version from 1 to `max_version`."""
    version = header["format_version"]
    if isinstance(version, int) and version > max_version:
        raise ModelFileError(
            f"{path} is in format {version}, from a newer pyramatch than this one "
            f"({__version__}); upgrade pyramatch to open it"
        )
    require(
        version in range(1, max_version + 1),
        f"header field format_version is {reprlib.repr(version)}; expected 1 to {max_version}",
    )


def require(condition: object, message: str) -> None:
    """Raise `ValueError` with `message` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


@contextlib.contextmanager
def report_invalid_contents(path: Path) -> Iterator[None]:
    """Convert the errors that invalid contents of `path` cause into `ModelFileError`."""
    try:
        yield
    except ModelFileError:
        raise
    except UnsupportedFeatureError as error:
        raise ModelFileError(
            f"{path} has {error}, which this pyramatch ({__version__}) does not know; "
            "upgrade pyramatch to open it"
        ) from error
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{path} is damaged: {cause}") from error
