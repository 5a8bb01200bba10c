"""Stratified cross-validation folds that never split a group and allow very small classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy.sparse import csr_array

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.progress import track_progress
from pyramatch.datasets.targets import Labels, get_stratification_labels

DEFAULT_FOLD_COUNT = 5
#: The assignment of an image that is in the training part of every fold.
NO_FOLD = -1


@dataclass(frozen=True, eq=False)
class Fold:
    """The sorted indices of the training images and of the held-out images."""

    training: Array
    testing: Array


class OutOfFoldScores(NamedTuple):
    """The scores of held-out images, each from a model that was not trained on it."""

    fold_count: int
    #: (n,) image indices.
    indices: Array
    #: (n, ..., classes).
    scores: Array

    def get_scores(self, image_indices: Array) -> Array:
        """Return the rows of `scores` for `image_indices`, which are among `indices`."""
        order = np.argsort(self.indices)
        rows = order[np.searchsorted(self.indices, image_indices, sorter=order)]
        scores: Array = self.scores[rows]
        return scores


@dataclass(frozen=True)
class FoldPlan:
    """The folds of one cross-validation. There are none if no image can be held out."""

    folds: tuple[Fold, ...] = ()

    @staticmethod
    def create(labels: Labels, max_fold_count: int, rng: np.random.Generator) -> FoldPlan:
        """Return up to `max_fold_count` folds, as `assign_folds` draws them."""
        return FoldPlan.from_assignments(assign_folds(labels, max_fold_count, rng))

    @staticmethod
    def from_assignments(assignments: Array) -> FoldPlan:
        """Return the plan in which fold i holds out the images whose (n,) `assignments` are i."""
        masks = (assignments == index for index in range(assignments.max() + 1))
        return FoldPlan(tuple(Fold(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks))

    def truncate(self, min_image_count: int) -> FoldPlan:
        """Return the fewest leading folds that hold out `min_image_count` images, or else all."""
        image_counts = np.cumsum([len(fold.testing) for fold in self.folds])
        return FoldPlan(self.folds[: np.searchsorted(image_counts, min_image_count) + 1])

    def cross_validate(
        self,
        score_fold: Callable[[Fold], Array],
        score_shape: tuple[int, ...],
        description: str,
        dtype: DTypeLike = np.float64,
    ) -> OutOfFoldScores:
        """Collect what `score_fold` returns: an array of `score_shape` for each held-out image.

        `description` labels the progress bar.
        """
        indices = np.concatenate([np.empty(0, np.intp), *(fold.testing for fold in self.folds)])
        scores = np.empty((len(indices), *score_shape), dtype)
        start = 0
        for fold in track_progress(self.folds, len(self.folds), description):
            scores[start : start + len(fold.testing)] = score_fold(fold)
            start += len(fold.testing)
        return OutOfFoldScores(len(self.folds), indices, scores)


def assign_folds(labels: Labels, max_fold_count: int, rng: np.random.Generator) -> Array:
    """Return each image's fold index, or `NO_FOLD`. The images of a group share a fold.

    Every training part has every class, so a group that holds all of a class is never held out.
    """
    strata = get_stratification_labels(labels.targets)
    groups = np.unique(labels.group_indices, return_inverse=True)[1]
    # Entry [g, s] is the number of images of group g in stratum s.
    counts = csr_array((np.ones(len(strata)), (groups, strata)))
    is_only_group = np.bincount(counts.indices)[strata] == 1
    order = rng.permutation(np.setdiff1d(groups, groups[is_only_group]))
    # Large groups go first, while the small ones can still balance the folds.
    first_strata = counts.indices[counts.indptr[order]]
    order = order[np.lexsort((first_strata, -np.bincount(groups)[order]))]
    assignments = _assign_groups(counts, order, max_fold_count)[groups]
    # If one fold has all of a stratum, one of its groups goes back to the training part.
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        if len(set(assignments[members])) == 1:
            assignments[groups == groups[members[0]]] = NO_FOLD
    # Renumber the folds, since some may be empty.
    is_assigned = assignments != NO_FOLD
    assignments[is_assigned] = np.unique(assignments[is_assigned], return_inverse=True)[1]
    return assignments


def _assign_groups(counts: csr_array, order: Array, fold_count: int) -> Array:
    """Return the fold of each row of the (groups, classes) `counts` in `order`, else `NO_FOLD`.

    A group goes to the fold that has the fewest images of its classes, and then to the smallest.
    """
    assignments = np.full(counts.shape[0], NO_FOLD)
    class_totals = counts.sum(axis=0)
    fold_counts = np.zeros((fold_count, counts.shape[1]))
    fold_sizes = np.zeros(fold_count)
    for group in order.tolist():
        row = slice(counts.indptr[group], counts.indptr[group + 1])
        classes = counts.indices[row]
        group_counts = counts.data[row]
        overlaps = fold_counts[:, classes] @ (group_counts / class_totals[classes] ** 2)
        fold_index = np.lexsort((fold_sizes, overlaps))[0]
        assignments[group] = fold_index
        fold_counts[fold_index, classes] += group_counts
        fold_sizes[fold_index] += group_counts.sum()
    return assignments
