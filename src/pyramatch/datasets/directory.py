"""Determines whether a directory is labeled by its subdirectories or by label files in it."""

from collections.abc import Sequence
from pathlib import Path

from pyramatch.datasets.class_directories import read_class_directories
from pyramatch.datasets.flat_benchmarks import read_flat_benchmark
from pyramatch.datasets.label_discovery import (
    DiscoveredLabels,
    discover_label_files,
    has_standard_name,
)
from pyramatch.datasets.listing import (
    ARCHIVE_SUFFIXES,
    FileListing,
    is_directory,
    list_entries,
    list_files,
)
from pyramatch.datasets.masks import find_masks
from pyramatch.datasets.names import TEST, fold_text, is_shard_name
from pyramatch.datasets.options import DatasetOptions, ExclusionFilter, format_option
from pyramatch.datasets.patterns import infer_splits_from_paths
from pyramatch.datasets.samples import Label, ReadLog, Sample, format_label, format_values
from pyramatch.errors import DataError


def read_directory(
    root: Path, options: DatasetOptions, exclusions: ExclusionFilter, log: ReadLog
) -> list[Sample]:
    """Return the samples of the directory `root`, and record in `log` how they were read.

    With a `label_pattern` in `options`, the labels are placeholders.
    """
    listing = list_files(root)
    images = [path for path in listing.images if not exclusions.matches(path)]
    if not images and not options.image_directory:
        raise _create_empty_directory_error(root, listing)
    label_file_options = options.list_label_file_options()

    tree_log = ReadLog()
    tree_samples: list[Sample] = []
    tree_error = None
    try:
        if label_file_options:
            option = format_option(label_file_options[0])
            raise DataError(f"{option} needs a label file, and {root} has none that is usable")
        tree_samples = _read_image_tree(root, listing, images, options, tree_log)
    except DataError as error:
        tree_error = error
    if options.label_pattern and tree_samples:
        log.merge(tree_log)
        return tree_samples
    classes = {str(sample.label) for sample in tree_samples}
    has_classes = len(classes) > 1 and not all(map(is_shard_name, classes))

    files = discover_label_files(
        root, listing, options, exclusions, tree_samples if has_classes else []
    )
    if not files.samples:
        if tree_error:
            raise DataError(f"{tree_error}; {files.error}") if files.error else tree_error
        log.merge(tree_log)
        log.notes += files.log.notes
        return tree_samples
    if not has_classes or (files.has_labels and all(map(has_standard_name, files.names))):
        samples = files.samples
        if not options.label_pattern:
            infer_splits_from_paths(samples)
    else:
        infer_splits_from_paths(tree_samples + files.samples)
        samples = _combine_samples(root, tree_samples, files)
        log.layout = f"{tree_log.layout}, and {files.log.layout}"
    log.merge(files.log)
    labeled_paths = {sample.path for sample in samples}
    unlabeled_paths = (
        [] if options.image_directory else [p for p in images if p not in labeled_paths]
    )
    log.record_omission(unlabeled_paths, "image(s) without a label", warn=False)
    return samples


def _read_image_tree(
    root: Path, listing: FileListing, images: list[str], options: DatasetOptions, log: ReadLog
) -> list[Sample]:
    """Return samples labeled by their paths. `images` are the included ones of `listing`."""
    included_paths = set(images)
    excluded_paths = [path for path in listing.images if path not in included_paths]
    log.record_omission(excluded_paths, "excluded image(s)", warn=False)
    if masks := find_masks(root, images):
        log.record_omission([str(root / path) for path in sorted(masks)], "mask(s)", warn=True)
        images = [path for path in images if path not in masks]
    if options.label_pattern:
        log.layout = "image files"
        return [Sample(path, path) for path in images]
    if samples := read_flat_benchmark(root, images, log):
        return samples
    samples = read_class_directories(root, images, log)
    _record_empty_directories(root, listing, log)
    return samples


def _record_empty_directories(root: Path, listing: FileListing, log: ReadLog) -> None:
    for parent in log.class_parents:
        paths = (path for path in listing.images if path.startswith(parent))
        names_with_images = {path.removeprefix(parent).partition("/")[0] for path in paths}
        for entry in list_entries(root / parent):
            if is_directory(entry) and entry.name not in names_with_images:
                log.omissions.append(f"{root / parent / entry.name}, which has no images")
                log.warnings.append(f"omitted {log.omissions[-1]}")


def _combine_samples(
    root: Path, class_samples: list[Sample], files: DiscoveredLabels
) -> list[Sample]:
    """Return `class_samples` with the groups, splits and additional images of `files`.

    Any labels in `files` must correspond one to one to the class directories.
    """
    samples_by_path = {sample.path: sample for sample in class_samples}
    classes = {fold_text(str(sample.label)): sample.label for sample in class_samples}
    class_by_label: dict[str, Label] = {}
    label_by_class: dict[Label, str] = {}
    is_test_by_path: dict[str, bool] = {}
    for row in files.samples:
        if (sample := samples_by_path.get(row.path)) is None:
            continue
        label = format_label(row.label)
        if files.has_labels and (
            class_by_label.setdefault(label, sample.label) != sample.label
            or label_by_class.setdefault(sample.label, label) != label
            or classes.get(fold_text(label), sample.label) != sample.label
        ):
            raise _create_conflict_error(root, row, files.names)
        is_test = row.split == TEST
        if row.split and is_test_by_path.setdefault(row.path, is_test) != is_test:
            raise DataError(
                f"{row.location}: {row.path} is listed both for training and for testing; correct "
                f"that, or omit some of {format_values(files.names)} "
                f"with {format_option('exclude')}"
            )
        sample.group_keys += row.group_keys
        sample.split = TEST if TEST in (sample.split, row.split) else sample.split or row.split
    additional_samples = []
    for row in files.samples if files.has_labels else ():
        if row.path not in samples_by_path and (root / row.path).exists():
            label = format_label(row.label)
            if not (name := class_by_label.get(label) or classes.get(fold_text(label))):
                raise _create_conflict_error(root, row, files.names)
            row.label = name
            additional_samples.append(row)
    return class_samples + additional_samples


def _create_conflict_error(root: Path, row: Sample, file_names: Sequence[str]) -> DataError:
    return DataError(
        f"{row.location}: the label {format_label(row.label)!r} of {row.path} disagrees with the "
        f"class directories of {root}; pass {root / file_names[0]} as DATA to use its labels, or "
        f"{format_option('exclude')} {file_names[0]} to use the directories"
    )


def _create_empty_directory_error(root: Path, listing: FileListing) -> DataError:
    if listing.images:
        return DataError(f"{format_option('exclude')} omits all images of {root}")
    archives = [path for path in listing.other_files if path.lower().endswith(ARCHIVE_SUFFIXES)]
    if archives:
        return DataError(f"{root} has no images, but the archive {archives[0]}; extract it")
    return DataError(f"{root} has no images")
