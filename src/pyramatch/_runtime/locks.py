"""Locks that a forked child process can acquire, whichever thread held them in the parent.

Only the forking thread exists in the child, so nothing there would release another thread's lock.
That includes the module locks of Python's import system, which a lazy import takes at any time.
"""

import _imp
import importlib
import os
import sys
import threading
import time
from _thread import RLock
from types import FrameType

# In seconds. The timeout ends the wait for an import that itself waits for the forking thread.
_IMPORT_TIMEOUT = 60
_IMPORT_POLL_INTERVAL = 0.005

_fork_depth = 0
_process_wide_locks: list[RLock] = []
# The locks that the forking thread holds, by its identifier. Threads can fork concurrently.
_acquired_locks: dict[int, list[RLock]] = {}


class ForkSafeLock:
    """A non-reentrant lock, used as a context manager, that is unlocked in a forked child.

    The child can see a partial update of the protected state. If that state must be consistent,
    use `hold_during_fork`.
    """

    def __init__(self) -> None:
        self._locks_by_fork_depth: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        lock = self._locks_by_fork_depth.setdefault(_fork_depth, threading.Lock())
        lock.acquire()
        self._acquired_lock = lock

    def __exit__(self, *exception_info: object) -> None:
        self._acquired_lock.release()


def hold_during_fork(lock: RLock) -> RLock:
    """Make every fork wait for the process-wide `lock`, a `threading.RLock`, and return `lock`.

    The child then inherits the protected state between two critical sections.
    """
    _process_wide_locks.append(lock)
    return lock


def _acquire_process_wide_locks() -> None:
    # Block only while holding no lock, because other threads nest these in an unknown order.
    contended_lock = None
    while True:
        acquired_locks = _acquired_locks[threading.get_ident()] = []
        if contended_lock:
            contended_lock.acquire()
            acquired_locks.append(contended_lock)
        for contended_lock in _process_wide_locks:
            if not contended_lock.acquire(blocking=False):
                break
            acquired_locks.append(contended_lock)
        else:
            return
        _release_process_wide_locks()


def _release_process_wide_locks() -> None:
    for lock in _acquired_locks.pop(threading.get_ident(), []):
        lock.release()


def _is_importing_for_package(frame: FrameType | None) -> bool:
    """Return whether the stack of `frame` imports a module of this package, or one for it."""
    is_inside_import = False
    while frame:
        module_name = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            is_inside_import = True
            module_name = str(frame.f_locals.get("name"))
        if is_inside_import and module_name.partition(".")[0] == "pyramatch":
            return True
        frame = frame.f_back
    return False


def _acquire_locks_before_fork() -> None:
    deadline = time.monotonic() + _IMPORT_TIMEOUT
    while True:
        _acquire_process_wide_locks()
        # No import can start while this lock is held.
        _imp.acquire_lock()
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        if time.monotonic() > deadline or not any(map(_is_importing_for_package, frames.values())):
            return
        _release_locks_after_fork()
        time.sleep(_IMPORT_POLL_INTERVAL)


def _release_locks_after_fork() -> None:
    _imp.release_lock()
    _release_process_wide_locks()


def _reset_locks_in_child() -> None:
    global _fork_depth
    _fork_depth += 1
    _release_locks_after_fork()


if hasattr(os, "register_at_fork"):
    # These modules acquire locks before a fork, which the threads that we wait for can need.
    # Handlers run in reverse order of registration, so theirs must be registered first.
    importlib.import_module("logging")
    importlib.import_module("concurrent.futures.thread")
    os.register_at_fork(
        before=_acquire_locks_before_fork,
        after_in_parent=_release_locks_after_fork,
        after_in_child=_reset_locks_in_child,
    )
