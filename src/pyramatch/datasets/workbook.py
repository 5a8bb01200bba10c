"""Reads the sheets of Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from pyramatch.datasets.delimited import strip_cell
from pyramatch.datasets.options import format_option
from pyramatch.datasets.samples import format_values
from pyramatch.datasets.table import Table
from pyramatch.datasets.text import check_file_size
from pyramatch.errors import DataError


def read_sheets(path: Path, sheet_name: str | None) -> Iterator[tuple[str, Table]]:
    """Yield the name and the cells of the sheet `sheet_name`, or else of each visible sheet."""
    check_file_size(path, path.stat().st_size)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                # Embedded images are not read.
                parts = [part for part in archive.infolist() if "/media/" not in part.filename]
            check_file_size(path, sum(part.file_size for part in parts))
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for name in _select_sheet_names(path, workbook, sheet_name):
                has_merged_cells = path.suffix.lower() != ".ods"
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
                yield name, _read_sheet(path, sheet, has_merged_cells)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is not a readable workbook: {error}") from None


def _select_sheet_names(path: Path, workbook: CalamineWorkbook, name: str | None) -> list[str]:
    if name is None:
        return [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    if name not in workbook.sheet_names:
        raise DataError(
            f"{format_option('sheet')} is {name!r}; "
            f"the sheets of {path} are {format_values(workbook.sheet_names)}"
        )
    return [name]


def _read_sheet(path: Path, sheet: CalamineSheet, has_merged_cells: bool) -> Table:
    first_row, first_column = sheet.start or (0, 0)
    rows = [
        [strip_cell(value) if isinstance(value, str) else _format_value(value) for value in values]
        for values in sheet.to_python(preserve_errors=True)
    ]
    # A label or a patient that is merged over several rows applies to each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merged_cells else ():
        if top >= first_row and 0 <= left - first_column < sheet.width:
            merged_rows = rows[top - first_row : bottom - first_row + 1]
            for row in merged_rows:
                row[left - first_column] = merged_rows[0][left - first_column]
    row_numbers = list(range(first_row + 1, first_row + 1 + len(rows)))
    table = Table(f"{path}, sheet {sheet.name!r}, row", rows, row_numbers)
    return table.select_rows([index for index, row in enumerate(rows) if any(row)])


def _format_value(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.value if isinstance(value, CellError) else str(value)
