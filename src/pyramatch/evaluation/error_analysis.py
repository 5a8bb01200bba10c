"""Misclassified images, those among them that are probably mislabeled, and their neighbors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.evaluation.evaluate import Evaluation
from pyramatch.evaluation.metrics import MethodResult, concatenate_scores
from pyramatch.heads.base import compute_probabilities

# Relative to the median margin of the correct predictions. Above it, an error is not borderline.
_MIN_SUSPECT_MARGIN = 0.5


class Misclassification(NamedTuple):
    """An image with its predicted class, or for multi-label data with its worst class."""

    image_index: int
    class_index: int
    probability: float
    #: The log-odds of the prediction against the label.
    margin: float
    #: Whether the margin is typical of the images for which the same prediction is correct.
    is_label_suspect: bool


class _ErrorMargin(NamedTuple):
    row: int
    class_index: int
    margin: float
    #: The corresponding margins of the rows for which the same prediction is correct.
    correct_margins: Array


def find_misclassifications(result: MethodResult) -> list[Misclassification]:
    """Return the errors of `result` by decreasing margin, from scores averaged over the repeats."""
    scored = concatenate_scores(result.repeats)
    image_indices, first_rows, rows = np.unique(
        scored.indices, return_index=True, return_inverse=True
    )
    indicators = scored.indicators[first_rows]
    scores = np.zeros(indicators.shape)
    np.add.at(scores, rows, scored.scores / np.bincount(rows)[rows, None])
    probabilities = compute_probabilities(scores, result.is_multilabel)

    iterate_errors = _iterate_label_errors if result.is_multilabel else _iterate_class_errors
    misclassifications = []
    for error in iterate_errors(indicators, scores):
        probability = float(probabilities[error.row, error.class_index])
        is_typical = len(error.correct_margins) > 0 and (
            error.margin >= _MIN_SUSPECT_MARGIN * np.median(error.correct_margins)
        )
        misclassification = Misclassification(
            image_index=int(image_indices[error.row]),
            class_index=error.class_index,
            probability=probability,
            margin=error.margin,
            is_label_suspect=bool(is_typical and (result.is_multilabel or probability > 0.5)),
        )
        misclassifications.append(misclassification)
    return sorted(misclassifications, key=lambda error: -error.margin)


def _iterate_class_errors(indicators: Array, scores: Array) -> Iterator[_ErrorMargin]:
    """Yield the rows of the single-label `scores` whose maximum is not at the label."""
    targets = indicators.argmax(axis=1)
    predictions = scores.argmax(axis=1)
    for row in np.flatnonzero(targets != predictions).tolist():
        prediction = int(predictions[row])
        margins = scores[:, prediction] - scores[:, targets[row]]
        is_correct = (targets == prediction) & (targets == predictions)
        yield _ErrorMargin(row, prediction, float(margins[row]), margins[is_correct])


def _iterate_label_errors(indicators: Array, scores: Array) -> Iterator[_ErrorMargin]:
    """Yield the rows of the multi-label `scores` with a wrong sign, each for its worst class."""
    signed_scores = indicators * scores
    for row in np.flatnonzero(signed_scores.min(axis=1) < 0).tolist():
        class_index = int(signed_scores[row].argmin())
        margins = signed_scores[:, class_index]
        is_correct = (indicators[:, class_index] == -indicators[row, class_index]) & (margins > 0)
        yield _ErrorMargin(row, class_index, float(-margins[row]), margins[is_correct])


def find_nearest_training_images(
    evaluation: Evaluation, image_indices: Sequence[int], neighbor_count: int, n_jobs: int | None
) -> list[list[int]]:
    """Return for each test image the `neighbor_count` most similar training images of its split.

    The similarity is the kernel of the first method. All indices refer to the screened data set.
    """
    dataset = evaluation.screening.dataset
    pipeline = evaluation.results[0].pipeline
    cache = evaluation.cache
    pools = [
        next(split.training for split in evaluation.splits if index in split.testing)
        for index in image_indices
    ]
    candidates = np.unique(np.concatenate([np.empty(0, np.intp), *pools]))
    if len(candidates) == 0:
        return [[] for _ in image_indices]
    queries = pipeline.compute_blocks(dataset.subset(image_indices).paths, n_jobs, cache)
    similarities = pipeline.compute_gram(dataset.subset(candidates).paths, queries, n_jobs, cache).T
    neighbors = []
    for pool, row in zip(pools, similarities, strict=True):
        order = np.argsort(-row[np.searchsorted(candidates, pool)], kind="stable")
        neighbors.append(pool[order[:neighbor_count]].tolist())
    return neighbors
