"""Giving a tree that has arrived the types that a message cannot carry."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from .._trees.aliases import Tree
from .._trees.branches import split_container, split_resizable
from .wire import Received


def restore_types(received: Tree, own: Tree, make: Callable[[Received], object]) -> Tree:
    """Make the backend's arrays, and give each container the type that `own` has in its place.

    A defaultdict, a deque or a dataclass travels as a plain dict or list, since a message names no
    class.
    """
    if isinstance(received, Received):
        return make(received)
    theirs = split_container(received)
    if theirs is None:
        return received
    ours = split_container(own)
    examples = {} if ours is None else dict(zip(ours.keys, ours.children, strict=True))
    children = [
        restore_types(child, _example(own, examples, key), make)
        for key, child in zip(theirs.keys, theirs.children, strict=True)
    ]
    if ours is not None and list(ours.keys) == list(theirs.keys):
        return ours.rebuild(children)
    return (split_resizable(own, received) or theirs).rebuild(children)


def _example(container: Tree, children: dict[Hashable, Tree], key: Hashable) -> Tree:
    """Return what a container holds at `key`, or would hold there; None if that is unknown."""
    if key in children:
        return children[key]
    if isinstance(container, defaultdict) and container.default_factory:
        return container.default_factory()
    if isinstance(container, list | deque) and container:
        return container[0]
    return None
