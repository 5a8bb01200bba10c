import math

import numpy as np
import pytest

from pyramatch.storage.state import State


def test_nested_section_prefixes_the_names_of_its_arrays():
    weights = np.ones(2)
    head = State()
    head.add_section("svm", State({"penalty": 3}, {"weights": weights}))
    state = State()
    state.add_section("head", head)
    state.add_section("reference", None)
    assert state.header == {"head": {"svm": {"penalty": 3}}, "reference": None}
    assert list(state.arrays) == ["head.svm.weights"]
    section = state.get_section("head").get_section("svm")
    assert section.get_array("weights", (None,), np.float64) is weights
    assert section.get_number("penalty", 3, 3) == 3


def test_missing_entry_raises_key_error_with_its_path():
    section = State({"head": {}}).get_section("head")
    with pytest.raises(KeyError, match=r"'head\.is_multilabel'"):
        section.get_flag("is_multilabel")
    with pytest.raises(KeyError, match=r"'head\.bias'"):
        section.get_array("bias", (3,), np.float64)


@pytest.mark.parametrize("value", [-1, 2, math.nan, "1", None, [1]])
def test_invalid_number_is_reported_with_the_expected_range(value):
    with pytest.raises(ValueError, match="header field") as error:
        State({"x": value}).get_number("x", 0, 1)
    assert str(error.value) == f"header field x is {value!r}; expected a number from 0 to 1"


@pytest.mark.parametrize("value", [None, [], {}, "a", [10**400]])
def test_exception_in_the_predicate_means_that_the_field_is_invalid(value):
    with pytest.raises(ValueError, match=r"header field x is .*; expected a list of numbers"):
        State({"x": value}).get_field("x", "a list of numbers", lambda items: float(items[0]))


def test_long_value_is_abbreviated_in_the_message():
    with pytest.raises(ValueError, match=r"x is \[0, 1, 2, 3, 4, 5, \.\.\.\]; expected true or"):
        State({"x": list(range(10_000))}).get_flag("x")


@pytest.mark.parametrize(
    "array", [np.zeros((3, 4), np.float16), np.zeros((2, 4)), np.zeros(3), np.zeros((3, 4, 1))]
)
def test_wrong_shape_or_dtype_is_reported_with_the_expected_one(array):
    with pytest.raises(ValueError, match="array x") as error:
        State(arrays={"x": array}).get_array("x", (3, None), np.float32, np.float64)
    assert str(error.value) == (
        f"array x is {array.dtype} of shape {array.shape}; "
        "expected float32 or float64 of shape (3, any)"
    )


@pytest.mark.parametrize(
    ("values", "actual"),
    [([-1.0, 1], "-1 to 1"), ([0, math.inf], "0 to inf"), ([0, math.nan], "nan to nan")],
)
def test_values_outside_the_bounds_are_reported(values, actual):
    with pytest.raises(ValueError, match=f"array x has values from {actual}; expected 0 to 1"):
        State(arrays={"x": np.array(values)}).get_array("x", (2,), np.float64, bounds=(0, 1))


@pytest.mark.parametrize("array", [np.empty(0), np.array([2**64 - 1], np.uint64)])
def test_bounds_do_not_apply_to_empty_or_unsigned_arrays(array):
    assert State(arrays={"x": array}).get_array("x", (None,), array.dtype.type) is array
