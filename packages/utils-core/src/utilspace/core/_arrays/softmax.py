"""Scores as probabilities."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .extra_dtypes import as_numbers

_SMALL = 1 << 10  # elements; below this, the shortcut's checks cost more than it saves
_BLOCK = 1 << 16  # elements that stay in cache from one pass to the next
_NARROW = 64  # up to here, BLAS sums rows faster than NumPy, and the order does no harm


def softmax(x: ArrayLike, axis: int | tuple[int, ...] | None = None) -> NDArray[Any]:
    """Return `exp(x) / sum(exp(x))` along an axis, or over all elements, without overflow.

    Floats keep their dtype; integers and bools give float64. `-inf` has probability 0. A slice
    that holds NaN or `inf`, or nothing but `-inf`, gives NaN, without a warning.

    float16 is summed in float32, and integers above 2**53 are rounded to floats first.

    Raises:
        TypeError: The elements are not numbers.
        ValueError: There is no such axis, or it is empty.

    Examples:
        >>> softmax([[1000, 1000], [0, float("-inf")]], axis=-1).tolist()
        [[0.5, 0.5], [1.0, 0.0]]
    """
    array = np.asanyarray(x)
    scores = as_numbers(array)
    if scores is None:
        raise TypeError(f"expected numbers, found an array of {array.dtype}")
    if scores.dtype.kind in "biu":
        array = scores = scores.astype(np.float64)
    elif scores.dtype.itemsize < 4:
        scores = scores.astype(np.float32)  # a sum in float16 overflows from 65,520 elements on
    with np.errstate(all="ignore"):
        large = scores.size >= _SMALL and type(scores) is np.ndarray and scores.dtype.char in "fd"
        if large and axis in (None, -1, scores.ndim - 1):
            if axis is None:
                rows = scores.reshape(1, -1)
            else:
                rows = scores.reshape(-1, scores.shape[-1])
            result = _softmax_of_rows(rows).reshape(scores.shape)
        else:
            result = _shifted_softmax(scores, axis)
        return result.astype(array.dtype, copy=False)


def _shifted_softmax(scores: NDArray[Any], axis: int | tuple[int, ...] | None) -> NDArray[Any]:
    weights: NDArray[Any] = np.exp(scores - scores.max(axis, keepdims=True))
    weights /= weights.sum(axis, keepdims=True)
    return weights


def _softmax_of_rows(rows: NDArray[Any]) -> NDArray[Any]:
    """Skip the subtraction of the maximum, except in blocks that turn out to need it."""
    count, width = rows.shape
    result = np.empty(rows.shape, rows.dtype)
    tiny = np.finfo(rows.dtype).smallest_normal
    step = max(1, _BLOCK // width)
    for start in range(0, count, step):
        block = rows[start : start + step]
        weights = np.exp(block, out=result[start : start + step])
        if width <= _NARROW:
            sums = weights @ np.ones(width, rows.dtype)
        else:
            sums = weights.sum(axis=1)
        # The shift cancels, so it matters only for overflow and underflow. A weight that
        # underflowed is harmless if dividing by the sum makes it no larger.
        if sums.max() < np.inf and (sums.min() >= 1 or weights.min() >= tiny):
            weights /= sums[:, None]
        else:
            weights[...] = _shifted_softmax(block, axis=1)
    return result
