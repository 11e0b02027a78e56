"""The tree that an open file holds, with its arrays still unread."""

from argparse import Namespace
from collections.abc import Hashable
from types import SimpleNamespace

from .._formats.errors import parse_or_refuse
from .._formats.reader import Reader
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_container
from .._trees.walk import format_path, map_leaves
from .handles import ArrayHandle, MemberKind
from .names import stored_key
from .outline import read_outline

__all__ = ["ArrayHandle", "as_containers", "select_path", "select_subtree", "stored_tree"]

_KEYS_SHOWN = 10


def stored_tree(reader: Reader) -> Tree:
    """Return a file's tree, with an `ArrayHandle` in place of each array."""
    with reader.naming():
        return parse_or_refuse(lambda: _stored_tree(reader), "{}")


def as_containers(tree: Tree) -> Tree:
    """Return a stored tree with a dict for each namespace, so that walks enter all of it."""

    def enter(leaf: object) -> Tree:
        if isinstance(leaf, Namespace | SimpleNamespace):
            return as_containers(vars(leaf))
        return leaf

    return map_leaves(enter, tree)


def select_path(select: Hashable) -> KeyPath:
    """Return the path that `select` means: None is the root, and a tuple has a key per level."""
    if select is None:
        return ()
    if isinstance(select, tuple | list):
        return tuple(map(stored_key, select))
    return (stored_key(select),)


def select_subtree(tree: Tree, select: Hashable, name: str) -> Tree:
    """Return the part of the stored tree of the file `name`, or raise ValueError."""
    path = select_path(select)
    for depth, key in enumerate(path):
        branch = split_container(tree)
        if branch is not None and key in branch.keys:
            tree = branch.children[branch.keys.index(key)]
            continue
        if branch is None:
            found = "is a leaf"
        else:
            found = f"has the keys {list(branch.keys[:_KEYS_SHOWN])}"
            if len(branch.keys) > _KEYS_SHOWN:
                found += f" and {len(branch.keys) - _KEYS_SHOWN:,} more"
        raise ValueError(
            f"{name} has no {format_path(path)} to select: {format_path(path[:depth])} {found}"
        )
    return tree


def _stored_tree(reader: Reader) -> Tree:
    unused = dict.fromkeys(reader.specs)

    def fetch(kind: MemberKind, key: str) -> ArrayHandle:
        if key not in unused:
            raise ValueError(f"its tree needs one more member named {key!r}")
        del unused[key]
        return ArrayHandle(reader, key, kind)

    tree = read_outline(reader.outline, fetch)
    if unused:
        raise ValueError(f"its member {next(iter(unused))!r} has no place in its tree")
    for key, first in reader.ties.items():
        if key not in reader.specs or reader.specs[key] != reader.specs.get(first):
            raise ValueError(f"it ties {key!r} to {first!r}, which is missing or unlike it")
    return tree
