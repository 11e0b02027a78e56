"""Shape arithmetic for the backward passes of reductions and convolutions."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, SupportsIndex, TypeVar

ArrayT = TypeVar("ArrayT")
Axes = SupportsIndex | Iterable[SupportsIndex] | None


class _Shaped(Protocol):
    @property
    def shape(self) -> Sequence[int]: ...


def reshape_sum_backward(
    gy: ArrayT, x_shape: tuple[int, ...], axis: Axes, keepdims: bool
) -> ArrayT:
    """Put back, with length 1, the axes that a sum removed, so that `gy` broadcasts to `x_shape`.

    Args:
        gy: The gradient of the sum: an array or tensor of any kind, which the result keeps.
        x_shape: The shape of what was summed.
        axis: The summed axes. With None, `gy` keeps its shape.
        keepdims: Whether the sum kept its axes. If so, `gy` keeps its shape.

    Raises:
        ValueError: If an axis is repeated or out of range.

    Examples:
        >>> import numpy as np
        >>> reshape_sum_backward(np.ones(3), (2, 3, 4), (0, -1), keepdims=False).shape
        (1, 3, 1)
    """
    if keepdims or axis is None or not len(x_shape):
        return gy
    tensor: Any = gy
    shape = list(tensor.shape)
    for summed in normalize_axes(axis, len(x_shape)):
        shape.insert(summed, 1)
    result: ArrayT = tensor.reshape(tuple(shape))
    return result


def max_backward_shape(x: _Shaped, axis: Axes) -> list[int]:
    """List the lengths that `x.max(axis, keepdims=True)` would have, without computing it.

    Raises:
        ValueError: If an axis is repeated or out of range.

    Examples:
        >>> import numpy as np
        >>> max_backward_shape(np.ones((2, 3, 4)), -1)
        [2, 3, 1]
    """
    shape = list(x.shape)
    for reduced in normalize_axes(axis, len(shape)):
        shape[reduced] = 1
    return shape


def pair(x: SupportsIndex | tuple[int, int]) -> tuple[int, int]:
    """Double an integer, such as a stride; a tuple of two is returned as it is.

    Raises:
        ValueError: For anything else.

    Examples:
        >>> pair(3), pair((2, 5))
        ((3, 3), (2, 5))
    """
    if isinstance(x, tuple):
        if len(x) == 2:
            return x
    else:
        try:
            return operator.index(x), operator.index(x)
        except TypeError:
            pass
    raise ValueError(f"expected an integer or a tuple of two, found {x!r}")


def normalize_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Return axes as ascending, non-negative integers; None gives all of them."""
    if axis is None:
        return tuple(range(ndim))
    try:
        given = [operator.index(axis)]
    except TypeError:
        given = [operator.index(one) for one in axis]
    for one in given:
        if not -ndim <= one < ndim:
            from numpy.exceptions import AxisError

            raise AxisError(one, ndim)
    axes = sorted({one % ndim for one in given})
    if len(axes) < len(given):
        raise ValueError(f"expected each axis once, found {axis}")
    return tuple(axes)
