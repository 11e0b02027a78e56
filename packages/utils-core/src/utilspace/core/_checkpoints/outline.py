"""A tree's outline: the tree as JSON data, with the key of a member in place of each array."""

from collections import deque
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from .._frameworks.lookup import adapter_of, array_kind
from .._frameworks.protocol import Array, Composite
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import Branch, split_container
from .._trees.live import is_live, restorer_for
from .._trees.plain import Encoder, Json, Window, check_depth, decode
from .._trees.walk import format_path
from .handles import ArrayHandle, MemberKind
from .names import (
    Name,
    NameKind,
    enum_of,
    name_of,
    stands_for_its_value,
    stored_key,
    with_stored_keys,
)
from .per_rank import ByRank, PerRank

KeyOf = Callable[[KeyPath, Array, bool], str]
"""Takes an array's path, the array and whether it is in a `PerRank`, and returns its key."""

_MEMBER_KINDS = get_args(MemberKind)
_NAME_KINDS = get_args(NameKind)
_MAX_INLINE_BYTES = 1024


def read_outline(outline: Json, fetch: Callable[[MemberKind, str], Any]) -> Tree:
    """Build the tree of an outline that may be damaged, or raise ValueError.

    `fetch` takes the kind and the key of a member, and returns what shall stand there.
    """

    def special(data: dict[str, Json]) -> Any:
        match list(data.items()):
            case [(kind, str(key))] if kind in _MEMBER_KINDS:
                return fetch(kind, key)  # type: ignore[arg-type]
            case [(kind, str(text))] if kind in _NAME_KINDS:
                return Name(kind, text)  # type: ignore[arg-type]
            case [("by_rank", list(items))]:
                return ByRank(decode(items, special))
            case [("sparse", {"dict": _} as contents)]:
                parts = Composite(decode(contents, special))
                if parts.is_complete():
                    return parts
        raise ValueError("the outline of its tree is damaged")

    return decode(outline, special)


class Outliner(Encoder):
    """Adds to the codec of plain values all else that a checkpoint holds.

    Args:
        key_of: Names each array, or each `ArrayHandle` in place of one.
        own: Takes the outline of the value in each `PerRank`, by its path. With None, a `PerRank`
            is a container like any other.
    """

    def __init__(self, key_of: KeyOf, own: dict[str, Json] | None) -> None:
        super().__init__(lambda path, node: None, "save")
        self._key_of = key_of
        self._own = own
        self._in_live_object = self._in_per_rank = False

    def encode(self, node: Tree, path: KeyPath = ()) -> Json:
        """Outline the node at `path`."""
        if array_kind(node):
            check_depth(len(path))
            parts = adapter_of(node).split(node)
            if parts is None:
                return {self._member_kind(node): self._store(path, node)}
            node = parts
        if stands_for_its_value(node):
            return self.encode(node.value, path)
        if isinstance(node, bytearray):
            node = bytes(node)
        if isinstance(node, set | frozenset) and not self._in_live_object:
            node = _with_stored_members(node)
        if not is_live(node):
            return super().encode(node, path)
        outer, self._in_live_object = self._in_live_object, True
        restorer = restorer_for(node)
        outline = self.encode(restorer.own_state() if self._in_per_rank else restorer.state(), path)
        self._in_live_object = outer
        return outline

    def _encode_container(
        self, node: Tree, branch: Branch, items: list[Json], path: KeyPath
    ) -> Json:
        if isinstance(node, deque | Window) and node.maxlen is not None:
            return {"tuple": items, "maxlen": node.maxlen}
        # Enums as keys stay refused in a state, whose fresh copy may have none to give them back.
        if not self._in_live_object:
            branch = with_stored_keys(branch)
        return super()._encode_container(node, branch, items, path)

    def _encode_special(self, path: KeyPath, node: Any) -> Json | None:
        if type(node) in (type(None), bool, int, float, str):
            return None
        if isinstance(node, PerRank) and self._own is not None and not self._in_per_rank:
            self._in_per_rank = True
            self._own[format_path(path)] = self.encode(node.value, path)
            self._in_per_rank = False
            return {"per_rank": format_path(path)}
        if isinstance(node, Composite):
            return {"sparse": self.encode(dict(node), path)}
        if isinstance(node, ArrayHandle):
            return {node.kind: self._store(path, node)}
        if isinstance(node, bytes) and len(node) > _MAX_INLINE_BYTES:
            return {"blob": self._store(path, np.frombuffer(node, np.uint8))}
        if split_container(node) is None:  # an Equinox module is callable, and has a `__name__`
            name = name_of(node)
            if name is not None:
                return {name.kind: str(name)}
        return None

    def _store(self, path: KeyPath, array: Array) -> str:
        return self._key_of(path, array, self._in_per_rank)

    def _member_kind(self, array: Array) -> MemberKind:
        if isinstance(array, np.generic):
            return "scalar"
        return "ndarray" if isinstance(array, np.ndarray) and self._in_live_object else "array"


def _with_stored_members(members: set[Any] | frozenset[Any]) -> set[Any] | frozenset[Any]:
    """Replace the members of one enum by their values. Of a mix, `like` could not tell them."""
    if enum_of(members) is None:
        return members
    return (frozenset if isinstance(members, frozenset) else set)(map(stored_key, members))
