"""Listing of the image files and the label files in directory trees."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pyramatch.errors import DataError
from pyramatch.images.decode import SIGNATURE_BYTES, UNSUPPORTED_SUFFIXES, find_decoder

#: Includes the unsupported formats, so that such a file is reported instead of ignored.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif", ".heic", ".heif", *UNSUPPORTED_SUFFIXES),
)
_IMAGE_EXTENSIONS = frozenset(suffix[1:] for suffix in IMAGE_SUFFIXES)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
# These are not opened: there can be a sidecar file for every image, and a .thm is a preview.
_NON_IMAGE_SUFFIXES = (".txt", ".xml", ".json", ".csv", ".xmp", ".thm")
_IGNORED_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"}


class FileListing(NamedTuple):
    """The files below a directory, as sorted relative POSIX paths."""

    images: list[str]
    other_files: list[str]


def has_image_suffix(name: str) -> bool:
    """Return whether `name` ends in one of `IMAGE_SUFFIXES`, ignoring case."""
    _, dot, extension = name.rpartition(".")
    return bool(dot) and extension.lower() in _IMAGE_EXTENSIONS


def get_stem(path: str) -> str:
    """Return the file name of the POSIX `path` without its suffix."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def list_files(root: Path, *, skip_unreadable: bool = False) -> FileListing:
    """List the files below `root`. An unreadable directory raises, unless `skip_unreadable`."""
    listing = FileListing([], [])
    for path, entry in _walk(root):
        if not isinstance(entry, OSError):
            (listing.images if _is_image(entry) else listing.other_files).append(path)
        elif not skip_unreadable:
            raise entry
    return listing


def find_images(directory: Path) -> Iterator[Path]:
    """Yield the image files below `directory` in sorted order.

    An unreadable directory is yielded itself, so that reading it reports the cause.
    """
    for path, entry in _walk(directory):
        if isinstance(entry, OSError) or _is_image(entry):
            yield directory / path


def iterate_images(paths: Sequence[Path]) -> Iterator[Path]:
    """Return an iterator over the files in `paths` and the images below its directories."""
    for path in paths:
        if path.is_dir() and not any(find_images(path)):
            raise DataError(f"{path} has no images")
    return (image for path in paths for image in (find_images(path) if path.is_dir() else [path]))


def list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the sorted entries of `directory`, without hidden and system files."""
    with os.scandir(directory) as entries:
        visible_entries = [
            entry for entry in entries if entry.name[0] != "." and entry.name not in _IGNORED_NAMES
        ]
    return sorted(visible_entries, key=lambda entry: entry.name)


def is_directory(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a directory or a link to one. A cyclic link is neither."""
    try:
        return entry.is_dir()
    except OSError:
        return False


def _walk(
    directory: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str] | OSError]]:
    """Yield each file's relative path and entry. Links are followed, except to `ancestors`."""
    resolved = directory.resolve()
    if resolved in ancestors:
        return
    try:
        entries = list_entries(directory)
    except OSError as error:
        yield prefix, error
        return
    ancestors = (*(ancestors or resolved.parents), resolved)
    for entry in entries:
        if is_directory(entry):
            yield from _walk(directory / entry.name, f"{prefix}{entry.name}/", ancestors)
        else:
            yield prefix + entry.name, entry


def _is_image(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` has the suffix of an image, or else its signature."""
    if has_image_suffix(entry.name):
        return True
    with contextlib.suppress(OSError):
        if not entry.name.lower().endswith(_NON_IMAGE_SUFFIXES) and entry.is_file():
            with Path(entry).open("rb") as file:
                return find_decoder(file.read(SIGNATURE_BYTES)) is not None
    return False
