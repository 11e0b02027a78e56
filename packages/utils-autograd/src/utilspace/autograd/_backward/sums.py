"""The reverse of broadcasting."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .shapes import ArrayT

Reduction = Callable[[NDArray[Any]], NDArray[Any]]

# BLAS keeps running sums, whose error grows with their length, so long axes are summed in runs.
_ROW_RUN = 128  # as in NumPy's pairwise sum along rows
_COLUMN_RUN = 1024  # down columns, NumPy keeps one running sum however long


def sum_to(x: ArrayT, shape: tuple[int, ...]) -> ArrayT:
    """Undo broadcasting: sum over the leading axes of `x`, and those where `shape` has 1.

    This is the backward pass of `broadcast_to`. Tensors and JAX arrays are summed by their own
    framework, so that autodiff and `jit` pass through. A NumPy result is always a new array.

    Raises:
        ValueError: If `shape` does not broadcast to the shape of `x`.

    Examples:
        >>> import numpy as np
        >>> x = np.arange(6).reshape(2, 3)
        >>> sum_to(x, (3,)).tolist(), sum_to(x, (2, 1)).tolist()
        ([3, 5, 7], [[3], [12]])
    """
    array: Any = x
    if type(array) is np.ndarray and type(shape) is tuple and array.flags.c_contiguous:
        reduction = _plan(array.shape, shape, array.dtype)
        if reduction is not None:
            return reduction(array)  # type: ignore[return-value]
    if not hasattr(array, "shape"):
        array = np.asarray(array)
    shape = tuple(map(operator.index, shape))
    axes = _summed_axes(tuple(array.shape), shape)
    if isinstance(array, np.ndarray):
        array = np.asanyarray(array.sum(axis=axes, keepdims=True))  # not a scalar, if it is 0-d
    elif axes:  # torch takes no axes to mean all of them
        array = array.sum(axis=axes, keepdims=True)
    result: ArrayT = array.reshape(shape)
    return result


def _summed_axes(source: tuple[int, ...], target: tuple[int, ...]) -> tuple[int, ...]:
    lead = len(source) - len(target)
    if lead < 0 or any(t not in (1, s) for s, t in zip(source[lead:], target, strict=True)):
        raise ValueError(f"expected a shape that broadcasts to {source}, found {target}")
    return (*range(lead), *(lead + i for i, length in enumerate(target) if length == 1))


@functools.lru_cache(maxsize=256)
def _plan(source: tuple[int, ...], target: tuple[int, ...], dtype: Any) -> Reduction | None:
    """Express the sum as products with vectors of ones, which are exact, at the speed of BLAS."""
    axes = _summed_axes(source, target)
    if dtype not in (np.float32, np.float64) or 0 in source:
        return None
    long_axes = (axis for axis, length in enumerate(source) if length > 1)
    runs = [
        (summed, math.prod(source[axis] for axis in run))
        for summed, run in itertools.groupby(long_axes, axes.__contains__)
    ]
    steps = []
    before, after = 1, math.prod(source)
    for summed, length in runs:
        after //= length
        if not summed:
            before *= length
        elif after == 1:
            steps.append(_row_sums(before, length, dtype))
        else:
            steps.append(_column_sums(before, length, after, dtype))
    if not steps:
        return None
    if len(source) == 2 and source[1:] == target and source[0] <= _ROW_RUN:
        return np.ones(source[0], dtype).dot  # a bias gradient: no reshaping needed

    def reduction(x: NDArray[Any]) -> NDArray[Any]:
        for step in steps:
            x = step(x)
        return x.reshape(target)

    return reduction


def _row_sums(count: int, length: int, dtype: Any) -> Reduction:
    """Return what sums the last axis of an array seen as `(count, length)`."""
    run = next(n for n in range(min(length, _ROW_RUN), 0, -1) if length % n == 0)
    ones = np.ones(run, dtype)
    if run == length:
        return lambda x: x.reshape(count, length).dot(ones)
    if run < _ROW_RUN // 4:
        return lambda x: x.reshape(count, length).sum(axis=1)
    parts = _row_sums(count, length // run, dtype)
    return lambda x: parts(x.reshape(-1, run).dot(ones))


def _column_sums(before: int, length: int, after: int, dtype: Any) -> Reduction:
    """Return what sums the middle axis of an array seen as `(before, length, after)`."""
    ones = np.ones(min(length, _COLUMN_RUN), dtype)
    if length <= _COLUMN_RUN:
        return lambda x: ones @ x.reshape(before, length, after)
    whole = length - length % _COLUMN_RUN

    def in_runs(x: NDArray[Any]) -> NDArray[Any]:
        x = x.reshape(before, length, after)
        sums = ones @ x[:, :whole].reshape(before, -1, _COLUMN_RUN, after)
        total: NDArray[Any] = sums.sum(axis=1) + ones[: length - whole] @ x[:, whole:]
        return total

    return in_runs
