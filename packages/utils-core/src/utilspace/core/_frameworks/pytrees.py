"""Containers that only JAX can take apart. This is on the path of every walk, so it is light."""

import sys
from collections.abc import Callable, Hashable
from typing import Any


def is_registered(node: object) -> bool:
    """Tell whether JAX takes a node for a container."""
    tree_util = sys.modules.get("jax.tree_util")  # nothing is registered before it is imported
    # Tensors are let through first, since torch.compile cannot trace a call into JAX.
    if tree_util is None or hasattr(type(node), "__torch_function__"):
        return False
    return not tree_util.all_leaves([node])


def split_registered(node: object) -> tuple[list[Hashable], list[Any], Callable[..., Any]]:
    """Return the keys and children of such a container, and the function that rebuilds it."""
    tree_util = sys.modules["jax.tree_util"]
    pairs, structure = tree_util.tree_flatten_with_path(node, is_leaf=lambda x: x is not node)
    keys = [_plain_key(path[0]) for path, _ in pairs]
    return keys, [child for _, child in pairs], structure.unflatten


def _plain_key(entry: Any) -> Any:
    """Unwrap JAX's GetAttrKey, DictKey, SequenceKey and FlattenedIndexKey."""
    if isinstance(entry, str | int):
        return entry
    for attribute in "name", "key", "idx":
        if hasattr(entry, attribute):
            return getattr(entry, attribute)
    return entry
