"""What goes into the frames of a pickle stream: a standard pickle, with three additions.

Modules travel by name, and so do their dicts, as the persistent id `("module_dict", name)`.
Arrays arrive writable. Code that a peer could not import is left to cloudpickle.
"""

import importlib
import importlib.util
import io
import operator
import pickle
import sys
from types import FunctionType, MethodType, ModuleType
from typing import IO, Any

from ..extras import import_extra
from . import cloudpickle_internals
from .importables import classmethod_owner, is_importable, module_name_of
from .rebinding import CACHE_TYPES, Recipe, reads_from, reduce_cache

_PROTOCOL = 5  # fixed, so that a peer on an older Python can read it
_MODULE_DICT = "module_dict"
_OLD_ARRAY = ("returnn.util.task_system", "make_numpy_ndarray_fromstring")


def dumps(obj: object) -> bytes:
    """Return the pickle of `obj`, using cloudpickle only where the standard pickler fails."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, _PROTOCOL)
    try:
        pickler.dump(obj)
    except (pickle.PicklingError, AttributeError, TypeError) as refusal:
        try:
            cloudpickle = import_extra("cloudpickle", "Pickling a lambda, closure or local class")
        except ModuleNotFoundError:
            if pickler.met_local_code:
                raise
            raise refusal from None
    else:
        return stream.getvalue()
    return _dumps_by_value(obj, cloudpickle)


def load(stream: IO[bytes]) -> Any:
    """Return the object in a pickle made by `dumps`, by RETURNN or by the standard pickler."""
    return _Unpickler(stream).load()


def _module_dict_id(obj: object) -> tuple[str, str] | None:
    if type(obj) is not dict:
        return None
    name = module_name_of(obj)
    return (_MODULE_DICT, name) if name else None


def _is_in_script(code: object) -> bool:
    return code.__module__ == "__main__"


def _reduce_special(obj: Any) -> Any:
    """Take apart what both picklers would refuse or get wrong."""
    if isinstance(obj, ModuleType) and sys.modules.get(obj.__name__) is obj:
        return importlib.import_module, (obj.__name__,)
    is_array = type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if is_array and not (obj.flags.writeable and obj.flags.forc):
        # Send a copy: the array itself would arrive read-only or, if strided, byte-swapped.
        return obj.copy().__reduce_ex__(_PROTOCOL)
    is_method = type(obj) is MethodType and type(obj.__func__) is FunctionType
    if is_method and getattr(obj.__self__, obj.__name__, None) != obj:
        # pickle looks a method up by name, which misses one from `super()` or attached by hand.
        return obj.__func__.__get__, (obj.__self__,)
    return NotImplemented


def _reduce_classmethod(function: Any, owner: type) -> Recipe:
    """Refer to a classmethod's function. Its name alone would give the bound method."""
    name = function.__qualname__.rpartition(".")[2]
    return operator.attrgetter(f"{name}.__func__"), (owner,)


class _Pickler(pickle.Pickler):
    met_local_code = False
    persistent_id = staticmethod(_module_dict_id)

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, (FunctionType, type, *CACHE_TYPES)):
            return _reduce_special(obj)
        owner = classmethod_owner(obj)
        if owner is not None:
            return _reduce_classmethod(obj, owner)
        if not is_importable(obj):
            self.met_local_code = True
            if not isinstance(obj, type):  # pickle would search every module, and wake lazy ones
                raise pickle.PicklingError(f"{obj!r} cannot be imported")
        elif _is_in_script(obj) and importlib.util.find_spec("cloudpickle"):
            raise pickle.PicklingError(f"a peer that runs another script cannot import {obj!r}")
        return NotImplemented


def _dumps_by_value(obj: object, cloudpickle: Any) -> bytes:
    namespaces: dict[int, dict[str, Any]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: Any) -> tuple[str, str] | None:
            module_dict = _module_dict_id(obj)
            if not module_dict and type(obj) is dict and "__builtins__" in obj:
                namespaces[id(obj)] = obj
            return module_dict

        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, FunctionType) and obj.__module__ is None:
                return cloudpickle_internals.reduce_function(self, obj)
            owner = classmethod_owner(obj)
            if owner is not None and super().reducer_override(owner) is NotImplemented:
                return _reduce_classmethod(obj, owner)  # only if the class goes by name
            if isinstance(obj, CACHE_TYPES) and (_is_in_script(obj) or not is_importable(obj)):
                return reduce_cache(obj)
            recipe = _reduce_special(obj)
            if recipe is NotImplemented:
                recipe = super().reducer_override(obj)
            if isinstance(obj, type):
                cloudpickle_internals.sent_classes.add(obj)
                if reads_from(obj, namespaces):
                    return cloudpickle_internals.without_tracking_id(recipe)
            return recipe

    stream = io.BytesIO()
    pickler = Pickler(stream, _PROTOCOL)
    pickler.dump(obj)
    if namespaces.keys() & cloudpickle_internals.globals_by_id(pickler).keys():
        # `obj` holds a namespace together with its functions, and cloudpickle gave those new
        # globals. Pickle again, with the namespace as their globals.
        stream = io.BytesIO()
        pickler = Pickler(stream, _PROTOCOL)
        cloudpickle_internals.globals_by_id(pickler).update(namespaces)
        pickler.dump(obj)
    return stream.getvalue()


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> object:
        match pid:
            case (kind, name) if kind == _MODULE_DICT:
                return vars(importlib.import_module(name))
        raise pickle.UnpicklingError(
            f"unknown persistent id {pid!r}: written by another pickler or a newer utilspace"
        )

    def find_class(self, module: str, name: str, /) -> Any:
        if (module, name) == _OLD_ARRAY:
            return _old_array
        if _has_moved(module):
            for public in ("utilspace.core", "utilspace.core.backend"):
                if name.partition(".")[0] in importlib.import_module(public).__all__:
                    return super().find_class(public, name)
        found = super().find_class(module, name)
        return cloudpickle_internals.keeping_sent_classes(module, name, found)


def _has_moved(module: str) -> bool:
    """Tell whether to look among core's exports for what a pickle expects in this module."""
    if module == "returnn.util.basic":
        return not sys.modules.get("returnn") and not importlib.util.find_spec("returnn")
    return module.startswith("utilspace.core._")  # earlier releases named private modules


def _old_array(data: bytes, dtype: str, shape: tuple[int, ...]) -> Any:
    import ast

    import numpy as np

    is_structured = dtype.startswith(("[", "{"))
    description = ast.literal_eval(dtype) if is_structured else dtype
    return np.frombuffer(data, description).reshape(shape).copy()
