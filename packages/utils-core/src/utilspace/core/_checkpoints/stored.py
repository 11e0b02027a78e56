"""The tree that an open file holds, with its arrays still unread."""

from argparse import Namespace
from functools import cache
from types import SimpleNamespace
from typing import Any, get_args

from .._formats.reader import Reader
from .._formats.shards.outlines import RankOutlines
from .._frameworks.protocol import Composite
from .._trees.aliases import Tree
from .._trees.plain import Json, decode
from .._trees.walk import leaves_with_paths, map_leaves
from .handles import ArrayHandle, MemberKind
from .names import Attribute, Name, NameKind
from .per_rank import ByRank

__all__ = ["ArrayHandle", "array_keys", "as_containers", "stored_tree"]

_MEMBER_KINDS = get_args(MemberKind)
_NAME_KINDS = get_args(NameKind)


def stored_tree(reader: Reader) -> Tree:
    """Return a file's tree, with an `ArrayHandle` in place of each array."""
    return reader.guarded(lambda: _OutlineReader(reader).whole_tree())


def as_containers(tree: Tree) -> Tree:
    """Return a stored tree made of dicts and lists only, so that walks enter all of it."""

    def enter(leaf: object) -> Tree:
        if isinstance(leaf, Namespace | SimpleNamespace):
            return as_containers(vars(leaf))
        return as_containers(list(leaf)) if isinstance(leaf, ByRank) else leaf

    return map_leaves(enter, tree)


def array_keys(tree: Tree) -> list[str]:
    """Return the keys of the arrays in a stored tree."""
    leaves = leaves_with_paths(as_containers(tree))
    return [leaf.key for _, leaf in leaves if isinstance(leaf, ArrayHandle)]


class _OutlineReader:
    """Builds the tree of an outline that may be damaged, or raises ValueError."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._unused = dict.fromkeys(reader.specs)

    def whole_tree(self) -> Tree:
        reader = self._reader
        tree = decode(reader.outline, self._special)
        if reader.has_members_apart:
            return tree
        if self._unused:
            raise ValueError(f"its member {next(iter(self._unused))!r} has no place in its tree")
        reader.expect_specs(k for pair in reader.ties.items() for k in pair if k in reader.specs)
        for key, first in reader.ties.items():
            if key not in reader.specs or reader.specs[key] != reader.specs.get(first):
                raise ValueError(f"it ties {key!r} to {first!r}, which is missing or unlike it")
        return tree

    def _special(self, data: dict[str, Json]) -> Tree:
        match list(data.items()):
            case [(kind, str(key))] if kind in _MEMBER_KINDS:
                return self._handle(key, kind)
            case [(kind, str(text))] if kind in _NAME_KINDS:
                return Name(kind, text)  # type: ignore[arg-type]
            case [("attribute", str(name))]:
                return Attribute(f"@{name}")
            case [("by_rank", RankOutlines() as outlines)]:
                return self._by_rank(outlines)
            case [("by_rank", list(items))]:
                return ByRank(len(items), decode(items, self._special).__getitem__)
            case [("sparse" | "subclass", {"dict": _} as contents)]:
                parts = Composite(decode(contents, self._special))
                if parts.is_complete():
                    return parts
        raise ValueError("the outline of its tree is damaged")

    def _handle(self, key: str, kind: Any) -> ArrayHandle:
        if key not in (self._reader.specs if self._reader.has_members_apart else self._unused):
            raise ValueError(f"its tree needs one more member named {key!r}")
        self._unused.pop(key, None)
        return ArrayHandle(self._reader, key, kind)

    def _by_rank(self, outlines: RankOutlines) -> ByRank:
        @cache
        def value_of(rank: int) -> Tree:
            return self._reader.guarded(lambda: decode(outlines.outline_of(rank), self._special))

        return ByRank(outlines.ranks, value_of, outlines.note_of)
