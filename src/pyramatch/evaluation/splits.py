"""Seeded splits of a data set into training images and test images."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.dataset import Dataset
from pyramatch.datasets.folds import DEFAULT_FOLD_COUNT, Fold, FoldPlan
from pyramatch.datasets.options import DISABLED, format_option
from pyramatch.datasets.targets import Labels, get_stratification_labels
from pyramatch.errors import DataError


class Split(NamedTuple):
    """The sorted indices of the images to train on and to test on, and the seed of the model."""

    repeat: int
    training: Array
    testing: Array
    seed: int
    #: The number of images that were removed from `testing`, because they would leak.
    excluded_count: int = 0

    def exclude_test_images(self, is_excluded: Array) -> Split:
        """Return a copy without the images of `testing` for which `is_excluded` is true."""
        return self._replace(
            testing=self.testing[~is_excluded],
            excluded_count=self.excluded_count + int(is_excluded.sum()),
        )


@dataclass(frozen=True, kw_only=True)
class SplitProtocol:
    """How to split: by images per class, or else by the data set's test split, or else into folds.

    A multi-label image counts for its rarest class. No group is on both sides of a split.
    """

    train_per_class: int | None = None
    test_per_class: int | None = None
    repeat_count: int = 1
    seed: int = 0
    #: This many images of each class are not drawn for testing, as long as one remains that is.
    references_per_class: int | None = None

    def create_splits(self, dataset: Dataset) -> list[Split]:
        """Return the splits of `dataset`. A repeat depends only on `seed` and on its own index."""
        training_classes = dataset.get_training_subset().encode_labels().classes
        labels = dataset.encode_labels()
        if unknown_classes := sorted(set(labels.classes) - set(training_classes)):
            raise DataError(f"the test class {str(unknown_classes[0])!r} has no training images")
        splits = []
        for repeat in range(self.repeat_count):
            rng = np.random.default_rng([self.seed, repeat])
            model_seed = int(rng.integers(2**31))
            if self._uses_folds(dataset):
                folds = FoldPlan.create(labels, DEFAULT_FOLD_COUNT, rng).folds
                splits += [Split(repeat, fold.training, fold.testing, model_seed) for fold in folds]
            else:
                fold = self._draw_images(dataset, labels, rng)
                split = Split(repeat, fold.training, fold.testing, model_seed)
                splits.append(self._separate_groups(split, dataset, labels))
        if not splits or any(len(split.testing) == 0 for split in splits):
            raise DataError(
                "no image is left to test on; a class needs two different images, "
                f"and with groups, two groups{describe_groups(dataset)}"
            )
        return splits

    def describe_splits(self, dataset: Dataset) -> str:
        """Return a phrase that says how `dataset` is split. It is part of the JSON output."""
        references = ""
        if count := self.references_per_class:
            references = f", with up to {count} references per class that are not tested on"
        if self._uses_folds(dataset):
            grouping = "" if dataset.groups is None else " by groups"
            text = f"stratified {DEFAULT_FOLD_COUNT}-fold cross-validation{grouping}"
        else:
            has_test_split = dataset.is_test.any()
            training = "the training part" if has_test_split else "the rest"
            testing = f"the {dataset.test_split_name} part" if has_test_split else "the rest"
            if self.train_per_class:
                training = f"{self.train_per_class} per class"
            if self.test_per_class:
                testing = f"up to {self.test_per_class} per class"
            text = f"trained on {training}, tested on {testing}"
        return f"{text}{references}; {self.repeat_count} repeat(s) from seed {self.seed}"

    def _uses_folds(self, dataset: Dataset) -> bool:
        return not (self.train_per_class or self.test_per_class or dataset.is_test.any())

    def _draw_images(self, dataset: Dataset, labels: Labels, rng: np.random.Generator) -> Fold:
        """Shuffle each class, and return its first images for training and its last for testing."""
        has_test_split = dataset.is_test.any()
        if has_test_split:
            min_test_count = 0
        else:
            min_test_count = 1 if self.train_per_class else self.test_per_class or 0
        group_keys = _draw_group_sort_keys(labels, rng.spawn(1)[0])
        strata = get_stratification_labels(labels.targets)
        training = []
        testing = []
        for stratum in np.unique(strata):
            members = rng.permutation(np.flatnonzero(strata == stratum))
            keys = group_keys[members]
            keys = np.where(np.isnan(keys), np.linspace(0, 1, len(members)), keys)
            members = members[np.argsort(keys, kind="stable")]
            pool = members[~dataset.is_test[members]]
            training_count = self.train_per_class or max(1, len(pool) - min_test_count)
            # A multi-label stratum can be much smaller than its class.
            if len(pool) < training_count + min_test_count and not labels.is_multilabel:
                raise DataError(
                    f"the class {str(labels.classes[stratum])!r} has {len(pool)} image(s), "
                    f"and this split needs {training_count + min_test_count}"
                )
            training.append(pool[:training_count])
            if has_test_split:
                candidates = members[dataset.is_test[members]]
            else:
                reference_count = min(self.references_per_class or 0, len(pool) - 1)
                candidates = pool[max(training_count, reference_count) :]
            # Taken from the end, the test images stay the same as `train_per_class` grows.
            testing.append(candidates[::-1][: self.test_per_class])
        return Fold(np.sort(np.concatenate(training)), np.sort(np.concatenate(testing)))

    def _separate_groups(self, split: Split, dataset: Dataset, labels: Labels) -> Split:
        """Remove each group on both sides of `split` from the side whose size was not requested."""
        if (groups := labels.groups) is None:
            return split
        if self.train_per_class or dataset.is_test.any():
            return split.exclude_test_images(np.isin(groups[split.testing], groups[split.training]))
        training = split.training[~np.isin(groups[split.training], groups[split.testing])]
        is_lost = (labels.subset(training).counts == 0) & (labels.subset(split.training).counts > 0)
        if is_lost.any():
            raise DataError(
                f"every group of the class {str(labels.classes[is_lost][0])!r} is tested on; "
                f"test on fewer images{describe_groups(dataset)}"
            )
        return split._replace(training=training)


def describe_groups(dataset: Dataset) -> str:
    """Return the ending of a message that names the source of the groups of `dataset`, if any."""
    if dataset.groups is None or not dataset.group_source:
        return ""
    return (
        f"; there are {len(np.unique(dataset.groups))} group(s), from {dataset.group_source}; if "
        f"these need not stay together, pass {format_option('group_column')} {DISABLED!r} or "
        "another column, and no --group-pattern"
    )


def _draw_group_sort_keys(labels: Labels, rng: np.random.Generator) -> Array:
    """Return (n,) random keys in [0, 1) that are equal within a group, and NaN for a group of one.

    A group then has a similar rank in all its classes, so few groups are on both sides of a split.
    """
    _, groups, sizes = np.unique(labels.group_indices, return_inverse=True, return_counts=True)
    keys: Array = np.where(sizes > 1, rng.random(len(sizes)), np.nan)[groups]
    return keys
