"""Every use of cloudpickle's private API, as it is in cloudpickle 3.0 and 3.1.

If a later release changes it, each function either falls back on the public behaviour, where the
result is the same, or raises an error that names the cause.
"""

import functools
import pickle
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..extras import installed_version
from .rebinding import Recipe

sent_classes: weakref.WeakSet[type] = weakref.WeakSet()
"""The classes that this process has pickled through cloudpickle."""


def reduce_function(pickler: Any, function: FunctionType) -> Any:
    """Pickle a function by value, skipping a search of all modules that would load lazy ones."""
    reduce = getattr(pickler, "_dynamic_function_reduce", None)
    if reduce is None:
        reduce = super(type(pickler), pickler).reducer_override
    return reduce(function)


def globals_by_id(pickler: object) -> dict[int, dict[str, Any]]:
    """Return the pickler's table from the id of a function's globals to the dict that is sent."""
    table = getattr(pickler, "globals_ref", None)
    if not isinstance(table, dict):
        raise _changed("Pickler.globals_ref")
    return table


def without_tracking_id(recipe: Recipe) -> Recipe:
    """Make a class unpickle as a new one, even where cloudpickle has seen it before.

    Each copy of a namespace needs its own class, whose methods read that copy.
    """
    match recipe:
        case (build, (*description, str(), extra), *state):
            return build, (*description, None, extra), *state
    raise _changed("recipe for a class")


def keeping_sent_classes(module: str, name: str, found: Any) -> Any:
    """Wrap what an unpickler found, if it is the function that fills in a class.

    When a class returns to the process that sent it, cloudpickle would overwrite the methods of
    the original with copies that no longer see its globals.
    """
    if module.startswith("cloudpickle") and name == "_class_setstate":
        return functools.partial(_fill_unless_sent, found)
    return found


def _fill_unless_sent(fill: Callable[[type, object], object], cls: type, state: object) -> None:
    if cls not in sent_classes:
        fill(cls, state)


def _changed(what: str) -> pickle.PicklingError:
    return pickle.PicklingError(
        f"cloudpickle {installed_version('cloudpickle')} has changed its {what}: "
        "upgrade utilspace, or install cloudpickle 3.1"
    )
