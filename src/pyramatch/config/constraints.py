"""The sets of values that settings accept."""

import difflib
import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, NamedTuple

from pyramatch.errors import SettingError

_SWITCH_VALUES = {"true": "on", "false": "off"}


class Constraint(NamedTuple):
    """The description of a setting, and its valid values: the union of the other fields."""

    description: str
    choices: Collection[str] = ()
    #: Both ranges include their ends.
    integer_range: tuple[int, int] | None = None
    real_range: tuple[float, float] | None = None
    accepts_positive: bool = False
    #: One or more of these names, in a sequence or separated by commas.
    subset_of: Collection[str] = ()
    #: What an arbitrary string stands for, if one is valid.
    text: str = ""

    def describe_values(self) -> str:
        """Return the valid values as a phrase, such as "auto or a positive number"."""
        phrases = list(self.choices)
        if self.integer_range:
            phrases.append("an integer from {} to {}".format(*self.integer_range))
        if self.real_range:
            phrases.append("a number from {} to {}".format(*self.real_range))
        if self.accepts_positive:
            phrases.append("a positive number")
        if self.subset_of:
            phrases.append(f"one or more of {','.join(self.subset_of)}")
        if self.text:
            phrases.append(self.text)
        return " or ".join(phrases)

    def describe_setting(self) -> str:
        """Return the description, followed by the valid values if those are all names."""
        if self.integer_range or self.real_range or self.accepts_positive or self.text:
            return self.description
        return f"{self.description}: {self.describe_values()}"

    def validate(self, name: str, value: Any) -> Any:
        """Return `value` as a built-in type, or raise `SettingError` for the setting `name`."""
        if isinstance(value, str) and value in self.choices:
            return str(value)
        # `str` covers the booleans of Python and NumPy, and their spelling on a command line.
        if (switch := _SWITCH_VALUES.get(str(value).lower())) in self.choices:
            return switch
        if self.text and isinstance(value, str | os.PathLike) and os.fspath(value):
            return os.fsdecode(value)
        if isinstance(value, str | list | tuple):
            items = value.split(",") if isinstance(value, str) else value
            names = {str(item).strip() for item in items}
            if names and names <= set(self.subset_of):
                return ",".join(choice for choice in self.subset_of if choice in names)
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if is_number and (number := self._validate_number(value)) is not None:
            return number
        raise SettingError(f"the setting {name} must be {self.describe_values()}, not {value!r}")

    def _validate_number(self, value: Any) -> float | None:
        if self.integer_range and isinstance(value, Integral):
            low, high = self.integer_range
            return int(value) if low <= int(value) <= high else None
        try:
            number = float(value)
        except OverflowError:
            return None
        if self.real_range and self.real_range[0] <= number <= self.real_range[1]:
            return number
        return number if self.accepts_positive and 0 < number < math.inf else None


def check_name(kind: str, name: str, valid_names: Collection[str]) -> None:
    """Raise `SettingError` unless `name` is in `valid_names`. `kind` is a noun such as "method"."""
    if isinstance(name, str) and name in valid_names:
        return
    matches = difflib.get_close_matches(str(name), valid_names, n=1)
    hint = f"did you mean {matches[0]}?" if matches else f"the {kind}s are {', '.join(valid_names)}"
    raise SettingError(f"unknown {kind} {name!r}; {hint}")
