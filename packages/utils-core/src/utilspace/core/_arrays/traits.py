"""What an array has besides its values, shape and dtype that changes the results made from it."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Traits(NamedTuple):
    """The defaults are those of an ordinary array.

    Attributes:
        weak: Whether it is a JAX array that, like a Python number, promotes no other.
        order: Its axes from the outermost in memory to the innermost, unless that is C order.
        place: "accelerator" if it was on one, or JAX's name for another kind of memory.
    """

    weak: bool = False
    order: tuple[int, ...] = ()
    place: str = ""


ORDINARY = Traits()
ACCELERATOR = "accelerator"


def order_of(strides: tuple[int, ...]) -> tuple[int, ...]:
    """Return the axes from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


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
                traits[key] = Traits(weak, tuple(order), str(fields.get("place", "")))
            case _:
                raise ValueError(f"the traits of {key!r} are damaged")
    return traits


def _is_permutation(order: list[Any]) -> bool:
    return all(type(axis) is int for axis in order) and sorted(order) == list(range(len(order)))
