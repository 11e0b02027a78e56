"""Holding a stored tree against `like`, and giving it the types of `like`."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from .._trees.aliases import Tree
from .._trees.pairs import ABSENT, pair_leaves
from .._trees.walk import format_path, split_branch
from .stored import ArrayHandle

_FAULTS_SHOWN = 10


def match(name: str, stored: Tree, like: Tree) -> dict[ArrayHandle, Any]:
    """Return each array's leaf in `like`, or raise a ValueError that lists what does not fit."""
    partners, faults = {}, []
    for path, leaf, partner in pair_leaves(stored, like):
        if isinstance(leaf, ArrayHandle):
            partners[leaf] = partner
        fault = _fault(leaf, partner)
        if fault:
            faults.append(f"{format_path(path)} {fault}")
    if len(faults) > _FAULTS_SHOWN:
        faults[_FAULTS_SHOWN:] = [f"and {len(faults) - _FAULTS_SHOWN:,} more"]
    if faults:
        raise ValueError(f"{name} does not fit: {'; '.join(faults)}")
    return partners


def rebuild_like(like: Tree, stored: Tree, values: Mapping[ArrayHandle, Any]) -> Tree:
    """Return a tree with the containers of `like`, and the stored leaves or their `values`."""
    branch, stored_branch = split_branch(like), split_branch(stored)
    if branch is None or stored_branch is None:
        if isinstance(stored, ArrayHandle):
            stored = values[stored]
        if isinstance(like, Enum) and stored is not None:
            return type(like)(stored)
        return stored
    children = dict(zip(stored_branch.keys, stored_branch.children, strict=True))
    pairs = zip(branch.keys, branch.children, strict=True)
    new = branch.rebuild([rebuild_like(child, children[key], values) for key, child in pairs])
    if hasattr(stored, "_metadata") and hasattr(new, "_metadata"):
        new._metadata = stored._metadata  # the versions of the modules that were saved
    return new


def _fault(stored: Any, like: Any) -> str | None:
    if stored is ABSENT:
        return "is missing from the file"
    if like is ABSENT:
        return "is in the file but not in `like`"
    if isinstance(stored, ArrayHandle) and stored.kind == "blob":
        stored = b""
    if split_branch(stored) is None and split_branch(like) is None:
        if isinstance(stored, ArrayHandle):
            return _shape_fault(stored, like)
        if not hasattr(like, "shape"):
            return None
        # A step count often starts as a Python number and goes on as an array, or the reverse.
        if isinstance(stored, int | float | complex) and not like.shape:
            return None
    return f"is {_describe(stored)} in the file, but {_describe(like)} in `like`"


def _shape_fault(stored: ArrayHandle, like: Any) -> str | None:
    found, expected = stored.spec.shape, tuple(getattr(like, "shape", ()))
    if stored.spec.is_prng_key and str(getattr(like, "dtype", "")).startswith("key<"):
        found = found[:-1]  # a key's shape leaves out the axis of its data
    if found == expected:
        return None
    if hasattr(like, "shape"):
        return f"has shape {found} in the file, but {expected} in `like`"
    return f"has shape {found} in the file, but is {_describe(like)} in `like`"


def _describe(node: object) -> str:
    if node is None:
        return "None"
    if isinstance(node, ArrayHandle):
        return "an array"
    if hasattr(node, "shape") and split_branch(node) is None:
        return f"an array of shape {tuple(node.shape)}"
    return f"of type {type(node).__name__}"
