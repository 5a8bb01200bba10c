"""Determines which columns of a label file hold the paths, labels, groups and splits."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from pyramatch.datasets.headings import (
    GROUP_HEADINGS,
    ID_HEADINGS,
    LABEL_HEADINGS,
    NOTE_HEADINGS,
    PATH_HEADINGS,
    SPLIT_HEADINGS,
    STRICT_SPLIT_HEADINGS,
    is_code_heading,
    is_index_heading,
    normalize_heading,
)
from pyramatch.datasets.image_locator import ImageLocator
from pyramatch.datasets.indicators import is_indicator_column, is_one_hot
from pyramatch.datasets.listing import has_image_suffix
from pyramatch.datasets.names import (
    TEST,
    TRAIN,
    VALIDATION,
    fold_text,
    mentions_mask,
    parse_split_value,
)
from pyramatch.datasets.options import DISABLED, DatasetOptions, format_option
from pyramatch.datasets.samples import format_values
from pyramatch.datasets.table import SAMPLE_ROW_COUNT, MissingColumnError, Table
from pyramatch.datasets.text import ENCODING_ADVICE, is_undecodable
from pyramatch.errors import DataError

#: The splits that true and false stand for in a column with this normalized heading.
BOOLEAN_SPLITS = {
    "istest": (TEST, TRAIN),
    "istrain": (TRAIN, TEST),
    "istraining": (TRAIN, TEST),
    "isvalid": (VALIDATION, TRAIN),
}
_MAX_LISTED_HEADINGS = 30


class ColumnRoles(NamedTuple):
    """The indices of the columns that are read, apart from the path."""

    #: Several are an indicator matrix. There is none if the labels come from a pattern.
    labels: list[int]
    groups: list[int]
    split: int | None
    #: Whether the label column was selected by elimination, without a conventional heading.
    is_label_inferred: bool


class ColumnSelector:
    """Selects the columns of `table`, which is named `source` in messages."""

    def __init__(self, source: str, table: Table, options: DatasetOptions) -> None:
        self._source = source
        self._table = table
        self._options = options
        self._has_header = table.headings is not None
        width = len(table.headings) if table.headings else max(map(len, table.rows))
        #: Columns without a heading are named by their number, from 1.
        self.headings = [
            heading or str(index + 1)
            for index, heading in enumerate(table.headings or [""] * width)
        ]
        self._normalized_headings = [normalize_heading(h) for h in table.headings or [""] * width]

    def select_path_column(self, locator: ImageLocator) -> int:
        """Return the index of the one column that refers to image files."""
        if self._options.path_column:
            return self._find_option_column(self._options.path_column, "path_column")
        stride = max(1, len(self._table.rows) // SAMPLE_ROW_COUNT)
        sample = self._table.select_rows(range(0, len(self._table.rows), stride))
        reserved = self._find_explicit_columns()
        cells = {
            index: column
            for index in range(len(self.headings))
            if index not in reserved and (column := list(filter(None, sample.get_column(index))))
        }
        candidates = [
            index
            for index in cells
            if 2 * sum(map(has_image_suffix, cells[index])) > len(cells[index])
        ]
        candidates = _filter_if_any(candidates, lambda index: not self._is_derived_image(index))
        if len(candidates) == 1 and self._normalized_headings[candidates[0]] in PATH_HEADINGS:
            return candidates[0]

        @functools.cache
        def list_matches(index: int) -> list[tuple[str, ...]]:
            lookup = locator.select_lookup([[cell] for cell in cells[index]])
            return list(map(lookup, cells[index]))

        def has_files(index: int) -> bool:
            return any(list_matches(index))

        # Without any existing file, the most plausible column is returned for the error message.
        candidates = (
            [
                index
                for index in candidates
                if has_files(index) and not self._is_derived_image(index)
            ]
            or self._find_id_columns(cells, has_files)
            or candidates[:1]
            or [
                index
                for index in self._find_by_heading(PATH_HEADINGS | ID_HEADINGS)
                if index in cells
            ][:1]
        )
        if not candidates:
            raise MissingColumnError(
                f"{self._source} has no column of image files among {self._format_headings()}; "
                f"pass {format_option('path_column')}, or {format_option('image_directory')} if "
                "the images are elsewhere"
            )
        # A file name and a full path can refer to the same images.
        most_specific = min(candidates, key=lambda index: sum(map(len, list_matches(index))))
        if not all(
            _are_same_files(list_matches(most_specific), list_matches(index))
            for index in candidates
        ):
            raise self._create_ambiguity_error(candidates, "path")
        return most_specific

    def select_roles(
        self, path_column: int, table: Table, *, needs_labels: bool, is_matrix: bool
    ) -> ColumnRoles:
        """Return the roles of the other columns, judged by `table`, the rows that have an image.

        If `is_matrix`, the layout specifies that all other columns are classes.
        """
        options = self._options
        get_values = functools.cache(lambda index: set(table.get_column(index)) - {""})
        reserved = {path_column, *self._find_explicit_columns()}
        unassigned = [
            index
            for index in range(len(self.headings))
            if index not in reserved
            and get_values(index)
            and not self._is_row_number_column(index, table)
        ]

        labels = self._find_option_columns(options.label_column, "label_column")
        needs_labels = needs_labels and not labels
        # One-hot columns come first, since a class can have a conventional heading: case, target.
        binary = [index for index in unassigned if is_indicator_column(table.get_column(index))]
        non_binary = [index for index in unassigned if index not in binary]
        annotation_headings = GROUP_HEADINGS | SPLIT_HEADINGS | ID_HEADINGS | NOTE_HEADINGS
        if (
            needs_labels
            and self._has_header
            and binary
            and set(non_binary) <= set(self._find_by_heading(annotation_headings))
        ):
            min_count = 3 if set(binary) & set(self._find_by_heading(LABEL_HEADINGS)) else 2
            if is_matrix or (len(binary) >= min_count and is_one_hot(table, binary)):
                labels = binary
                unassigned = non_binary
                needs_labels = False

        split = self._select_split_column(unassigned, get_values)
        groups = self._select_group_columns(unassigned)
        if not needs_labels:
            return ColumnRoles(labels, groups, split, is_label_inferred=False)
        if candidates := [i for i in self._find_by_heading(LABEL_HEADINGS) if i not in reserved]:
            label = self._select_headed_label(
                _filter_if_any(candidates, unassigned.__contains__), table
            )
            return ColumnRoles([label], groups, split, is_label_inferred=False)

        other_roles = PATH_HEADINGS | GROUP_HEADINGS | SPLIT_HEADINGS | {"id"}
        others = [
            index
            for index in unassigned
            if index != split
            and self._normalized_headings[index] not in other_roles
            and not all(map(has_image_suffix, get_values(index)))
        ]
        others = _filter_if_any(
            others, lambda index: self._normalized_headings[index] not in NOTE_HEADINGS
        )
        if not self._has_header and len(others) == 2 and path_column < others[0]:
            if self._detects_groups and not groups:
                groups = others[1:]
            return ColumnRoles(others[:1], groups, split, is_label_inferred=True)
        if len(others) == 1 or (others and self._has_header and set(others) <= set(binary)):
            return ColumnRoles(others, groups, split, is_label_inferred=True)
        raise MissingColumnError(
            f"{self._source} has no label column among {self._format_headings()}; name it with "
            f"{format_option('label_column')}, once for each class if they are columns of 0 and 1"
        )

    @property
    def _detects_groups(self) -> bool:
        return not self._options.group_column

    def _find_id_columns(
        self, cells: dict[int, list[str]], has_files: Callable[[int], bool]
    ) -> list[int]:
        """Return the columns of file names without a suffix, from the most specific headings."""
        other_roles = LABEL_HEADINGS | GROUP_HEADINGS | SPLIT_HEADINGS
        tiers = (
            self._find_by_heading(PATH_HEADINGS),
            self._find_by_heading(ID_HEADINGS),
            # Small integers, such as labels and row numbers, can be the stems of files too.
            [
                index
                for index in cells
                if self._normalized_headings[index] not in other_roles
                and 2 * len(set(cells[index])) > len(cells[index])
                and not self._is_derived_image(index)
            ],
            self._find_by_heading(GROUP_HEADINGS),
        )
        for tier in tiers:
            if columns := [index for index in tier if index in cells and has_files(index)]:
                columns = _filter_if_any(
                    columns, lambda index: not self._is_row_number_column(index, self._table)
                )
                return columns if self._has_header else columns[:1]
        return []

    def _select_headed_label(self, candidates: list[int], table: Table) -> int:
        candidates = _filter_if_any(
            candidates, lambda index: not is_code_heading(self.headings[index])
        )
        if len(candidates) == 1:
            return candidates[0]
        columns = [table.get_column(index) for index in candidates]
        combination_count = len(set(zip(*columns, strict=True)))
        # label and label_name are two encodings of one column.
        is_recoded = len({self._normalized_headings[index] for index in candidates}) == 1 and all(
            len(set(column)) == combination_count for column in columns
        )
        if not is_recoded and any(column != columns[0] for column in columns):
            raise self._create_ambiguity_error(candidates, "label")
        text_columns = _filter_if_any(
            candidates, lambda index: not all(map(str.isdigit, table.get_column(index)))
        )
        return text_columns[0]

    def _select_group_columns(self, unassigned: list[int]) -> list[int]:
        if self._detects_groups:
            columns = [
                index for index in self._find_by_heading(GROUP_HEADINGS) if index in unassigned
            ]
            return _filter_if_any(
                columns, lambda index: self._normalized_headings[index] == "group"
            )
        return self._find_option_columns(self._options.group_column, "group_column")

    def _select_split_column(
        self, unassigned: list[int], get_values: Callable[[int], set[str]]
    ) -> int | None:
        if self._options.split_column:
            return next(
                iter(self._find_option_columns([self._options.split_column], "split_column")), None
            )

        def is_split_column(index: int) -> bool:
            heading = self._normalized_headings[index]
            if heading in STRICT_SPLIT_HEADINGS or heading in BOOLEAN_SPLITS:
                return True
            # A column `part` can also hold body parts.
            if heading in SPLIT_HEADINGS:
                return any(map(parse_split_value, get_values(index)))
            if heading in LABEL_HEADINGS or (
                len(unassigned) < 2 and not self._options.label_column
            ):
                return False
            values = get_values(index)
            splits = set(map(parse_split_value, values)) if len(values) < 10 else set()
            if not self._has_header and index == len(self.headings) - 1 and TRAIN in splits:
                return True
            # Any heading can be that of the split, but `vehicle` can have the value train.
            return {TRAIN, TEST} <= splits and (None not in splits or len(splits) > 3)

        candidates = list(filter(is_split_column, unassigned))
        candidates = _filter_if_any(
            candidates, lambda index: self._normalized_headings[index] != "isvalid"
        )
        if len(candidates) > 1:
            raise self._create_ambiguity_error(candidates, "split")
        return candidates[0] if candidates else None

    def _is_derived_image(self, index: int) -> bool:
        heading = self.headings[index]
        return mentions_mask(heading) or re.search("thumb|preview", fold_text(heading)) is not None

    def _is_row_number_column(self, index: int, table: Table) -> bool:
        """Return whether the column `index` holds the row numbers that pandas and R write."""
        if not is_index_heading(table.headings[index] if table.headings else ""):
            return False
        cells = table.get_column(index)
        is_unique_integer = all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
        return is_unique_integer and len(self.headings) > 2 and (self._has_header or index == 0)

    def _find_by_heading(self, headings: Collection[str]) -> list[int]:
        return [index for index, text in enumerate(self._normalized_headings) if text in headings]

    def _find_explicit_columns(self) -> set[int]:
        options = self._options
        return {
            *self._find_option_columns(options.label_column, "label_column"),
            *self._find_option_columns(list(filter(None, [options.split_column])), "split_column"),
        }

    def _find_option_columns(self, names: Sequence[str], option: str) -> list[int]:
        """Return the column indices of `names`, the possibly comma-separated value of `option`."""
        if list(names) == [DISABLED] and option != "label_column":
            return []
        indices = []
        for name in names:
            parts = [name] if name in self.headings else name.split(",")
            indices += [self._find_option_column(part.strip(), option) for part in parts]
        return list(dict.fromkeys(indices))

    def _find_option_column(self, name: str, option: str) -> int:
        headings = list(enumerate(self.headings))
        indices = [index for index, heading in headings if heading == name] or [
            index for index, heading in headings if fold_text(heading) == fold_text(name)
        ]
        if len(indices) > 1:
            numbers = " and ".join(str(index + 1) for index in indices)
            raise DataError(
                f"columns {numbers} of {self._source} have the heading {name!r}; "
                f"pass one of these numbers as {format_option(option)}"
            )
        if indices:
            return indices[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.headings):
            return int(name) - 1
        raise MissingColumnError(
            f"{format_option(option)} is {name!r}; "
            f"the columns of {self._source} are {self._format_headings()}"
        )

    def _format_headings(self) -> str:
        text = format_values(self.headings, _MAX_LISTED_HEADINGS)
        if any(map(is_undecodable, self.headings)):
            return f"{text} (the header is in another encoding; {ENCODING_ADVICE})"
        return text

    def _create_ambiguity_error(self, candidates: Sequence[int], role: str) -> DataError:
        headings = format_values([self.headings[index] for index in candidates])
        return DataError(
            f"{self._source} has several columns that can be the {role}: {headings}; "
            f"choose one with {format_option(f'{role}_column')}"
        )


def _filter_if_any(candidates: list[int], predicate: Callable[[int], bool]) -> list[int]:
    """Return the `candidates` that satisfy `predicate`, or all of them if none does."""
    return list(filter(predicate, candidates)) or candidates


def _are_same_files(first: Sequence[tuple[str, ...]], second: Sequence[tuple[str, ...]]) -> bool:
    """Return whether the files of each cell in `first` are among those in `second`."""
    return len(first) == len(second) and all(
        set(paths) <= set(other_paths) for paths, other_paths in zip(first, second, strict=True)
    )
