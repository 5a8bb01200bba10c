"""Reads the samples of one label file."""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pyramatch.datasets.columns import (
    BOOLEAN_SPLITS,
    ColumnRoles,
    ColumnSelector,
)
from pyramatch.datasets.delimited import parse_delimited_text
from pyramatch.datasets.groups import parse_group_columns
from pyramatch.datasets.headings import NOTE_HEADINGS, normalize_heading
from pyramatch.datasets.image_locator import ImageLocator
from pyramatch.datasets.indicators import parse_indicator, parse_indicator_columns
from pyramatch.datasets.json_lines import parse_json_records
from pyramatch.datasets.label_values import (
    check_label_text,
    check_not_measurements,
    normalize_cell,
)
from pyramatch.datasets.listing import ARCHIVE_SUFFIXES, has_image_suffix
from pyramatch.datasets.names import TRAIN, UNLABELED, parse_split_value
from pyramatch.datasets.options import DISABLED, DatasetOptions, ExclusionFilter, format_option
from pyramatch.datasets.samples import Label, ReadLog, Sample, format_values, shorten_text
from pyramatch.datasets.table import SAMPLE_ROW_COUNT, MissingColumnError, Table, split_header
from pyramatch.datasets.text import check_decoded, is_undecodable, read_text
from pyramatch.errors import DataError
lazy from pyramatch.datasets.workbook import read_sheets

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
#: Roboflow's multi-class CSV export, in which every column but the first is a class.
ROBOFLOW_FILE_NAME = "_classes.csv"
_UNSUPPORTED_SUFFIXES = (".numbers", ".parquet", ".arrow", ".feather", ".mat", ".pkl")
_MIN_FREE_TEXT_ROW_COUNT = 10


class LabelTable(NamedTuple):
    """A table whose path column refers to existing images."""

    path: Path
    #: The file, and the sheet if there is one, as messages name it.
    source: str
    table: Table
    selector: ColumnSelector
    path_column: int
    locator: ImageLocator


class LabelFile(NamedTuple):
    """The samples of a `LabelTable`."""

    samples: list[Sample]
    label_headings: list[str]
    is_label_inferred: bool
    log: ReadLog


def open_label_table(path: Path, locator: ImageLocator, options: DatasetOptions) -> LabelTable:
    """Parse the file `path` and find its column of images, which `locator` resolves."""
    suffix = path.suffix.lower()
    if suffix in ARCHIVE_SUFFIXES:
        raise DataError(f"{path} is an archive; extract it, and pass the result as DATA")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise DataError(f"{path} is a {suffix} file; export its labels as CSV or xlsx")
    expected_headings = [*options.label_column, *options.group_column]
    expected_headings += filter(None, [options.path_column, options.split_column])

    def find_header(table: Table) -> Table:
        sample = table.rows[:SAMPLE_ROW_COUNT]
        get_lookup = functools.cache(lambda: locator.select_lookup(sample))
        # Column numbers are not headings.
        headings = [heading for heading in expected_headings if not heading.isdecimal()]
        return split_header(table, headings, lambda cell: bool(get_lookup()(cell)))

    def open_table(source: str, table: Table) -> LabelTable:
        if not table.rows:
            problem = "has no rows below its header" if table.headings else "is empty"
            raise MissingColumnError(f"{source} {problem}")
        selector = ColumnSelector(source, table, options)
        label_table = LabelTable(
            path, source, table, selector, selector.select_path_column(locator), locator
        )
        _check_images_exist(label_table)
        return label_table

    if suffix not in WORKBOOK_SUFFIXES:
        if options.sheet:
            raise DataError(f"{format_option('sheet')} needs a workbook, and {path} is not one")
        text = "" if has_image_suffix(path.name) else read_text(path, options.encoding)
        if has_image_suffix(path.name) or _is_binary(text):
            raise MissingColumnError(f"{path} is not a directory or a label file")
        if suffix in JSON_SUFFIXES or text.lstrip().startswith('{"'):
            return open_table(str(path), parse_json_records(path, text))
        return open_table(str(path), parse_delimited_text(path, text, find_header))

    label_tables = {}
    errors: list[tuple[int, MissingColumnError]] = []
    for name, table in read_sheets(path, options.sheet):
        try:
            label_tables[name] = open_table(f"{path}, sheet {name!r}", find_header(table))
        except MissingColumnError as error:
            errors.append((len(table.rows), error))
    if len(label_tables) > 1:
        raise DataError(
            f"{path} lists images in the sheets {format_values(list(label_tables))}; "
            f"choose one with {format_option('sheet')}"
        )
    if not label_tables:
        no_sheet_error = MissingColumnError(f"{path} has no visible sheet")
        raise max(errors, key=lambda item: item[0], default=(0, no_sheet_error))[1]
    return label_tables.popitem()[1]


def _is_binary(text: str) -> bool:
    start = text[:1024]
    return sum(character < "\t" and character != "\0" for character in start) > 2


def _check_images_exist(label_table: LabelTable) -> None:
    table = label_table.table
    locator = label_table.locator
    cells = table.get_column(label_table.path_column)
    if any(map(locator.find_directly, cells)) or any(map(locator.search, cells)):
        return
    row_index = next((index for index, cell in enumerate(cells) if cell), 0)
    check_decoded(cells[row_index], table.get_location(row_index))
    raise MissingColumnError(
        f"none of the images in {label_table.source} exists below {locator.root}, such as "
        f"{shorten_text(cells[row_index])!r} in the column "
        f"{label_table.selector.headings[label_table.path_column]!r}; pass "
        f"{format_option('image_directory')} or {format_option('path_column')}"
    )


def read_label_table(
    label_table: LabelTable,
    options: DatasetOptions,
    exclusions: ExclusionFilter,
    file_split: str,
    *,
    needs_labels: bool = True,
) -> LabelFile:
    """Return the labeled rows of `label_table`. `file_split` is the split in its file name.

    Without `needs_labels`, or with a label pattern, the paths are placeholders for the labels.
    """
    log = ReadLog(label_files=[label_table.path])
    source = label_table.source
    selector = label_table.selector
    table, paths = _select_image_rows(label_table, exclusions, file_split, log)
    is_matrix = label_table.path.name.lower() == ROBOFLOW_FILE_NAME
    roles = selector.select_roles(
        label_table.path_column,
        table,
        needs_labels=needs_labels and not options.label_pattern,
        is_matrix=is_matrix,
    )
    label_headings = [selector.headings[index] for index in roles.labels]

    labels: Sequence[Label]
    if len(roles.labels) > 1 or (is_matrix and roles.labels and not options.label_column):
        for heading in label_headings:
            check_decoded(heading, f"the header of {source}")
        classes = [normalize_cell(heading) for heading in label_headings]
        if repeated := [name for name, count in Counter(classes).items() if count > 1]:
            raise DataError(f"{source} has several columns for the class {repeated[0]!r}")
        labels = parse_indicator_columns(table, dict(zip(roles.labels, classes, strict=True)))
        log.declared_classes = {name for name in classes if parse_split_value(name) != UNLABELED}
    elif roles.labels:
        labels = _read_label_column(label_table, table, roles, options)
    else:
        labels = paths
    if not all(labels):
        unlabeled = [
            f"line {n}" for n, label in zip(table.line_numbers, labels, strict=True) if not label
        ]
        log.record_omission(unlabeled, f"row(s) of {source} with no label", warn=True)
        indices = [index for index, label in enumerate(labels) if label]
        table = table.select_rows(indices)
        paths = [paths[index] for index in indices]
        labels = [labels[index] for index in indices]
    if not paths:
        raise MissingColumnError(f"{source} has no row with both an image and a label")

    splits = [""] * len(paths)
    if roles.split is not None:
        splits = _read_split_column(table, roles.split, selector.headings[roles.split])
    group_columns = {selector.headings[i]: _read_text_column(table, i) for i in roles.groups}
    group_keys = parse_group_columns(group_columns, log) or [()] * len(paths)
    if roles.groups and table.headings is None and not options.group_column:
        log.warnings.append(f"{source} has no header, so its last column is read as groups")
    log.columns.append(_describe_columns(label_table, roles))
    rows = zip(paths, labels, splits, group_keys, table.line_numbers, strict=True)
    samples = [
        Sample(path, label, split, keys, table.location_prefix, line_number)
        for path, label, split, keys, line_number in rows
    ]
    return LabelFile(samples, label_headings, roles.is_label_inferred, log)


def _select_image_rows(
    label_table: LabelTable, exclusions: ExclusionFilter, file_split: str, log: ReadLog
) -> tuple[Table, list[str]]:
    """Return the rows that refer to an image that is not excluded, and the paths of the images.

    A missing file with an image suffix stays, so that it is reported as unreadable.
    """
    table = label_table.table
    locator = label_table.locator
    cells = table.get_column(label_table.path_column)
    cells = [normalize_cell(cell) if cell.startswith(("=", "'")) else cell for cell in cells]
    has_suffixes = any(map(has_image_suffix, cells))
    indices = []
    paths = []
    unresolved_rows = []
    excluded_paths = []
    for index, path in enumerate(locator.locate_images(cells, file_split, table.rows)):
        if path is None:
            # A note below the table can be in another encoding.
            if has_image_suffix(cells[index]) or not has_suffixes:
                check_decoded(cells[index], table.get_location(index))
            if not has_image_suffix(cells[index]) or "\0" in cells[index]:
                unresolved_rows.append(f"line {table.line_numbers[index]}")
                continue
            path = locator.get_expected_path(cells[index])
        if exclusions.matches(path):
            excluded_paths.append(path)
        else:
            indices.append(index)
            paths.append(path)
    log.record_omission(unresolved_rows, f"row(s) of {label_table.source} with no image", warn=True)
    log.record_omission(excluded_paths, "excluded image(s)", warn=False)
    if not paths:
        raise MissingColumnError(f"all images of {label_table.source} are excluded")
    return table.select_rows(indices), paths


def _read_text_column(table: Table, column_index: int) -> list[str]:
    """Return the normalized cells of a column, which must be decodable."""
    cells = table.get_column(column_index)
    values = {cell: normalize_cell(cell) for cell in dict.fromkeys(cells)}
    for cell in filter(is_undecodable, values):
        check_decoded(cell, table.get_location(cells.index(cell)))
    return [values[cell] for cell in cells]


def _read_label_column(
    label_table: LabelTable, table: Table, roles: ColumnRoles, options: DatasetOptions
) -> list[str]:
    labels = _read_text_column(table, roles.labels[0])
    counts = Counter(filter(None, labels))
    for label in counts:
        if label[0] in "#{[":
            check_label_text(label, table.get_location(labels.index(label)))
    if options.label_column:
        return labels
    source = (
        f"the column {label_table.selector.headings[roles.labels[0]]!r} of {label_table.source}"
    )
    check_not_measurements(counts, source, is_inferred=roles.is_label_inferred)
    is_note = normalize_heading(label_table.selector.headings[roles.labels[0]]) in NOTE_HEADINGS
    is_free_text = len(counts) >= max(
        1 if is_note else _MIN_FREE_TEXT_ROW_COUNT, 0.9 * counts.total()
    )
    if roles.is_label_inferred and is_free_text and table.headings and not options.label_separator:
        raise MissingColumnError(
            f"{source} has a different value in almost every row, such as "
            f"{format_values(list(counts)[:2])}; name the label column with "
            f"{format_option('label_column')}, even if it is this one"
        )
    return labels


def _read_split_column(table: Table, column_index: int, heading: str) -> list[str]:
    cells = table.get_column(column_index)
    boolean_splits = BOOLEAN_SPLITS.get(normalize_heading(heading))
    splits = {"": TRAIN}
    for cell in dict.fromkeys(filter(None, cells)):
        split = parse_split_value(cell)
        if boolean_splits and parse_indicator(cell) is not None:
            split = boolean_splits[not parse_indicator(cell)]
        if split is None or split == UNLABELED:
            location = table.get_location(cells.index(cell))
            check_decoded(cell, location)
            raise DataError(
                f"{location}: the split column {heading!r} has the value {shorten_text(cell)!r}; "
                "expected train, val or test; correct it, or pass "
                f"{format_option('split_column')} {DISABLED!r} to train on all rows"
            )
        splits[cell] = split
    return [splits[cell] for cell in cells]


def _describe_columns(label_table: LabelTable, roles: ColumnRoles) -> str:
    columns_by_role = {
        "path": [label_table.path_column],
        "label": roles.labels,
        "group": roles.groups,
        "split": [] if roles.split is None else [roles.split],
    }
    return "; ".join(
        f"{role} {format_values([label_table.selector.headings[index] for index in indices])}"
        for role, indices in columns_by_role.items()
        if indices
    )
