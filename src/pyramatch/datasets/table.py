"""The rows of a label file as text, and the detection of its header."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from pyramatch.datasets.headings import (
    ID_HEADINGS,
    PATH_HEADINGS,
    is_known_heading,
    normalize_heading,
)
from pyramatch.datasets.listing import has_image_suffix
from pyramatch.datasets.names import fold_text
from pyramatch.errors import DataError

#: The number of rows from which the dialect, the header and the path column are detected.
SAMPLE_ROW_COUNT = 200


class MissingColumnError(DataError):
    """A table that lacks a required column, and so may not be a label file."""


class Table(NamedTuple):
    """Rows of stripped cells, without the empty rows."""

    #: The text before a line number in a message: "labels.csv, line".
    location_prefix: str
    rows: list[list[str]]
    line_numbers: list[int]
    #: None if there is no header, or if it is still among the rows.
    headings: list[str] | None = None

    def get_location(self, row_index: int) -> str:
        """Return the file and the line of the row `row_index`."""
        return f"{self.location_prefix} {self.line_numbers[row_index]}"

    def get_column(self, column_index: int) -> list[str]:
        """Return the cells of a column, with "" for a row that is too short."""
        return [row[column_index] if column_index < len(row) else "" for row in self.rows]

    def select_rows(self, row_indices: Sequence[int]) -> Table:
        """Return the table with only the rows `row_indices`."""
        return self._replace(
            rows=[self.rows[index] for index in row_indices],
            line_numbers=[self.line_numbers[index] for index in row_indices],
        )


def split_header(
    table: Table, expected_headings: Collection[str], is_image: Callable[[str], bool]
) -> Table:
    """Return `table` with its headings, and without the title rows and repeated headers.

    `expected_headings` are those that the options name. `is_image` tells whether a cell without
    a suffix refers to an image file.
    """
    rows = table.rows[:SAMPLE_ROW_COUNT]
    expected = set(map(fold_text, expected_headings))
    min_width = min(2, max(map(_count_filled_cells, rows), default=0))
    indices = [index for index, row in enumerate(rows) if _count_filled_cells(row) >= min_width]

    def count_headings(index: int) -> int:
        return sum(fold_text(cell) in expected or is_known_heading(cell) for cell in rows[index])

    def is_data_row(index: int) -> bool:
        row = rows[index]
        if any(map(has_image_suffix, row)):
            return True
        has_path_heading = any(
            normalize_heading(cell) in PATH_HEADINGS | ID_HEADINGS or fold_text(cell) in expected
            for cell in row
        )
        candidates = row if suffix_column is None else row[suffix_column : suffix_column + 1]
        return not has_path_heading and any(map(is_image, candidates))

    suffix_columns = (
        column
        for index in indices
        for column, cell in enumerate(rows[index])
        if has_image_suffix(cell)
    )
    suffix_column = next(suffix_columns, None)
    # Export details above the header can look like data: "Images,12".
    header_index = next(
        (index for index in indices if count_headings(index) > 1 and not is_data_row(index)), None
    )
    if header_index is None or sum(map(is_data_row, indices[: indices.index(header_index)])) > 2:
        data_index = next(filter(is_data_row, indices), None)
        if data_index is None:
            header_index = max(indices, key=count_headings, default=None)
        else:
            preceding = [index for index in reversed(indices) if index < data_index]
            header_index = max(preceding, key=count_headings, default=None)
        if header_index is None:
            return table.select_rows(range(data_index or 0, len(table.rows)))
    else:
        # "Image,Patient" can be the upper row of a two-row header.
        following = indices[indices.index(header_index) :][:3]
        header_index = max(following, key=lambda i: not is_data_row(i) and count_headings(i))

    headings = rows[header_index]
    body = [i for i in range(header_index + 1, len(table.rows)) if table.rows[i] != headings]
    return table.select_rows(body)._replace(headings=headings)


def _count_filled_cells(row: Sequence[str]) -> int:
    return len(row) - row.count("")
