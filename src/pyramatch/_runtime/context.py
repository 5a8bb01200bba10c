"""The execution context: the Dask cluster and the PyTorch device that a run uses, if any.

It applies to an entire run and changes results by rounding at most, so it is a context variable
and not an argument or a setting.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from pyramatch._runtime.dask_backend import connect_client, map_on_cluster
from pyramatch._runtime.parallel import map_in_threads
from pyramatch._runtime.torch_device import resolve_torch_device


class ExecutionContext(NamedTuple):
    """The resources that a run uses in addition to local threads."""

    #: A `distributed.Client`, or None for no cluster.
    client: Any = None
    #: The name of a PyTorch device, or None for the compiled functions.
    device: str | None = None
    #: With fewer rows or columns, a Gram matrix is computed locally, to save the transfer.
    min_remote_gram_rows: int = 300
    #: The side of a tile of a Gram matrix on a worker, and on the device.
    worker_tile_size: int = 576
    device_tile_size: int = 4096


_EXECUTION_CONTEXT = ContextVar("execution_context", default=ExecutionContext())  # noqa: B039


def get_execution_context() -> ExecutionContext:
    """Return the context of the innermost `use_execution_context` block, or the default one."""
    return _EXECUTION_CONTEXT.get()


@contextlib.contextmanager
def use_execution_context(client: Any, device: str, **sizes: int) -> Iterator[None]:
    """Run the work of the block on `client` and `device`.

    `client` is as in `connect_client`, and `device` as in `resolve_torch_device`. `sizes` are
    the other fields of `ExecutionContext`, which otherwise keep their current values.
    """
    torch_device = resolve_torch_device(device)
    with connect_client(client) as connected_client:
        fields = {"client": connected_client, "device": torch_device, **sizes}
        with _EXECUTION_CONTEXT.set(get_execution_context()._replace(**fields)):
            yield


def map_distributed[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, from the current cluster or `n_jobs` threads.

    `function`, `items` and the results must be picklable.
    """
    context = get_execution_context()
    if context.client is None:
        return map_in_threads(function, items, n_jobs)
    worker_function = functools.partial(_call_on_worker, function, context.device)
    return map_on_cluster(context.client, worker_function, items)


def _call_on_worker[Item, Result](
    function: Callable[[Item], Result], device: str | None, item: Item
) -> Result:
    with _EXECUTION_CONTEXT.set(ExecutionContext(client=None, device=device)):
        return function(item)
