"""What a container holds beside its fields or entries."""

from collections import UserDict
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

from .._frameworks.pytrees import is_registered
from .branches import Branch


def other_attributes(container: Any) -> dict[str, Any]:
    """Return the attributes of a container that are not its fields or entries."""
    attributes: Any = object.__getstate__(container) or {}
    if isinstance(attributes, tuple):  # it has slots
        attributes = (attributes[0] or {}) | attributes[1]
    accounted = {"__orig_class__", *getattr(type(container), "__dataclass_fields__", ())}
    if isinstance(container, UserDict):
        accounted.add("data")
    if isinstance(container, dict):  # some show their entries as attributes
        accounted.update(container)
    return {name: value for name, value in attributes.items() if name not in accounted}


def state_attributes(container: Any, branch: Branch) -> dict[str, Any]:
    """Return those of them that a program may have changed, without the container's own workings.

    A registered pytree has itself said what it consists of.
    """
    attributes = other_attributes(container)
    if not attributes or is_registered(container):
        return {}
    is_built_in = isinstance(container, dict | list | tuple | UserDict) or is_dataclass(container)
    private = ("__", "_metadata") if is_built_in else "_"
    return {
        name: value
        for name, value in attributes.items()
        if not name.startswith(private)
        and name not in branch.keys
        and not isinstance(getattr(type(container), name, None), cached_property)
        and (is_built_in or not _is_storage(value, branch))
    }


def _is_storage(value: object, branch: Branch) -> bool:
    if isinstance(value, Mapping):
        return list(value) == list(branch.keys)
    return isinstance(value, Sequence) and branch.keys == range(len(value))
