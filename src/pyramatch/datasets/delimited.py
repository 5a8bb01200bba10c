"""Parses CSV, TSV and space-separated label files."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pyramatch.datasets.headings import PATH_HEADINGS, is_known_heading, normalize_heading
from pyramatch.datasets.listing import IMAGE_SUFFIXES, has_image_suffix
from pyramatch.datasets.table import SAMPLE_ROW_COUNT, Table
from pyramatch.datasets.text import MAX_LABEL_FILE_BYTES
from pyramatch.errors import DataError

_DELIMITERS = "\t,;|"
_IMAGE_SUFFIX = f"(?i:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_IMAGE_CELL_END = re.compile(rf'{_IMAGE_SUFFIX}[" ]*([{_DELIMITERS}]|$)')
# Fixed-width exports pad with NUL, and web pages add zero-width spaces.
_PADDING = " \t\n\r\f\v\0\xa0\u2003\u2009\u200b\u202f\u3000"


def parse_delimited_text(path: Path, text: str, split_header: Callable[[Table], Table]) -> Table:
    """Return the table in `text`, the contents of `path`. `split_header` finds its header."""
    lines = io.StringIO(text, newline=None).readlines()
    # An unused column can hold a run-length mask that exceeds the default limit.
    previous_limit = csv.field_size_limit(MAX_LABEL_FILE_BYTES)
    try:
        delimiter = _detect_delimiter(lines)
        rows = []
        line_numbers = []
        for line_number, row in _iterate_rows(lines, delimiter):
            rows.append(row)
            line_numbers.append(line_number)
    finally:
        csv.field_size_limit(previous_limit)
    table = Table(f"{path}, line", rows, line_numbers)
    if '"' in text:
        _check_quotes(table, delimiter)
    if delimiter == " " and '"' not in text:
        table = _join_words(table)
    table = _add_row_name_heading(split_header(table))
    if table.rows:
        _check_row_lengths(table, lines, delimiter)
    return table


def strip_cell(cell: str) -> str:
    """Return `cell` without surrounding space and padding."""
    return cell.strip(_PADDING)


def _iterate_rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each nonempty row with the number of its first line."""
    if delimiter == " ":
        lines = [f"{line.strip()}\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    for cells in reader:
        row = [cell.strip(_PADDING) for cell in cells]
        if any(row):
            yield line_number, row
        line_number = reader.line_num + 1


def _detect_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that isolates the most image names, or else the most headings."""
    sample = list(itertools.islice(filter(str.strip, lines), SAMPLE_ROW_COUNT))

    def score_delimiter(delimiter: str) -> tuple[int, int, int]:
        rows = [row for _, row in _iterate_rows(sample, delimiter) if len(row) > 1]
        # With a wrong delimiter, a cell such as "5;a.png" still has an image suffix.
        image_row_count = sum(
            any(has_image_suffix(cell) and set(cell).isdisjoint(_DELIMITERS) for cell in row)
            for row in rows
        )
        heading_count = max((sum(map(is_known_heading, row)) for row in rows), default=0)
        modal_row_count = max(Counter(map(len, rows)).values(), default=0)
        if 2 * modal_row_count < len(sample) and not image_row_count and heading_count == 1:
            heading_count = 0
        return image_row_count, heading_count, modal_row_count

    scores = {delimiter: score_delimiter(delimiter) for delimiter in _DELIMITERS}
    delimiter = max(scores, key=scores.__getitem__)
    image_row_count, heading_count, modal_row_count = scores[delimiter]
    space_score = score_delimiter(" ")
    has_more_images = space_score[0] > max(image_row_count, len(sample) // 2)
    is_undelimited = not image_row_count and not heading_count and 2 * modal_row_count < len(sample)
    # A single column of paths can contain spaces too.
    has_only_paths = all(has_image_suffix(line.strip()) for line in sample[1:]) and (
        space_score[2] < len(sample)
    )
    return " " if (has_more_images or is_undelimited) and not has_only_paths else delimiter


def _join_words(table: Table) -> Table:
    """Return the space-separated `table` with the words of each path and each label joined."""
    rows = table.rows
    has_header = bool(rows) and not any(map(has_image_suffix, rows[0]))
    if has_header and len(rows[0]) > 2:
        return table
    # R and pandas write row numbers.
    data_rows = rows[1:] if has_header else rows
    start = 1 if all(row[0].isdigit() for row in data_rows) else 0
    joined_rows = []
    label_lengths = set()
    for row in rows:
        end = next(
            (index + 1 for index, cell in enumerate(row) if has_image_suffix(cell)), len(row)
        )
        if end == len(row):
            joined_rows.append(row)
        else:
            joined_rows.append([*row[:start], " ".join(row[start:end]), " ".join(row[end:])])
            label_lengths.add(len(row) - end)
    if not has_header and len(label_lengths) == 1 and label_lengths.pop() > 1:
        raise DataError(
            f"{table.get_location(0)}: {joined_rows[0][-1]!r} can be one label or several columns; "
            "add a header line, such as 'path label' or 'path label group'"
        )
    return table._replace(rows=joined_rows)


def _check_quotes(table: Table, delimiter: str) -> None:
    """Raise if an unclosed quote has put the following rows of `table` into one cell."""
    modal_length = Counter(map(len, table.rows)).most_common(1)[0][0] if table.rows else 0
    for row_index, row in enumerate(table.rows):
        for cell in row:
            if "\n" not in cell:
                continue
            lines = [line for line in cell.split("\n")[1:] if line.strip() and delimiter in line]
            has_image_rows = any(map(_IMAGE_CELL_END.search, lines))
            has_full_rows = (
                bool(lines)
                and all(line.count(delimiter) >= modal_length - 1 for line in lines)
                and not any(map(has_image_suffix, row))
            )
            if has_image_rows or has_full_rows:
                raise DataError(
                    f"{table.get_location(row_index)}: a quote is not closed, so the cell "
                    "contains the following rows"
                )


def _add_row_name_heading(table: Table) -> Table:
    """Return `table` with a heading for the row names, which R's write.table omits."""
    headings = table.headings
    if not headings or any(len(row) != len(headings) + 1 for row in table.rows):
        return table
    row_names = table.get_column(0)
    if not any(table.get_column(len(headings))) or len(set(row_names)) < len(row_names):
        return table
    if all(map(str.isdigit, row_names)):
        return table._replace(headings=["", *headings])
    if PATH_HEADINGS.isdisjoint(map(normalize_heading, headings)):
        return table._replace(headings=["path", *headings])
    return table


def _check_row_lengths(table: Table, lines: Sequence[str], delimiter: str) -> None:
    """Raise for a row of `table` whose cells an unquoted `delimiter` has shifted."""
    modal_length = Counter(map(len, table.rows)).most_common(1)[0][0]
    modal_index = next(index for index, row in enumerate(table.rows) if len(row) == modal_length)
    width = len(table.headings) if table.headings else max(modal_length, len(table.rows[0]))
    # A spreadsheet pads the header to the length of the shifted row.
    header_width = max(
        (i + 1 for i, cell in enumerate(table.headings or ()) if cell), default=width
    )
    has_suffixes = any(map(has_image_suffix, table.rows[modal_index]))
    has_optional_last_cell = not all(table.get_column(width - 1))
    spaced_delimiter = f"{delimiter} "

    def has_spaced_delimiter(row_index: int) -> bool:
        line = lines[table.line_numbers[row_index] - 1]
        return delimiter != " " and spaced_delimiter in line.rstrip() and '"' not in line

    reference_indices = range(min(len(table.rows), SAMPLE_ROW_COUNT))
    is_spacing_regular = all(map(has_spaced_delimiter, reference_indices))
    max_regular_length = min(modal_length, header_width)
    for row_index, row in enumerate(table.rows):
        if len(row) <= max_regular_length or not any(row[max_regular_length - 1 :]):
            continue
        is_longer = len(row) > modal_length
        is_shifted = (
            any(row[width:])
            or (is_longer and len(row) > width > 2 and has_optional_last_cell and row[width - 1])
            or (
                ((is_longer and any(row[2:])) or any(row[header_width:]))
                and not is_spacing_regular
                and has_spaced_delimiter(row_index)
            )
        )
        # Rows of totals and notes are omitted later.
        if is_shifted and (not has_suffixes or any(map(has_image_suffix, row))):
            raise DataError(
                f"{table.get_location(row_index)}: the row has {len(row)} cells; expected "
                f"{max_regular_length}; put quotes around a value that contains {delimiter!r}"
            )
