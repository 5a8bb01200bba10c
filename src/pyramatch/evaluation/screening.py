"""The screening of `training.screening`, applied to a `Dataset` with its test split."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pyramatch.datasets.dataset import Dataset
from pyramatch.datasets.targets import Labels
from pyramatch.errors import DataError
from pyramatch.features.cache import Cache
from pyramatch.features.loader import ImageLoader
from pyramatch.training.context import TrainingData
from pyramatch.training.screening import Screening, screen_and_run


class UnusableImage(NamedTuple):
    """An image file that was skipped, and the message of its `ImageError`."""

    path: Path
    message: str


class DatasetScreening(NamedTuple):
    """The usable images of a data set, and what is wrong with the data set."""

    #: It has `metadata`.
    dataset: Dataset
    #: The encoded labels of `dataset`, in which exact duplicates share a group.
    labels: Labels
    errors: list[UnusableImage]
    #: For each set of duplicates with different labels, their indices in `dataset`.
    conflicts: list[list[int]]


def screen_dataset_and_run[Result](
    dataset: Dataset,
    loader: ImageLoader,
    n_jobs: int | None,
    cache: Cache,
    action: Callable[[DatasetScreening], Result],
    *,
    strict: bool,
) -> Result:
    """Return the result of `action` for the images of `dataset` that `loader` can use.

    An unusable image raises `ImageError` if `strict`, and is skipped with a warning otherwise. If a
    file becomes unreadable during `action`, that restarts without the file.
    """

    def run_action(screening: Screening) -> Result:
        usable = dataset.subset(screening.indices)._replace(metadata=screening.data.metadata)
        if dataset.is_test.any() and not usable.is_test.any():
            raise DataError("no test image could be read")
        errors = [
            UnusableImage(dataset.paths[index], str(error))
            for index, error in screening.errors.items()
        ]
        return action(DatasetScreening(usable, usable.encode_labels(), errors, screening.conflicts))

    data = TrainingData(dataset.paths, dataset.encode_labels())
    return screen_and_run(data, loader, n_jobs, cache, run_action, strict=strict)
