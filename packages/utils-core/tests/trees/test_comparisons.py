import re
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import assert_trees_close


def differences(a, b, **options):
    try:
        assert_trees_close(a, b, **options)
    except AssertionError as error:
        return [line.strip() for line in str(error).splitlines()[1:]]
    return []


@given(st.lists(st.tuples(st.floats(), st.floats(-1e-4, 1e-4))), st.booleans())
def test_floats_follow_numpy(pairs, equal_nan):
    b, noise = np.array(pairs).reshape(-1, 2).T
    with np.errstate(all="ignore"):
        a = b * (1 + noise)
        expected = np.allclose(a, b, equal_nan=equal_nan)
    assert (differences(a, b, equal_nan=equal_nan) == []) == expected


def test_every_difference_is_named():
    a = {"same": np.ones(2), "w": [np.array([[1.0, 5.0], [2.0, 0.0]])], "n": "x", "left": 1}
    b = {"right": 1, "n": "y", "w": [np.array([[1.0, 2.0], [3.0, 0.0]])], "same": np.ones(2)}
    assert differences(a, b) == [
        "w[0]: 2 of 4 values differ, by up to 3 (at [0, 1]: 5.0 vs 2.0)",
        "n: 'x' vs 'y'",
        "left: only in the first tree",
        "right: only in the second tree",
    ]


@pytest.mark.parametrize(
    ("a", "b", "text"),
    [
        (np.ones(3), np.ones((1, 3)), "shape (3,) vs (1, 3)"),
        (np.ones(3), 1.0, "shape (3,) vs ()"),
        (np.ones(1), [1.0], "float64 array of shape (1,) vs a list"),
        (np.ones(1), None, "vs None"),
        ({}, None, "a dict vs None"),
        (1_000_000, 1_000_001, "1000000 vs 1000001, 1 apart"),
        (10**30, 10**30 + 1, "vs"),
        (np.array([2**62]), np.array([2**62 + 1]), "by up to 1 "),
        (np.uint8([0]), np.uint8([255]), "by up to 255 "),
        (np.array([True]), np.array([False]), "True vs False"),
        (np.float16([60000]), np.float16([-60000]), "by up to 1.2e+05"),
        (np.array([9.0, np.nan]), np.ones(2), "2 of 2 values differ (at [1]: nan vs 1.0)"),
        (np.array([np.inf]), np.array([-np.inf]), "by up to inf"),
        (np.array([1j]), np.array([-1j]), "by up to 2"),
        (np.array(["a", "b"]), np.array(["a", "c"]), "1 of 2 values differ (at [1]: 'b' vs 'c')"),
        (np.array(["1"]), np.array([1]), "'1' vs 1"),
    ],
)
def test_what_differs(a, b, text):
    with pytest.raises(AssertionError, match=re.escape(text)):
        assert_trees_close(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (namedtuple("Point", "x y")(1, [2.0]), {"y": (2.0,), "x": 1}),
        (np.float32(0.1), 0.1),
        (np.zeros((0, 2)), np.zeros((0, 2))),
        (np.str_("a"), "a"),
        (np.array(["a"]), np.array(["a"], "U9")),
        (np.array(["NaT"], "M8[s]"), np.array(["NaT"], "M8[s]")),
        ([None, 10**30, float("nan"), np.inf], [None, 10**30, float("nan"), np.inf]),
    ],
)
def test_what_agrees(a, b):
    assert differences(a, b) == []


def test_dtypes_count_on_request():
    a, b = [np.float32([1]), 1, np.ones(1, ">f8")], [np.float64([1]), 1.0, np.ones(1, "<f8")]
    assert differences(a, b) == []
    assert differences(a, b, check_dtype=True) == [
        "[0]: dtype float32 vs float64",
        "[1]: dtype int vs float",
    ]


def test_long_arrays_are_compared_to_the_end():
    a = np.zeros(2_500_000, np.float32)
    a[[0, 1_200_000, -1]] = 1, 7, 2
    (line,) = differences(a, np.zeros_like(a))
    assert "3 of 2,500,000 values differ, by up to 7 (at [1200000]" in line


@pytest.mark.parametrize("options", [{"rtol": -1}, {"atol": float("nan")}])
def test_bad_tolerances(options):
    with pytest.raises(ValueError, match="tolerances of 0 or more"):
        assert_trees_close(1, 1, **options)


def test_integers_get_the_absolute_tolerance():
    image = np.uint8([0, 7, 255])
    assert_trees_close([image, 3], [np.uint8([1, 6, 254]), 4], atol=1)
    with pytest.raises(AssertionError, match="1 of 3 values differ, by up to 2"):
        assert_trees_close(image, np.uint8([1, 9, 255]), atol=1, rtol=1)


def test_leaves_that_cannot_be_compared_are_named():
    first, second = ({"state": [SimpleNamespace(w=np.ones(2))]} for _ in range(2))
    with pytest.raises(ValueError, match=r"leaves at state\[0\]"):
        assert_trees_close(first, second)


def test_check_dtype():
    a, b = np.ones(2, np.float32), np.ones(2)
    assert differences(a, b, check_dtype=True) == ["<root>: dtype float32 vs float64"]
    assert differences(a, b) == []


def test_nan_differs_from_itself_on_request():
    tree = [np.nan, np.array([np.nan]), np.array(["a"])]
    assert (differences(tree, tree), len(differences(tree, tree, equal_nan=False))) == ([], 2)


def test_half_precision_complex_numbers_differ_by_their_imaginary_part():
    dtype = getattr(pytest.importorskip("ml_dtypes"), "complex32", None)
    if dtype is None:
        pytest.skip("needs a newer ml_dtypes")
    with pytest.raises(AssertionError, match="1 of 1 values differ"):
        assert_trees_close(np.array([1j]).astype(dtype), np.array([2j]).astype(dtype))


def test_records_whose_fields_are_arrays():
    first = np.zeros(4, [("state", "f4", 2), ("action", "i8")])
    second = first.copy()
    second[2]["state"][1], second[3]["action"] = 1, 1
    with pytest.raises(AssertionError, match=r"2 of 4 values differ \(at \[2\]"):
        assert_trees_close(first, second)
