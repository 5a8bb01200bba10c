"""Jackknife standard errors of a metric, and of the paired difference between two methods."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.evaluation.metrics import MethodResult, ScoredImages, compute_recalls
from pyramatch.solvers.average_precision import compute_average_precisions

_MAX_BLOCK_COUNT = 50


class Comparison(NamedTuple):
    """A method's mean over the classes, minus the baseline's. The field names are JSON keys."""

    method: str
    baseline: str
    difference: float
    #: It covers the sampling of the test images, and is None if they are too few.
    standard_error: float | None
    #: The difference in each repeat.
    repeats: list[float]


def compare_methods(
    result: MethodResult, baseline: MethodResult, groups: Array | None = None
) -> Comparison:
    """Return `result` minus `baseline`. `groups` has an entry for every image of the data set."""
    differences = np.subtract(result.metrics.repeats, baseline.metrics.repeats)
    return Comparison(
        method=result.method,
        baseline=baseline.method,
        difference=float(differences.mean()),
        standard_error=_compute_jackknife_error([result, baseline], [1, -1], groups),
        repeats=differences.tolist(),
    )


def compute_standard_error(result: MethodResult, groups: Array | None) -> float | None:
    """Return the standard error of the class mean of `result`, or None with too few test images.

    It covers the sampling of the test images, or of their `groups`.
    """
    return _compute_jackknife_error([result], [1], groups)


def _compute_jackknife_error(
    results: Sequence[MethodResult], signs: Sequence[int], groups: Array | None
) -> float | None:
    """Return √((g - 1) · var d_i), for d_i = Σ `signs` · class mean of `results` without block i.

    The test images are divided into g blocks. The images of a group share a block, and a block is
    deleted from all repeats, because an image that is tested again is not a new sample.
    """

    def get_group_indices(repeat: ScoredImages) -> Array:
        return repeat.indices if groups is None else groups[repeat.indices]

    def compute_class_values_without(repeat: ScoredImages, block: Array) -> Array:
        is_retained = ~np.isin(get_group_indices(repeat), block)
        scores = repeat.scores[is_retained]
        indicators = repeat.indicators[is_retained]
        if results[0].is_multilabel:
            return compute_average_precisions(scores, indicators)[0]
        return compute_recalls(scores, indicators)

    def compute_statistic_without(block: Array) -> float:
        values = [
            [compute_class_values_without(repeat, block) for repeat in result.repeats]
            for result in results
        ]
        sums = np.tensordot(signs, values, 1)
        return np.nan if np.isnan(sums).all() else float(np.nanmean(sums))

    tested_groups = np.unique(np.concatenate([*map(get_group_indices, results[0].repeats)]))
    block_count = min(_MAX_BLOCK_COUNT, len(tested_groups))
    blocks = [tested_groups[start::block_count] for start in range(block_count)]
    error = np.sqrt((block_count - 1) * np.var([*map(compute_statistic_without, blocks)]))
    return None if np.isnan(error) else float(error)
