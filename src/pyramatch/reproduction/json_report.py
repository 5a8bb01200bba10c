"""A reproduced table as JSON, with all that is needed to run it again or to add a method."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyramatch._simd.versions import get_environment_versions
from pyramatch.evaluation.splits import Split
from pyramatch.reproduction.runner import Cell, MeasuredRow, Reproduction
from pyramatch.reproduction.tables.schema import Column, Row, Table


class _SplitRecord(NamedTuple):
    """A hashable split. The field names are JSON keys."""

    dataset: str
    repeat: int
    seed: int
    training: tuple[int, ...]
    testing: tuple[int, ...]


def build_table_record(reproduction: Reproduction, rows: Sequence[MeasuredRow]) -> dict[str, Any]:
    """Return the JSON object for the `rows` of `reproduction`.

    A cell has indices into "splits", and a split has indices into the "images" of its data set.
    """
    table = reproduction.table
    trials = reproduction.trials
    split_indices: dict[_SplitRecord, int] = {}

    def register_split(dataset: str, split: Split) -> int:
        training = tuple(split.training.tolist())
        testing = tuple(split.testing.tolist())
        record = _SplitRecord(dataset, split.repeat, split.seed, training, testing)
        return split_indices.setdefault(record, len(split_indices))

    def build_cell_record(column: Column, cell: Cell) -> dict[str, Any]:
        splits = [register_split(column.task.dataset, trial.split) for trial in cell.trials]
        return {"column": column.name, **_serialize_cell(cell), "splits": splits}

    row_records = [
        {
            "name": measured.row.name,
            "quoted": not measured.cells,
            "method": measured.row.method,
            "references": measured.row.reference_source,
            "published": _scale_published_values(table, measured.row),
            "cells": list(map(build_cell_record, table.columns, measured.cells, strict=False)),
        }
        for measured in rows
    ]
    dataset_records = {
        name: {
            "test_part": dataset.test_split_name if dataset.is_test.any() else None,
            "images": [p.relative_to(trials.data_directory).as_posix() for p in dataset.paths],
        }
        for name, dataset in trials.datasets.items()
        if any(column.task.dataset == name for column in table.columns)
    }
    return {
        "title": table.title,
        "seed": trials.seed,
        "versions": get_environment_versions(),
        "columns": [{"name": column.name, **column.task._asdict()} for column in table.columns],
        "rows": row_records,
        "reference_datasets": trials.reference_datasets,
        "datasets": dataset_records,
        "splits": [record._asdict() for record in split_indices],
    }


def _scale_published_values(table: Table, row: Row) -> dict[str, float]:
    """Return the published values of `row` with percentages as fractions, like the metrics."""
    return {
        key: value if table.kind == "dimensions" else round(value / 100, 4)
        for key, value in table.get_published_values(row).items()
    }


def _serialize_cell(cell: Cell) -> dict[str, Any]:
    record = {
        **cell.metrics._asdict(),
        "dimensions": cell.feature_count,
        "settings": vars(cell.settings),
    }
    if references := cell.trials[0].references:
        record |= {"reference_classes": len(references.classes), "overlap": cell.overlap}
    if cell.confusion is not None:
        record |= {"classes": cell.classes.tolist(), "confusion": cell.confusion.tolist()}
    return record
