"""Adding up what the ranks hold in one place, without overflow."""

import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._metrics.replicas import MIXED
from .wire import Received

FromNumpy: TypeAlias = Callable[[NDArray[Any]], Any]

_MIXTURE = (
    "expected either a value that is replicated over ranks or each rank's own, found {}; "
    "keep the two kinds under separate keys, and combine them after all_reduce"
)
_WIDER_INTEGERS: list[np.dtype[Any]] = [np.dtype("int32"), np.dtype("int64"), np.dtype("uint64")]


def add_up(values: Iterable[Any], from_numpy: FromNumpy) -> Any:
    """Return the sum of the values that are not None, in order; None if there are none.

    The copies of a replicated array are one value. If one is a `Received`, the sum goes through
    `from_numpy`, unless it needs over 64 bits.
    """
    given = [value for value in values if value is not None]
    if not given:
        return None
    meshes = [value.mesh if isinstance(value, Received) else None for value in given]
    counted = [given[index] for index in distinct(meshes)]
    _require_equal_copies(given)
    terms = [_term(value) for value in counted]
    if not any(isinstance(term, np.ndarray | np.generic) for term in terms):
        return functools.reduce(operator.add, terms)
    total = _add_arrays(terms)
    fits_64_bits = total.dtype != object
    if fits_64_bits and any(isinstance(value, Received) for value in given):
        return from_numpy(total)
    if total.ndim or (fits_64_bits and any(isinstance(term, np.ndarray) for term in terms)):
        return total
    return total[()]


def distinct(meshes: Sequence[int | None]) -> Iterator[int]:
    """Yield the index of each value that counts: those of no mesh, and the first of each mesh."""
    if MIXED in meshes and len(meshes) > 1:
        raise ValueError(_MIXTURE.format("a sum of both"))
    seen = set()
    for index, mesh in enumerate(meshes):
        if mesh is None or mesh not in seen:
            yield index
        seen.add(mesh)


def _require_equal_copies(values: list[Any]) -> None:
    """Refuse a replicated array that ranks have changed apart, as by a factor of their own."""
    firsts: dict[int, NDArray[Any]] = {}
    for value in values:
        if isinstance(value, Received) and value.mesh is not None:
            first = firsts.setdefault(value.mesh, value.array)
            if first.dtype.kind in "fc":  # devices may round differently
                agree = np.allclose(first, value.array, rtol=1e-3, equal_nan=True)
            else:
                agree = np.array_equal(first, value.array)
            if not agree:
                raise ValueError(_MIXTURE.format("a replicated array whose copies differ"))


def _term(value: object) -> object:
    if isinstance(value, Received):
        return value.array
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "biufcO":
        raise TypeError(f"expected numbers, found an array of {value.dtype}")
    if not isinstance(value, numbers.Number | np.ndarray | np.generic):
        raise TypeError(f"expected numbers or arrays, found a {type(value).__name__}")
    return value


def _add_arrays(terms: list[Any]) -> NDArray[Any]:
    """Add in a wide dtype. Return the sum in the arrays' dtype, or the next wider that holds it."""
    arrays = [np.asarray(term) for term in terms]
    dtypes = [term.dtype for term in terms if isinstance(term, np.ndarray | np.generic)]
    if all(a.dtype.kind in "biuO" for a in arrays):
        total = _add_as(object, arrays)
        if not all(isinstance(n, int) for n in total.flat):
            return total
        low, high = total.min(initial=0), total.max(initial=0)
        for dtype in np.result_type(*dtypes), *_WIDER_INTEGERS:
            if dtype.kind in "iu" and np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return total.astype(dtype)
        return total
    # Python's floats adapt to the arrays' floats. Halves are widened: their sums soon overflow.
    inexact = [dtype for dtype in dtypes if dtype.kind in "fc"] or [np.dtype(np.float64)]
    dtype = np.result_type(np.float32, *inexact)
    if any(a.dtype.kind == "c" for a in arrays):
        dtype = np.result_type(dtype, np.complex64)
    with np.errstate(over="ignore", invalid="ignore"):
        return _add_as(np.result_type(dtype, np.float64), arrays).astype(dtype)


def _add_as(dtype: Any, arrays: list[NDArray[Any]]) -> NDArray[Any]:
    total = np.zeros(np.broadcast_shapes(*(a.shape for a in arrays)), dtype)
    for array in arrays:
        total += array.astype(dtype)
    return total
