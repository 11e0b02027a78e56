"""The tree that an open file holds, with its arrays still unread."""

from argparse import Namespace
from types import SimpleNamespace

from .._formats.errors import parse_or_refuse
from .._formats.reader import Reader
from .._trees.aliases import Tree
from .._trees.walk import leaves_with_paths, map_leaves
from .handles import ArrayHandle, MemberKind
from .outline import read_outline

__all__ = ["ArrayHandle", "array_keys", "as_containers", "stored_tree"]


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


def array_keys(tree: Tree) -> list[str]:
    """Return the keys of the arrays in a stored tree."""
    leaves = leaves_with_paths(as_containers(tree))
    return [leaf.key for _, leaf in leaves if isinstance(leaf, ArrayHandle)]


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
    reader.expect_specs(key for pair in reader.ties.items() for key in pair if key in reader.specs)
    for key, first in reader.ties.items():
        if key not in reader.specs or reader.specs[key] != reader.specs.get(first):
            raise ValueError(f"it ties {key!r} to {first!r}, which is missing or unlike it")
    return tree
