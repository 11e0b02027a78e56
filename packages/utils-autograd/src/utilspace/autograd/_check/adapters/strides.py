"""Gives a stand-in the strides of its input, to catch kernels that assume contiguous memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._types import Array

_LONGEST_OFFSET = 1024  # any offset shows whether a kernel heeds it, and a long one costs memory


def numpy_like(values: NDArray[Any], like: object) -> NDArray[Any]:
    """Return the values with the strides of an array.

    If its elements overlap, as after broadcasting, perturbed values cannot have those strides, and
    are returned unchanged. The input's own values can, and the gradient is taken at those.
    """
    if not isinstance(like, np.ndarray) or like.flags.c_contiguous:
        return values
    strides = [stride // like.itemsize for stride in like.strides]
    positions = _positions(values.shape, strides)
    start = -int(positions.min())  # strides may be negative
    buffer = np.zeros(start + positions.max() + 1, values.dtype)
    buffer[start + positions] = values
    size = values.itemsize
    view = np.ndarray(values.shape, values.dtype, buffer, start * size, [s * size for s in strides])
    return view if ((view == values) | (values != values)).all() else values


def torch_like(values: Array, like: Array) -> Array:
    """Do as `numpy_like` for torch tensors, which also have an offset and a lazy conjugation."""
    if like.is_conj():
        return torch_like(values.conj().resolve_conj(), like.conj()).conj()
    offset = min(like.storage_offset(), _LONGEST_OFFSET)
    if (values.stride(), values.storage_offset()) == (like.stride(), offset) or not like.numel():
        return values
    positions = offset + _positions(like.shape, like.stride()).ravel()
    buffer = values.new_zeros(int(positions.max()) + 1)
    buffer[positions] = values.reshape(-1)
    view = buffer.as_strided(like.shape, like.stride(), offset).detach()
    return view if ((view == values) | (values != values)).all() else values


def _positions(shape: Sequence[int], strides: Sequence[int]) -> NDArray[np.intp]:
    """Return how far each element lies from the first, in elements."""
    positions = np.zeros((), np.intp)
    for length, stride in zip(shape, strides, strict=True):
        positions = positions[..., None] + stride * np.arange(length)
    return positions
