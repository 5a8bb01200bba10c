"""Guards against data leakage: no image is scored if it duplicates a reference."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.datasets.dataset import Dataset
from pyramatch.datasets.targets import PRESENT, Labels
from pyramatch.errors import PACKAGE_PREFIXES, DataError
from pyramatch.evaluation.splits import Split
from pyramatch.images.perceptual_hash import compute_perceptual_hashes, has_duplicate
from pyramatch.references.reference_set import ReferenceSet, concatenate_references
from pyramatch.references.sampling import draw_references, group_images_by_class


class Trial(NamedTuple):
    """A split, and the references to train with."""

    split: Split
    #: Without them, a pipeline that needs references uses the training images.
    references: ReferenceSet | None = None

    def get_references(self, config: PipelineConfig) -> ReferenceSet | None:
        """Return `references` if a pipeline with `config` reads them, and None otherwise."""
        return self.references if config.uses_references else None


def create_guarded_trials(
    dataset: Dataset,
    labels: Labels,
    splits: Sequence[Split],
    *,
    references: ReferenceSet | None = None,
    references_per_class: int | None = None,
    n_jobs: int | None,
) -> list[Trial]:
    """Return a trial for each of `splits`, without the test images that duplicate its references.

    Those are `references`, and `references_per_class` more images of `dataset` from outside the
    split's test groups. With neither, they are the training images. `labels` encodes `dataset`.
    """
    index_arrays = [split.testing for split in splits]
    if not (references or references_per_class):
        index_arrays += [split.training for split in splits]
    hashed_indices = np.unique(np.concatenate(index_arrays))
    hashes = compute_perceptual_hashes(dataset.subset(hashed_indices).paths, n_jobs)
    groups = labels.group_indices

    def get_hashes(indices: Array) -> Array:
        rows: Array = hashes[np.searchsorted(hashed_indices, indices)]
        return rows

    def select_references(split: Split) -> ReferenceSet | None:
        if not references_per_class:
            return references
        pool = dataset.subset(~dataset.is_test & ~np.isin(groups, groups[split.testing]))
        images_by_class = group_images_by_class(pool.paths, pool.encode_labels())
        drawn = draw_references(images_by_class, references_per_class, split.seed, n_jobs)
        return concatenate_references(drawn, references) if references else drawn

    trials = []
    for split in splits:
        selected = select_references(split)
        reference_hashes = selected.perceptual_hashes if selected else get_hashes(split.training)
        is_reference = has_duplicate(get_hashes(split.testing), reference_hashes)
        trials.append(Trial(split.exclude_test_images(is_reference), selected))
    indicators = labels.indicator_matrix
    check_remaining_images(
        labels.classes,
        indicators[np.concatenate([split.testing for split in splits])],
        indicators[np.concatenate([trial.split.testing for trial in trials])],
        "is in the reference set",
    )
    return trials


def check_remaining_images(classes: Array, before: Array, after: Array, reason: str) -> None:
    """Raise `DataError` if a guard has excluded all test images, or warn of the `classes` it lost.

    `before` and `after` are the indicator matrices of the test images. `reason` is the predicate
    that describes an excluded image.
    """
    if len(after) == 0:
        raise DataError(f"every test image {reason}, so none can be scored")
    warn_of_unscored_classes(classes, before, after, f"each of their test images {reason}")


def warn_of_unscored_classes(classes: Array, before: Array, after: Array, reason: str) -> None:
    """Warn of the `classes` that are present in the indicator matrix `before` but not `after`."""
    is_lost = (before == PRESENT).any(axis=0) & ~(after == PRESENT).any(axis=0)
    if lost_classes := classes[is_lost].tolist():
        warnings.warn(
            f"{len(lost_classes)} class(es) go unscored, such as {lost_classes[0]!r}: {reason}",
            skip_file_prefixes=PACKAGE_PREFIXES,
        )
