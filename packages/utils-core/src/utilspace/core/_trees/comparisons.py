"""Checking that two trees hold the same values."""

from dataclasses import replace
from typing import Any

from .._frameworks.protocol import ShardedArrayError
from .aliases import KeyPath, Tree
from .differences import Difference, Tolerance, compare_leaves
from .live import pairs_of_states
from .pairs import ABSENT
from .summaries import counted
from .walk import format_path


def assert_trees_close(
    actual: Tree,
    expected: Tree,
    /,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = True,
    check_dtype: bool = False,
) -> None:
    """Check that two trees hold the same values, and name every leaf that does not.

    Leaves are matched by path, so the trees may come from different backends and use different
    container types. Shapes must be equal; nothing is broadcast. Floats pass if
    `abs(actual - expected) <= atol + rtol * abs(expected)`. Two integers get `atol` only, so that
    large counts cannot drift unnoticed. Whatever is not a number must be equal. A module, an
    optimizer or another live object is compared by its state.

    Args:
        actual: The tree to check.
        expected: What it should be.
        rtol: The tolerance relative to `expected`.
        atol: The absolute tolerance.
        equal_nan: Whether NaN matches NaN at the same place.
        check_dtype: Whether dtypes, and the types of numbers that are no arrays, must agree too.

    Raises:
        AssertionError: With a line for each difference, also under `python -O`.
        ValueError: If a tolerance is negative or NaN, or other ranks hold a part of an array.

    Examples:
        >>> import numpy as np
        >>> try:
        ...     assert_trees_close({"w": np.array([1, 2.5]), "step": 1}, {"w": np.array([1, 2.0])})
        ... except AssertionError as error:
        ...     print(error)
        the trees differ in 2 places (rtol=1e-05, atol=1e-08):
          w: 1 of 2 values differ, by up to 0.5 (at [1]: 2.5 vs 2.0)
          step: only in the first tree
    """
    tolerance = Tolerance(rtol, atol, equal_nan)
    lines = []
    for path, left, right in pairs_of_states(actual, expected):
        difference = _difference(path, left, right, tolerance)
        if not check_dtype:
            difference = replace(difference, dtypes=None)
        if difference:
            lines.append(f"{format_path(path)}: {difference}")
    if lines:
        places = counted(len(lines), "place", "places")
        heading = f"the trees differ in {places} (rtol={rtol:g}, atol={atol:g}):"
        error = AssertionError("\n  ".join([heading, *lines]))
        error.add_note("The first tree is `actual`; values are shown as actual vs expected.")
        raise error


def _difference(path: KeyPath, actual: Any, expected: Any, tolerance: Tolerance) -> Difference:
    if expected is ABSENT:
        return Difference(values="only in the first tree")
    if actual is ABSENT:
        return Difference(values="only in the second tree")
    try:
        return compare_leaves(actual, expected, tolerance)
    except ShardedArrayError as error:
        raise error.at(format_path(path)) from None
    except Exception as error:  # a tensor without values, or an `==` that gives no bool
        error.add_note(f"The leaves at {format_path(path)} cannot be compared.")
        raise
