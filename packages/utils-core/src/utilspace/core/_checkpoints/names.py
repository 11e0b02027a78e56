"""Values that a file can only name: functions, dtypes, devices and other libraries' paths.

A name is data. Nothing is ever imported or called by it.
"""

import functools
import inspect
import os
import pathlib
from collections.abc import Hashable
from enum import Enum
from typing import Any, Literal

from .._frameworks.lookup import adapter, adapters, array_kind
from .._trees.branches import Branch
from .._trees.pairs import ABSENT
from .._trees.scalars import BASIC_TYPES

NameKind = Literal["function", "dtype", "torch_dtype", "torch_device", "jax_device", "other_path"]


class Name(str):
    """The name of such a value in a stored tree, and what kind of value it was."""

    kind: NameKind

    def __new__(cls, kind: NameKind, text: str) -> "Name":
        name = super().__new__(cls, text)
        name.kind = kind
        return name

    @property
    def noun(self) -> str:
        """The kind without its library: "function", "dtype", "device" or "path"."""
        return self.kind.rpartition("_")[2]

    @property
    def framework(self) -> str:
        """The library of a dtype or a device."""
        return self.kind.rpartition("_")[0] or "numpy"


class Attribute(str):
    """In a stored container, the key of an attribute beside its fields: "@" and the name."""

    @property
    def name(self) -> str:
        """The name alone."""
        return self[1:]


def name_of(value: Any) -> Name | None:
    """Return the name to store for a value, or None if it is of no such kind."""
    if isinstance(value, Name):
        return value
    for framework in adapters():
        if named := framework.name_of(value):
            kind: Any = f"{framework.name}_{named[0]}".removeprefix("numpy_")
            return Name(kind, named[1])
    if is_function(value):
        return Name("function", _name_function(value))
    if isinstance(value, pathlib.PurePath) and type(value).__module__.startswith("pathlib"):
        return None  # a plain value
    if isinstance(value, os.PathLike) and isinstance(os.fspath(value), str):
        return Name("other_path", os.fspath(value))
    return None


def value_of(name: Name, like: Any, framework: str) -> object:
    """Return the value that a name stands for, or the name as a string.

    It is of the kind that `like` has, or else of the kind that was saved, if that belongs to
    NumPy or to the framework that is loading.
    """
    text = str(name)
    if name.kind == "function":
        return text if like is ABSENT else like
    if name.kind == "other_path":
        return type(like)(text) if isinstance(like, os.PathLike) else text  # type: ignore[call-arg]
    like_name = name_of(like)
    if like_name is not None and like_name.noun == name.noun:
        if like_name.kind == name.kind and like_name == name:
            return like  # `jnp.float32` stays a class
        framework = like_name.framework
    elif name.framework in ("numpy", framework):
        framework = name.framework
    else:
        return text
    value = adapter(framework).named(name.noun, text)
    return text if value is None else value


def stands_for_its_value(node: object) -> bool:
    """Tell whether a node is an enum member that is saved as its value."""
    if not isinstance(node, Enum) or isinstance(node, BASIC_TYPES):  # an IntEnum is an int
        return False
    return not is_function(node.value)  # a function's name would not tell which member it was


def stored_key(key: Any) -> Hashable:
    """Return a key or a member of a set as a file has it: with its value in place of an enum."""
    if type(key) is tuple:
        return tuple(map(stored_key, key))
    if stands_for_its_value(key) and isinstance(key.value, Hashable):
        return stored_key(key.value)
    return key  # type: ignore[no-any-return]


def with_stored_keys(branch: Branch) -> Branch:
    """Return a container with its keys as a file has them."""
    if isinstance(branch.keys, range):
        return branch
    return Branch([stored_key(key) for key in branch.keys], branch.children, branch.rebuild)


def enum_of(members: object) -> type[Enum] | None:
    """Return the enum that all the members of a set are of, if there is one."""
    if not isinstance(members, set | frozenset):
        return None
    match list({type(member) for member in members}):
        case [kind] if issubclass(kind, Enum):
            return kind
    return None


def is_function(value: object) -> bool:
    """Tell whether a value is a function, wrapped or not. A class or a callable object is none."""
    if inspect.ismethod(value) or inspect.isbuiltin(value):
        # `model.state_dict` or `loss.item` without the parentheses must not pass for saved.
        return value.__name__ != "state_dict" and not array_kind(value.__self__)
    if isinstance(value, functools.partial):
        return True
    return callable(value) and not isinstance(value, type) and hasattr(value, "__name__")


def _name_function(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
