"""The logarithm of a sum of exponentials, without overflow."""

import math
import sys
from typing import Any, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from utilspace.core.backend import array_kind, as_numpy

from .._types import Array
from .shapes import Axes, normalize_axes
from .sums import sum_to

_TINY = 16  # elements
_BLOCK = 2**16  # elements that stay in cache
_FAST_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


class _TorchTensor(Protocol):
    def is_floating_point(self) -> bool: ...


class _JaxArray(Protocol):
    @property
    def sharding(self) -> object: ...


FloatT = TypeVar("FloatT", bound=np.floating[Any])
TensorT = TypeVar("TensorT", bound=_TorchTensor | _JaxArray)


@overload
def logsumexp(x: NDArray[FloatT], axis: Axes = 1) -> NDArray[FloatT]: ...
@overload
def logsumexp(x: TensorT, axis: Axes = 1) -> TensorT: ...  # type: ignore[overload-overlap]
@overload
def logsumexp(x: object, axis: Axes = 1) -> NDArray[np.floating[Any]]: ...
def logsumexp(x: Array, axis: Axes = 1) -> Array:
    """Compute `log(sum(exp(x)))` along some axes, which are kept with length 1.

    Nothing overflows or warns. Float dtypes are kept and integers give floats. NaN spreads;
    otherwise a row with `inf` gives `inf`, and one that is empty or all `-inf` gives `-inf`.

    Args:
        x: torch tensors and JAX arrays are computed on, and differentiated by, their own
            framework. Anything else gives a NumPy array.
        axis: An axis, a tuple of them, or None for all.

    Raises:
        ValueError: If an axis is repeated or out of range.

    Examples:
        >>> logsumexp([[1000.0, 1000.0], [0.0, float("-inf")]]).round(4).tolist()
        [[1000.6931], [0.0]]
    """
    if type(x) is not np.ndarray:
        kind = array_kind(x)
        if kind == "torch":
            return _of_torch(x, normalize_axes(axis, x.ndim))
        if kind == "jax":
            return sys.modules["jax"].nn.logsumexp(x, normalize_axes(axis, x.ndim), keepdims=True)
        x = as_numpy(x)
    if type(axis) is int and _is_tiny_and_finite(x):
        return np.logaddexp.reduce(x, axis, keepdims=True)
    axes = normalize_axes(axis, x.ndim)
    if x.dtype in _FAST_DTYPES and x.size and axes == (x.ndim - 1,):
        return _by_blocks(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], 1)
    if x.dtype.kind in "biu":
        return _shifted(x.astype(np.float64), axes)
    if x.itemsize < 4:  # a sum of half floats would overflow, or stop growing
        return _shifted(x.astype(np.float32), axes).astype(x.dtype)
    return _shifted(x, axes)


def _of_torch(x: Array, axes: tuple[int, ...]) -> Array:
    if axes:
        return x.logsumexp(axes, keepdim=True)
    return x[None].logsumexp(0)  # to torch, an empty tuple would mean all axes


def _is_tiny_and_finite(x: NDArray[Any]) -> bool:
    """Tell whether one call of `logaddexp` will do, which saves the overhead of five others.

    It rounds once for each element, and warns of NaN and overflow.
    """
    if x.size > _TINY or x.ndim == 0 or x.dtype not in _FAST_DTYPES:
        return False
    return math.hypot(*x.ravel().tolist()) < 1e30


def _shifted(x: NDArray[Any], axes: tuple[int, ...]) -> NDArray[Any]:
    """Subtract the maximum before exponentiating, so that nothing overflows."""
    top = x.max(axis=axes, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(top), top, 0).astype(x.dtype, copy=False)
    with np.errstate(all="ignore"):
        return np.asarray(np.log(np.exp(x - shift).sum(axis=axes, keepdims=True)) + shift)


def _by_blocks(rows: NDArray[Any]) -> NDArray[Any]:
    """Exponentiate without the shift, which is slow on short rows; redo the rows that need it."""
    count, width = rows.shape
    height = min(count, max(1, _BLOCK // width))
    scratch, sums = np.empty((height, width), rows.dtype), np.empty((count, 1), rows.dtype)
    with np.errstate(all="ignore"):
        for start in range(0, count, height):
            block, out = rows[start : start + height], sums[start : start + height]
            powers = np.exp(block, out=scratch[: len(block)])
            np.log(sum_to(powers, (len(block), 1)), out=out)
            # A result between 1 and 60 in size is accurate: no significant term has overflowed or
            # underflowed. Nearer zero, the logarithm would magnify the sum's rounding error.
            sizes = np.abs(out[:, 0])
            if not (sizes.min() >= 1 and sizes.max() <= 60):
                redo = np.flatnonzero(~((sizes >= 1) & (sizes <= 60)))
                out[redo] = _shifted(block[redo], (1,))
    return sums
