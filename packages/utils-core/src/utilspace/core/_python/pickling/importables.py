"""Telling what a module owns, and so is passed by reference, from what is passed by value."""

import sys
from types import FunctionType, MethodType
from typing import Any


def is_function(obj: object) -> bool:
    """Return whether this is a Python function, or a wrapper that has taken on the name of one."""
    return type(obj) is FunctionType or (
        callable(obj) and "__qualname__" in getattr(obj, "__dict__", ())
    )


def is_importable(obj: Any) -> bool:
    """Return whether a function or class is found under its own name in an imported module."""
    return _look_up(obj) is obj


def classmethod_owner(obj: object) -> type | None:
    """Return the importable class, if `obj` is the function under one of its classmethods."""
    if type(obj) is not FunctionType:
        return None
    method = _look_up(obj)
    if type(method) is MethodType and method.__func__ is obj and isinstance(method.__self__, type):
        return method.__self__
    return None


def _look_up(obj: Any) -> object:
    found: object = sys.modules.get(obj.__module__)
    for name in getattr(obj, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found


def module_name_of(namespace: dict[Any, Any]) -> str | None:
    """Return the name of the imported module whose `__dict__` this is, if there is one."""
    name = namespace.get("__name__")
    if isinstance(name, str) and getattr(sys.modules.get(name), "__dict__", None) is namespace:
        return name
    return None
