"""The result types of the readers of all layouts: samples, and a log of how they were read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_MAX_LISTED_VALUES = 8
_MAX_VALUE_LENGTH = 60


class Indicators(NamedTuple):
    """One row of an indicator matrix, in which all other classes are absent."""

    present: frozenset[str]
    unknown: frozenset[str] = frozenset()


#: One class, a set of classes, or a row of an indicator matrix.
type Label = str | frozenset[str] | Indicators


@dataclass(slots=True)
class Sample:
    """One image with its annotations."""

    #: In POSIX form, relative to the root of the dataset if it is below it.
    path: str
    label: Label
    #: One of the constants of `names`, or "" if none is specified.
    split: str = ""
    #: (kind, value) pairs. Samples that share a pair are in one group.
    group_keys: tuple[tuple[str, str], ...] = ()
    #: The `Table.location_prefix` and the line number of the row in a label file.
    location_prefix: str = ""
    line_number: int = 0

    @property
    def location(self) -> str:
        """The row of the label file, or else the path, for an error message."""
        return f"{self.location_prefix} {self.line_number}" if self.line_number else self.path


@dataclass
class ReadLog:
    """The decisions of a reader, which become the summary and the warnings."""

    layout: str = ""
    label_files: list[Path] = field(default_factory=list)
    #: The columns or the pattern that each field was read from.
    columns: list[str] = field(default_factory=list)
    group_sources: list[str] = field(default_factory=list)
    #: Classes that the layout declares, whether or not an image has them.
    declared_classes: set[str] = field(default_factory=set)
    #: The directories, relative to the root, whose subdirectories were read as splits or classes.
    class_parents: list[str] = field(default_factory=list)
    test_split_name: str = "test"
    #: Whether the data is multi-label even if every image has exactly one label.
    is_multilabel: bool = False
    notes: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def record_omission(self, items: Collection[str], description: str, *, warn: bool) -> None:
        """Record that `items`, if any, were omitted. `description` follows their count."""
        if items:
            self.omissions.append(f"{len(items):,} {description}, such as {next(iter(items))}")
            if warn:
                self.warnings.append(f"omitted {self.omissions[-1]}")

    def merge(self, other: ReadLog) -> None:
        """Add the entries of `other` that this log does not have."""
        self.layout = self.layout or other.layout
        for name in ("label_files", "columns", "group_sources", "notes", "omissions", "warnings"):
            setattr(self, name, list(dict.fromkeys(getattr(self, name) + getattr(other, name))))
        self.declared_classes |= other.declared_classes


def shorten_text(text: str) -> str:
    """Return `text`, truncated to a length that suits a message."""
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."


def format_values(values: Sequence[str], max_count: int = _MAX_LISTED_VALUES) -> str:
    """Return the first `max_count` of `values` in quotes, and the count of the others."""
    text = ", ".join(repr(shorten_text(value)) for value in values[:max_count])
    return f"{text} and {len(values) - max_count:,} more" if len(values) > max_count else text


def get_present_classes(label: Label) -> frozenset[str]:
    """Return the classes that are present in `label`."""
    if isinstance(label, str):
        return frozenset([label])
    return label.present if isinstance(label, Indicators) else label


def format_label(label: Label) -> str:
    """Return the classes that are present in `label`, as text."""
    return " | ".join(sorted(get_present_classes(label)))
