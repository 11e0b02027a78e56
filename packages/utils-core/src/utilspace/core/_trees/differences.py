"""How two leaves differ, and by how much."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.extra_dtypes import as_numbers
from .._frameworks.conversion import dtype_name, is_prng_key, peek
from .._frameworks.lookup import array_kind
from .branches import split_branch
from .summaries import short_repr

_BLOCK = 1 << 20  # elements compared in one go, which bounds the temporaries


@dataclass(frozen=True)
class Tolerance:
    """When two numbers count as equal. The defaults ask for equality, and let NaN equal NaN."""

    rtol: float = 0.0
    atol: float = 0.0
    equal_nan: bool = True

    def __post_init__(self) -> None:
        if not (self.rtol >= 0 and self.atol >= 0):
            raise ValueError(
                f"expected tolerances of 0 or more, found rtol={self.rtol} and atol={self.atol}"
            )


@dataclass(frozen=True)
class Difference:
    """How two nodes differ. It is false if they do not, and prints as one line.

    Attributes:
        dtypes: Both dtypes, or the types of numbers that are no arrays, if they differ.
        shapes: Both shapes, if they differ. The values are then not compared.
        values: How the values differ, in words.
    """

    dtypes: tuple[str, str] | None = None
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    values: str | None = None

    def __bool__(self) -> bool:
        return bool(self.dtypes or self.shapes or self.values)

    def __str__(self) -> str:
        parts = []
        if self.dtypes:
            parts.append(f"dtype {self.dtypes[0]} vs {self.dtypes[1]}")
        if self.shapes:
            parts.append(f"shape {self.shapes[0]} vs {self.shapes[1]}")
        if self.values:
            parts.append(self.values)
        return "; ".join(parts)


def compare_leaves(first: Any, second: Any, tolerance: Tolerance) -> Difference:
    """Compare two nodes from `pair_up`, neither of them `ABSENT`."""
    if _are_equal_scalars(first, second, tolerance):
        return Difference()
    if not (_is_numeric(first) and _is_numeric(second)):
        return _compare_objects(first, second)
    dtypes = None
    if _type_name(first) != _type_name(second):
        dtypes = _type_name(first), _type_name(second)
    x, y = peek(first), peek(second)
    if x.shape != y.shape:
        return Difference(dtypes, shapes=(x.shape, y.shape))
    return Difference(dtypes, values=_compare_values(x, y, tolerance))


def _are_equal_scalars(first: Any, second: Any, tolerance: Tolerance) -> bool:
    """Spare a long list of equal numbers the conversion of each to an array."""
    if type(first) is not type(second) or type(first) not in (bool, int, float, str):
        return False
    if isinstance(first, float) and math.isnan(first):
        return tolerance.equal_nan and math.isnan(second)
    return bool(first == second)


def _compare_objects(first: Any, second: Any) -> Difference:
    if split_branch(first) is None and split_branch(second) is None:
        if isinstance(first, np.generic):
            first = first.item()
        if isinstance(second, np.generic):
            second = second.item()
        has_array = array_kind(first) or array_kind(second)
        if not has_array and (first is second or first == second):
            return Difference()
    return Difference(values=f"{_describe(first)} vs {_describe(second)}")


def _compare_values(x: NDArray[Any], y: NDArray[Any], tolerance: Tolerance) -> str | None:
    left, right = x.reshape(-1), y.reshape(-1)
    count, worst_index, largest_gap = 0, 0, -1.0
    for start in range(0, x.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        indices, gaps = _mismatches(left[block], right[block], tolerance)
        count += indices.size
        if indices.size and not np.isnan(largest_gap):
            worst = int(gaps.argmax())  # a NaN counts as the worst
            if np.isnan(gaps[worst]) or gaps[worst] > largest_gap:
                worst_index, largest_gap = start + int(indices[worst]), float(gaps[worst])
    if not count:
        return None

    example = f"{_element(left, worst_index)} vs {_element(right, worst_index)}"
    if x.ndim == 0:
        return f"{example}, {largest_gap:.3g} apart" if largest_gap > 0 else example
    text = f"{count:,} of {x.size:,} values differ"
    if largest_gap > 0:
        text += f", by up to {largest_gap:.3g}"
    position = [int(i) for i in np.unravel_index(worst_index, x.shape)]
    return f"{text} (at {position}: {example})"


def _mismatches(
    x: NDArray[Any], y: NDArray[Any], tolerance: Tolerance
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Return the indices at which two flat arrays differ, and the gap at each."""
    same_bytes = x.dtype == y.dtype and x.dtype.kind != "O" and x.tobytes() == y.tobytes()
    if same_bytes and (tolerance.equal_nan or as_numbers(x) is None):
        return np.zeros(0, np.intp), np.zeros(0)
    if x.dtype.names and x.dtype == y.dtype:
        fields = [(x[name].reshape(-1), y[name].reshape(-1)) for name in x.dtype.names]
        rows = [
            _mismatches(*pair, tolerance)[0] * len(x) // max(len(pair[0]), 1) for pair in fields
        ]
        indices = np.unique(np.concatenate(rows))
        return indices, np.zeros(indices.size)
    a, b = as_numbers(x), as_numbers(y)
    if a is None or b is None:
        indices = np.flatnonzero(x.astype(object) != y.astype(object))
        return indices, np.zeros(indices.size)
    if a.dtype.kind in "biu" and b.dtype.kind in "biu":
        indices = np.flatnonzero(a != b)
        # Python's integers neither wrap nor round.
        gaps = abs(a[indices].astype(object) - b[indices].astype(object)).astype(float)
        too_far = gaps > tolerance.atol
        return indices[too_far], gaps[too_far]
    wide = np.result_type(a, b, np.float64)
    with np.errstate(all="ignore"):
        a, b = a.astype(wide), b.astype(wide)
        close = np.isclose(a, b, tolerance.rtol, tolerance.atol, tolerance.equal_nan)
        indices = np.flatnonzero(~close)
        return indices, np.abs(a[indices] - b[indices])


def _is_numeric(x: object) -> bool:
    if isinstance(x, int):
        return -(2**63) <= x < 2**64
    return isinstance(x, float | complex) or array_kind(x) is not None


def _type_name(x: object) -> str:
    return dtype_name(x) if array_kind(x) else type(x).__name__


def _describe(x: Any) -> str:
    if is_prng_key(x):
        return f"{dtype_name(x)} array of shape {x.shape}"
    if array_kind(x):
        return f"{dtype_name(x)} array of shape {peek(x).shape}"
    if split_branch(x) is not None:
        return f"a {type(x).__name__}"
    return short_repr(x)


def _element(flat: NDArray[Any], index: int) -> str:
    numbers = as_numbers(flat[index : index + 1])
    return short_repr(flat.item(index)) if numbers is None else str(numbers[0])
