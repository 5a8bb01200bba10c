"""Conversion of tensors, data frames and series, without importing their libraries."""

import sys
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
lazy from scipy.sparse import issparse

from pyramatch.errors import DataError


def is_tensor(value: Any) -> bool:
    """Return whether `value` is a PyTorch tensor."""
    # No tensor exists before PyTorch is imported.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def convert_to_numpy(value: Any) -> Any:
    """Return a tensor, a data frame or a sparse matrix as an array, and other values unchanged."""
    if is_tensor(value):
        # NumPy has neither bfloat16 nor 8-bit floats.
        is_narrow_float = value.is_floating_point() and value.element_size() < 4
        return (value.float() if is_narrow_float else value).numpy(force=True)
    is_array_like = hasattr(value, "__array__") and not np.iterable(value)
    if is_array_like or get_column_names(value) is not None or isinstance(value, np.matrix):
        return np.asarray(value)
    return value.toarray() if hasattr(value, "toarray") and issparse(value) else value


def get_column_names(value: Any) -> list[Any] | None:
    """Return the column names of a data frame, or None if `value` is not one."""
    # A pandas series exposes its index labels as attributes, so it can have `columns` too.
    is_frame = getattr(value, "columns", None) is not None and getattr(value, "ndim", 2) == 2
    return list(getattr(value, "column_names", value.columns)) if is_frame else None


def convert_to_list(values: Any, name: str) -> list[Any]:
    """Return the elements of the argument `name`, which has one for each image, in their order."""
    if isinstance(values, str | bytes | Mapping | Set) or not np.iterable(values):
        raise DataError(
            f"{name} has the type {type(values).__name__}; expected a sequence with one element "
            "for each image"
        )
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufUT":
        elements: list[Any] = values.tolist()
        return elements
    return [convert_to_builtin(value) for value in values]


def convert_to_builtin(value: Any) -> Any:
    """Return a NumPy scalar as a built-in one, and an array, a tensor or a series as a list."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value  # Its `tolist` can give an integer.
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.to_list() if hasattr(value, "to_list") else value


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NaT or `pandas.NA`."""
    if isinstance(value, float | np.generic):
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))
