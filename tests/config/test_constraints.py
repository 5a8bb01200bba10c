from pathlib import Path

import numpy as np
import pytest

from pyramatch import SettingError
from pyramatch.config.constraints import check_name
from pyramatch.config.settings import CONSTRAINTS

SWITCH_NAMES = [name for name, constraint in CONSTRAINTS.items() if "on" in constraint.choices]


@pytest.mark.parametrize("name", SWITCH_NAMES)
@pytest.mark.parametrize(
    ("value", "expected"), [(True, "on"), (np.False_, "off"), ("true", "on"), ("False", "off")]
)
def test_switches_accept_booleans(name, value, expected):
    assert CONSTRAINTS[name].validate(name, value) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("step", np.int64(4), 4),
        ("sharpen", 2, 2.0),
        ("C", np.float32(0.5), 0.5),
        ("coder", np.str_("llc"), "llc"),
        ("backbone", Path("network"), "network"),
        ("channels", "color, sift", "sift,color"),
        ("channels", ["color", "sift", "color"], "sift,color"),
    ],
)
def test_valid_value_is_converted_to_canonical_form(name, value, expected):
    actual = CONSTRAINTS[name].validate(name, value)
    assert actual == expected
    assert type(actual) is type(expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("step", True, "step must be an integer from 1 to 1000, not True"),
        ("step", 4.0, "step must be an integer from 1 to 1000, not 4.0"),
        ("step", 0, "step must be an integer from 1 to 1000, not 0"),
        ("whitening", np.nan, "whitening must be a number from 0 to 0.5, not nan"),
        pytest.param("C", 10**400, "C must be auto or a positive number", id="C-overflow"),
        ("reference_descriptor", True, "must be off or mean or fitted, not True"),
        ("channels", "sift,x", "must be one or more of sift,.*, not 'sift,x'"),
        ("backbone", "", "must be a name or a path, not ''"),
    ],
)
def test_error_gives_valid_values_and_actual_value(name, value, message):
    with pytest.raises(SettingError, match=message):
        CONSTRAINTS[name].validate(name, value)


@pytest.mark.parametrize(
    ("name", "hint"), [("fishr", r"did you mean fisher\?"), ("x", "the coders are vq, fisher")]
)
def test_unknown_name_gets_nearest_name_or_all_names(name, hint):
    with pytest.raises(SettingError, match=f"^unknown coder '{name}'; {hint}$"):
        check_name("coder", name, ["vq", "fisher"])
