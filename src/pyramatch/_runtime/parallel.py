"""An ordered, bounded map over threads, and the slicing and batching of work.

Results are yielded in the order of the items, so no result depends on the number of threads.
"""

import contextvars
import functools
import math
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral

from pyramatch._runtime.system_limits import get_cpu_count
from pyramatch.errors import SettingError

TASKS_IN_FLIGHT_PER_THREAD = 4


def get_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`.

    As in scikit-learn, None is one thread, -1 is all CPUs, and -2 is all CPUs but one.
    """
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise SettingError(f"the number of jobs must be a nonzero integer, not {n_jobs!r}")
    return int(n_jobs if n_jobs > 0 else max(1, get_cpu_count() + 1 + n_jobs))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None,
    *,
    buffer_size: int | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, computed by `n_jobs` threads.

    At most `buffer_size` results are computed beyond the last one yielded, by default
    `TASKS_IN_FLIGHT_PER_THREAD` for each thread. Each call sees the caller's context variables.
    An exception, or closing the iterator, cancels the calls that have not started.
    """
    thread_count = min(get_thread_count(n_jobs), len(items))
    if thread_count <= 1:
        yield from map(function, items)
        return
    buffer_size = buffer_size or thread_count * TASKS_IN_FLIGHT_PER_THREAD
    tasks = (functools.partial(contextvars.copy_context().run, function, item) for item in items)
    # One executor for each call, because a shared one would have no threads in a forked child.
    # `map` submits one task beyond `buffer_size` while it waits, which must not get its own thread.
    with ThreadPoolExecutor(min(thread_count, buffer_size)) as executor:
        yield from executor.map(operator.call, tasks, buffersize=buffer_size)


def make_slices(count: int, size: int) -> list[slice]:
    """Return consecutive slices of length `size` that cover range(count). The last can be short."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def batch_with_timeout[Item](
    items: Iterable[Item], batch_size: int, timeout: float = math.inf
) -> Iterator[list[Item]]:
    """Yield `items` in lists of `batch_size`, or fewer if a batch takes `timeout` seconds.

    The timeout doubles after every batch.
    """
    batch = []
    deadline = time.monotonic() + timeout
    for item in items:
        batch.append(item)
        if len(batch) == batch_size or time.monotonic() >= deadline:
            yield batch
            batch = []
            timeout *= 2
            deadline = time.monotonic() + timeout
    if batch:
        yield batch


def run_in_slices(
    function: Callable[[slice], object], count: int, n_jobs: int | None, *, min_slice_length: int
) -> None:
    """Call `function` on slices that cover range(count), at most one for each of `n_jobs` threads.

    Fewer threads are used if they would get fewer than `min_slice_length` items each.
    """
    slice_count = max(1, min(get_thread_count(n_jobs), count // max(1, min_slice_length)))
    slice_length = max(1, -(-count // slice_count))
    list(map_in_threads(function, make_slices(count, slice_length), n_jobs))
