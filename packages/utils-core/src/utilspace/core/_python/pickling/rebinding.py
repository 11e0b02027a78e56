"""Recipes, in the form of `__reduce__`, for copying functions and classes within one process."""

import abc
import functools
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

from .importables import is_importable

Recipe = tuple[Any, ...]

_CachedFunction = type(functools.cache(len))
CACHE_TYPES = (_CachedFunction, functools.cached_property)
_METHOD_TYPES = (types.FunctionType, staticmethod, classmethod, property, *CACHE_TYPES)


class Shared:
    """Marks a part of a recipe that the copy gets as it is."""

    def __init__(self, value: object) -> None:
        self.value = value


def reducer_for(obj: object) -> Callable[[Any], Recipe] | None:
    """Return what takes apart a function, a class or a piece of one; None for anything else."""
    return _reduce_class if isinstance(obj, type) else _REDUCERS.get(type(obj))


def reads_from(cls: type, namespaces: Collection[int]) -> bool:
    """Return whether a class can be rebuilt and has a method whose globals are among these ids."""
    # Other metaclasses, such as that of enums, do work that a rebuilt class would lack.
    if not namespaces or type(cls) not in (type, abc.ABCMeta) or is_importable(cls):
        return False
    members = (member for owner in cls.__mro__ for member in vars(owner).values())
    return any(id(f.__globals__) in namespaces for member in members for f in _functions_in(member))


def _functions_in(member: object) -> Iterator[types.FunctionType]:
    if type(member) is types.FunctionType:
        yield member
    if isinstance(member, _METHOD_TYPES):
        for name in "__wrapped__", "func", "fget", "fset", "fdel":
            yield from _functions_in(getattr(member, name, None))


def _built_then_filled(build: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> Recipe:
    """Make the object first and set its attributes later, since they may lead back to it."""
    return build, args, attributes, None, None, _set_attributes


def _set_attributes(obj: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(obj, name, value)


def _reduce_function(function: types.FunctionType) -> Recipe:
    args = function.__code__, function.__globals__, function.__name__, None, function.__closure__
    names = "__defaults__", "__kwdefaults__", "__dict__", "__module__", "__qualname__", "__doc__"
    attributes = {name: getattr(function, name) for name in names}
    annotate = getattr(function, "__annotate__", None)
    if annotate is None:
        attributes["__annotations__"] = Shared(dict(function.__annotations__))
    else:  # from Python 3.14 they are evaluated on demand, and may name what is not defined
        attributes["__annotate__"] = Shared(annotate)
    return _built_then_filled(types.FunctionType, args, attributes)


def _reduce_cell(cell: types.CellType) -> Recipe:
    try:
        return _built_then_filled(types.CellType, (), {"cell_contents": cell.cell_contents})
    except ValueError:  # the variable has not been assigned yet
        return types.CellType, ()


def _reduce_class(cls: type) -> Recipe:
    """Copy a class's methods, and share its other attributes."""
    made_with_class = types.MemberDescriptorType, types.GetSetDescriptorType
    body = {
        name: value
        for name, value in vars(cls).items()
        if name in ("__module__", "__doc__", "__slots__", "__orig_bases__")
    }
    attributes: dict[str, object] = {}
    for name, value in vars(cls).items():
        if name == "_abc_impl" or isinstance(value, made_with_class):
            continue
        # From Python 3.14 a function computes the annotations; it is no method.
        if isinstance(value, (*_METHOD_TYPES, type)) and name != "__annotate_func__":
            attributes[name] = value
        else:
            attributes[name] = Shared(value)
    attributes["__qualname__"] = cls.__qualname__
    return _built_then_filled(type(cls), (cls.__name__, cls.__bases__, Shared(body)), attributes)


def reduce_cache(cache: Any) -> Recipe:
    """Take apart one of `CACHE_TYPES`, to be rebuilt empty. This holds in another process too."""
    if isinstance(cache, functools.cached_property):
        return type(cache), (cache.func,), {"attrname": cache.attrname}
    return functools.lru_cache(**cache.cache_parameters()), (cache.__wrapped__,)


_REDUCERS: dict[type, Callable[[Any], Recipe]] = {
    types.FunctionType: _reduce_function,
    types.CellType: _reduce_cell,
    types.MethodType: lambda method: (types.MethodType, (method.__func__, method.__self__)),
    staticmethod: lambda method: (staticmethod, (method.__func__,)),
    classmethod: lambda method: (classmethod, (method.__func__,)),
    property: lambda p: (property, (p.fget, p.fset, p.fdel, p.__doc__)),
    **dict.fromkeys(CACHE_TYPES, reduce_cache),
}
