"""Checking that two trees hold the same values."""

from dataclasses import replace

from .aliases import Tree
from .differences import Tolerance, compare_leaves
from .pairs import ABSENT, pair_up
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
    check_dtypes: bool = False,
) -> None:
    """Check that two trees hold the same values, and name every leaf that does not.

    Leaves are matched by path, so the trees may come from different backends and use different
    container types. Shapes must be equal; nothing is broadcast. Floats pass if
    `abs(actual - expected) <= atol + rtol * abs(expected)`. Two integers get `atol` only, so that
    large counts cannot drift unnoticed. Whatever is not a number must be equal.

    Args:
        actual: The tree to check.
        expected: What it should be.
        rtol: The tolerance relative to `expected`.
        atol: The absolute tolerance.
        equal_nan: Whether NaN matches NaN at the same place.
        check_dtypes: Whether dtypes, and the types of leaves that are no arrays, must agree too.

    Raises:
        AssertionError: With a line for each difference, also under `python -O`.
        ValueError: If a tolerance is negative or NaN.

    Examples:
        >>> import numpy as np
        >>> assert_trees_close({"w": np.array([1.0, 2.5]), "step": 1}, {"w": np.array([1.0, 2.0])})
        Traceback (most recent call last):
        AssertionError: the trees differ in 2 places (rtol=1e-05, atol=1e-08):
          w: 1 of 2 values differ, by up to 0.5 (at [1]: 2.5 vs 2.0)
          step: only in the first tree
    """
    lines = tree_differences(
        actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtypes=check_dtypes
    )
    if lines:
        places = counted(len(lines), "place", "places")
        heading = f"the trees differ in {places} (rtol={rtol:g}, atol={atol:g}):"
        raise AssertionError("\n  ".join([heading, *lines]))


def tree_differences(
    first: Tree,
    second: Tree,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    equal_nan: bool = True,
    check_dtypes: bool = True,
) -> list[str]:
    """Return a line, `path: what differs`, for each difference; by default for any at all."""
    tolerance = Tolerance(rtol, atol, equal_nan)
    lines = []
    for path, left, right in pair_up(first, second):
        if right is ABSENT:
            lines.append(f"{format_path(path)}: only in the first tree")
            continue
        if left is ABSENT:
            lines.append(f"{format_path(path)}: only in the second tree")
            continue
        try:
            difference = compare_leaves(left, right, tolerance)
        except Exception as error:  # a tensor without values, or an `==` that gives no bool
            error.add_note(f"The leaves at {format_path(path)} cannot be compared.")
            raise
        if not check_dtypes:
            difference = replace(difference, dtypes=None)
        if difference:
            lines.append(f"{format_path(path)}: {difference}")
    return lines
