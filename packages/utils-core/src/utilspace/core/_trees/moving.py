"""Moving objects to a device by their own `to` method, for the backends' `move_to_device`."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .walk import map_leaves

T = TypeVar("T")


def move_objects(
    tree: T, device: object, non_blocking: bool, move_other: Callable[[Any], object]
) -> T:
    """Map a tree, calling `to(device)` on whatever has that method and `move_other` on the rest.

    A container with a `to` of its own is not entered. `non_blocking` is passed only to a method
    that takes it.
    """

    def move(node: Any) -> object:
        if not _has_to(node):
            return move_other(node)
        if isinstance(node, Mapping):
            node = copy.copy(node)  # transformers' `BatchEncoding` moves in place
        if _takes_non_blocking(node.to):
            moved = node.to(device, non_blocking=non_blocking)
        else:
            moved = node.to(device)
        return node if moved is None else moved  # with None, it moved in place

    moved: T = map_leaves(move, tree, is_leaf=_has_to)
    return moved


def _has_to(node: object) -> bool:
    if isinstance(node, type):
        return False
    if isinstance(node, Mapping):  # its `__getattr__` may look up a key, or even create one
        node = type(node)
    return callable(getattr(node, "to", None))


def _takes_non_blocking(method: Callable[..., object]) -> bool:
    try:
        inspect.signature(method).bind_partial(non_blocking=True)
    except TypeError:
        return False
    except ValueError:  # compiled, like that of tensors
        return True
    return True
