"""The decorators that compile functions with Numba, and the notice that a run is compiling."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite.binding import ffi
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

import pyramatch._simd.target  # noqa: F401 (makes it a dependency of every compiled function)
from pyramatch._runtime.locks import hold_during_fork
from pyramatch._runtime.progress import log_notice
from pyramatch._simd.compilation_cache import CompilationCache

_DEFAULT_OPTIONS = {
    # The functions are serial and release the GIL. prange is unsafe after a fork or in two threads.
    "nogil": True,
    # They allocate nothing, so they need no atomic reference count on every array.
    "_nrt": False,
    "error_model": "numpy",
    # Sums may be reordered so that they vectorize, while NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
}


# A child that is forked during another thread's compilation could never compile or load a function.
hold_during_fork(global_compiler_lock._lock)
hold_during_fork(ffi.lib._lock._lock)


def jit[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile `function` on first use, and cache the machine code on disk if possible.

    `options` for `numba.njit` override the defaults.
    """
    dispatcher = numba.njit(**_DEFAULT_OPTIONS | options)(function)
    try:
        dispatcher._cache = CompilationCache(function, _NOTICE.report_write_failure)
    except RuntimeError:  # No cache directory is writable.
        _NOTICE.cache_hint = "Every run will, until NUMBA_CACHE_DIR names a writable directory."
    return cast(Function, dispatcher)


def jit_strict[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` like `jit`, but without fast math, so all processors round alike."""
    return jit(function, fastmath=False)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` inline into its callers, which must be compiled functions."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options, **_DEFAULT_OPTIONS)(function))


def jit_by_class(implementations: dict[type, Callable[..., None]]) -> Callable[..., None]:
    """Return an inlined function that dispatches on the class of its first argument, a named tuple.

    `implementations` has the uncompiled function for each class. One is selected at compile time.
    """

    def dispatch(*arguments: Any) -> None:
        """Do nothing. In compiled callers, Numba substitutes the implementation."""

    def select_implementation(first: Any, *others: Any) -> Callable[..., None]:
        implementation = jit_inline(implementations[first.instance_class])
        return lambda first, *others: implementation(first, *others)

    options = {"forceinline": True, **_DEFAULT_OPTIONS}
    overload(dispatch, jit_options=options, strict=False)(select_implementation)
    return dispatch


class _CompilationNotice(event.Listener):
    """A listener that logs the first compilation in this package and the first failure to cache."""

    cache_hint = "Later runs reuse the result."
    has_reported = False
    has_reported_write_failure = False

    def on_start(self, compilation: Any) -> None:
        if not self.has_reported and compilation.data["dispatcher"].__module__.startswith(
            "pyramatch."
        ):
            self.has_reported = True
            log_notice(f"Compiling for this processor. {self.cache_hint}")

    def on_end(self, compilation: Any) -> None:
        pass

    def report_write_failure(self, directory: str, error: OSError) -> None:
        """Log, once, that `error` prevented saving compiled code in `directory`."""
        if not self.has_reported_write_failure:
            self.has_reported_write_failure = True
            log_notice(
                f"Cannot save compiled code in {directory}: {error.strerror}. The next run "
                "compiles again, unless NUMBA_CACHE_DIR names a writable directory."
            )


_NOTICE = _CompilationNotice()
event.register("numba:compile", _NOTICE)
