"""Helpers that fork the test process while another thread holds a lock."""

import contextlib
import os
import signal
import threading
import traceback

import pytest

CHILD_TIMEOUT = 120


def run_in_child(predicate):
    """Return whether `predicate()` is true in a forked child, which is killed if it deadlocks."""
    if not hasattr(os, "fork"):
        pytest.skip("this platform has no fork")
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    exit_status = 1
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(CHILD_TIMEOUT)
        exit_status = int(not predicate())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_status)


@contextlib.contextmanager
def hold_in_thread(context, timeout=None):
    """Keep another thread inside `context` until the block ends or `timeout` seconds pass."""
    entered = threading.Event()
    finished = threading.Event()

    def hold_context():
        with context:
            entered.set()
            finished.wait(timeout)

    thread = threading.Thread(target=hold_context)
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        finished.set()
        thread.join()
