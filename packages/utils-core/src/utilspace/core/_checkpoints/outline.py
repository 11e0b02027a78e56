"""A tree's outline: the tree as JSON data, with the name of a member in place of each array."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np

from .._arrays.conversion import array_kind
from .._trees.aliases import KeyPath, Tree
from .._trees.plain import Encoder, Json, decode

MemberKind = Literal["array", "scalar", "blob"]

_MAX_INLINE_BYTES = 1024


def make_outline(tree: Tree, store: Callable[[KeyPath, Any], str]) -> Json:
    """Outline a tree. `store` takes a path and an array, and returns the array's key."""

    def special(path: KeyPath, node: object) -> Json | None:
        if isinstance(node, np.generic):
            return {"scalar": store(path, node)}
        if array_kind(node):
            return {"array": store(path, node)}
        if isinstance(node, bytes) and len(node) > _MAX_INLINE_BYTES:
            return {"blob": store(path, np.frombuffer(node, np.uint8))}
        return None

    return Encoder(special, "save").encode(tree)


def read_outline(outline: Json, fetch: Callable[[MemberKind, str], Any]) -> Tree:
    """Build the tree of an outline that may be damaged, or raise ValueError.

    `fetch` takes "array", "scalar" or "blob" and a key, and returns what shall stand there.
    """

    def special(data: dict[str, Json]) -> Any:
        for kind in get_args(MemberKind):
            if len(data) == 1 and isinstance(data.get(kind), str):
                return fetch(kind, data[kind])
        raise ValueError("the outline of its tree is damaged")

    return decode(outline, special)
