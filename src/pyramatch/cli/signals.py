"""The handling of Ctrl-C. Python runs a handler only after compiled code returns, minutes later."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import Any

type _Handler = Callable[..., Any] | int


def terminate_on_sigint() -> contextlib.AbstractContextManager[None]:
    """Return a context in which the operating system ends the process immediately on SIGINT."""
    return _replace_sigint_handler(signal.default_int_handler, signal.SIG_DFL)


def handle_sigint() -> contextlib.AbstractContextManager[None]:
    """Return a context in which SIGINT raises again, so that a partial output file is removed."""
    return _replace_sigint_handler(signal.SIG_DFL, signal.default_int_handler)


@contextlib.contextmanager
def _replace_sigint_handler(expected: _Handler, replacement: _Handler) -> Iterator[None]:
    """Install `replacement` during the block if the current handler is `expected`."""
    # A shell makes its background jobs ignore the signal, and that must not change.
    if signal.getsignal(signal.SIGINT) != expected:
        yield
        return
    signal.signal(signal.SIGINT, replacement)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, expected)
