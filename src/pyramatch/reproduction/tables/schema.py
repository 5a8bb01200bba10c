"""The definition of a table: a task for each column, and a method for each row."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

lazy from pyramatch.config.overrides import apply_overrides
lazy from pyramatch.config.resolve import build_config
lazy from pyramatch.config.settings import Settings

#: The sources of references, each with the description that the notes of a table print.
REFERENCE_SOURCES = {
    "training": "the training images, which is the default",
    "overlapping": "all data sets, test images included, as published. THIS LEAKS",
    "disjoint": (
        "all data sets, but from outside the test images. Those of the task's own classes are "
        "extra labeled data"
    ),
    "other": "the other data sets only",
}
#: The reference set of the paper.
REFERENCE_DATASETS = ("caltech101", "caltech256", "scene15", "voc2007")
REFERENCE_CLASS_COUNT = 392
REFERENCES_PER_CLASS = 30


class Task(NamedTuple):
    """One of the `BENCHMARKS`, and the sizes of its split. The field names are JSON keys."""

    dataset: str
    #: For either size, None means all the remaining images.
    train_per_class: int | None = None
    test_per_class: int | None = None
    #: The `train_per_class` of a larger split, which has the same test images and contains this.
    subset_of: int | None = None
    #: A class that is removed from the training images and the test images.
    without: str | None = None

    @property
    def parent(self) -> Task:
        """The task whose split contains this one's. It is equal to a task that is no subset."""
        return Task(self.dataset, self.subset_of or self.train_per_class, self.test_per_class)


class Column(NamedTuple):
    """A task, with the settings that every row takes for it."""

    name: str
    task: Task
    overrides: Mapping[str, Any] = {}


class Row(NamedTuple):
    """A method to measure in every column, or without `method`, values that are only quoted."""

    name: str
    #: The paper's value for each column or class: a percentage, a dimension, or None.
    published: tuple[float | None, ...] = ()
    method: str | None = None
    overrides: Mapping[str, Any] = {}
    #: A key of `REFERENCE_SOURCES`. It determines the test images even if `method` reads none.
    reference_source: str | None = None
    repeat_count: int = 3

    def build_settings(self, column: Column, overrides: Mapping[str, Any]) -> Settings:
        """Return the settings of `method` in `column`. The user's `overrides` take precedence."""
        assert self.method is not None
        return apply_overrides(self.method, {**self.overrides, **column.overrides, **overrides})


class Table(NamedTuple):
    """Rows by columns, or for the kind "classes", rows by the classes of the only column."""

    title: str
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    kind: Literal["score", "curves", "dimensions", "classes", "confusion"] = "score"
    #: For the kind "classes", the class of each `Row.published` value but the last, their mean.
    classes: tuple[str, ...] = ()

    def get_published_values(self, row: Row) -> dict[str, float]:
        """Return the published values of `row` by column name, or by class name and "mean"."""
        keys = [*self.classes, "mean"] if self.classes else [column.name for column in self.columns]
        pairs = zip(keys, row.published, strict=False)
        return {key: value for key, value in pairs if value is not None}

    def apply_options(self, methods: Iterable[str], overrides: Mapping[str, Any]) -> Table:
        """Return a copy with a row for each of `methods`, or raise if `overrides` fail in a cell.

        A row that has a reference descriptor but no source gets "training", to guard its splits.
        """

        def set_default_source(row: Row) -> Row:
            if row.method is None:
                return row
            configs = [build_config(row.build_settings(c, overrides)) for c in self.columns]
            if row.reference_source is None and any(config.reference for config in configs):
                return row._replace(reference_source="training")
            return row

        rows = (*self.rows, *(Row(method, method=method) for method in methods))
        return self._replace(rows=tuple(map(set_default_source, rows)))


def create_training_size_columns(
    dataset: str, sizes: range, test_per_class: int
) -> tuple[Column, ...]:
    """Return a column for each of `sizes` per class, all within the split of the largest."""
    return tuple(
        Column(str(size), Task(dataset, size, test_per_class, subset_of=sizes[-1]))
        for size in sizes
    )
