"""Parses label files in JSON Lines, or with one JSON array of objects."""

import io
import json
import math
from pathlib import Path
from typing import Any

from pyramatch.datasets.delimited import strip_cell
from pyramatch.datasets.table import Table
from pyramatch.errors import DataError

# Objects that all have different keys would need memory quadratic in their number.
_MAX_KEY_COUNT = 2000


def parse_json_records(path: Path, text: str) -> Table:
    """Return a table of the objects in `text`, the contents of `path`, with a column per key."""
    if text.lstrip().startswith("["):
        location_prefix = f"{path}, record"
        records = enumerate(_parse_json(path, text, 1), 1)
    else:
        location_prefix = f"{path}, line"
        lines = enumerate(io.StringIO(text, newline=None), 1)
        records = (  # type: ignore[assignment]
            (number, _parse_json(path, line.strip().removesuffix(","), number))
            for number, line in lines
            if line.strip()
        )
    column_by_key: dict[str, int] = {}
    table = Table(location_prefix, [], [])
    for number, record in records:
        if not isinstance(record, dict):
            raise DataError(
                f"{location_prefix} {number}: the JSON value is {json.dumps(record)[:40]}; "
                'expected an object, like {"file_name": "a.jpg", "label": "cat"}'
            )
        if record.keys() - column_by_key.keys():
            for key in record:
                column_by_key.setdefault(key, len(column_by_key))
        if len(column_by_key) > _MAX_KEY_COUNT:
            raise DataError(
                f"{location_prefix} {number}: the objects have {len(column_by_key):,} different "
                f"keys; the limit is {_MAX_KEY_COUNT:,}"
            )
        table.rows.append([_format_value(record.get(key)) for key in column_by_key])
        table.line_numbers.append(number)
    return table._replace(headings=list(map(strip_cell, column_by_key)))


def _parse_json(path: Path, text: str, first_line_number: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {first_line_number + error.lineno - 1}: invalid JSON: {error.msg}; "
            "expected one object on each line, or one array of objects"
        ) from None
    except (RecursionError, ValueError) as error:
        raise DataError(f"{path}, line {first_line_number}: invalid JSON: {error}") from None


def _format_value(value: Any) -> str:
    """Return `value` as a cell. An array or an object stays JSON."""
    if isinstance(value, str):
        return strip_cell(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)
