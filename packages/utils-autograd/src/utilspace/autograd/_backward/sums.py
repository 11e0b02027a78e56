"""The reverse of broadcasting."""

import functools
import operator

import numpy as np

from .._types import Array
from .shapes import ArrayT

_SHORT_ROW = 128  # up to this length NumPy keeps one running sum too, so BLAS is as accurate
_MANY_ELEMENTS = 1024
_FOLD = 16  # blocks of rows that BLAS adds up first; that is no less accurate than NumPy's sum
_WORTH_FOLDING = 2**16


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
    array: Array = x
    if not hasattr(array, "shape"):
        array = np.asarray(array)
    shape = tuple(shape)
    axes = _summed_axes(array.shape, shape)
    if type(array) is np.ndarray:
        array = _sum_numpy(array, axes)
    elif isinstance(array, np.ndarray):  # a subclass, such as a masked array
        array = np.asanyarray(array.sum(axis=axes, keepdims=True))
    elif axes:  # to torch, an empty tuple would mean all axes
        array = array.sum(axis=axes, keepdims=True)
    result: ArrayT = array.reshape(shape)
    return result


@functools.lru_cache(maxsize=256)
def _summed_axes(source: tuple[int, ...], target: tuple[int, ...]) -> tuple[int, ...]:
    source, target = tuple(source), tuple(map(operator.index, target))
    lead = len(source) - len(target)
    if lead < 0 or any(t not in (1, s) for s, t in zip(source[lead:], target, strict=True)):
        raise ValueError(f"expected a shape that broadcasts to {source}, found {target}")
    return (*range(lead), *(lead + i for i, length in enumerate(target) if length == 1))


def _sum_numpy(x: Array, axes: tuple[int, ...]) -> Array:
    # NumPy pays a fixed cost for each row, and BLAS does not. A product with ones is exact.
    if x.size >= _MANY_ELEMENTS and x.dtype in (np.float32, np.float64) and x.flags.c_contiguous:
        height, width = x.shape[0], x.shape[-1]
        if axes == (x.ndim - 1,) and width <= _SHORT_ROW:
            return x.reshape(-1, width).dot(np.ones(width, x.dtype))
        if 0 in axes and height % _FOLD == 0 and x.size >= _WORTH_FOLDING:
            x = np.ones(_FOLD, x.dtype).dot(x.reshape(_FOLD, -1)).reshape(-1, *x.shape[1:])
    return np.asarray(np.add.reduce(x, axes))  # not a scalar, if no axis is left
