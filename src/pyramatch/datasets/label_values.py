"""Validates the text of labels, and splits the text that contains several."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from pyramatch.datasets.delimited import strip_cell
from pyramatch.datasets.names import fold_text
from pyramatch.datasets.options import DISABLED, format_option
from pyramatch.datasets.samples import ReadLog, Sample, format_values, shorten_text
from pyramatch.datasets.table import MissingColumnError
from pyramatch.errors import DataError

_SEPARATORS = "|;, "
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")
_MIN_MEASUREMENT_COUNT = 3
_MIN_INTEGER_COUNT = 6
_MAX_FRACTIONAL_CLASS_COUNT = 20


def normalize_cell(cell: str) -> str:
    """Return `cell` in NFC, without the markup that makes a spreadsheet treat it as text."""
    if match := re.fullmatch(r'="(.*)"|\'([=+\-@].*)', cell):
        cell = match[1] or match[2] or ""
    return unicodedata.normalize("NFC", cell)


def check_label_text(label: str, location: str) -> None:
    """Raise if `label`, which is at `location`, is a spreadsheet error or a JSON object."""
    if _SPREADSHEET_ERROR.fullmatch(label) or label.startswith(('{"', '[{"')):
        raise DataError(
            f"{location}: the label is {shorten_text(label)!r}; expected the name of a class; "
            f"correct it, or choose another column with {format_option('label_column')}"
        )


def check_not_measurements(counts: Counter[str], source: str, *, is_inferred: bool) -> None:
    """Raise if the labels with these `counts`, from the column `source`, are measurements.

    Integers count as measurements only if the column `is_inferred`, and most are unique.
    """
    numbers = [label for label in counts if _NUMBER.fullmatch(label)]
    if len(numbers) < max(_MIN_MEASUREMENT_COUNT, 0.8 * len(counts)):
        return
    is_mostly_unique = 2 * len(counts) > counts.total()
    if any(not float(number.replace(",", ".")).is_integer() for number in numbers):
        are_measurements = is_mostly_unique or len(numbers) > _MAX_FRACTIONAL_CLASS_COUNT
    else:
        are_measurements = is_mostly_unique and is_inferred and len(numbers) >= _MIN_INTEGER_COUNT
    if are_measurements:
        raise MissingColumnError(
            f"{source} has measurements, not classes: {format_values(numbers)}; name the label "
            f"column with {format_option('label_column')}, even if it is this one"
        )


def check_spellings(classes: Collection[str], log: ReadLog) -> None:
    """Raise if two `classes` are one integer, like 1 and 1.0, and warn if they differ in case."""
    spellings: dict[str, str] = {}
    integers: dict[float, list[str]] = {}
    for name in sorted(classes):
        key = " ".join(re.sub(r"\x1b\[[\d;]*m|[\u200b-\u200d]", "", fold_text(name)).split())
        if (other := spellings.setdefault(key.rstrip("."), name)) != name:
            log.warnings.append(f"the labels have both {other!r} and {name!r}, as two classes")
        if re.fullmatch(r"[+-]?\d+([.,]0+)?", name):
            integers.setdefault(float(name.replace(",", ".")), []).append(name)
    for names in integers.values():
        # 007 and 7 can be different codes.
        if len(names) > 1 and not all(re.fullmatch(r"[+-]?[0-9]+", name) for name in names):
            raise DataError(
                f"the labels {format_values(names)} are one number in different forms; "
                "write it the same way in every row"
            )


def split_labels(samples: Sequence[Sample], separator: str | None, log: ReadLog) -> None:
    """Replace the text labels of `samples` by sets if they are lists or contain a separator.

    A `separator` of None is detected.
    """
    values = {sample.label for sample in samples if isinstance(sample.label, str)}
    if separator == DISABLED or not values:
        return
    label_sets = _parse_lists(values)
    if label_sets is None:
        separator = separator or _detect_separator(values)
        if separator is None:
            return
        label_sets = {value: _split_value(value, separator) for value in values}
        log.notes.append(f"labels are separated by {separator!r}")
    for sample in samples:
        if isinstance(sample.label, str):
            sample.label = label_sets[sample.label]


def _split_value(value: str, separator: str) -> frozenset[str]:
    return frozenset(filter(None, map(strip_cell, value.split(separator))))


def _parse_lists(values: Collection[str]) -> dict[str, frozenset[str]] | None:
    """Return the items of each of `values` if any is a list as JSON or pandas writes it."""
    lists: dict[str, list[object]] = {}
    for value in values:
        if value.startswith("[") and value.endswith("]"):
            try:
                items = ast.literal_eval(value)
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                return None
            if not isinstance(items, list):
                return None
            lists[value] = items
    if not lists:
        return None
    lengths = set(map(len, lists.values()))
    is_binary = all(item in (0, 1) for items in lists.values() for item in items)
    if is_binary and len(lengths) == 1 and lengths.pop() > 1:
        # Multi-hot vectors name their classes by position.
        lists = {
            value: [i for i, item in enumerate(items) if item] for value, items in lists.items()
        }
    return {value: _normalize_items(lists.get(value, [value])) for value in values}


def _normalize_items(items: Iterable[object]) -> frozenset[str]:
    texts = (strip_cell(str(item)) for item in items)
    return frozenset(unicodedata.normalize("NFC", text) for text in texts if text)


def _detect_separator(values: set[str]) -> str | None:
    """Return the separator that joins labels in `values`, or None if each is one label.

    "ant bee" is two labels if "ant" and "bee" occur alone. "hot dog" is one although "dog" does.
    """
    for separator in _SEPARATORS:
        token_sets = {value: _split_value(value, separator) for value in values}
        compounds = {value: tokens for value, tokens in token_sets.items() if len(tokens) > 1}
        if not compounds:
            continue
        single_labels = set().union(*(tokens for tokens in token_sets.values() if len(tokens) == 1))
        token_counts = Counter(token for tokens in set(token_sets.values()) for token in tokens)
        decomposable = [value for value, tokens in compounds.items() if tokens <= single_labels]
        all_sets = set(token_sets.values())
        extension_count = sum(
            any(tokens - {token} in all_sets for token in tokens) for tokens in compounds.values()
        )
        is_combinatorial = len(all_sets) >= 2 * len(token_counts) and (
            2 * extension_count > len(compounds)
        )
        if separator in "|;":
            # The levels of a hierarchy, like animal|cat, have a fixed count and position.
            positions = {
                pair
                for value in compounds
                for pair in enumerate(map(strip_cell, value.split(separator)))
            }
            has_moving_token = len(positions) > len({token for _, token in positions})
            has_variable_length = len(set(map(len, compounds.values()))) > 1
            is_certain = extension_count > 0 or has_moving_token or has_variable_length
            is_possible = max(token_counts.values()) > 1
        else:
            # One "blue green" beside "blue" and "green" can be a third color.
            is_certain = len(decomposable) == len(compounds) >= (2 if separator == " " else 1)
            is_possible = 2 * len(decomposable) >= len(compounds)
        if is_certain or is_combinatorial:
            return separator
        if is_possible:
            raise DataError(
                f"the label {shorten_text(min(decomposable or compounds))!r} can be one class or "
                f"several labels; pass {format_option('label_separator')} {separator!r} for "
                f"multi-label data, or {DISABLED!r} to keep it as one class"
            )
    return None
