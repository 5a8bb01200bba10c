"""Encoded labels: a class index for each image, or an indicator for each image and class."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from pyramatch._runtime.arrays import Array
from pyramatch.errors import PACKAGE_PREFIXES, DataError

#: The indicator values. An image is neither trained on nor scored for a class where it is UNKNOWN.
PRESENT, ABSENT, UNKNOWN = 1, -1, 0
MAX_CLASS_COUNT = 10_000
# NumPy pads every element of a string array to the longest, at 4 bytes for each character.
_MAX_FIXED_WIDTH = 128


class Labels(NamedTuple):
    """The class labels, and the targets and groups of n images."""

    classes: Array
    #: (n,) class indices, or an (n, classes) int8 indicator matrix for multi-label data.
    targets: Array
    #: (n,) group indices. The images of one group stay on one side of every split.
    groups: Array | None = None

    @staticmethod
    def from_values(values: Array | Sequence[Any]) -> Labels:
        """Encode n `values` as indices into their sorted distinct values."""
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            classes, targets = np.unique(values, return_inverse=True)
            return Labels(classes, targets)
        items = values.tolist() if isinstance(values, np.ndarray) else values
        class_indices = {label: index for index, label in enumerate(sorted(set(items)))}
        targets = np.fromiter((class_indices[label] for label in items), np.intp, len(items))
        return Labels(make_class_array([*class_indices]), targets)

    @property
    def is_multilabel(self) -> bool:
        """Whether an image can have any number of labels."""
        return self.targets.ndim == 2

    @property
    def indicator_matrix(self) -> Array:
        """The (n, classes) indicator matrix, which single labels allocate on every access."""
        if self.is_multilabel:
            return self.targets
        return _encode_one_hot(self.targets, len(self.classes))

    @property
    def counts(self) -> Array:
        """The (classes,) number of images in which each class is present."""
        if not self.is_multilabel:
            return np.bincount(self.targets, minlength=len(self.classes))
        counts: Array = (self.targets == PRESENT).sum(axis=0)
        return counts

    @property
    def group_indices(self) -> Array:
        """The (n,) `groups`, or a separate group index for each image if that is None."""
        return np.arange(len(self.targets)) if self.groups is None else self.groups

    def subset(self, rows: Array | slice) -> Labels:
        """Return the labels of the images that `rows` selects, with all the classes."""
        groups = None if self.groups is None else self.groups[rows]
        return Labels(self.classes, self.targets[rows], groups)

    def drop_empty_classes(self) -> Labels:
        """Return single labels without the classes that have no image, and others unchanged."""
        if self.is_multilabel or self.counts.all():
            return self
        class_indices, targets = np.unique(self.targets, return_inverse=True)
        return Labels(make_class_array(self.classes[class_indices].tolist()), targets, self.groups)

    def grouped_by(self, keys: Array) -> Labels:
        """Return a copy in which images with equal (n,) `keys` also share a group."""
        return self._replace(groups=merge_groups(keys, self.groups))

    def get_indicator_matrix_for(self, classes: Array) -> Array:
        """Return the indicator matrix with a column for each of a model's `classes`.

        Labels are matched as strings. A class of the model that these labels lack is ABSENT.
        """
        column_indices = {str(label): index for index, label in enumerate(classes.tolist())}
        names = [str(label) for label in self.classes.tolist()]
        if unknown_names := [name for name in names if name not in column_indices]:
            raise DataError(f"the model has no class {unknown_names[0]!r}")
        columns = np.array([column_indices[name] for name in names], np.intp)
        if not self.is_multilabel:
            return _encode_one_hot(columns[self.targets], len(classes))
        indicators = np.full((len(self.targets), len(classes)), ABSENT, np.int8)
        indicators[:, columns] = self.targets
        return indicators

    def check_class_count(self) -> None:
        """Raise `DataError` unless there are from 2 to `MAX_CLASS_COUNT` classes."""
        if len(self.classes) < 2:
            raise DataError(
                f"training needs two classes or more, but the labels are {self.classes.tolist()}"
            )
        check_class_limit(len(self.classes))

    def check_trainable(self) -> None:
        """Check the class count, and warn of a class with no positive or no negative image."""
        self.check_class_count()
        has_positive = self.counts > 0
        if self.is_multilabel:
            has_negative = (self.targets == ABSENT).any(axis=0)
        else:
            has_negative = self.counts < len(self.targets)
        for has_images, quantifier in ((has_positive, "no"), (has_negative, "every")):
            if labels := self.classes[~has_images].tolist():
                message = f"{quantifier} training image shows {', '.join(map(repr, labels))}"
                warnings.warn(
                    f"{message}, so the model cannot learn to detect it",
                    skip_file_prefixes=PACKAGE_PREFIXES,
                )


def check_class_limit(class_count: int) -> None:
    """Raise `DataError` if `class_count` exceeds `MAX_CLASS_COUNT`."""
    if class_count > MAX_CLASS_COUNT:
        raise DataError(f"there are {class_count} classes; the limit is {MAX_CLASS_COUNT}")


def make_class_array(labels: Sequence[Any]) -> Array:
    """Return `labels` as an array, of objects if a native dtype would waste memory or alter one."""
    if not any(isinstance(label, str) and len(label) > _MAX_FIXED_WIDTH for label in labels):
        native = np.array(labels)
        if native.tolist() == list(labels):
            return native
    return np.array(labels, object)


def encode_indicators(is_present: Array) -> Array:
    """Return an int8 array that is PRESENT where `is_present` is true, and ABSENT elsewhere."""
    return np.where(is_present, np.int8(PRESENT), np.int8(ABSENT))


def _encode_one_hot(targets: Array, class_count: int) -> Array:
    indicators = np.full((len(targets), class_count), ABSENT, np.int8)
    indicators[np.arange(len(targets)), targets] = PRESENT
    return indicators


def merge_groups(*keys: Array | None) -> Array:
    """Return, for each of n images, the lowest image index in its connected component.

    Two images are connected if they have equal values in any of the (n,) `keys` that is not None.

    >>> merge_groups(np.array([7, 7, 8, 9]), np.array(["a", "b", "b", "c"]))
    array([0, 0, 0, 3])
    """
    neighbors = np.array([_find_first_equal(key) for key in keys if key is not None])
    image_count = neighbors.shape[1]
    edges = (np.tile(np.arange(image_count), len(neighbors)), neighbors.ravel())
    graph = coo_array((np.ones(neighbors.size, bool), edges), shape=(image_count, image_count))
    return _find_first_equal(connected_components(graph, directed=False)[1])


def _find_first_equal(values: Array) -> Array:
    """Return the index of the first occurrence of each of the (n,) `values`."""
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]


def get_stratification_labels(targets: Array) -> Array:
    """Return an (n,) class index for each image of `Labels.targets`.

    A multi-label image gets its rarest class, or the class count if no class is present.
    """
    if targets.ndim == 1:
        return targets
    is_present = targets == PRESENT
    classes_by_frequency = np.argsort(is_present.sum(axis=0), kind="stable")
    rarest_classes = classes_by_frequency[is_present[:, classes_by_frequency].argmax(axis=1)]
    strata: Array = np.where(is_present.any(axis=1), rarest_classes, targets.shape[1])
    return strata


def compute_balanced_weights(targets: Array) -> Array:
    """Return (n,) sample weights of mean 1 that give each class in `targets` the same total."""
    counts = np.bincount(targets)
    weights: Array = len(targets) / (np.count_nonzero(counts) * counts[targets])
    return weights


def compute_indicator_weights(indicators: Array) -> Array:
    """Return (n,) weights that balance the PRESENT and ABSENT `indicators`, with 0 for UNKNOWN."""
    is_known = indicators != UNKNOWN
    weights = np.zeros(len(indicators))
    weights[is_known] = compute_balanced_weights((indicators[is_known] == PRESENT).astype(np.intp))
    return weights
