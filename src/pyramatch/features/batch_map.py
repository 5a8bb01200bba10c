"""A map over images in small tasks, on threads or on a cluster."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pyramatch._runtime.context import get_execution_context, map_distributed
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch.errors import HardwareError, ImageError
from pyramatch.images.load import ImageSource

#: Consecutive images, keyed by their indices in the full sequence.
type ImageTask = dict[int, ImageSource]

# A round trip through the scheduler takes as long as a small image, but every worker needs work.
_MAX_TASKS_PER_SUBMISSION = 16
_MIN_SUBMISSION_COUNT = 32


def map_image_tasks[Result](
    function: Callable[[ImageTask], list[Result | ImageError]],
    images: Sequence[ImageSource],
    task_size: int,
    n_jobs: int | None,
) -> Iterator[Result | ImageError]:
    """Yield the result for each of `images`, which `function` gets in tasks of `task_size`."""
    tasks = [
        dict(enumerate(images[rows], rows.start)) for rows in make_slices(len(images), task_size)
    ]
    if get_execution_context().client is None:
        return itertools.chain.from_iterable(map_in_threads(function, tasks, n_jobs))

    def confirm_error(index: int, result: Result | ImageError) -> Result | ImageError:
        """Retry a failed image here, so that a worker without its directory is not bad data."""
        if not isinstance(result, ImageError):
            return result
        local_result = function({index: images[index]})[0]
        if not isinstance(local_result, ImageError):
            raise HardwareError(f"a worker failed on an image that this machine reads: {result}")
        return local_result

    size = max(1, min(_MAX_TASKS_PER_SUBMISSION, len(tasks) // _MIN_SUBMISSION_COUNT))
    submissions = list(itertools.batched(map(_make_paths_absolute, tasks), size, strict=False))
    results = map_distributed(functools.partial(_run_tasks, function), submissions, n_jobs)
    return itertools.starmap(confirm_error, enumerate(itertools.chain.from_iterable(results)))


def _make_paths_absolute(task: ImageTask) -> ImageTask:
    return {
        index: str(Path(source).absolute()) if isinstance(source, str | os.PathLike) else source
        for index, source in task.items()
    }


def _run_tasks[Result](
    function: Callable[[ImageTask], list[Result]], tasks: Sequence[ImageTask]
) -> list[Result]:
    return [result for task in tasks for result in function(task)]
