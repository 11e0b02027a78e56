"""What an array has besides its values, shape and dtype that changes the results made from it."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .conversion import Array, array_kind, is_plain_tensor


class Traits(NamedTuple):
    """The defaults are those of an ordinary array.

    Attributes:
        weak: Whether it is a JAX array that, like a Python number, promotes no other.
        order: Its axes from the outermost in memory to the innermost, unless that is C order.
    """

    weak: bool = False
    order: tuple[int, ...] = ()


ORDINARY = Traits()


def traits_of(array: Array) -> Traits:
    """Return the traits of an array that has values."""
    kind = array_kind(array)
    if kind == "jax" and getattr(array, "weak_type", False):
        return Traits(weak=True)
    if kind == "torch" and is_plain_tensor(array) and not array.is_contiguous():
        order = _by_stride(array.stride())
        if array.permute(order).is_contiguous():  # or it is a slice, whose gaps are not kept
            return Traits(order=order)
    if kind == "numpy" and not array.flags.c_contiguous:
        order = _by_stride(array.strides)
        if array.transpose(order).flags.c_contiguous:
            return Traits(order=order)
    return ORDINARY


def in_memory_order(array: Array, order: tuple[int, ...]) -> Array:
    """Return a NumPy array or a plain tensor with its axes in that order; any other as it is."""
    kind = array_kind(array)
    if kind is None or array.ndim != len(order):
        return array
    if kind == "torch" and is_plain_tensor(array):
        options = {"dtype": array.dtype, "device": array.device}
        return sys.modules["torch"].empty_permuted(array.shape, order, **options).copy_(array)
    if kind == "numpy":
        return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))
    return array


def encode_traits(traits: Mapping[str, Traits]) -> dict[str, Any]:
    """Return the traits of some arrays as JSON data."""
    return {key: each._asdict() for key, each in traits.items()}


def decode_traits(data: Any) -> dict[str, Traits]:
    """Undo `encode_traits`, or raise ValueError."""
    if not isinstance(data, dict):
        raise ValueError(f"expected the traits of arrays by key, found {type(data).__name__}")
    traits = {}
    for key, fields in data.items():
        match fields:
            case {"weak": bool(weak), "order": list(order)} if _is_permutation(order):
                traits[key] = Traits(weak, tuple(order))
            case _:
                raise ValueError(f"the traits of {key!r} are damaged")
    return traits


def _by_stride(strides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def _is_permutation(order: list[Any]) -> bool:
    return all(type(axis) is int for axis in order) and sorted(order) == list(range(len(order)))
