"""Where two trees differ, and by how much."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.conversion import array_kind, as_numbers, as_numpy, dtype_name, is_prng_key
from .summaries import short_repr
from .walk import KeyPath, children_by_key, format_path

_BLOCK = 1 << 20  # elements compared in one go, which bounds the temporaries


def assert_trees_close(
    actual: Any,
    expected: Any,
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
        places = "1 place" if len(lines) == 1 else f"{len(lines)} places"
        heading = f"the trees differ in {places} (rtol={rtol:g}, atol={atol:g}):"
        raise AssertionError("\n  ".join([heading, *lines]))


def tree_differences(
    first: Any,
    second: Any,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    equal_nan: bool = True,
    check_dtypes: bool = True,
) -> list[str]:
    """Return a line, `path: what differs`, for each difference; by default for any at all."""
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"expected tolerances of 0 or more, found rtol={rtol} and atol={atol}")
    comparison = _Comparison(rtol, atol, equal_nan, check_dtypes)
    return [f"{format_path(path)}: {text}" for path, text in comparison.trees(first, second, ())]


@dataclass(frozen=True)
class _Comparison:
    rtol: float
    atol: float
    equal_nan: bool
    check_dtypes: bool

    def trees(self, a: Any, b: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
        left, right = children_by_key(a, path), children_by_key(b, path)
        if left is not None and right is not None:
            for key in left | right:
                if key in left and key in right:
                    yield from self.trees(left[key], right[key], (*path, key))
                else:
                    yield (*path, key), f"only in the {'first' if key in left else 'second'} tree"
        elif left is not None or right is not None:
            yield path, f"{_describe(a)} vs {_describe(b)}"
        else:
            try:
                text = self.leaves(a, b)
            except Exception as error:  # a tensor without values, or an `==` that gives no bool
                error.add_note(f"The leaves at {format_path(path)} cannot be compared.")
                raise
            if text:
                yield path, text

    def leaves(self, a: Any, b: Any) -> str | None:
        if not (_is_numeric(a) and _is_numeric(b)):
            a, b = (x.item() if isinstance(x, np.generic) else x for x in (a, b))
            if not (array_kind(a) or array_kind(b)) and (a is b or a == b):
                return None
            return f"{_describe(a)} vs {_describe(b)}"
        x, y = as_numpy(a), as_numpy(b)
        problems = [f"shape {x.shape} vs {y.shape}" if x.shape != y.shape else self.values(x, y)]
        if self.check_dtypes and _type_name(a) != _type_name(b):
            problems.insert(0, f"dtype {_type_name(a)} vs {_type_name(b)}")
        return "; ".join(filter(None, problems))

    def values(self, x: NDArray[Any], y: NDArray[Any]) -> str | None:
        left, right = x.reshape(-1), y.reshape(-1)
        count, where, largest = 0, 0, -1.0
        for start in range(0, x.size, _BLOCK):
            wrong, gaps = self.block(left[start : start + _BLOCK], right[start : start + _BLOCK])
            count += wrong.size
            if wrong.size and not np.isnan(largest):
                worst = int(gaps.argmax())  # a NaN counts as the worst
                if not gaps[worst] <= largest:
                    where, largest = start + int(wrong[worst]), float(gaps[worst])
        if not count:
            return None
        pair = f"{_element(left, where)} vs {_element(right, where)}"
        if not x.ndim:
            return f"{pair}, {largest:.3g} apart" if largest > 0 else pair
        index = [int(i) for i in np.unravel_index(where, x.shape)]
        amount = f", by up to {largest:.3g}" if largest > 0 else ""
        return f"{count:,} of {x.size:,} values differ{amount} (at {index}: {pair})"

    def block(self, x: NDArray[Any], y: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """Return the places where two flat arrays differ, and the gap at each."""
        a, b = as_numbers(x), as_numbers(y)
        if a is None or b is None:
            same = x.dtype == y.dtype and x.dtype.kind != "O" and x.tobytes() == y.tobytes()
            wrong = np.flatnonzero([] if same else x.astype(object) != y.astype(object))
            return wrong, np.zeros(wrong.size)
        if a.dtype.kind in "biu" and b.dtype.kind in "biu":
            wrong = np.flatnonzero(a != b)
            # Python's integers neither wrap nor round.
            gaps = abs(a[wrong].astype(object) - b[wrong].astype(object)).astype(float)
            return wrong[gaps > self.atol], gaps[gaps > self.atol]
        wide = np.result_type(a, b, np.float64)
        with np.errstate(all="ignore"):
            a, b = a.astype(wide), b.astype(wide)
            wrong = np.flatnonzero(~np.isclose(a, b, self.rtol, self.atol, self.equal_nan))
            return wrong, np.abs(a[wrong] - b[wrong])


def _is_numeric(x: object) -> bool:
    if isinstance(x, int):
        return -(2**63) <= x < 2**64
    return isinstance(x, float | complex) or array_kind(x) is not None


def _type_name(x: Any) -> str:
    return dtype_name(x) if array_kind(x) else type(x).__name__


def _describe(x: Any) -> str:
    if array_kind(x):
        return f"{dtype_name(x)} array of shape {x.shape if is_prng_key(x) else as_numpy(x).shape}"
    return short_repr(x) if children_by_key(x, ()) is None else f"a {type(x).__name__}"


def _element(flat: NDArray[Any], index: int) -> str:
    numbers = as_numbers(flat[index : index + 1])
    return short_repr(flat.item(index)) if numbers is None else str(numbers[0])
