"""Saying how a stored tree differs from `like`."""

from typing import Any

import numpy as np

from .._frameworks.conversion import is_prng_key
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import Composite
from .._trees.branches import Branch, split_container
from .._trees.live import is_live
from .._trees.pairs import ABSENT
from .._trees.plain import Window
from .handles import ArrayHandle
from .names import Name

_FAULTS_SHOWN = 10


def misfit_error(name: str, faults: list[str]) -> ValueError:
    """Return the error for a file whose tree does not fit."""
    shown = faults[:_FAULTS_SHOWN]
    if len(faults) > _FAULTS_SHOWN:
        shown.append(f"and {len(faults) - _FAULTS_SHOWN:,} more")
    return ValueError(f"{name} does not fit: {'; '.join(shown)}")


def leaf_fault(stored: Any, like: Any) -> str | None:
    """Say what is wrong with two nodes that are not both containers, if anything."""
    if holds_bytes(stored):
        stored = b""
    if split_container(stored) is not None or split_container(like) is not None:
        return kind_fault(stored, like)
    if isinstance(stored, ArrayHandle):
        return shape_fault(shape_as_like(stored, like), like)
    if not has_shape(like):
        return None
    # A step count often starts as a Python number and goes on as an array, or the reverse.
    if isinstance(stored, int | float | complex) and not like.shape:
        return None
    return kind_fault(stored, like)


def kind_fault(stored: object, like: object) -> str:
    """Say that two nodes are not the same kind of thing."""
    return f"is {_describe(stored)} in the file, but {_describe(like)} in `like`"


def shape_fault(found: tuple[int, ...], like: Any) -> str | None:
    """Say how a stored shape differs from that of a leaf in `like`, if it does."""
    if has_shape(like):
        if found != tuple(like.shape):
            return f"has shape {found} in the file, but {tuple(like.shape)} in `like`"
    elif found:
        return f"has shape {found} in the file, but is {_describe(like)} in `like`"
    return None


def growth_fault(stored: Branch, like: Branch) -> str | None:
    """Say how to go on if a container that starts empty has been filled, as a history is."""
    if like.keys or not stored.keys:
        return None
    return "is empty in `like`; if it grows during a run, load it first with `select`, to put there"


def shape_as_like(stored: ArrayHandle, like: object) -> tuple[int, ...]:
    """Return a stored shape, without the axis of a PRNG key's data if `like` is such a key."""
    if like is ABSENT:
        return ()  # nothing is compared, and in a bucket the shape may cost a request
    shape = stored.spec.shape
    return shape[:-1] if stored.spec.is_prng_key and is_prng_key(like) else shape


def holds_bytes(stored: object) -> bool:
    """Tell whether a stored node is `bytes`, in the outline or in a member of its own."""
    return isinstance(stored, bytes) or (isinstance(stored, ArrayHandle) and stored.kind == "blob")


def has_shape(node: Any) -> bool:
    """Tell whether a node is an array, or stands for one."""
    if array_kind(node):
        return True
    if isinstance(node, type | np.dtype):  # they have that attribute too
        return False
    return hasattr(node, "shape") and split_container(node) is None


def _describe(node: Any) -> str:
    if node is None:
        return "None"
    if isinstance(node, ArrayHandle):
        return "an array"
    if isinstance(node, Composite):
        return "a sparse tensor"
    if isinstance(node, Window):
        return "of type list"
    if isinstance(node, Name):
        return f"the {node.noun} {node}"
    if not is_live(node) and has_shape(node):
        return f"an array of shape {tuple(node.shape)}"
    return f"of type {type(node).__name__}"
