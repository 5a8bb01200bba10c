"""Progress bars, which appear only on a terminal, and notices that explain a delay."""

import contextlib
import functools
import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from pyramatch._runtime.locks import hold_during_fork

_LOGGER = logging.getLogger("pyramatch.progress")

_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {remaining} left"
_BAR_DELAY_SECONDS = 0.2


def track_progress[Item](items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yield the `total` `items`, and show a bar labeled `description` if they are slow.

    The bar includes the remaining time, and goes to standard error if that is a terminal.
    """
    if total < 2 or not _is_terminal(sys.stderr):
        yield from items
        return
    yield from _import_tqdm()(
        items,
        description,
        total,
        leave=False,
        delay=_BAR_DELAY_SECONDS,
        bar_format=_BAR_FORMAT,
    )


def log_notice(message: str) -> None:
    """Log `message`, which explains a delay that has no measurable progress.

    The level is WARNING, which reaches standard error even if logging is not configured.
    """
    # Standard error can be on a full disk, and a lost notice must not abort the work.
    # A handler that suspends the bars takes their lock after its own, so locking could deadlock.
    with contextlib.suppress(OSError), suspend_progress_bars(sys.stderr, lock=False):
        _LOGGER.warning(message)


@contextlib.contextmanager
def suspend_progress_bars(file: TextIO, *, lock: bool = True) -> Iterator[None]:
    """Clear the progress bars while the block writes to `file`, and then redraw them.

    With `lock`, other threads cannot redraw a bar meanwhile. Nothing happens unless `file` and
    standard error are both terminals.
    """
    if _is_terminal(sys.stderr) and _is_terminal(file):
        with _import_tqdm().external_write_mode(file, nolock=not lock):
            yield
    else:
        yield


@functools.cache
def _import_tqdm() -> Any:
    """Return the `tqdm` class, whose write lock every later fork waits for."""
    import tqdm.std

    hold_during_fork(tqdm.std.TqdmDefaultWriteLock.th_lock)  # type: ignore[attr-defined]
    return tqdm.tqdm


def _is_terminal(file: TextIO | None) -> bool:
    return file is not None and file.isatty()
