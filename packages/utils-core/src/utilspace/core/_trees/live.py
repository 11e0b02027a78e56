"""Live objects: leaves whose state can be taken and put back, such as models and generators."""

from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np

from .._frameworks.lookup import adapters, array_kind, restorer_of
from .._frameworks.pytrees import is_registered
from .._frameworks.restorer import Restorer, has_methods
from .aliases import KeyPath, Tree
from .attributes import other_attributes
from .branches import split_branch
from .pairs import ABSENT, pair_children
from .walk import leaves_below, split_at

_NEVER_LIVE = frozenset({type(None), bool, int, float, str, dict, list, tuple, np.ndarray})


def is_live(node: object) -> bool:
    """Tell whether a node is a random generator, or an object that only its state describes."""
    if type(node) in _NEVER_LIVE or isinstance(node, type) or array_kind(node):
        return False
    if restorer_of(node):  # a module may be a dataclass too
        return True
    if is_stateful_container(node):
        return bool(other_attributes(node))
    has_state = _has_state_methods(node) or has_methods(node, "get_state", "set_state")
    return has_state and split_branch(node) is None


def is_stateful_container(node: Any) -> bool:
    """Tell whether a node is a mutable dataclass or mapping with both state dict methods."""
    if not _has_state_methods(type(node)) or is_registered(node):
        return False
    if isinstance(node, MutableMapping):
        return True
    return hasattr(type(node), "__dataclass_fields__") and not node.__dataclass_params__.frozen


def restorer_for(live: object) -> Restorer:
    """Return what takes the state of a live object, and puts one back."""
    owners = (framework.owner(live) for framework in adapters())
    return restorer_of(live) or next(filter(None, owners), None) or Restorer(live)


def get_state(live: object) -> Tree:
    """Return the state of a live object."""
    return restorer_for(live).state()


def leaves_of_states(tree: Tree, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Do as `leaves_with_paths`, with each live object's state in its place."""
    for leaf_path, leaf in leaves_below(tree, path, is_live):
        if is_live(leaf):
            yield from leaves_of_states(get_state(leaf), leaf_path)
        else:
            yield leaf_path, leaf


def pairs_of_states(
    first: Tree, second: Tree, path: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Do as `pair_up`, with each live object's state in its place."""
    if first is ABSENT or second is ABSENT:
        yield path, first, second
    elif is_live(first):
        yield from pairs_of_states(get_state(first), second, path)
    elif is_live(second):
        yield from pairs_of_states(first, get_state(second), path)
    else:
        left, right = split_at(first, path), split_at(second, path)
        if left is None or right is None:
            yield path, first, second
            return
        for key, left_child, right_child in pair_children(left, right):
            yield from pairs_of_states(left_child, right_child, (*path, key))


def _has_state_methods(node: object) -> bool:
    return has_methods(node, "state_dict", "load_state_dict")
