"""The one walk over nested containers."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from .aliases import KeyPath, Tree
from .branches import Branch, split_branch

__all__ = ["Branch", "KeyPath", "format_path", "leaves_with_paths", "map_leaves", "split_branch"]

MAX_DEPTH = 200

IsLeaf = Callable[[Any], bool]


def map_leaves(fn: Callable[[Any], Any], tree: Tree, *, is_leaf: IsLeaf | None = None) -> Tree:
    """Map one tree as `tree_map` does; `fn` gets whole any container that `is_leaf` accepts.

    Examples:
        >>> map_leaves(len, {"a": [1, 2], "b": "xyz"}, is_leaf=lambda x: isinstance(x, list))
        {'a': 2, 'b': 3}
    """
    return _map(fn, tree, is_leaf, set(), 0)


def leaves_with_paths(tree: Tree) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the keys that lead to each leaf, and the leaf, depth first.

    Examples:
        >>> list(leaves_with_paths({"a": [1, None]}))
        [(('a', 0), 1), (('a', 1), None)]
    """
    return leaves_below(tree, ())


def leaves_below(
    node: Tree, path: KeyPath, is_leaf: IsLeaf | None = None
) -> Iterator[tuple[KeyPath, Any]]:
    """Do as `leaves_with_paths` for the node at `path`."""
    branch = split_at(node, path, is_leaf)
    if branch is None:
        yield path, node
        return
    for key, child in zip(branch.keys, branch.children, strict=True):
        yield from leaves_below(child, (*path, key), is_leaf)


def format_path(keys: Iterable[Hashable]) -> str:
    """Write the path to a leaf as every message and summary shows it.

    Examples:
        >>> format_path(["model", "layers", 0, "fc.weight"])
        "model.layers[0]['fc.weight']"
        >>> format_path([])
        '<root>'
    """
    text = ""
    for key in keys:
        if isinstance(key, str) and key.isidentifier():
            text += f".{key}"
        else:
            text += f"[{key!r}]"
    return text.removeprefix(".") or "<root>"


def split_at(node: object, path: KeyPath, is_leaf: IsLeaf | None = None) -> Branch | None:
    """Take apart the node at `path`, or return None for a leaf; refuse a path that is too long."""
    if len(path) >= MAX_DEPTH:
        raise _too_deep()
    if is_leaf is not None and is_leaf(node):
        return None
    return split_branch(node)


def _map(
    fn: Callable[[Any], Any], node: Tree, is_leaf: IsLeaf | None, leaf_types: set[type], depth: int
) -> Tree:
    """Map a node. `leaf_types` remembers the types found to be leaves, to examine each once."""
    kind = type(node)
    if kind in leaf_types or (is_leaf is not None and is_leaf(node)):
        return fn(node)
    if depth >= MAX_DEPTH:
        raise _too_deep()
    depth += 1
    # Plain containers are most of what a batch holds, and torch.compile can trace these lines.
    if kind is dict:
        return {key: _map(fn, child, is_leaf, leaf_types, depth) for key, child in node.items()}
    if kind is list or kind is tuple:
        return kind([_map(fn, child, is_leaf, leaf_types, depth) for child in node])
    branch = split_branch(node)
    if branch is None:
        leaf_types.add(kind)
        return fn(node)
    children = [_map(fn, child, is_leaf, leaf_types, depth) for child in branch.children]
    return branch.rebuild(children)


def _too_deep() -> ValueError:
    return ValueError(f"expected a tree under {MAX_DEPTH} levels deep; does it contain itself?")
