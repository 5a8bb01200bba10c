"""A forked child can acquire every lock that another thread of its parent held."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_info

from pyramatch._runtime import progress
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._runtime.locks import ForkSafeLock, hold_during_fork
from pyramatch._simd.jit import jit_inline
from pyramatch.storage.disk_cache import DiskCache
from pyramatch.storage.spill_file import SpillFile
from tests.forks import hold_in_thread, run_in_child

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def enter_context(context):
    with context:
        return True


def test_lock_excludes_other_threads():
    lock = ForkSafeLock()
    thread = threading.Thread(target=enter_context, args=[lock])
    with lock:
        thread.start()
        thread.join(0.05)
        assert thread.is_alive()
    thread.join()


def test_lock_is_unlocked_in_child_and_grandchild():
    lock = ForkSafeLock()

    def fork_while_locked():
        with hold_in_thread(lock):
            return run_in_child(lambda: enter_context(lock))

    with hold_in_thread(lock):
        assert run_in_child(fork_while_locked)


def test_forking_thread_can_release_its_own_locks_in_child():
    locks = [ForkSafeLock(), hold_during_fork(threading.RLock())]
    with contextlib.ExitStack() as stack:
        for lock in locks:
            stack.enter_context(lock)

        def release_and_reacquire():
            stack.close()
            return all(map(enter_context, locks))

        assert run_in_child(release_and_reacquire)


def test_disk_cache_is_usable_in_child(tmp_path):
    cache = DiskCache(tmp_path, 10**6)

    def write_entry():
        cache.put(bytes(32), [np.arange(3)])
        return True

    with hold_in_thread(cache._lock):
        assert run_in_child(write_entry)
    assert cache.get(bytes(32))[0].tolist() == [0, 1, 2]


def test_spill_file_is_usable_in_child():
    with contextlib.closing(SpillFile()) as spill:
        spill.append([np.arange(3)])
        with hold_in_thread(spill._lock):
            assert run_in_child(lambda: spill[0][0].tolist() == [0, 1, 2])


@pytest.mark.parametrize("lock", [global_compiler_lock, ffi.lib._lock], ids=["numba", "llvm"])
def test_child_compiles_after_fork_during_compilation(lock):
    def compile_function():
        jit_inline(lambda x: x + 1).compile("(int64,)")
        return True

    with hold_in_thread(lock, timeout=0.2):
        assert run_in_child(compile_function)


def test_child_inherits_original_blas_thread_counts():
    expected = threadpool_info()
    with hold_in_thread(limit_blas_threads(), timeout=0.2):
        assert run_in_child(
            lambda: threadpool_info() == expected and enter_context(limit_blas_threads())
        )


def test_child_can_draw_progress_bars():
    lock = progress._import_tqdm().get_lock()
    with hold_in_thread(lock, timeout=0.2):
        assert run_in_child(lambda: enter_context(lock))


@pytest.mark.parametrize("order", [1, -1])
def test_fork_does_not_deadlock_with_nested_locks(order):
    outer, inner = [hold_during_fork(threading.RLock()) for _ in range(2)][::order]

    @contextlib.contextmanager
    def acquire_inner_on_exit():
        with outer:
            yield
            enter_context(inner)

    def fork_during_nesting():
        with hold_in_thread(acquire_inner_on_exit(), timeout=0.2):
            return run_in_child(lambda: enter_context(outer) and enter_context(inner))

    assert run_in_child(fork_during_nesting)


def test_fork_waits_for_lazy_import_in_another_thread(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(0.3)\nVALUE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "pyramatch.probe"}
    exec("lazy import slow_module\ndef get_value(): return slow_module.VALUE", namespace)
    thread = threading.Thread(target=namespace["get_value"])
    thread.start()
    while "slow_module" not in sys.modules:
        time.sleep(0.001)
    assert run_in_child(namespace["get_value"])
    thread.join()
    del sys.modules["slow_module"]


def test_fork_during_first_use_in_another_thread():
    """The thread imports Numba and `logging`, whose fork handler holds a lock that it needs."""
    script = """if True:
        import os, signal, sys, threading, time
        import pyramatch
        signal.alarm(120)
        def compute_kernel():
            assert pyramatch.intersection_kernel([[1, 5]], [[3, 2]]) == 3
        threading.Thread(target=compute_kernel).start()
        while "numba" not in sys.modules:
            time.sleep(0.001)
        if pid := os.fork():
            sys.exit(os.waitpid(pid, 0)[1] != 0)
        signal.alarm(120)
        compute_kernel()"""
    if not hasattr(os, "fork"):
        pytest.skip("this platform has no fork")
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
