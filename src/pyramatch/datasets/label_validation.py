"""Encodes the labels `y` that a Python program passes, in any of their forms."""

import reprlib
from collections.abc import Iterable, Set
from numbers import Real
from typing import Any

import numpy as np
lazy from sklearn.utils.validation import column_or_1d

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.containers import (
    convert_to_builtin,
    convert_to_list,
    convert_to_numpy,
    get_column_names,
    is_missing,
)
from pyramatch.datasets.targets import (
    ABSENT,
    PRESENT,
    UNKNOWN,
    Labels,
    check_class_limit,
    encode_indicators,
    make_class_array,
)
from pyramatch.errors import DataError

_COLLECTION = (Set, list, tuple)
# More distinct integers than this are measurements, unless they look like class indices.
_MAX_ARBITRARY_CLASS_IDS = 20


def encode_labels(y: Any, model_classes: Array | None = None) -> Labels:
    """Encode one label for each image, a collection for each image, or an indicator matrix.

    `model_classes` are those of a multi-label model that `y` is to be compared with. They name
    the columns of a matrix that has no column names.
    """
    column_names = get_column_names(y)
    y = convert_to_numpy(y)
    is_numeric_array = isinstance(y, np.ndarray) and y.dtype.kind in "biuf"
    is_wide = isinstance(y, np.ndarray) and y.ndim == 2 and y.shape[1] > 1
    if is_wide and (is_numeric_array or column_names is not None):
        return _encode_matrix(y, column_names, model_classes)

    rows = convert_to_list(y, "y")
    if not any(isinstance(row, _COLLECTION) for row in rows):
        _check_labels((f"y[{index}]", label) for index, label in enumerate(rows))
        return Labels.from_values(np.asarray(y) if is_numeric_array else rows)

    for index, row in enumerate(rows):
        if not isinstance(row, _COLLECTION):
            raise DataError(
                f"y[{index}] is {_format_value(row)}; give every image one label, or every image a "
                "collection of labels"
            )
    has_sets = any(isinstance(row, Set) for row in rows)
    rows = [[convert_to_builtin(label) for label in row] for row in rows]
    lengths = {len(row) for row in rows}
    if lengths == {1} and not has_sets and model_classes is None:
        # This gives scikit-learn's warning about a column vector.
        column_or_1d(np.empty((len(rows), 1)), warn=True)
        return encode_labels([row[0] for row in rows])
    has_strings = any(isinstance(label, str) for row in rows for label in row)
    if has_sets or has_strings or len(lengths) > 1 or max(lengths) < 2:
        return _encode_collections(rows)
    return _encode_matrix(np.array(rows, object), None, model_classes)


def is_regression_target(y: Any, *, include_integers: bool) -> bool:
    """Return whether `y` holds measurements, as it does if any value has a fractional part.

    With `include_integers`, so do integers that are mostly distinct, that take many values
    without counting up from 0 or 1, or that form a matrix with values other than 0 and 1.
    """
    rows = convert_to_list(convert_to_numpy(y), "y")
    widths = {len(row) if isinstance(row, list | tuple) else None for row in rows}
    is_matrix = len(widths) == 1 and None not in widths
    values = [value for row in rows for value in row] if is_matrix else rows
    values = [value for value in values if not is_missing(value)]
    if not values or not all(isinstance(value, Real) for value in values):
        return False
    distinct_values = set(values)
    if any(value % 1 > 0 for value in distinct_values):
        return True
    if not include_integers:
        return False
    if is_matrix and widths != {1}:
        return not distinct_values <= {0, 1}
    count = len(distinct_values)
    are_indices = min(distinct_values) in (0, 1) and max(distinct_values) < 2 * count
    return count > max(2, len(values) / 2) or (count > _MAX_ARBITRARY_CLASS_IDS and not are_indices)


def _format_value(value: Any) -> str:
    return f"{reprlib.repr(value)} ({type(value).__name__})"


def _check_labels(located_labels: Iterable[tuple[str, Any]]) -> None:
    """Raise unless the labels of the (location, label) pairs are all strings or all integers."""
    examples: dict[bool, tuple[str, Any]] = {}
    for location, label in located_labels:
        if is_missing(label):
            raise DataError(
                f"{location} is {label!r}, a missing label; label that image or remove it"
            )
        if not isinstance(label, str | int | float):
            raise DataError(
                f"{location} is {_format_value(label)}; expected a string, an integer or a boolean"
            )
        if isinstance(label, float) and not label.is_integer():
            raise DataError(f"{location} is {label!r}, a continuous value; expected a class label")
        examples.setdefault(isinstance(label, str), (location, label))
    if len(examples) > 1:
        first, second = (f"{key} is {_format_value(value)}" for key, value in examples.values())
        raise DataError(f"the labels mix text and numbers: {first}, but {second}")


def _encode_collections(rows: list[list[Any]]) -> Labels:
    _check_labels(
        (f"a label in y[{index}]", label) for index, row in enumerate(rows) for label in row
    )
    flattened = Labels.from_values([label for row in rows for label in row])
    check_class_limit(len(flattened.classes))
    row_indices = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    indicators = np.full((len(rows), len(flattened.classes)), ABSENT, np.int8)
    indicators[row_indices, flattened.targets] = PRESENT
    return Labels(flattened.classes, indicators)


def _encode_matrix(
    matrix: Array, column_names: list[Any] | None, model_classes: Array | None
) -> Labels:
    classes = _get_matrix_classes(matrix.shape[1], column_names, model_classes)
    if matrix.dtype.kind in "biuf":
        is_unknown = np.isnan(np.asarray(matrix)) | np.ma.getmask(matrix)
    else:
        is_unknown = np.reshape([is_missing(value) for value in matrix.flat], matrix.shape)
        matrix = np.where(is_unknown, 0, matrix.astype(object))
    matrix = np.asarray(matrix)
    is_present = matrix == 1
    if (is_invalid := ~(is_present | is_unknown | (matrix == 0))).any():
        row, column = np.unravel_index(is_invalid.argmax(), matrix.shape)
        raise DataError(
            f"y[{row}, {column_names[column] if column_names else int(column)!r}] is "
            f"{_format_value(matrix.item(row, column))}; an indicator matrix holds 1 for present, "
            "0 for absent and NaN for unknown. To list each image's labels instead, give sets"
        )
    return Labels(classes, np.where(is_unknown, np.int8(UNKNOWN), encode_indicators(is_present)))


def _get_matrix_classes(
    column_count: int, column_names: list[Any] | None, model_classes: Array | None
) -> Array:
    if column_names is None:
        if model_classes is not None and len(model_classes) != column_count:
            raise DataError(
                f"y has {column_count} columns; expected one for each of the model's "
                f"{len(model_classes)} classes"
            )
        return np.arange(column_count) if model_classes is None else model_classes
    names = [convert_to_builtin(name) for name in column_names]
    _check_labels((f"the name of column {index} of y", name) for index, name in enumerate(names))
    first_indices: dict[Any, int] = {}
    for index, name in enumerate(names):
        if (first_index := first_indices.setdefault(name, index)) != index:
            raise DataError(f"columns {first_index} and {index} of y have the same name, {name!r}")
    return make_class_array(names)
