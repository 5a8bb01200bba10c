"""A temporary limit of one thread for BLAS."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

from pyramatch._runtime.locks import hold_during_fork

# The limit is process-wide, so two overlapping threads would restore each other's value.
_LOCK = hold_during_fork(threading.RLock())


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on the calling thread within the block.

    This is for short linear algebra, after which idle BLAS threads would spin and occupy cores.
    """
    with _LOCK, _get_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _get_controller(is_scipy_loaded: bool) -> ThreadpoolController:
    """Return a controller of the loaded BLAS libraries, cached by `is_scipy_loaded`.

    A controller sees only the libraries that were loaded before it, and SciPy bundles its own BLAS.
    """
    return ThreadpoolController()
