"""The splits and the references of a table's tasks.

This is the only module that lets test images be references, for the source "overlapping".
"""

import functools
from pathlib import Path

import numpy as np

from pyramatch.errors import DataError
from pyramatch.evaluation.leakage import Trial, create_guarded_trials
from pyramatch.evaluation.splits import Split, SplitProtocol
from pyramatch.images.perceptual_hash import compute_perceptual_hashes, has_duplicate
from pyramatch.references.reference_set import ReferenceSet
from pyramatch.references.sampling import draw_references, group_datasets_by_class
from pyramatch.reproduction.datasets import find_benchmark, read_benchmark
from pyramatch.reproduction.tables.schema import (
    REFERENCE_DATASETS,
    REFERENCES_PER_CLASS,
    Table,
    Task,
)


class TaskTrials:
    """The data sets in `data_directory` that `table` needs, and the trials of its tasks.

    `seed` determines the splits, and `references_per_class` the size of a drawn reference set.
    """

    def __init__(
        self,
        table: Table,
        data_directory: Path,
        seed: int,
        n_jobs: int | None,
        *,
        references_per_class: int = REFERENCES_PER_CLASS,
    ) -> None:
        self.data_directory = data_directory
        self.seed = seed
        self._n_jobs = n_jobs
        self._references_per_class = references_per_class
        sources = {row.reference_source for row in table.rows}
        #: The names of the data sets that references are drawn from.
        self.reference_datasets: tuple[str, ...] = ()
        if sources - {None, "training"}:
            self.reference_datasets = tuple(
                name for name in REFERENCE_DATASETS if find_benchmark(name, data_directory)
            )
        tested_names = [column.task.dataset for column in table.columns]
        names = dict.fromkeys([*tested_names, *self.reference_datasets])
        self.datasets = {name: read_benchmark(name, data_directory) for name in names}
        self._trials: dict[tuple[Task, int, str], Trial] = {}
        self._get_references = functools.cache(self._draw_references)
        self.get_overlap = functools.cache(self._compute_overlap)
        # An impossible split must fail now, and not after hours of training.
        for column in table.columns:
            self.create_split(column.task.parent, 0)
        if "other" in sources and len(names) < 2:
            raise DataError(
                f"this table needs two of {', '.join(REFERENCE_DATASETS)} in {data_directory}, "
                f"which has only {', '.join(names)}"
            )

    def create_split(self, task: Task, repeat: int) -> Split:
        """Return the split of `task` in `repeat`.

        Tasks with the same `parent` have nested training images and the same test images.
        """
        dataset = self.datasets[task.dataset]
        if not (task.train_per_class or dataset.is_test.any()):
            raise DataError(f"{task.dataset} has no lists of test or val images")
        protocol = SplitProtocol(
            train_per_class=task.train_per_class,
            test_per_class=task.test_per_class,
            repeat_count=repeat + 1,
            seed=self.seed,
            # This also keeps the parent's further training images out of the test images.
            references_per_class=max(task.subset_of or 0, self._references_per_class),
        )
        split = protocol.create_splits(dataset)[repeat]
        if task.without is None:
            return split
        remaining = np.flatnonzero(dataset.labels != task.without)
        return split._replace(
            training=np.intersect1d(split.training, remaining),
            testing=np.intersect1d(split.testing, remaining),
        )

    def get_trial(self, task: Task, repeat: int, source: str | None) -> Trial:
        """Return the split of `task` in `repeat`, with references from `source` if it is given."""
        split = self.create_split(task, repeat)
        if source is None:
            return Trial(split)
        # Drawn references depend only on the test images, which nested tasks share.
        key = (task if source == "training" or task.without else task.parent, repeat, source)
        if key not in self._trials:
            self._trials[key] = self._create_trial(task.dataset, split, source)
        trial = self._trials[key]
        return trial._replace(split=trial.split._replace(training=split.training))

    def _create_trial(self, dataset_name: str, split: Split, source: str) -> Trial:
        if source == "overlapping":
            return Trial(split, self._get_references(self.reference_datasets, split.seed))
        other_names = tuple(name for name in self.reference_datasets if name != dataset_name)
        references = None
        if other_names and source != "training":
            references = self._get_references(other_names, split.seed)
        dataset = self.datasets[dataset_name]
        (trial,) = create_guarded_trials(
            dataset,
            dataset.encode_labels(),
            [split],
            references=references,
            references_per_class=self._references_per_class if source == "disjoint" else None,
            n_jobs=self._n_jobs,
        )
        return trial

    def _draw_references(self, dataset_names: tuple[str, ...], seed: int) -> ReferenceSet:
        datasets = {name: self.datasets[name] for name in dataset_names}
        images_by_class = group_datasets_by_class(datasets)
        return draw_references(images_by_class, self._references_per_class, seed, self._n_jobs)

    def _compute_overlap(self, task: Task, source: str | None) -> float:
        """Return the fraction of the first repeat's test images that are references."""
        trial = self.get_trial(task, 0, source)
        assert trial.references
        paths = self.datasets[task.dataset].subset(trial.split.testing).paths
        hashes = compute_perceptual_hashes(paths, self._n_jobs)
        return float(has_duplicate(hashes, trial.references.perceptual_hashes).mean())
