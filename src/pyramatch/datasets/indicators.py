"""Parses the label columns of 0 and 1, one for each class, into an indicator matrix."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pyramatch.datasets.names import UNLABELED, fold_text, parse_split_value
from pyramatch.datasets.samples import Indicators, Label
from pyramatch.datasets.table import Table
from pyramatch.errors import DataError

_TRUE_WORDS = {"true", "yes", "x"}
_FALSE_WORDS = {"false", "no"}
# The lowercase cells that mean "unknown" in an indicator column.
_MISSING_VALUES = {"", "nan", "na", "n/a"}
_MAX_INVALID_COUNT = 10


class IndicatorMatrix(np.ndarray[Any, np.dtype[np.float32]]):
    """An (images, classes) array with 1 for present, 0 for absent and NaN for unknown.

    Like a data frame, it has the class names in `columns`, and keeps them when rows are selected.
    """

    columns: list[str] | None = None

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        column_key = key[1] if isinstance(key, tuple) and len(key) == 2 else slice(None)
        if isinstance(result, IndicatorMatrix) and result.ndim == 2 and self.columns is not None:
            result.columns = np.array(self.columns, object)[column_key].ravel().tolist()
        return result

    def __array_finalize__(self, source: Any) -> None:
        has_same_columns = self.ndim == 2 and np.shape(source)[1:] == self.shape[1:]
        self.columns = getattr(source, "columns", None) if has_same_columns else None

    def __reduce__(self) -> Any:
        return self.from_array, (np.asarray(self), self.columns)

    @classmethod
    def from_array(cls, values: Any, columns: list[str] | None) -> Self:
        """Return a view of the 2-D `values` whose columns are named `columns`."""
        matrix = np.asarray(values).view(cls)
        matrix.columns = columns
        return matrix


def build_indicator_matrix(rows: Sequence[Indicators], classes: Sequence[str]) -> IndicatorMatrix:
    """Return the matrix of `rows`, with a column for each of `classes`."""
    column_by_class = {name: index for index, name in enumerate(classes)}
    values = np.zeros((len(rows), len(classes)), np.float32)
    for row_index, row in enumerate(rows):
        for name in row.present:
            values[row_index, column_by_class[name]] = 1
        for name in row.unknown:
            values[row_index, column_by_class[name]] = np.nan
    return IndicatorMatrix.from_array(values, list(classes))


@functools.lru_cache(maxsize=1024)
def parse_indicator(cell: str) -> bool | None:
    """Return whether `cell` means present or absent, or None if it means neither."""
    text = fold_text(cell)
    if text in _TRUE_WORDS | _FALSE_WORDS:
        return text in _TRUE_WORDS
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return None


def _is_invalid_indicator(cell: str) -> bool:
    return parse_indicator(cell) is None and fold_text(cell) not in _MISSING_VALUES


def is_indicator_column(cells: Sequence[str]) -> bool:
    """Return whether `cells` are indicators, apart from a few that will be reported as invalid."""
    counts = Counter(cells)
    invalid_count = sum(count for cell, count in counts.items() if _is_invalid_indicator(cell))
    valid_count = sum(count for cell, count in counts.items() if parse_indicator(cell) is not None)
    return valid_count > 0 and invalid_count <= min(valid_count // 10, _MAX_INVALID_COUNT)


def is_one_hot(table: Table, columns: Sequence[int]) -> bool:
    """Return whether each row of `table` is true in exactly one of `columns`."""
    rows = set(zip(*map(table.get_column, columns), strict=True))
    return all(sum(bool(parse_indicator(cell)) for cell in row) == 1 for row in rows)


def parse_indicator_columns(table: Table, class_by_column: dict[int, str]) -> list[Label]:
    """Return the classes of each row of `table`, or "" for an unlabeled row.

    An empty cell is unknown if any cell is 0, and absent otherwise.
    """
    classes = list(class_by_column.values())
    rows = list(zip(*map(table.get_column, class_by_column), strict=True))
    distinct_rows = dict.fromkeys(rows)
    indicator_by_cell = {
        cell: parse_indicator(cell) for cell in set(itertools.chain.from_iterable(distinct_rows))
    }
    invalid_cells = set(filter(_is_invalid_indicator, indicator_by_cell))
    for row_index, row in enumerate(rows) if invalid_cells else ():
        for name, cell in zip(classes, row, strict=True):
            if cell in invalid_cells:
                raise DataError(
                    f"{table.get_location(row_index)}: the column {name!r} is {cell!r}; several "
                    "label columns are an indicator matrix, so expected 1, 0 or an empty cell"
                )
    has_zeros = False in indicator_by_cell.values()
    # Roboflow writes a column Unlabeled.
    unlabeled_classes = {name for name in classes if parse_split_value(name) == UNLABELED}

    def parse_row(row: tuple[str, ...]) -> Label:
        present = frozenset(itertools.compress(classes, map(indicator_by_cell.get, row)))
        if all(indicator_by_cell[cell] is None for cell in row) or (
            present and present <= unlabeled_classes
        ):
            return ""
        unknown = [
            name
            for name, cell in zip(classes, row, strict=True)
            if has_zeros and indicator_by_cell[cell] is None
        ]
        return Indicators(present - unlabeled_classes, frozenset(unknown) - unlabeled_classes)

    labels = {row: parse_row(row) for row in distinct_rows}
    return [labels[row] for row in rows]
