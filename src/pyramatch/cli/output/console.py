"""Lines, tables and diagnostics. Text from the user's files never controls the terminal."""

import contextlib
import logging
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import TextIO, override

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.segment import Segment, Segments
lazy from rich.table import Table

from pyramatch._runtime.progress import suspend_progress_bars

COLUMN_GAP = 2

_LOGGER = logging.getLogger("pyramatch")
_NULL_HANDLER = logging.NullHandler()


def escape_control_characters(value: object) -> str:
    """Return `value` as one line of text, with an escape sequence for each control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], str(value))


def print_line(line: str, file: TextIO | None) -> None:
    """Print `line` verbatim to `file` and flush it, without corrupting a progress bar."""
    # Python sets a closed standard stream to None, for which `print` would use standard output.
    if file is not None:
        with suspend_progress_bars(file):
            print(line, file=file, flush=True)


def print_text(text: str, file: TextIO | None) -> None:
    """Print `text` to `file` as one line, with its control characters escaped."""
    print_line(escape_control_characters(text), file)


def print_diagnostic(severity: str, message: object) -> None:
    """Print `message` on standard error after its `severity`, "error" or "warning"."""
    print_text(f"{severity}: {message}", sys.stderr)


def print_screening_counts(unreadable_count: int, conflict_count: int) -> None:
    """Print the nonzero counts of unreadable images and label conflicts, which warnings named."""
    if unreadable_count:
        print(f"Skipped {unreadable_count} unreadable image(s).")
    if conflict_count:
        print(f"{conflict_count} image(s) have duplicates with different labels.")


def print_table(rows: Iterable[Iterable[object]]) -> None:
    """Print `rows` of equal length in left-aligned columns. No cell is wrapped or truncated."""
    table = Table.grid(padding=(0, COLUMN_GAP))
    columns = []
    for values in zip(*rows, strict=True):
        cells = list(map(escape_control_characters, values))
        table.add_column(width=max(map(cell_len, cells)))
        # Rich does not interpret a segment. One for each column is much faster than one per cell.
        columns.append(Segments([Segment("\n".join(cells))]))
    table.add_row(*columns)
    console = Console()
    for line in console.render_lines(table, console.options.update_width(sys.maxsize), pad=False):
        print("".join(segment.text for segment in line).rstrip())


class _DiagnosticHandler(logging.Handler):
    """Prints each record on standard error: progress notices as they are, others with a level."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        # Standard error can be on a full disk, and a lost message must not abort the work.
        with contextlib.suppress(OSError):
            if record.name == "pyramatch.progress":
                print_text(record.getMessage(), sys.stderr)
            else:
                print_diagnostic(record.levelname.lower(), record.getMessage())


@contextlib.contextmanager
def report_warnings() -> Iterator[None]:
    """Print Python's warnings and this package's log records on standard error during the block."""
    # Suppress other libraries' records until the process ends. A decoder's record omits the path.
    logging.getLogger().addHandler(_NULL_HANDLER)
    handler = _DiagnosticHandler()
    _LOGGER.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _LOGGER.warning("%s", message)
            yield
    finally:
        _LOGGER.removeHandler(handler)
