"""Finds the label files of a directory: those of Roboflow, Hugging Face, Kaggle and the like."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pyramatch.datasets.image_locator import ImageLocator
from pyramatch.datasets.label_file import (
    ROBOFLOW_FILE_NAME,
    WORKBOOK_SUFFIXES,
    LabelFile,
    LabelTable,
    open_label_table,
    read_label_table,
)
from pyramatch.datasets.listing import FileListing, get_stem
from pyramatch.datasets.names import (
    TEST,
    UNLABELED,
    parse_split_name,
    select_split_names,
    split_words,
)
from pyramatch.datasets.options import DISABLED, DatasetOptions, ExclusionFilter, format_option
from pyramatch.datasets.samples import Label, ReadLog, Sample, format_values
from pyramatch.datasets.table import MissingColumnError
from pyramatch.errors import DataError

_STANDARD_NAMES = {ROBOFLOW_FILE_NAME, "metadata.csv", "metadata.jsonl"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", *WORKBOOK_SUFFIXES}
_LABEL_FILE_WORDS = {"label", "labels", "metadata", "classes", "annotations", "groundtruth"}
# A model's output has the columns of a label file.
_OUTPUT_FILE_NAME = re.compile(r"(?i)submission|prediction")
_OUTPUT_HEADINGS = {"probability", "confidence"}


class DiscoveredLabels(NamedTuple):
    """The merged contents of the label files of a directory."""

    samples: list[Sample]
    #: The files that `samples` come from, relative to the directory.
    names: list[str]
    #: False if the files only add groups or splits to class directories.
    has_labels: bool
    log: ReadLog
    #: Why the most plausible of the other tables is not a label file.
    error: DataError | None


class _Rejection(NamedTuple):
    """A table that is not a label file."""

    name: str
    error: DataError
    #: None unless the table lists existing images.
    table: LabelTable | None


def has_standard_name(path: str) -> bool:
    """Return whether Roboflow or Hugging Face specifies that `path` labels its directory."""
    return path.rpartition("/")[2].lower() in _STANDARD_NAMES


def discover_label_files(
    root: Path,
    listing: FileListing,
    options: DatasetOptions,
    exclusions: ExclusionFilter,
    class_samples: Sequence[Sample],
) -> DiscoveredLabels:
    """Read the tables in `listing`, the files below `root`, that label its images.

    `class_samples` are those of the class directories, if `root` has any.
    """
    files: dict[str, LabelFile] = {}
    rejections: list[_Rejection] = []
    for name in itertools.filterfalse(exclusions.matches, _list_candidates(listing, class_samples)):
        if options.image_directory:
            locator = ImageLocator(options.image_directory, "", exclusions, None)
        else:
            start = name.removesuffix(PurePosixPath(name).name)
            locator = ImageLocator(root, start, exclusions, listing.images)
        table = None
        try:
            table = open_label_table(root / name, locator, options)
            if _OUTPUT_HEADINGS.isdisjoint(table.selector.headings) or has_standard_name(name):
                files[name] = read_label_table(table, options, exclusions, _get_split(name))
        except DataError as error:
            if isinstance(error, MissingColumnError) or not (table or _is_label_file_name(name)):
                rejections.append(_Rejection(name, error, table))
            elif class_samples:
                advice = f"or pass {format_option('exclude')} {name} to use the class directories"
                raise DataError(f"{error}; {advice}") from None
            else:
                raise
    _drop_unlabeled_test_files(files)
    rejections.sort(key=lambda rejection: (not rejection.table, _get_split(rejection.name) == TEST))
    has_training_file = any(_get_split(name) != TEST for name in files)
    if rejections and rejections[0].table and not class_samples and not has_training_file:
        raise rejections[0].error

    has_labels = bool(files)
    if not has_labels:
        for rejection in rejections:
            if file := _read_without_labels(rejection, options, exclusions):
                files[rejection.name] = file
    if len(files) > 1 and not _are_compatible(files):
        raise DataError(
            f"{root} has several label files that disagree: {format_values(list(files))}; pass "
            f"one as DATA, or omit the others with {format_option('exclude')}"
        )
    if options.split_column != DISABLED:
        _check_splits_are_known(root, files)
    noun = "label files" if len(files) > 1 else "label file"
    log = ReadLog(layout=f"{noun} {format_values(list(files))}")
    samples = []
    for name, file in files.items():
        file_split = _get_split(name)
        for sample in file.samples:
            sample.split = sample.split or file_split
        samples += file.samples
        log.merge(file.log)
    log.notes += [
        f"not used: {str(rejection.error).partition(';')[0]}"
        for rejection in rejections
        if rejection.name not in files and (rejection.table or _is_label_file_name(rejection.name))
    ]
    return DiscoveredLabels(
        samples, list(files), has_labels, log, rejections[0].error if rejections else None
    )


def _read_without_labels(
    rejection: _Rejection, options: DatasetOptions, exclusions: ExclusionFilter
) -> LabelFile | None:
    """Return the rows of the table in `rejection`, without labels, if they add groups or splits."""
    if rejection.table is None:
        return None
    split = _get_split(rejection.name)
    try:
        file = read_label_table(rejection.table, options, exclusions, split, needs_labels=False)
    except MissingColumnError:
        return None
    has_annotations = any(sample.group_keys or sample.split for sample in file.samples)
    return file if has_annotations or split else None


def _list_candidates(listing: FileListing, class_samples: Sequence[Sample]) -> list[str]:
    candidates = []
    for name in listing.other_files:
        suffix = f".{name.rpartition('.')[2].lower()}"
        is_table = suffix in _TABLE_SUFFIXES or (
            suffix in (".txt", ".json") and not class_samples and _is_label_file_name(name)
        )
        stem = get_stem(name)
        # Excel keeps a lock file ~$NAME beside an open workbook.
        if is_table and not _OUTPUT_FILE_NAME.search(stem) and not stem.startswith("~$"):
            candidates.append(name)
    if not candidates:
        return []
    sidecar_stems = {path.rpartition(".")[0] for path in listing.images}
    class_directories = {sample.path.rpartition("/")[0] for sample in class_samples} - {""}
    return [
        name
        for name in candidates
        if has_standard_name(name)
        or (
            name.rpartition(".")[0] not in sidecar_stems
            and name.rpartition("/")[0] not in class_directories
        )
    ]


def _is_label_file_name(name: str) -> bool:
    stem = get_stem(name)
    split_name = parse_split_name(stem)
    is_split_list = split_name is not None and set(split_name.qualifiers) <= {"list"}
    is_coco_file = name.lower().endswith(".json") and "annotations" in stem.lower()
    return (
        is_split_list or not _LABEL_FILE_WORDS.isdisjoint(split_words(stem))
    ) and not is_coco_file


def _get_split(name: str) -> str:
    """Return the split in the name of the label file `name`, or ""."""
    split_name = parse_split_name(get_stem(name))
    return split_name.split if split_name and split_name.split != UNLABELED else ""


def _drop_unlabeled_test_files(files: dict[str, LabelFile]) -> None:
    """Remove a test.csv that lacks the label column of train.csv, and has some other column."""
    training_headings = [
        file.label_headings for name, file in files.items() if _get_split(name) != TEST
    ]
    for name, file in list(files.items()):
        if (
            training_headings
            and file.is_label_inferred
            and file.label_headings not in training_headings
        ):
            del files[name]


def _are_compatible(files: dict[str, LabelFile]) -> bool:
    """Return whether `files` are parts of one table: the same label column, and no conflict."""
    single_headings = {
        file.label_headings[0].lower() for file in files.values() if len(file.label_headings) == 1
    }
    if len(single_headings) > 1:
        return False
    labels_by_path: dict[str, set[Label]] = {}
    for file in files.values():
        file_labels: dict[str, set[Label]] = {}
        for sample in file.samples:
            file_labels.setdefault(sample.path, set()).add(sample.label)
        if any(
            labels_by_path.setdefault(path, labels) != labels
            for path, labels in file_labels.items()
        ):
            return False
    return True


def _check_splits_are_known(root: Path, files: dict[str, LabelFile]) -> None:
    """Raise for the images of an external.csv, or an external/metadata.csv, beside a train.csv."""
    split_names = select_split_names(part for name in files for part in name.split("/")[:-1])
    known_paths = {
        sample.path
        for name, file in files.items()
        if _get_split(name) or not split_names.keys().isdisjoint(name.split("/"))
        for sample in file.samples
    }
    for name, file in files.items() if known_paths else ():
        if any(not sample.split and sample.path not in known_paths for sample in file.samples):
            raise DataError(
                f"{root} has several label files, and {name} is not named after a split like the "
                f"others; rename it, omit it with {format_option('exclude')}, or pass "
                f"{format_option('split_column')} {DISABLED!r} to train on all"
            )
