"""Asking classes and functions about their parameters and attributes."""

import functools
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

if TYPE_CHECKING:
    from inspect import Parameter


def named_parameters(method: Any) -> "list[Parameter]":
    """Return a method's parameters without `self`, `*args` and `**kwargs`; none if built in."""
    import inspect

    if not inspect.isfunction(inspect.unwrap(method)):
        return []
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _init_parameters(cls: type) -> "Iterable[Parameter]":
    parameters: dict[str, Parameter] = {}
    for init in type_attrib_mro_chain(cls, "__init__"):
        for parameter in named_parameters(init):
            parameters.setdefault(parameter.name, parameter)
    return parameters.values()


@overload
def collect_class_init_kwargs(
    cls: type, only_with_default: Literal[False] = False
) -> list[str]: ...
@overload
def collect_class_init_kwargs(cls: type, only_with_default: Literal[True]) -> dict[str, Any]: ...
@overload
def collect_class_init_kwargs(cls: type, only_with_default: bool) -> list[str] | dict[str, Any]: ...
def collect_class_init_kwargs(
    cls: type, only_with_default: bool = False
) -> list[str] | dict[str, Any]:
    """Return the names that a class accepts if each `__init__` passes `**kwargs` on to its base.

    The subclass's names come first, and its declaration of a name hides that of a base.

    Args:
        cls: The class.
        only_with_default: Return a dict of the parameters that have a default, with that default.

    Examples:
        >>> class Layer:
        ...     def __init__(self, name, trainable=True): ...
        >>> class Linear(Layer):
        ...     def __init__(self, size, **kwargs): ...
        >>> collect_class_init_kwargs(Linear)
        ['size', 'name', 'trainable']
        >>> collect_class_init_kwargs(Linear, only_with_default=True)
        {'trainable': True}
    """
    if only_with_default:
        return {p.name: p.default for p in _init_parameters(cls) if p.default is not p.empty}
    return [p.name for p in _init_parameters(cls)]


def collect_mandatory_class_init_kwargs(cls: type) -> list[str]:
    """Return those names of `collect_class_init_kwargs` that have no default.

    Examples:
        >>> class Layer:
        ...     def __init__(self, name, trainable=True): ...
        >>> collect_mandatory_class_init_kwargs(Layer)
        ['name']
    """
    return [p.name for p in _init_parameters(cls) if p.default is p.empty]


def help_on_type_error_wrong_args(cls: type, kwargs: Collection[str]) -> None:
    """Print which keyword names a class misses or does not know; print nothing if all fit.

    Examples:
        >>> class Layer:
        ...     def __init__(self, name): ...
        >>> help_on_type_error_wrong_args(Layer, ["nmae"])
        Args mismatch? Missing are ['name'], unknowns are ['nmae']. Kwargs ['nmae'].
    """
    known = collect_class_init_kwargs(cls)
    missing = [name for name in collect_mandatory_class_init_kwargs(cls) if name not in kwargs]
    unknown = [name for name in kwargs if name not in known]
    if missing or unknown:
        print(f"Args mismatch? Missing are {missing}, unknowns are {unknown}. Kwargs {kwargs}.")


def get_fwd_compat_kwargs() -> dict[str, Any]:
    """Return one keyword argument of random name, to force a callback to take `**kwargs`.

    A callback that copes with it will also cope with the arguments of later versions. No
    seeded generator is used or advanced.

    Examples:
        >>> get_fwd_compat_kwargs()
        {'__fwd_compat_random_arg_0...': None}
    """
    import random

    return {f"__fwd_compat_random_arg_{random.SystemRandom().randrange(100):03}": None}


def type_attrib_mro_chain(cls: type, attr_name: str) -> list[Any]:
    """Return each definition of an attribute in a class and its bases, the subclass's first.

    The entries are raw: a property or a classmethod is returned as such.

    Examples:
        >>> [method.__qualname__ for method in type_attrib_mro_chain(bool, "__repr__")]
        ['bool.__repr__', 'int.__repr__', 'object.__repr__']
    """
    return [vars(owner)[attr_name] for owner in cls.__mro__ if attr_name in vars(owner)]


def next_type_attrib_in_mro_chain(cls: type, attr_name: str, attr: object) -> Any:
    """Return the definition that `attr` overrides in `type_attrib_mro_chain(cls, attr_name)`.

    Raises:
        ValueError: If `attr` is not in the chain, or is its last entry.

    Examples:
        >>> next_type_attrib_in_mro_chain(bool, "__repr__", bool.__repr__) is int.__repr__
        True
    """
    chain = type_attrib_mro_chain(cls, attr_name)
    where = f"{cls.__qualname__}.{attr_name}"
    if attr not in chain:
        raise ValueError(f"{attr!r} is not among the definitions of {where}: {chain}")
    following = chain.index(attr) + 1
    if following == len(chain):
        raise ValueError(f"{attr!r} is the last definition of {where}")
    return chain[following]


def attr_chain(base: object, attribs: str | Iterable[str]) -> Any:
    """Follow attribute names from `base`. A string is one name, even if it has dots.

    Raises:
        AttributeError: If one of the attributes is missing.

    Examples:
        >>> attr_chain(3 + 4j, ["imag", "real"]), attr_chain(5, [])
        (4.0, 5)
    """
    if isinstance(attribs, str):
        return getattr(base, attribs)
    return functools.reduce(getattr, attribs, base)
