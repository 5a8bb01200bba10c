"""Labels, groups and splits that are taken from the paths of samples."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from pyramatch.datasets.names import TEST, UNLABELED, fold_text, select_split_names
from pyramatch.datasets.options import format_option
from pyramatch.datasets.samples import ReadLog, Sample
from pyramatch.errors import DataError


def apply_label_pattern(samples: Sequence[Sample], pattern: str, log: ReadLog) -> list[Sample]:
    """Return the `samples` whose path matches `pattern`, with the match as their label."""
    labels = _match_paths(samples, pattern, "label")
    for sample, label in zip(samples, labels, strict=True):
        sample.label = label
    log.columns.append(f"label from the pattern {pattern}")
    unmatched_paths = [sample.path for sample in samples if not sample.label]
    log.record_omission(unmatched_paths, "image(s) that do not match the label pattern", warn=True)
    return [sample for sample in samples if sample.label]


def apply_group_pattern(samples: Sequence[Sample], pattern: str, log: ReadLog) -> None:
    """Add the match of `pattern` in each path to the group keys of `samples`."""
    unmatched_paths = []
    for sample, group in zip(samples, _match_paths(samples, pattern, "group"), strict=True):
        if group:
            sample.group_keys += (("pattern", group),)
        else:
            unmatched_paths.append(sample.path)
    log.group_sources.append(f"the pattern {pattern}")
    if unmatched_paths:
        log.warnings.append(
            f"{len(unmatched_paths):,} image(s) do not match the group pattern and get no group "
            f"from it, such as {unmatched_paths[0]}"
        )


def _match_paths(samples: Sequence[Sample], pattern: str, field_name: str) -> list[str]:
    """Return the match in each path, or in each file name if no path matches; "" for none.

    The match is the capture group `field_name`, or else the first that participates, or else all
    of the matched text.
    """
    expression = re.compile(unicodedata.normalize("NFC", pattern))

    def match_text(text: str) -> str:
        if not (match := expression.search(text)):
            return ""
        if field_name in expression.groupindex:
            return match[field_name] or ""
        return next(filter(None, match.groups() or [match[0]]), "")

    paths = [unicodedata.normalize("NFC", sample.path) for sample in samples]
    for texts in (paths, (path.rpartition("/")[2] for path in paths)):
        if any(matches := list(map(match_text, texts))):
            return matches
    raise DataError(
        f"{format_option(f'{field_name}_pattern')} is {pattern}, which matches no path; "
        f"the paths are like {paths[0]}"
    )


def infer_splits_from_paths(samples: Sequence[Sample]) -> None:
    """Set the split of the `samples` without one from directories such as train/ and test/."""
    keys = [(sample.path.rpartition("/")[0], sample.label) for sample in samples]
    names_by_directory = {directory: directory.split("/") for directory, _ in keys}
    levels = zip(*names_by_directory.values(), strict=False)
    shared_depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    split_by_name = select_split_names(
        {name for names in names_by_directory.values() for name in names[shared_depth:]}
    )
    if not split_by_name:
        return
    split_names = {}
    for directory, label in set(keys):
        names = names_by_directory[directory][shared_depth:]
        # A directory that has the name of the label is the class: train/train/1.jpg.
        if isinstance(label, str) and fold_text(label) in (folded := list(map(fold_text, names))):
            del names[len(names) - 1 - folded[::-1].index(fold_text(label))]
        split_names[directory, label] = next((name for name in names if name in split_by_name), "")
    used_names = set(split_names.values()) - {""}
    splits = {split_by_name[name] for name in used_names} - {UNLABELED}
    has_test_directory = TEST in map(fold_text, used_names) and "" in split_names.values()
    if len(splits) > 1 or has_test_directory:
        for sample, key in zip(samples, keys, strict=True):
            split = split_by_name.get(split_names[key], "")
            sample.split = sample.split or (split if split in splits else "")
