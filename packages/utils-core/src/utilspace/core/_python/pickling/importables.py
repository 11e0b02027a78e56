"""Telling what a module owns, and so is passed by reference, from what is passed by value."""

import sys
from types import FunctionType
from typing import Any


def is_function(obj: object) -> bool:
    """Return whether this is a Python function, or a wrapper that has taken on the name of one."""
    return type(obj) is FunctionType or (
        callable(obj) and "__qualname__" in getattr(obj, "__dict__", ())
    )


def is_importable(obj: Any) -> bool:
    """Return whether a function or class is found under its own name in an imported module."""
    found: object = sys.modules.get(obj.__module__)
    for name in getattr(obj, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is obj


def module_name_of(namespace: dict[Any, Any]) -> str | None:
    """Return the name of the imported module whose `__dict__` this is, if there is one."""
    name = namespace.get("__name__")
    if isinstance(name, str) and getattr(sys.modules.get(name), "__dict__", None) is namespace:
        return name
    return None
