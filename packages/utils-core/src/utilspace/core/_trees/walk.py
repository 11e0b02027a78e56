"""The one walk over nested containers."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any

from .branches import Branch, split_branch

__all__ = ["Branch", "format_path", "leaves_with_paths", "map_leaves", "split_branch", "tree_map"]

KeyPath = tuple[Hashable, ...]
_Keys = Collection[Hashable] | None

MAX_DEPTH = 200


def tree_map(fn: Callable[..., Any], tree: Any, /, *rest: Any) -> Any:
    """Apply a function to every leaf of a tree, and return a new tree of the results.

    Mappings, lists, tuples, namedtuples, deques, dataclass instances and types registered with
    `jax.tree_util` are entered, and keep their type, order and attributes. Everything else is
    a leaf: strings too and, unlike in JAX, None.

    Args:
        fn: Takes one leaf of each tree.
        tree: Gives the result its structure.
        *rest: Further trees. Their branches must have the same keys, in any order.

    Raises:
        ValueError: If the trees differ in structure, or one contains itself.

    Examples:
        >>> tree_map(abs, {"w": [-1, 2], "b": (-3,)})
        {'w': [1, 2], 'b': (3,)}
        >>> tree_map(lambda w, g: w - g, {"w": 5, "b": 1}, {"b": 1, "w": 2})
        {'w': 3, 'b': 0}
    """
    return _map_together(fn, tree, rest, ()) if rest else map_leaves(fn, tree)


def map_leaves(
    fn: Callable[[Any], Any], tree: Any, *, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Map one tree as `tree_map` does; `fn` gets whole any container that `is_leaf` accepts.

    Examples:
        >>> map_leaves(len, {"a": [1, 2], "b": "xyz"}, is_leaf=lambda x: isinstance(x, list))
        {'a': 2, 'b': 3}
    """
    return _map(fn, tree, is_leaf, set(), MAX_DEPTH)


def leaves_with_paths(tree: Any) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the keys that lead to each leaf, and the leaf, depth first.

    Examples:
        >>> list(leaves_with_paths({"a": [1, None]}))
        [(('a', 0), 1), (('a', 1), None)]
    """
    return _leaves(tree, ())


def format_path(keys: Iterable[Hashable]) -> str:
    """Write the path to a leaf as every message and summary shows it.

    Examples:
        >>> format_path(["model", "layers", 0, "fc.weight"])
        "model.layers[0]['fc.weight']"
        >>> format_path([])
        '<root>'
    """
    steps = (f".{k}" if isinstance(k, str) and k.isidentifier() else f"[{k!r}]" for k in keys)
    return "".join(steps).removeprefix(".") or "<root>"


def children_by_key(node: object, path: KeyPath) -> dict[Hashable, Any] | None:
    """Return what the branch at `path` holds, or None for a leaf."""
    branch = _split_at(node, path)
    return dict(zip(branch.keys, branch.children, strict=True)) if branch else None


def _split_at(node: object, path: KeyPath) -> Branch | None:
    if len(path) >= MAX_DEPTH:
        raise _too_deep()
    return split_branch(node)


def _leaves(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if branch := _split_at(node, path):
        for key, child in zip(branch.keys, branch.children, strict=True):
            yield from _leaves(child, (*path, key))
    else:
        yield path, node


def _map(
    fn: Callable[[Any], Any],
    node: Any,
    is_leaf: Callable[[Any], bool] | None,
    known: set[type],
    room: int,
) -> Any:
    """`known` collects the types of leaves, so that each is examined once and not recursed into."""
    kind = type(node)
    if kind in known or (is_leaf and is_leaf(node)):
        return fn(node)
    if not room:
        raise _too_deep()
    room -= 1
    if kind is dict:
        new = node.copy()
        for key, child in node.items():
            new[key] = fn(child) if type(child) in known else _map(fn, child, is_leaf, known, room)
        return new
    if kind is list or kind is tuple:
        items = [fn(x) if type(x) in known else _map(fn, x, is_leaf, known, room) for x in node]
        return items if kind is list else tuple(items)
    if branch := split_branch(node):
        return branch.rebuild([_map(fn, x, is_leaf, known, room) for x in branch.children])
    known.add(kind)
    return fn(node)


def _map_together(fn: Callable[..., Any], node: Any, rest: Iterable[Any], path: KeyPath) -> Any:
    branch = _split_at(node, path)
    others: list[Any] = [children_by_key(other, path) for other in rest]
    keys = dict.fromkeys(branch.keys) if branch else None
    for number, other in enumerate(others, 2):
        mismatch = _surplus(keys, other, 1, number) + _surplus(other, keys, number, 1)
        if mismatch:
            raise ValueError(f"the trees differ at {format_path(path)}: {'; '.join(mismatch)}")
    if branch is None:
        return fn(node, *rest)
    return branch.rebuild(
        [
            _map_together(fn, child, [other[key] for other in others], (*path, key))
            for key, child in zip(branch.keys, branch.children, strict=True)
        ]
    )


def _surplus(keys: _Keys, others: _Keys, tree: int, other_tree: int) -> list[str]:
    """Say what one node has and another lacks, if anything. None stands for a leaf."""
    if keys is None:
        return []
    if others is None:
        return [f"tree {tree} has a container where tree {other_tree} has a leaf"]
    extra = [key for key in keys if key not in others]
    return [f"tree {tree} has the keys {extra}, which tree {other_tree} lacks"] if extra else []


def _too_deep() -> ValueError:
    return ValueError(f"expected a tree under {MAX_DEPTH} levels deep; does it contain itself?")
