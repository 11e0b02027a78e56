"""Live objects: leaves whose state can be taken and put back, such as models and generators."""

import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays.conversion import array_kind
from .aliases import KeyPath, Tree
from .branches import split_branch
from .pairs import ABSENT, pair_children
from .walk import leaves_below, split_at

_NEVER_LIVE = frozenset({type(None), bool, int, float, str, dict, list, tuple, np.ndarray})


def is_live(node: object) -> bool:
    """Tell whether a node is a random generator, or a leaf with both state dict methods."""
    if type(node) in _NEVER_LIVE or isinstance(node, type) or array_kind(node):
        return False
    if is_module(node) or is_generator(node):  # a module may be a dataclass too
        return True
    if split_branch(node) is not None:
        return False
    return all(callable(getattr(node, name, None)) for name in ("state_dict", "load_state_dict"))


def is_module(node: object) -> bool:
    """Tell whether a node is a torch module."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(node, torch.nn.Module)


def is_generator(node: object) -> bool:
    """Tell whether a node is a random generator of Python, NumPy or torch."""
    return isinstance(node, random.Random) or _is_numpy_generator(node) or _is_torch_generator(node)


def get_state(live: Any) -> Tree:
    """Return the state of a live object."""
    if isinstance(live, random.Random):
        return live.getstate()
    if _is_torch_generator(live):
        return live.get_state()
    if not _is_numpy_generator(live):
        return live.state_dict()
    if isinstance(live, np.random.RandomState):
        return live.get_state(legacy=False)
    return getattr(live, "bit_generator", live).state


def set_state(live: Any, state: Tree) -> None:
    """Put back what `get_state` returned."""
    if isinstance(live, random.Random):
        live.setstate(state)
    elif _is_torch_generator(live):
        live.set_state(state)
    elif not _is_numpy_generator(live):
        live.load_state_dict(state)
    elif isinstance(live, np.random.RandomState):
        live.set_state(state)
    else:
        getattr(live, "bit_generator", live).state = state


def leaves_of_states(tree: Tree, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Do as `leaves_with_paths`, with each live object's state in its place."""
    for leaf_path, leaf in leaves_below(tree, path, is_module):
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


def _is_numpy_generator(node: object) -> bool:
    module = sys.modules.get("numpy.random")  # NumPy imports it on first use
    if module is None:
        return False
    return isinstance(node, module.Generator | module.RandomState | module.BitGenerator)


def _is_torch_generator(node: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(node, torch.Generator)
