"""Classification metrics, which range from 0 to 1, and the records that hold them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.targets import PRESENT
from pyramatch.errors import DataError
from pyramatch.model import FeaturePipeline
from pyramatch.solvers.average_precision import compute_average_precisions


class ScoredImages(NamedTuple):
    """n test images, with their labels and a model's scores."""

    #: The (n,) indices in the data set.
    indices: Array
    #: The (n, classes) indicator matrix of the labels.
    indicators: Array
    #: (n, classes). They include the head's `logit_scale` wherever they are read as probabilities.
    scores: Array
    #: The number of further test images that were not scored, because they would leak.
    excluded_count: int = 0


class SingleLabelMetrics(NamedTuple):
    """The metrics of one method, averaged over the repeats. The field names are JSON keys."""

    #: The mean recall over the classes.
    mean_class_accuracy: float
    #: The sample standard deviation of `repeats`, or 0 for one repeat.
    std: float
    accuracy: float
    #: The numbers of scored and of excluded images, in the repeat that excluded the most.
    test_images: int
    left_out: int
    #: The mean class accuracy of each repeat.
    repeats: list[float]
    #: The recall by class name.
    class_accuracy: dict[str, float]

    @property
    def class_mean(self) -> float:
        """The primary metric, which is the mean class accuracy."""
        return self.mean_class_accuracy

    @property
    def class_values(self) -> dict[str, float]:
        """The recall of each tested class."""
        return self.class_accuracy


class MultilabelMetrics(NamedTuple):
    """The counterpart of `SingleLabelMetrics` for multi-label data.

    Average precision is the area under the precision-recall curve, except in the 11-point fields.
    """

    mean_average_precision: float
    std: float
    mean_average_precision_11_point: float
    test_images: int
    left_out: int
    repeats: list[float]
    repeats_11_point: list[float]
    class_average_precision: dict[str, float]
    class_average_precision_11_point: dict[str, float]

    @property
    def class_mean(self) -> float:
        """The primary metric, which is the mean average precision."""
        return self.mean_average_precision

    @property
    def class_values(self) -> dict[str, float]:
        """The average precision of each tested class."""
        return self.class_average_precision


type Metrics = SingleLabelMetrics | MultilabelMetrics


class MethodResult(NamedTuple):
    """The metrics of one method, the scores that they were computed from, and its timings."""

    method: str
    metrics: Metrics
    #: The scored images of each repeat.
    repeats: list[ScoredImages]
    #: The time to train and to score, over all repeats.
    seconds: float
    #: The time from a file to its scores, without the cache.
    seconds_per_image: float
    #: The labels of the columns of the scores.
    classes: Array
    #: The stages before the head, in the last model.
    pipeline: FeaturePipeline

    @property
    def is_multilabel(self) -> bool:
        """Whether an image can have any number of labels."""
        return isinstance(self.metrics, MultilabelMetrics)


class _Average(NamedTuple):
    mean: float
    std: float
    repeats: list[float]
    class_values: dict[str, float]


def concatenate_scores(parts: Sequence[ScoredImages]) -> ScoredImages:
    """Return the images of all `parts` in order."""
    return ScoredImages(
        np.concatenate([part.indices for part in parts]),
        np.vstack([part.indicators for part in parts]),
        np.vstack([part.scores for part in parts]),
        sum(part.excluded_count for part in parts),
    )


def compute_metrics(
    classes: Array, repeats: Sequence[ScoredImages], *, is_multilabel: bool
) -> Metrics:
    """Return the metrics of `repeats`. Each of `classes` counts in the repeats that test it."""
    if not all(PRESENT in repeat.indicators for repeat in repeats):
        raise DataError("no test image has a label, so there is nothing to score")
    most_reduced = max(repeats, key=lambda repeat: repeat.excluded_count)
    if is_multilabel:
        precisions = np.array(
            [compute_average_precisions(repeat.scores, repeat.indicators) for repeat in repeats]
        )
        area = _average_repeats(classes, precisions[:, 0])
        eleven_point = _average_repeats(classes, precisions[:, 1])
        return MultilabelMetrics(
            mean_average_precision=area.mean,
            std=area.std,
            mean_average_precision_11_point=eleven_point.mean,
            test_images=len(most_reduced.indices),
            left_out=most_reduced.excluded_count,
            repeats=area.repeats,
            repeats_11_point=eleven_point.repeats,
            class_average_precision=area.class_values,
            class_average_precision_11_point=eleven_point.class_values,
        )
    recalls = [compute_recalls(repeat.scores, repeat.indicators) for repeat in repeats]
    accuracies = [
        np.mean(repeat.indicators.argmax(axis=1) == repeat.scores.argmax(axis=1))
        for repeat in repeats
    ]
    recall = _average_repeats(classes, np.array(recalls))
    return SingleLabelMetrics(
        mean_class_accuracy=recall.mean,
        std=recall.std,
        accuracy=float(np.mean(accuracies)),
        test_images=len(most_reduced.indices),
        left_out=most_reduced.excluded_count,
        repeats=recall.repeats,
        class_accuracy=recall.class_values,
    )


def compute_recalls(scores: Array, indicators: Array) -> Array:
    """Return the (classes,) recalls of (n, classes) `scores`, with NaN for an untested class."""
    # The confusion matrix would need memory that is quadratic in the class count.
    class_count = indicators.shape[1]
    targets = indicators.argmax(axis=1)
    image_counts = np.bincount(targets, minlength=class_count)
    correct_counts = np.bincount(targets[targets == scores.argmax(axis=1)], minlength=class_count)
    recalls: Array = correct_counts / np.where(image_counts, image_counts, np.nan)
    return recalls


def compute_confusion_matrix(repeats: Sequence[ScoredImages]) -> Array:
    """Return at [i, j] the fraction of class i that `repeats` predict as j, or NaN if untested."""
    class_count = repeats[0].indicators.shape[1]
    counts = np.zeros((class_count, class_count))
    for repeat in repeats:
        np.add.at(counts, (repeat.indicators.argmax(axis=1), repeat.scores.argmax(axis=1)), 1)
    row_sums = counts.sum(axis=1, keepdims=True)
    fractions: Array = counts / np.where(row_sums, row_sums, np.nan)
    return fractions


def compute_error_matrix(confusion: Array) -> Array:
    """Return the `confusion` matrix with 0 on its diagonal and in the rows of untested classes."""
    errors: Array = np.nan_to_num(confusion) * ~np.eye(len(confusion), dtype=bool)
    return errors


def _average_repeats(classes: Array, values: Array) -> _Average:
    """Return the means of (repeats, classes) `values`, which are NaN where a class is untested."""
    repeat_means = np.nanmean(values, axis=1)
    is_tested = ~np.isnan(values).all(axis=0)
    class_means = np.nanmean(values[:, is_tested], axis=0)
    return _Average(
        mean=float(repeat_means.mean()),
        std=float(repeat_means.std(ddof=1)) if len(repeat_means) > 1 else 0.0,
        repeats=repeat_means.tolist(),
        class_values=dict(
            zip(map(str, classes[is_tested].tolist()), class_means.tolist(), strict=True)
        ),
    )
