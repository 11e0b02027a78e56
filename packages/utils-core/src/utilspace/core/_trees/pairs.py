"""The one walk over two trees at once."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from .aliases import KeyPath, Tree
from .branches import Branch, split_branch
from .walk import IsLeaf, format_path, leaves_below, map_leaves, split_at


class ABSENT:
    """What `pair_up` gives for the tree that lacks a path: this class itself, as a marker."""


def pair_up(first: Tree, second: Tree) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Walk two trees by key, and yield the path and both nodes wherever one is no container.

    The order is that of the first tree, with what only the second has at the end of each
    container. A tree that lacks a path gives `ABSENT`, once for all that the other has there.

    Examples:
        >>> pairs = list(pair_up({"a": [1], "b": [2]}, {"a": (3, 4), "b": None}))
        >>> pairs == [(("a", 0), 1, 3), (("a", 1), ABSENT, 4), (("b",), [2], None)]
        True
    """
    return pairs_below(first, second, ())


def pair_leaves(first: Tree, second: Tree) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Do as `pair_up`, but list leaf by leaf what only one tree has."""
    for path, left, right in pair_up(first, second):
        if right is ABSENT:
            for inner_path, leaf in leaves_below(left, path, _is_empty_branch):
                yield inner_path, leaf, ABSENT
        elif left is ABSENT:
            for inner_path, leaf in leaves_below(right, path, _is_empty_branch):
                yield inner_path, ABSENT, leaf
        else:
            yield path, left, right


def tree_map(
    fn: Callable[..., Any], tree: Tree, /, *rest: Tree, is_leaf: IsLeaf | None = None
) -> Tree:
    """Apply a function to every leaf of a tree, and return a new tree of the results.

    Mappings, lists, tuples, namedtuples, deques, dataclass instances and types registered with
    `jax.tree_util` are entered, and keep their type, order and attributes. Everything else is
    a leaf: strings too and, unlike in JAX, None.

    Args:
        fn: Takes one leaf of each tree.
        tree: Gives the result its structure.
        *rest: Further trees. Their branches must have the same keys, in any order.
        is_leaf: Says which containers of the first tree `fn` gets whole, with whatever the other
            trees have there.

    Raises:
        ValueError: If the trees differ in structure, or one contains itself.

    Examples:
        >>> tree_map(abs, {"w": [-1, 2], "b": (-3,)})
        {'w': [1, 2], 'b': (3,)}
        >>> tree_map(lambda w, g: w - g, {"w": 5, "b": 1}, {"b": 1, "w": 2})
        {'w': 3, 'b': 0}
        >>> tree_map(len, {"shape": (2, 3)}, is_leaf=lambda x: isinstance(x, tuple))
        {'shape': 2}
    """
    if not rest:
        return map_leaves(fn, tree, is_leaf=is_leaf)
    columns = [_partners(tree, other, number, is_leaf) for number, other in enumerate(rest, 2)]
    rows = iter(list(zip(*columns, strict=True)))
    return map_leaves(lambda leaf: fn(leaf, *next(rows)), tree, is_leaf=is_leaf)


def pairs_below(
    first: Tree, second: Tree, path: KeyPath, is_leaf: IsLeaf | None = None
) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Do as `pair_up` for the nodes at `path`. `is_leaf` is asked about the first tree."""
    left = split_at(first, path, is_leaf)
    right = split_at(second, path)
    if left is None or right is None:
        yield path, first, second
        return
    for key, left_child, right_child in pair_children(left, right):
        yield from pairs_below(left_child, right_child, (*path, key), is_leaf)


def pair_children(left: Branch, right: Branch) -> list[tuple[Hashable, Any, Any]]:
    """Return each key of two containers with both its children, in the order of `pair_up`."""
    if left.keys == right.keys:  # by position, since a registered pytree may repeat a key
        return list(zip(left.keys, left.children, right.children, strict=True))
    unmatched = dict(zip(right.keys, right.children, strict=True))
    triples = []
    for key, child in zip(left.keys, left.children, strict=True):
        triples.append((key, child, unmatched.pop(key, ABSENT)))
    return triples + [(key, ABSENT, child) for key, child in unmatched.items()]


def _is_empty_branch(node: object) -> bool:
    branch = split_branch(node)
    return branch is not None and not branch.children


def _partners(tree: Tree, other: Tree, number: int, is_leaf: IsLeaf | None) -> list[Any]:
    """Return the leaves of tree `number` in the order of the first tree, if the two agree."""
    pairs = list(pairs_below(tree, other, (), is_leaf))
    for path, leaf, partner in pairs:
        if leaf is ABSENT or partner is ABSENT:
            raise _different_keys(pairs, path[:-1], number)
        if is_leaf is not None and is_leaf(leaf):
            continue
        for node, has, lacks in (leaf, 1, number), (partner, number, 1):
            if split_at(node, path) is not None:
                raise ValueError(
                    f"the trees differ at {format_path(path)}: "
                    f"tree {has} has a container where tree {lacks} has a leaf"
                )
    return [partner for _, _, partner in pairs]


def _different_keys(
    pairs: list[tuple[KeyPath, Any, Any]], parent: KeyPath, number: int
) -> ValueError:
    children = [pair for pair in pairs if pair[0][:-1] == parent]
    only_first = [path[-1] for path, _, partner in children if partner is ABSENT]
    only_other = [path[-1] for path, leaf, _ in children if leaf is ABSENT]
    reasons = []
    if only_first:
        reasons.append(f"tree 1 has the keys {only_first}, which tree {number} lacks")
    if only_other:
        reasons.append(f"tree {number} has the keys {only_other}, which tree 1 lacks")
    return ValueError(f"the trees differ at {format_path(parent)}: {'; '.join(reasons)}")
