"""Holding a stored tree against `like`, and giving it the types of `like`."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from .._arrays.extra_dtypes import KEY_PREFIX, StoredArray
from .._trees.pairs import ABSENT
from .._trees.pairs import pair_leaves as pair_up
from .._trees.walk import KeyPath, format_path, split_branch

__all__ = ["ABSENT", "pair_up"]


def structure_fault(path: KeyPath, stored: Any, like: Any, *, is_array: bool) -> str | None:
    """Say what is wrong with a pair from `pair_up`, as far as is known before arrays are read."""
    if stored is ABSENT:
        return f"{format_path(path)} is missing from the file"
    if like is ABSENT:
        return f"{format_path(path)} is in the file but not in `like`"
    if split_branch(stored) or split_branch(like):
        fits = False
    else:
        # A step count often starts as a Python number and goes on as an array, or the reverse.
        is_number = isinstance(stored, int | float | complex)
        fits = is_array or not hasattr(like, "shape") or (is_number and not like.shape)
    if fits:
        return None
    found = "an array" if is_array else _describe(stored)
    return f"{format_path(path)} is {found} in the file, but {_describe(like)} in `like`"


def shape_fault(path: KeyPath, stored: StoredArray, like: Any) -> str | None:
    """Say how an array's shape differs from that of its leaf in `like`, if it does."""
    found, expected = stored.data.shape, tuple(getattr(like, "shape", ()))
    like_is_key = str(getattr(like, "dtype", "")).startswith("key<")
    if like_is_key and (stored.dtype or "").startswith(KEY_PREFIX):
        found = found[:-1]  # a key's shape leaves out the axis of its data
    if found == expected:
        return None
    wanted = expected if hasattr(like, "shape") else f"is {_describe(like)}"
    return f"{format_path(path)} has shape {found} in the file, but {wanted} in `like`"


def rebuild_like(like: Any, stored: Any, fill: Callable[[Any], Any]) -> Any:
    """Return a tree with the containers of `like`, and `fill(leaf)` for each stored leaf."""
    branch, stored_branch = split_branch(like), split_branch(stored)
    if branch is None or stored_branch is None:
        value = fill(stored)
        return type(like)(value) if isinstance(like, Enum) and value is not None else value
    children = dict(zip(stored_branch.keys, stored_branch.children, strict=True))
    pairs = zip(branch.keys, branch.children, strict=True)
    new = branch.rebuild([rebuild_like(child, children[key], fill) for key, child in pairs])
    if hasattr(stored, "_metadata") and hasattr(new, "_metadata"):
        new._metadata = stored._metadata  # the versions that the values were saved by
    return new


def _describe(node: object) -> str:
    if hasattr(node, "shape") and not split_branch(node):
        return f"an array of shape {tuple(node.shape)}"
    return "None" if node is None else f"of type {type(node).__name__}"
