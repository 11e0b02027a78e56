"""Saying how a stored tree differs from `like`."""

from typing import Any

import numpy as np

from .._frameworks.conversion import is_prng_key
from .._frameworks.lookup import array_kind, is_in_use
from .._frameworks.protocol import Composite
from .._frameworks.restorer import Placement
from .._trees.branches import split_container
from .._trees.live import is_live
from .._trees.pairs import ABSENT
from .._trees.plain import Window
from .handles import ArrayHandle
from .names import name_of

HAS_GROWN = (
    "is empty in `like`; if it grows during a run, load it first with `select`, to put there"
)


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


def takes_composite(stored: Composite, like: Any, framework: str, is_exact: bool) -> bool:
    """Tell whether stored parts are made into a tensor again, and do not stay a dict."""
    if array_kind(like.array if isinstance(like, Placement) else like) == "torch":
        return True
    has_torch = framework == "torch" or (is_exact and is_in_use("torch"))
    return stored.is_sparse and has_torch and (like is ABSENT or isinstance(like, Placement))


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
    if node is None or node is ABSENT:
        return "None" if node is None else "absent"
    if isinstance(node, ArrayHandle):
        return f"an array of shape {node.spec.shape}"  # `spec` raises if it is no array
    if isinstance(node, Composite):
        return "a sparse tensor" if node.is_sparse else "a tensor that is made of parts"
    if isinstance(node, Window):
        return "of type list"
    if name := name_of(node) if split_container(node) is None else None:
        return f"the {name.noun} {name}"
    if not is_live(node) and has_shape(node):
        return f"an array of shape {tuple(node.shape)}"
    return f"of type {type(node).__name__}"
