"""Reads the samples of a dataset in any layout, with one sample for each image."""

from collections.abc import Sequence
from pathlib import Path

from pyramatch.datasets.directory import read_directory
from pyramatch.datasets.image_locator import ImageLocator
from pyramatch.datasets.label_file import open_label_table, read_label_table
from pyramatch.datasets.label_values import check_spellings, split_labels
from pyramatch.datasets.names import TEST
from pyramatch.datasets.options import DISABLED, DatasetOptions, ExclusionFilter, format_option
from pyramatch.datasets.patterns import (
    apply_group_pattern,
    apply_label_pattern,
    infer_splits_from_paths,
)
from pyramatch.datasets.samples import (
    Indicators,
    ReadLog,
    Sample,
    format_label,
    get_present_classes,
)
from pyramatch.datasets.voc import find_voc_directory, read_voc
from pyramatch.errors import DataError

# Fewer images with several rows are more likely errors than multi-label data.
_MIN_REPEATED_FRACTION = 0.1
_MIN_REPEATED_COUNT = 3


def read_samples(path: Path, options: DatasetOptions, log: ReadLog) -> tuple[Path, list[Sample]]:
    """Return the directory that the sample paths are relative to, and the sorted samples.

    All labels are of one type.
    """
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if options.image_directory and not options.image_directory.is_dir():
        raise DataError(
            f"{format_option('image_directory')} is {options.image_directory}, "
            "which is not a directory"
        )
    root = options.image_directory or (path if path.is_dir() else path.parent)
    exclusions = ExclusionFilter(options.exclude, root)
    needs_voc_lists = not options.label_pattern and not options.list_label_file_options()
    if not path.is_dir():
        table = open_label_table(path, ImageLocator(root, "", exclusions, None), options)
        label_file = read_label_table(table, options, exclusions, "")
        log.merge(label_file.log)
        log.layout = f"label file {table.source}"
        samples = label_file.samples
        if not options.label_pattern and not any(sample.split for sample in samples):
            infer_splits_from_paths(samples)
    elif needs_voc_lists and (year_directory := find_voc_directory(path)):
        samples = read_voc(root, year_directory, exclusions, options.encoding, log)
    else:
        samples = read_directory(path, options, exclusions, log)
    if not samples:
        raise DataError(f"{format_option('exclude')} omits all images of {path}")
    log.warnings += [
        f"the exclude pattern {pattern!r} matches no file"
        for pattern in sorted(exclusions.unmatched_patterns)
    ]

    if options.label_pattern:
        samples = apply_label_pattern(samples, options.label_pattern, log)
        infer_splits_from_paths(samples)
    if options.group_pattern:
        apply_group_pattern(samples, options.group_pattern, log)
    if options.split_column == DISABLED:
        for sample in samples:
            sample.split = ""
    # A directory name or the match of a pattern is one label, unless a separator is specified.
    is_from_label_file = bool(samples[0].line_number) and not options.label_pattern
    if is_from_label_file or options.label_separator:
        split_labels(samples, options.label_separator, log)
    samples = _merge_repeated_images(samples, options.label_separator, log)
    _unify_label_types(samples, log)
    if is_from_label_file:
        labels = {sample.label for sample in samples}
        check_spellings(set().union(*map(get_present_classes, labels)), log)
    return root, samples


def _merge_repeated_images(
    samples: list[Sample], separator: str | None, log: ReadLog
) -> list[Sample]:
    """Return one sample for each path, in the order of the path components."""
    samples_by_path: dict[str, Sample] = {}
    conflicts: dict[str, str] = {}
    for sample in samples:
        first = samples_by_path.setdefault(sample.path, sample)
        if first is sample:
            continue
        if first.split and sample.split and (first.split == TEST) != (sample.split == TEST):
            raise DataError(
                f"{sample.location}: {sample.path} is in the split {sample.split}, but in "
                f"{first.split} at {first.location}; remove one of the rows"
            )
        first.split = first.split or sample.split
        first.group_keys = tuple(dict.fromkeys(first.group_keys + sample.group_keys))
        if first.label != sample.label:
            conflict = (
                f"{sample.location}: {sample.path} has the label {format_label(sample.label)!r}, "
                f"but {format_label(first.label)!r} at {first.location}"
            )
            if isinstance(first.label, Indicators) or isinstance(sample.label, Indicators):
                raise DataError(f"{conflict}; remove one of the rows")
            conflicts.setdefault(sample.path, conflict)
            first.label = get_present_classes(first.label) | get_present_classes(sample.label)
    min_count = max(_MIN_REPEATED_COUNT, _MIN_REPEATED_FRACTION * len(samples_by_path))
    if conflicts and (separator == DISABLED or (separator is None and len(conflicts) < min_count)):
        raise DataError(
            f"{next(iter(conflicts.values()))}; remove one of the rows, or if an image can have "
            f"several labels (multi-label data), pass {format_option('label_separator')} '|'"
        )
    if conflicts:
        log.notes.append(f"{len(conflicts):,} image(s) have several rows with different labels")
    paths = sorted(samples_by_path, key=lambda path: path.replace("/", "\0"))
    return [samples_by_path[path] for path in paths]


def _unify_label_types(samples: Sequence[Sample], log: ReadLog) -> None:
    """Convert all labels to text if each is exactly one class, or else to one multi-label type."""
    labels = {sample.label for sample in samples}
    if all(isinstance(label, str) for label in labels):
        return
    rows = {
        label: label if isinstance(label, Indicators) else Indicators(get_present_classes(label))
        for label in labels
    }
    is_single_label = not log.is_multilabel and all(
        len(row.present) == 1 and not row.unknown for row in rows.values()
    )
    has_indicators = any(isinstance(label, Indicators) for label in labels)
    for sample in samples:
        row = rows[sample.label]
        if is_single_label:
            (sample.label,) = row.present
        else:
            sample.label = row if has_indicators else row.present
