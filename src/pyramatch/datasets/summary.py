"""Formats the summary of how a dataset was read."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pyramatch.datasets.names import TEST, TRAIN, VALIDATION
from pyramatch.datasets.samples import ReadLog, Sample, shorten_text
from pyramatch.datasets.text import escape_surrogates

_MAX_LISTED_CLASSES = 20
_MAX_LISTED_ENTRIES = 5


def format_summary(
    path: Path,
    samples: Sequence[Sample],
    class_counts: dict[str, int],
    group_count: int | None,
    log: ReadLog,
) -> list[str]:
    """Return the lines of the summary of `samples`, which were read from `path`."""
    is_multilabel = not isinstance(samples[0].label, str)
    groups = f"{group_count:,}, from {' and '.join(log.group_sources)}" if group_count else "none"
    entries = {
        "layout": [log.layout],
        "columns": log.columns,
        "splits": [_format_splits(samples)],
        "classes": [_format_classes(class_counts, is_multilabel)],
        "groups": [groups],
        "note": log.notes,
        "omitted": log.omissions or ["nothing"],
    }
    lines = [f"Read {len(samples):,} images from {path}"]
    for title, texts in entries.items():
        lines += [f"  {title:8} {text}" for text in texts[:_MAX_LISTED_ENTRIES]]
        if len(texts) > _MAX_LISTED_ENTRIES:
            lines.append(f"  {title:8} and {len(texts) - _MAX_LISTED_ENTRIES:,} more")
    return list(map(escape_surrogates, lines))


def _format_splits(samples: Sequence[Sample]) -> str:
    if not any(sample.split for sample in samples):
        return "none"
    counts = Counter(sample.split or TRAIN for sample in samples)
    remarks = {TRAIN: "", VALIDATION: " (trained on)", TEST: ""}
    return ", ".join(f"{name} {counts[name]:,}{remarks[name]}" for name in remarks if counts[name])


def _format_classes(class_counts: dict[str, int], is_multilabel: bool) -> str:
    items = [f"{shorten_text(name)} ({count:,})" for name, count in class_counts.items()]
    text = ", ".join(items[:_MAX_LISTED_CLASSES])
    if other_counts := list(class_counts.values())[_MAX_LISTED_CLASSES:]:
        text += f", and {len(other_counts):,} more ({min(other_counts):,} to {max(other_counts):,})"
    qualifier = ", multi-label" if is_multilabel else ""
    return f"{len(class_counts):,}{qualifier}: {text}"
