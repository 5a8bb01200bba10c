"""The runner that measures the cells of any table."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.progress import track_progress
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.datasets.targets import Labels
from pyramatch.descriptors.backbone.base import get_backbone_cache_key
from pyramatch.descriptors.backbone.hub import find_revision
from pyramatch.evaluation.evaluate import train_trial
from pyramatch.evaluation.leakage import Trial
from pyramatch.evaluation.metrics import (
    Metrics,
    ScoredImages,
    compute_confusion_matrix,
    compute_metrics,
)
from pyramatch.features.cache import Cache
from pyramatch.heads.base import HeadContext
from pyramatch.images.load import ImageSource
from pyramatch.reproduction.shared_gram import SharedGram, can_share_gram, compute_shared_gram
from pyramatch.reproduction.tables.schema import Row, Table, Task
from pyramatch.reproduction.trials import TaskTrials
from pyramatch.training.context import TrainingContext
from pyramatch.training.resources import check_resources

#: Returns the shared Gram matrix of a task, a repeat index and the settings.
type _GramProvider = Callable[[Task, int, Settings], SharedGram]


class Cell(NamedTuple):
    """The measurements for one row and one column."""

    settings: Settings
    classes: Array
    metrics: Metrics
    #: There is one for each repeat.
    trials: list[Trial]
    #: The length of an image's feature vector.
    feature_count: int
    #: The fraction of the first repeat's test images that are references, if any were drawn.
    overlap: float | None
    #: The row-normalized confusion matrix, in a table of the kind "confusion".
    confusion: Array | None


class MeasuredRow(NamedTuple):
    """A row with a cell for each column, or with none if it is only quoted."""

    row: Row
    cells: list[Cell]


class _RepeatResult(NamedTuple):
    trial: Trial
    training_labels: Labels
    scored: ScoredImages
    feature_count: int


@dataclass(frozen=True)
class Reproduction:
    """One run of a table."""

    table: Table
    trials: TaskTrials
    #: The user's settings for every row.
    overrides: Mapping[str, Any]
    #: None means the `repeat_count` of each row.
    repeat_count: int | None
    n_jobs: int | None
    cache: Cache

    def measure_rows(self) -> Iterator[MeasuredRow]:
        """Yield each row of `table` as soon as it is measured."""
        for row in self.table.rows:
            yield MeasuredRow(row, self._measure_cells(row) if row.method else [])

    def _measure_cells(self, row: Row) -> list[Cell]:
        tasks = [column.task for column in self.table.columns]
        settings = [row.build_settings(column, self.overrides) for column in self.table.columns]
        get_gram = functools.lru_cache(maxsize=1)(self._compute_shared_gram)
        results: list[list[_RepeatResult]] = [[] for _ in tasks]
        # The columns are the inner loop, so that adjacent ones can reuse the last Gram matrix.
        runs = list(np.ndindex(self.repeat_count or row.repeat_count, len(tasks)))
        for repeat, i in track_progress(runs, len(runs), row.name):
            results[i].append(self._run_repeat(row, tasks[i], settings[i], repeat, get_gram))
        return [
            self._create_cell(row, task, settings[i], results[i]) for i, task in enumerate(tasks)
        ]

    def _create_cell(
        self, row: Row, task: Task, settings: Settings, results: list[_RepeatResult]
    ) -> Cell:
        repeats = [result.scored for result in results]
        labels = results[0].training_labels
        overlap = None
        if results[0].trial.references:
            overlap = self.trials.get_overlap(task.parent, row.reference_source)
        return Cell(
            settings=settings,
            classes=labels.classes,
            metrics=compute_metrics(labels.classes, repeats, is_multilabel=labels.is_multilabel),
            trials=[result.trial for result in results],
            feature_count=results[0].feature_count,
            overlap=overlap,
            confusion=compute_confusion_matrix(repeats) if self.table.kind == "confusion" else None,
        )

    def _run_repeat(
        self, row: Row, task: Task, settings: Settings, repeat: int, get_gram: _GramProvider
    ) -> _RepeatResult:
        """Return the scores of one split of `task`, from `cache` or else from a new model."""
        dataset = self.trials.datasets[task.dataset]
        trial = self.trials.get_trial(task, repeat, row.reference_source)
        split = trial.split
        labels = dataset.subset(split.training).encode_labels()
        testing = dataset.subset(split.testing)
        config = build_config(settings)
        shares_gram = row.reference_source is None and can_share_gram(config, len(split.training))
        # The features are fitted to the training images of this split.
        feature_split = self.trials.create_split(task.parent, repeat) if shares_gram else split
        training_rows = np.searchsorted(feature_split.training, split.training)

        def score_with_shared_gram() -> list[Array]:
            gram = get_gram(task.parent, repeat, settings)
            context = HeadContext(config.head, split.seed, self.n_jobs)
            scores = gram.compute_scores(training_rows, labels, context)
            testing_rows = np.searchsorted(feature_split.testing, split.testing)
            return [scores[testing_rows], np.array([gram.feature_count])]

        def score_with_model() -> list[Array]:
            model = train_trial(dataset, trial, row.name, settings, self.n_jobs, self.cache)
            scores = model.compute_scores(testing.paths, self.n_jobs, self.cache)
            return [scores, np.array([model.kernel.feature_count])]

        images: list[ImageSource] = [*dataset.subset(feature_split.training).paths, *testing.paths]
        keys = ["scores", settings, split.seed, shares_gram]
        keys += [len(feature_split.training), training_rows, labels.targets]
        if references := trial.get_references(config):
            keys.append(references.labels.targets)
            images += references.images
        if backbone := config.extractor.backbone:
            # The settings hold only the backbone's name, under which its weights can change.
            keys.append(get_backbone_cache_key(find_revision(backbone.name)))
        scores, feature_count = self.cache.results.get_or_compute(
            keys, images, score_with_shared_gram if shares_gram else score_with_model
        )
        indicators = testing.encode_labels().get_indicator_matrix_for(labels.classes)
        scored = ScoredImages(split.testing, indicators, scores, split.excluded_count)
        return _RepeatResult(trial, labels, scored, feature_count.item())

    def _compute_shared_gram(self, task: Task, repeat: int, settings: Settings) -> SharedGram:
        dataset = self.trials.datasets[task.dataset]
        split = self.trials.create_split(task, repeat)
        training = dataset.subset(split.training)
        check_resources(len(training.paths), len(training.encode_labels().classes), settings)
        # No model is created, so nothing records the name of the method.
        context = TrainingContext("", settings, split.seed, self.n_jobs, cache=self.cache)
        return compute_shared_gram(training.paths, dataset.subset(split.testing).paths, context)
