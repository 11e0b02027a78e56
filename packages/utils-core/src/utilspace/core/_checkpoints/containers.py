"""The recipe for a container, given those for its children."""

import copy
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from .._trees.aliases import KeyPath, Tree
from .._trees.branches import Branch, split_container, split_resizable
from .._trees.plain import Window
from .._trees.refilling import refill, rehearse
from .._trees.walk import format_path
from .keys import Rekeyed
from .names import Attribute
from .recipes import InPlace, Recipe, Step

Entries = dict[Hashable, Recipe]


def split_attributes(stored: Branch) -> tuple[Branch, dict[Attribute, Tree]]:
    """Separate the entries of a stored container from its attributes, which come last."""
    if not (stored.keys and isinstance(stored.keys[-1], Attribute)):
        return stored, {}
    pairs = dict(zip(stored.keys, stored.children, strict=True))
    attributes = {key: pairs.pop(key) for key in stored.keys if isinstance(key, Attribute)}
    return Branch(list(pairs), list(pairs.values()), stored.rebuild), attributes


def in_place(like: Tree, branch: Branch, entries: Entries, path: KeyPath) -> Step:
    """Return the recipe that gives a mutable container of `like` these entries."""
    keys = list(entries)

    def checked(children: list[Tree]) -> list[Tree]:
        try:
            rehearse(like, branch, keys, children)
        except Exception as error:
            error.add_note(f"{format_path(path)} does not take the entries of the file.")
            raise
        return children

    children = Step(list(entries.values()), checked)
    return InPlace([children], lambda parts: refill(like, branch, keys, *parts), like)


def of_its_type(like: Tree, branch: Branch, entries: Entries, stored: Tree) -> Step:
    """Return the recipe for a container of the type of `like`. Only a collection is resized."""

    def resized(children: list[Tree]) -> Tree:
        if isinstance(like, tuple):
            return tuple(children)
        new = branch.rebuild(list(branch.children))
        refill(new, branch, list(entries), children)
        return new

    if len(entries) != len(branch.keys) or any(key not in entries for key in branch.keys):
        return Step(list(entries.values()), resized)
    return Step([entries[key] for key in branch.keys], partial(_rebuild, branch, stored))


def as_stored(stored: Tree, like: Tree, entries: Entries, is_exact: bool) -> Step:
    """Return the recipe for a container that need not fit: of the type of `like` if possible."""
    like_branch = split_container(like)
    has_its_keys = like_branch is not None and set(entries) == set(like_branch.keys)
    if isinstance(stored, Window) and is_exact and like_branch is None:
        return Step(list(entries.values()), partial(deque, maxlen=stored.maxlen))
    if isinstance(stored, list | tuple):  # an item that did not fit leaves no gap
        entries = dict(enumerate(entries.values()))
    shaped = _with_keys(stored, list(entries))
    branch: Any = split_container(shaped)
    if like_branch is not None and type(like) not in (dict, list, tuple):
        branch = split_resizable(like, shaped) or (like_branch if has_its_keys else branch)
    elif has_its_keys and isinstance(stored, Rekeyed):
        branch = like_branch
    return Step([entries[key] for key in branch.keys], partial(_rebuild, branch, stored))


def with_attributes(recipe: Step, attributes: dict[str, Recipe]) -> Recipe:
    """Return the recipe that also sets some attributes of the container."""

    def set_all(parts: list[Any]) -> Tree:
        container, *values = parts
        for name, value in zip(attributes, values, strict=True):
            object.__setattr__(container, name, value)
        return container

    parts = [recipe, *attributes.values()]
    return (
        InPlace(parts, set_all, recipe.node)
        if isinstance(recipe, InPlace)
        else Step(parts, set_all)
    )


def unless_unchanged(recipe: Step, like: Tree, branch: Branch) -> Recipe:
    """Return the recipe that keeps an immutable container whose children all stay."""

    def make(children: list[Tree]) -> Tree:
        pairs = zip(children, branch.children, strict=False)
        is_same = len(children) == len(branch.children) and all(a is b for a, b in pairs)
        return like if is_same else recipe.make(children)

    return Step(recipe.parts, make)


def refill_flat(like: set[Any] | bytearray, parts: list[Any]) -> None:
    """Give a set or a bytearray the contents of another."""
    like.clear()
    (like.update if isinstance(like, set) else like.extend)(*parts)


def _with_keys(stored: Tree, keys: Sequence[Hashable]) -> Tree:
    """Return a stored container, or one of its type with other keys."""
    if isinstance(stored, list | tuple):
        return tuple(keys) if isinstance(stored, tuple) else list(keys)
    if not isinstance(stored, Mapping):  # a namespace
        return type(stored)(**dict.fromkeys(map(str, keys)))
    if type(stored) is dict or isinstance(stored, Rekeyed):
        return dict.fromkeys(keys)
    shaped: Any = copy.copy(stored)
    shaped.clear()
    shaped.update(dict.fromkeys(keys, 0))
    return shaped


def _rebuild(branch: Branch, stored: Tree, children: list[Tree]) -> Tree:
    new = branch.rebuild(children)
    if isinstance(stored, dict) and hasattr(stored, "_metadata") and hasattr(new, "_metadata"):
        new._metadata = stored._metadata  # the versions of the modules that were saved
    return new
