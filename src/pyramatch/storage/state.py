"""The serialized form of a fitted object. Compiled code trusts every shape, so each is checked."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.storage.format_checks import require

#: Squares of values up to this, and their sums, fit float32.
MAX_MAGNITUDE = 1e15
DEFAULT_BOUNDS = (-MAX_MAGNITUDE, MAX_MAGNITUDE)


@dataclass(frozen=True)
class State:
    """A JSON `header` and named `arrays`. The getters raise `KeyError` or `ValueError`."""

    header: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    #: The path of this section in the file, such as "head.", which its arrays' names start with.
    prefix: str = ""

    def add_section(self, name: str, section: State | None) -> None:
        """Store `section` as the header field `name`, with `name` before its arrays' names."""
        self.header[name] = section.header if section else None
        if section:
            self.arrays.update({f"{name}.{key}": array for key, array in section.arrays.items()})

    def get_section(self, name: str) -> State:
        """Return the section that `add_section` stored under `name`."""
        header = self.get_field(name, "an object", lambda value: isinstance(value, dict))
        return State(header, self.arrays, f"{self.prefix}{name}.")

    def get_field(self, name: str, expected: str, is_valid: Callable[[Any], object]) -> Any:
        """Return the header field `name` if it `is_valid`, as the phrase `expected` describes."""
        if name not in self.header:
            raise KeyError(self.prefix + name)
        value = self.header[name]
        try:
            is_expected = bool(is_valid(value))
        except LookupError, TypeError, ValueError, OverflowError:
            is_expected = False
        require(
            is_expected,
            f"header field {self.prefix}{name} is {reprlib.repr(value)}; expected {expected}",
        )
        return value

    def get_flag(self, name: str) -> bool:
        """Return the boolean header field `name`."""
        return bool(self.get_field(name, "true or false", lambda value: isinstance(value, bool)))

    def get_number(self, name: str, low: float, high: float) -> float:
        """Return the header field `name`, which must be from `low` to `high`."""
        expected = f"a number from {low:g} to {high:g}"
        return float(self.get_field(name, expected, lambda value: low <= value <= high))

    def get_array(
        self,
        name: str,
        shape: tuple[int | None, ...],
        *dtypes: type,
        bounds: tuple[float, float] = DEFAULT_BOUNDS,
    ) -> Array:
        """Return the array `name`, which must have `shape` and one of `dtypes`.

        None in `shape` matches any length. Unless they are unsigned, the values are in `bounds`.
        """
        name = self.prefix + name
        array = self.arrays[name]
        has_shape = array.ndim == len(shape) and all(
            expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
        )
        dtype_names = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        require(
            has_shape and array.dtype in dtypes,
            f"array {name} is {array.dtype} of shape {array.shape}; "
            f"expected {dtype_names} of shape {str(shape).replace('None', 'any')}",
        )
        if array.size and array.dtype.kind != "u":
            low, high = bounds
            minimum = float(array.min())
            maximum = float(array.max())
            require(
                low <= minimum and maximum <= high,
                f"array {name} has values from {minimum:g} to {maximum:g}; "
                f"expected {low:g} to {high:g}",
            )
        return array
