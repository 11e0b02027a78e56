"""The part of a stored tree that `select` or `--select` names."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping

from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_container
from .._trees.walk import format_path
from .names import stored_key

_KEYS_SHOWN = 10
_NOT_FOUND = object()


def select_path(select: Hashable) -> KeyPath:
    """Return the path that `select` means: None is the root, and a tuple has a key per level."""
    if select is None:
        return ()
    if isinstance(select, tuple | list):
        return tuple(map(stored_key, select))
    return (stored_key(select),)


def select_subtree(tree: Tree, select: Hashable, name: str) -> Tree:
    """Return the part of the stored tree of the file `name`, or raise ValueError.

    A key that its container does not have is taken as text, as by `select_by_text`.
    """
    path = select_path(select)
    for depth, key in enumerate(path):
        part = _children(tree).get(key, _NOT_FOUND)
        if part is _NOT_FOUND and isinstance(key, str | int):
            part = _named_by(tree, str(key))
        if part is _NOT_FOUND:
            raise _missing(tree, path[:depth], key, path[depth + 1 :], name)
        tree = part
    return tree


def select_by_text(tree: Tree, text: str, name: str) -> Tree:
    """Return the part of the tree of the file `name` that `text` names, or raise ValueError.

    The text is keys joined by dots, or a path as `inspect` prints it. In a state dict, whose keys
    have dots themselves, their common start selects those entries, without it. Where the text
    could mean two parts, it means the one that `inspect` prints that way.
    """
    part = _named_by(tree, text)
    if part is _NOT_FOUND:
        raise _missing(tree, (), text, (), name)
    return part


def _named_by(node: Tree, text: str) -> Tree:
    part = _at_printed_path(node, (), text)
    return _find(node, text) if part is _NOT_FOUND else part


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
    for key in children:
        if isinstance(key, str) and (start := _common_start(key, text)):
            return _entries_below(node, start)
    return _NOT_FOUND


def _entries_below(state: Tree, start: str) -> Tree:
    """Return the state dict of a submodule, with the `_metadata` that torch keeps by module."""
    entries = _without_start(_children(state), start)
    by_module = getattr(state, "_metadata", None)
    if not isinstance(by_module, Mapping):
        return entries
    own = {"": by_module[start[:-1]]} if start[:-1] in by_module else {}
    ordered = OrderedDict(entries)
    vars(ordered)["_metadata"] = OrderedDict(own | _without_start(by_module, start))
    return ordered


def _without_start(entries: Mapping[Hashable, Tree], start: str) -> dict[str, Tree]:
    return {
        key.removeprefix(start): value
        for key, value in entries.items()
        if isinstance(key, str) and key.startswith(start)
    }


def _missing(node: Tree, above: KeyPath, key: Hashable, below: KeyPath, name: str) -> ValueError:
    """Follow a key as far as its text leads, and list the keys that are there."""
    for own_key, child in _children(node).items():
        for rest in _rests(key, own_key) if isinstance(key, str) else ():
            return _missing(child, (*above, own_key), rest, below, name)
    keys = list(_children(node))
    found = "is a leaf" if split_container(node) is None else f"has the keys {keys[:_KEYS_SHOWN]}"
    if len(keys) > _KEYS_SHOWN:
        found += f" and {len(keys) - _KEYS_SHOWN:,} more"
    wanted = format_path((*above, key, *below))
    return ValueError(f"{name} has no {wanted} to select: {format_path(above)} {found}")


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
