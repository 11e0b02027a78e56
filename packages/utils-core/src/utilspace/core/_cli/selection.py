"""The option `--select`: a part of a stored tree, named by text."""

from collections.abc import Hashable

from .._checkpoints.stored import select_subtree
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_container
from .._trees.walk import format_path

_NOT_FOUND = object()


def select_part(tree: Tree, text: str, name: str) -> Tree:
    """Return the part of the tree of the file `name` that `text` names, or raise ValueError.

    The text is keys joined by dots, or a path as `inspect` prints it. In a state dict, whose keys
    have dots themselves, their common start selects those entries, without it. Where the text
    could mean two parts, it means the one that `inspect` prints that way.
    """
    part = _at_printed_path(tree, (), text)
    if part is _NOT_FOUND:
        part = _find(tree, text)
    if part is not _NOT_FOUND:
        return part
    # This fails at the first key that is missing, and lists those that are there.
    return select_subtree(tree, _nearest_keys(tree, text), name)


def _at_printed_path(node: Tree, path: KeyPath, text: str) -> Tree:
    for key, child in _children(node).items():
        printed = format_path((*path, key))
        if text == printed:
            return child
        if text.startswith((f"{printed}.", f"{printed}[")):
            return _at_printed_path(child, (*path, key), text)
    return _NOT_FOUND


def _find(node: Tree, text: str) -> Tree:
    children = _children(node)
    for key, child in children.items():
        if text in _spellings(key):
            return child
    for key, child in children.items():
        for rest in _rests(text, key):
            part = _find(child, rest)
            if part is not _NOT_FOUND:
                return part
    entries = {}
    for key, child in children.items():
        if isinstance(key, str):
            start = _common_start(key, text)
            if start:
                entries[key.removeprefix(start)] = child
    return entries or _NOT_FOUND


def _nearest_keys(node: Tree, text: str) -> tuple[Hashable, ...]:
    """Follow the text as far as it leads, and end with the rest of it."""
    for key, child in _children(node).items():
        for rest in _rests(text, key):
            return (key, *_nearest_keys(child, rest))
    return (text,)


def _children(node: Tree) -> dict[Hashable, Tree]:
    branch = split_container(node)
    if branch is None:
        return {}
    return dict(zip(branch.keys, branch.children, strict=True))


def _spellings(key: Hashable) -> tuple[str, str]:
    return str(key), format_path([key])


def _rests(text: str, key: Hashable) -> list[str]:
    """Return what follows the key, for each way in which the text starts with it."""
    rests = []
    for spelling in _spellings(key):
        if text.startswith((f"{spelling}.", f"{spelling}[")):
            rests.append(text.removeprefix(spelling).removeprefix("."))
    return rests


def _common_start(key: str, text: str) -> str | None:
    """Return the start of a dotted key that the text names, with its dot."""
    parts = key.split(".")
    for count in range(1, len(parts)):
        start = ".".join(parts[:count])
        if text in _spellings(start):
            return f"{start}."
    return None
