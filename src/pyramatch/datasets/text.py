"""Decodes the text of label files."""

import json
import re
from pathlib import Path

from pyramatch.datasets.options import format_option
from pyramatch.errors import DataError

MAX_LABEL_FILE_BYTES = 200_000_000
ENCODING_ADVICE = f'save it as "CSV UTF-8", or pass {format_option("encoding")}, such as cp1252'
_ESCAPED_BYTE = re.compile(r"[\udc80-\udcff]")


def check_file_size(path: Path, byte_count: int) -> None:
    """Raise if `byte_count`, the size of the contents of `path`, exceeds the limit."""
    if byte_count > MAX_LABEL_FILE_BYTES:
        raise DataError(
            f"{path} contains {byte_count:,} bytes; "
            f"the limit for a label file is {MAX_LABEL_FILE_BYTES:,}"
        )


def read_text(path: Path, encoding: str | None) -> str:
    """Return the text of `path` in `encoding`, which defaults to UTF-8, UTF-16 or UTF-32.

    Undecodable bytes become surrogates, so that they matter only in a cell that is used.
    """
    check_file_size(path, path.stat().st_size)
    content = path.read_bytes()
    try:
        text = content.decode(encoding or json.detect_encoding(content), "surrogateescape")
    except UnicodeError as error:
        raise DataError(f"{path} cannot be decoded: {error}; {ENCODING_ADVICE}") from None
    # Concatenated files have byte-order marks in the middle too.
    return text.replace("\ufeff", "")


def escape_surrogates(text: str) -> str:
    """Return `text` as valid Unicode, with escapes for the undecodable bytes of a file name."""
    return text.encode(errors="backslashreplace").decode()


def is_undecodable(text: str) -> bool:
    """Return whether `text` contains bytes that `read_text` could not decode."""
    return not text.isascii() and _ESCAPED_BYTE.search(text) is not None


def check_decoded(text: str, location: str) -> None:
    """Raise if `text`, which is at `location` in a label file, contains undecodable bytes."""
    if is_undecodable(text):
        shown = _ESCAPED_BYTE.sub("\ufffd", text[:80])
        raise DataError(f"{location}: {shown!r} has bytes in another encoding; {ENCODING_ADVICE}")
