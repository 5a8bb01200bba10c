"""Labeled image files, from a directory or a label file."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.groups import compute_group_indices
from pyramatch.datasets.indicators import build_indicator_matrix
from pyramatch.datasets.names import TEST
from pyramatch.datasets.options import DatasetOptions
from pyramatch.datasets.reading import read_samples
from pyramatch.datasets.samples import Indicators, ReadLog, Sample, get_present_classes
from pyramatch.datasets.summary import format_summary
from pyramatch.datasets.targets import (
    ABSENT,
    PRESENT,
    UNKNOWN,
    Labels,
    check_class_limit,
    encode_indicators,
)
from pyramatch.errors import PACKAGE_PREFIXES, DataError


class Dataset(NamedTuple):
    """Image files in sorted order, with their labels, groups and split.

    `load_dataset` creates one. `paths`, `labels` and `groups` are the arguments of
    `ImageClassifier.fit`.

    Attributes
    ----------
    paths : list of Path
        The n image files.
    labels : ndarray of shape (n,) or (n, n_classes)
        The class name of each image. Multi-label data has a frozenset of names for each image,
        or, if it was stored as a matrix, 1 for present, 0 for absent and NaN for unknown, with
        the class names in the attribute `columns`.
    is_test : ndarray of bool, of shape (n,)
        Whether each image is in the test split. Validation images are not.
    classes : ndarray of shape (n_classes,) or None
        The sorted class names of multi-label data, and None for single-label data.
    test_split_name : str
        The name that the dataset gives to its test split.
    groups : ndarray of int, of shape (n,), or None
        Images with the same value, such as those of one patient, stay on one side of every split.
    metadata : ndarray of shape (n,) or None
        The content hashes and sizes of the images, once a command has decoded them.
    root : Path or None
        The directory that patterns and the paths in reports are relative to.
    label_files : tuple of Path
        The files that the labels, groups and splits were read from.
    group_source : str
        The columns or the pattern that `groups` come from.
    summary_lines : tuple of str
        The lines of `summary`.
    """

    paths: list[Path]
    labels: Array
    is_test: Array
    classes: Array | None = None
    test_split_name: str = "test"
    groups: Array | None = None
    metadata: Array | None = None
    root: Path | None = None
    label_files: tuple[Path, ...] = ()
    group_source: str = ""
    summary_lines: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Dataset of {len(self.paths):,} images, {int(self.is_test.sum()):,} for testing>"

    @property
    def summary(self) -> str:
        """How `load_dataset` read the data: layout, columns, splits, classes, groups, omissions."""
        return "\n".join(self.summary_lines)

    def list_input_files(self) -> list[Path]:
        """Return the label files and the images, none of which an output may replace."""
        return [*self.label_files, *self.paths]

    def subset(self, selection: Array | Sequence[int] | slice) -> Dataset:
        """Return the images that `selection`, indices or a boolean mask, selects."""
        indices = np.arange(len(self.paths))[selection]
        return self._replace(
            paths=[self.paths[index] for index in indices.tolist()],
            labels=self.labels[indices],
            is_test=self.is_test[indices],
            groups=None if self.groups is None else self.groups[indices],
            metadata=None if self.metadata is None else self.metadata[indices],
        )

    def get_training_subset(self) -> Dataset:
        """Return the images outside the test split, which must have two classes or more."""
        subset = self.subset(~self.is_test)
        classes = subset.encode_labels().classes.tolist() if subset.paths else []
        if len(classes) < 2:
            actual = f"only {classes[0]!r}" if classes else "none"
            raise DataError(f"training needs two classes or more, and the data has {actual}")
        return subset

    def encode_labels(self) -> Labels:
        """Return the encoded labels. Exact duplicates share a group if `metadata` is set."""
        if self.classes is None:
            labels = Labels.from_values(self.labels)
        elif self.labels.ndim == 2:
            matrix = np.asarray(self.labels)
            indicators = np.where(
                np.isnan(matrix), np.int8(UNKNOWN), encode_indicators(matrix == 1)
            )
            labels = Labels(self.classes, indicators)
        else:
            column_by_class = {name: index for index, name in enumerate(self.classes.tolist())}
            indicators = np.full((len(self.labels), len(self.classes)), ABSENT, np.int8)
            for row, names in zip(indicators, self.labels, strict=True):
                row[[column_by_class[name] for name in names]] = PRESENT
            labels = Labels(self.classes, indicators)
        labels = labels._replace(groups=self.groups)
        return labels if self.metadata is None else labels.grouped_by(self.metadata["content_hash"])


def load_dataset(
    path: str | os.PathLike[str],
    *,
    path_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    group_column: str | Iterable[str] | None = None,
    split_column: str | None = None,
    image_directory: str | os.PathLike[str] | None = None,
    label_separator: str | None = None,
    label_pattern: str | None = None,
    group_pattern: str | None = None,
    exclude: str | Iterable[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Dataset:
    """List the labeled images of a directory or a label file.

    Anything that the keywords do not specify is detected, and an ambiguity raises `DataError`.
    The images are not decoded, apart from a few files that may be segmentation masks.

    Parameters
    ----------
    path : str or PathLike
        A directory with a subdirectory for each class, optionally within split directories; a
        directory with label files, as from Roboflow, Hugging Face or Kaggle; a PASCAL VOC devkit;
        or a label file: CSV, TSV, space-separated text, JSON Lines or a workbook.
    path_column : str, optional
        The heading of the column of image paths or ids. Any column can also be named by its
        number, from 1.
    label_column : str or list of str, optional
        The heading of the column of labels. Several columns are an indicator matrix.
    group_column : str or list of str, optional
        The headings of the columns of groups, or "none" to ignore such columns.
    split_column : str, optional
        The heading of the column with train, val or test, or "none" to ignore all splits.
    image_directory : str or PathLike, optional
        The base directory of the relative paths in a label file. The default is the file's own.
    label_separator : str, optional
        The text that separates several labels of one image, or "none" to never split a label.
    label_pattern : str, optional
        A regular expression that is searched for in each relative path, with forward slashes.
        The label is its first capture group, or else the entire match.
    group_pattern : str, optional
        A regular expression that takes the group from the path in the same way.
    exclude : str or list of str, optional
        Glob patterns of the files and directories to omit, at any depth.
    encoding : str, optional
        The encoding of a label file that is not UTF-8, UTF-16 or UTF-32, such as "cp1252".
    sheet : str, optional
        The sheet of a workbook. The default is the only one that lists images.

    Returns
    -------
    Dataset
        The paths, labels, groups and split, and a `summary` of how they were read.

    Raises
    ------
    DataError
        If the data is ambiguous, malformed or above a limit. The message names the cause, and the
        keyword that resolves it.
    SettingError
        If a keyword has an invalid value.

    Warns
    -----
    UserWarning
        For masks, unlabeled images and incomplete rows, which are omitted.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in ("train/cat/1.jpg", "train/dog/2.jpg", "test/dog/3.jpg"):
    ...         Path(directory, name).parent.mkdir(parents=True)
    ...         Path(directory, name).touch()
    ...     dataset = load_dataset(directory)
    >>> dataset.labels.tolist(), dataset.is_test.tolist()
    (['dog', 'cat', 'dog'], [True, False, False])
    """
    options = DatasetOptions(
        path_column=None if path_column is None else str(path_column),
        label_column=_to_text_tuple(label_column),
        group_column=_to_text_tuple(group_column),
        split_column=None if split_column is None else str(split_column),
        image_directory=None if image_directory is None else Path(image_directory).expanduser(),
        label_separator=label_separator,
        label_pattern=label_pattern,
        group_pattern=group_pattern,
        exclude=_to_text_tuple(exclude),
        encoding=encoding,
        sheet=sheet,
    )
    return read_dataset(Path(path).expanduser(), options)


def read_dataset(path: Path, options: DatasetOptions) -> Dataset:
    """Return the dataset at `path`. `options` holds the keywords of `load_dataset`."""
    log = ReadLog()
    root, samples = read_samples(path, options, log)
    class_counts = _count_classes(samples, log)
    check_class_limit(len(class_counts))
    classes = list(class_counts)
    labels = [sample.label for sample in samples]
    # Objects, because a string array pads every label to the length of the longest.
    label_array: Array = np.fromiter(labels, object, len(labels))
    if rows := [label for label in labels if isinstance(label, Indicators)]:
        label_array = build_indicator_matrix(rows, classes)
    groups = compute_group_indices(samples)
    group_count = None if groups is None else len(np.unique(groups))
    for message in log.warnings:
        warnings.warn(message, skip_file_prefixes=PACKAGE_PREFIXES)
    return Dataset(
        paths=[root / sample.path for sample in samples],
        labels=label_array,
        is_test=np.array([sample.split == TEST for sample in samples]),
        classes=None if isinstance(labels[0], str) else np.array(classes, object),
        test_split_name=log.test_split_name,
        groups=groups,
        root=root,
        label_files=tuple(log.label_files),
        group_source=" and ".join(log.group_sources),
        summary_lines=tuple(format_summary(path, samples, class_counts, group_count, log)),
    )


def _count_classes(samples: Sequence[Sample], log: ReadLog) -> dict[str, int]:
    """Return the number of images of each class, in the sorted order of the classes."""
    is_multilabel = not isinstance(samples[0].label, str)
    counts = Counter(dict.fromkeys(log.declared_classes if is_multilabel else (), 0))
    for label, count in Counter(sample.label for sample in samples).items():
        for name in get_present_classes(label):
            counts[name] += count
    return dict(sorted(counts.items()))


def _to_text_tuple(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return (str(value),)
