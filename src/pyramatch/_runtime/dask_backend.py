"""An ordered, bounded map on a Dask cluster. Dask is imported only if a client is given."""

import contextlib
import ctypes
import functools
import itertools
import os
import platform
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

lazy import dask
lazy from distributed import KilledWorker

from pyramatch._runtime.parallel import TASKS_IN_FLIGHT_PER_THREAD
from pyramatch._runtime.progress import log_notice
from pyramatch._version import __version__
from pyramatch.errors import HardwareError, SettingError

_NO_WORKER_NOTICE = "Waiting for a worker."
# Parameters of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


@contextlib.contextmanager
def connect_client(client: Any, *, worker_timeout: float = 600) -> Iterator[Any]:
    """Yield a validated `distributed.Client`, or None if `client` is None.

    `client` is a client, or the address of a scheduler, to which a connection stays open within the
    block. An empty cluster has `worker_timeout` seconds to get its first worker. The default is
    long enough for a batch system to start one.
    """
    if client is None:
        yield None
        return
    try:
        import distributed
    except ImportError as error:
        raise HardwareError("a cluster needs Dask: pip install 'pyramatch[dask]'") from error
    with contextlib.ExitStack() as stack:
        if isinstance(client, str):
            try:
                client = stack.enter_context(distributed.Client(client, set_as_default=False))
            except (OSError, ValueError) as error:
                raise HardwareError(f"cannot connect to a Dask scheduler at {client}") from error
        if not isinstance(client, distributed.Client):
            raise SettingError(f"client must be a Dask Client or an address, not {client!r}")
        _check_cluster(client, worker_timeout)
        yield client


def map_on_cluster[Item, Result](
    client: Any,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    poll_interval: float = 2,
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, computed by the workers of `client`.

    `function`, with all the state that it references, is sent only once. While a result is
    pending, the cluster is checked for a stall every `poll_interval` seconds.
    """
    map_id = uuid.uuid4().hex
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        # The result of a task can be recomputed. Scattered data would be lost with its workers.
        shared_function = client.submit(_return_value, function, key=f"pyramatch_shared-{map_id}")
    # A generator, so that a task is submitted only when its future is taken.
    futures = (
        client.submit(
            _call_function, shared_function, _OpaqueItem(item), key=(f"pyramatch-{map_id}", index)
        )
        for index, item in enumerate(items)
    )
    logged_notices: set[str] = set()
    try:
        thread_count = max(1, sum(client.nthreads().values()))
        pending = deque(itertools.islice(futures, thread_count * TASKS_IN_FLIGHT_PER_THREAD))
        while pending:
            result = _wait_for_result(pending.popleft(), poll_interval, logged_notices)
            pending.extend(itertools.islice(futures, 1))
            yield result
    except KilledWorker as error:
        raise HardwareError("one task killed several workers; they may lack memory") from error
    except (CancelledError, OSError) as error:
        if client.status == "running" and isinstance(error, OSError):
            raise
        raise HardwareError("the connection to the Dask scheduler was lost") from error


def _wait_for_result(future: Any, poll_interval: float, logged_notices: set[str]) -> Any:
    """Return the result of `future`, or raise its exception.

    Meanwhile, log each cause of a stall that is not yet in `logged_notices`, and add it there.
    """
    while not future.done():
        try:
            # Not `result`, whose timeout would abort the transfer of a finished result.
            future.exception(poll_interval)
        except TimeoutError:
            for notice in _find_stall_causes(future.client):
                if notice not in logged_notices:
                    logged_notices.add(notice)
                    log_notice(notice)
    return future.result()


def _find_stall_causes(client: Any) -> Iterator[str]:
    """Yield a notice for each paused worker of `client`, or one if it has no workers."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    if not workers:
        yield _NO_WORKER_NOTICE
    for address, worker in workers.items():
        if worker["status"] == "paused":
            limit = worker["memory_limit"]
            yield (
                f"Waiting for the Dask worker {address}, which is paused"
                + (f" near its memory limit of {limit / 1e9:.3g} GB" if limit else "")
                + ". If it does not resume, restart it with a higher --memory-limit."
            )


class _OpaqueItem:
    """A wrapper that keeps Dask from searching lists and dicts for its own keys and tasks."""

    def __init__(self, item: Any) -> None:
        self.item = item


def _return_value[Value](value: Value) -> Value:
    return value


def _call_function[Result](function: Callable[[Any], Result], wrapper: _OpaqueItem) -> Result:
    _raise_malloc_thresholds()
    return function(wrapper.item)


@functools.cache
def _raise_malloc_thresholds() -> None:
    """Let glibc reuse freed memory in this worker process.

    Dask makes glibc return freed memory to the system at once, and encoding then takes 1.5 times
    as long. The new thresholds are the maxima to which glibc would otherwise adapt by itself.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**26)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)


def _check_cluster(client: Any, worker_timeout: float) -> None:
    """Raise `HardwareError` unless `client` is open, has a worker, and has this version throughout.

    The first worker can take up to `worker_timeout` seconds to start.
    """

    # A nested function is pickled by value, so it also runs where pyramatch is not installed.
    def get_installed_version() -> str | None:
        import importlib.util

        return (
            __import__("pyramatch").__version__ if importlib.util.find_spec("pyramatch") else None
        )

    if client.status != "running":
        raise HardwareError("the Dask client is closed")
    if not client.nthreads():
        log_notice(_NO_WORKER_NOTICE)
        try:
            client.wait_for_workers(1, worker_timeout)
        except TimeoutError as error:
            raise HardwareError(
                f"the Dask cluster has no workers after {worker_timeout:g} seconds"
            ) from error
    worker_versions = client.run(get_installed_version, on_error="ignore")
    versions = {
        "scheduler": client.run_on_scheduler(get_installed_version),
        **{f"worker {address}": version for address, version in worker_versions.items()},
    }
    for process_name, version in versions.items():
        if version != __version__:
            actual = f"pyramatch {version}" if version else "no pyramatch"
            raise HardwareError(
                f"the Dask {process_name} has {actual}; expected pyramatch {__version__}"
            )
