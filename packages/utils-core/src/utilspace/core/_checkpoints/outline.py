"""A tree's outline: the tree as JSON data, with the key of a member in place of each array."""

from collections import deque
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from .._arrays.conversion import Array, array_kind
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import Branch, split_container
from .._trees.live import get_state, is_live
from .._trees.plain import Encoder, Json, Special, Window, check_depth, decode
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
from .runs.per_rank import ByRank
from .sparse import SparseParts, is_sparse, split_sparse

Store = Callable[[KeyPath, Array], str]

_MEMBER_KINDS = get_args(MemberKind)
_NAME_KINDS = get_args(NameKind)
_MAX_INLINE_BYTES = 1024
_VERSION_1_TAGS = frozenset(
    {"tuple", "dict", "counter", "ordered", "int", "float", "complex", "bytes"}
    | {"array", "scalar", "blob"}
)


def make_outline(
    tree: Tree, store: Store, special: Special | None = None, path: KeyPath = ()
) -> Json:
    """Outline a tree, or the part of one that is at `path`.

    Args:
        tree: May hold an `ArrayHandle` in place of an array.
        store: Takes a path and an array, and returns the array's key.
        special: Is asked about every node but an array. It returns JSON data for it, or None.
        path: Where `tree` is.
    """
    return _Outliner(store, special or (lambda path, node: None)).encode(tree, path)


def format_version(outline: Json) -> int:
    """Return the oldest version of the format that has all that an outline uses."""
    pending = [outline]
    while pending:
        data = pending.pop()
        if isinstance(data, list):
            pending += data
        elif isinstance(data, dict):
            if next(iter(data)) not in _VERSION_1_TAGS:
                return 2
            pending += data.values()
    return 1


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
                parts = SparseParts(decode(contents, special))
                if parts.is_complete():
                    return parts
        raise ValueError("the outline of its tree is damaged")

    return decode(outline, special)


class _Outliner(Encoder):
    """Adds to the codec of plain values all else that a checkpoint holds."""

    def __init__(self, store: Store, special: Special) -> None:
        super().__init__(special, "save")
        self._store = store
        self._in_live_object = False

    def encode(self, node: Tree, path: KeyPath = ()) -> Json:
        if array_kind(node) and not is_sparse(node):
            check_depth(len(path))
            return {self._member_kind(node): self._store(path, node)}
        if stands_for_its_value(node):
            return self.encode(node.value, path)
        if isinstance(node, bytearray):
            node = bytes(node)
        if isinstance(node, set | frozenset) and not self._in_live_object:
            node = _with_stored_members(node)
        if not is_live(node):
            return super().encode(node, path)
        outer, self._in_live_object = self._in_live_object, True
        outline = self.encode(get_state(node), path)
        self._in_live_object = outer
        return outline

    def _encode_container(
        self, node: Tree, branch: Branch, items: list[Json], path: KeyPath
    ) -> Json:
        if isinstance(node, deque | Window) and node.maxlen is not None:
            return {"tuple": items, "maxlen": node.maxlen}  # a tag that every release reads
        # Enums as keys stay refused in a state, whose fresh copy may have none to give them back.
        if not self._in_live_object:
            branch = with_stored_keys(branch)
        return super()._encode_container(node, branch, items, path)

    def _encode_special(self, path: KeyPath, node: Any) -> Json | None:
        outline = self.special(path, node)
        if outline is not None:
            return outline
        if type(node) in (type(None), bool, int, float, str):
            return None
        if is_sparse(node):
            node = split_sparse(node)
        if isinstance(node, SparseParts):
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

    def _member_kind(self, array: Array) -> MemberKind:
        if isinstance(array, np.generic):
            return "scalar"
        if isinstance(array, np.ndarray) and self._in_live_object:
            return "ndarray"
        return "array"


def _with_stored_members(members: set[Any] | frozenset[Any]) -> set[Any] | frozenset[Any]:
    """Replace the members of one enum by their values. Of a mix, `like` could not tell them."""
    if enum_of(members) is None:
        return members
    if isinstance(members, frozenset):
        return frozenset(map(stored_key, members))
    return set(map(stored_key, members))
