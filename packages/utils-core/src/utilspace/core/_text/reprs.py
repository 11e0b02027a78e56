"""Reprs that are repeatable, and reprs that are short."""

import contextlib
import math
import sys
from collections import deque
from collections.abc import Iterable
from typing import Any

from .._python.introspection import named_parameters
from .ordering import sorted_any

_default_limit: float = 300
_arrays_as_bytes = False


def better_repr(o: object) -> str:
    """Return a repr that is the same on every run, and compares well line by line.

    Dicts and sets are sorted, even if their keys cannot be compared. Lists, sets, deques and
    longer dicts get one line per item. Infinities and NaN are written so that `eval` reads
    them back. Subclasses of these containers appear as the plain type.

    Examples:
        >>> print(better_repr({"b": (float("inf"),), "a": 1}))
        {'a': 1, 'b': (float('inf'),)}
        >>> print(better_repr({8, 1}))
        set([
        1,
        8,
        ])
    """
    if isinstance(o, list):
        return f"[{_one_per_line(map(better_repr, o))}]"
    if isinstance(o, set):
        return f"set({better_repr(sorted_any(o))})"
    if isinstance(o, frozenset) and o:
        return f"{type(o).__name__}({{{', '.join(map(better_repr, sorted_any(o)))}}})"
    if isinstance(o, deque):
        return f"deque({better_repr(list(o))})"
    if isinstance(o, tuple):
        if len(o) == 1:
            return f"({better_repr(o[0])},)"
        return f"({', '.join(map(better_repr, o))})"
    if isinstance(o, dict):
        entries = [f"{better_repr(key)}: {better_repr(o[key])}" for key in sorted_any(o)]
        if sum(map(len, entries)) < 40:
            return "{" + ", ".join(entries) + "}"
        return "{" + _one_per_line(entries) + "}"
    return _scalar_repr(o)


def _one_per_line(items: Iterable[str]) -> str:
    return "\n" + "".join(f"{item},\n" for item in items)


def _scalar_repr(value: Any) -> str:
    is_float = isinstance(value, float) or _is_numpy(value, "floating")
    return f"float('{float(value)}')" if is_float and not math.isfinite(value) else repr(value)


def _is_numpy(value: object, type_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), type_name, ()))


def simple_obj_repr(obj: object) -> str:
    """Return `Class(name=value, ...)` for the attributes that `__init__` names as parameters.

    Values are shown by `better_repr`. A keyword-only parameter with no attribute is left out.

    Raises:
        AttributeError: If any other parameter has no attribute of its name.

    Examples:
        >>> class Layer:
        ...     def __init__(self, size, *, bias=True):
        ...         self.size, self.bias = size, bias
        ...
        ...     __repr__ = simple_obj_repr
        >>> Layer(512)
        Layer(size=512, bias=True)
    """
    arguments = (
        f"{parameter.name}={better_repr(getattr(obj, parameter.name))}"
        for parameter in named_parameters(type(obj).__init__)
        if parameter.kind is not parameter.KEYWORD_ONLY or hasattr(obj, parameter.name)
    )
    return f"{type(obj).__name__}({', '.join(arguments)})"


def pretty_print(obj: object, limit: float | None = None) -> str:
    """Return `repr(obj)`, cut to a limit and followed by lengths and shapes. Nothing is printed.

    Args:
        obj: Anything.
        limit: The most characters of the repr to keep; infinity keeps all. The default is 300,
            or what `set_pretty_print_default_limit` was given.

    Raises:
        ValueError: If `limit` is negative or NaN.

    Examples:
        >>> pretty_print([[0] * 7] * 6, limit=12)
        '[[0, 0, 0..., len = 6, _[0]: {len = 7}'
    """
    if limit is None:
        limit = _default_limit
    _check_limit(limit)
    text = _array_expression(obj) if _arrays_as_bytes and _is_numpy(obj, "ndarray") else repr(obj)
    if len(text) > limit:
        text = text[: max(int(limit) - 3, 0)] + "..."[: int(limit)]
    sizes = _describe_sizes(obj, levels=3)
    return f"{text}, {sizes}" if sizes else text


def set_pretty_print_default_limit(limit: float) -> None:
    """Set, for the whole process, the limit that `pretty_print` uses when given none.

    Raises:
        ValueError: If `limit` is negative or NaN. Infinity means no limit.

    Examples:
        >>> set_pretty_print_default_limit(6)
        >>> pretty_print(1234567)
        '123...'
        >>> set_pretty_print_default_limit(300)
    """
    global _default_limit
    _check_limit(limit)
    _default_limit = limit


def set_pretty_print_as_bytes(as_bytes: bool) -> None:
    """Make `pretty_print` show a NumPy array as an expression that rebuilds it bit for bit.

    The expression needs the modules `numpy`, `gzip` and `base64`. It is cut like any other
    repr, so lift the limit as well. An array of Python objects keeps its usual repr.

    Examples:
        >>> import numpy
        >>> set_pretty_print_as_bytes(True)
        >>> pretty_print(numpy.zeros(2, "int8"))
        "numpy.frombuffer(gzip.decompress(...), dtype='int8').reshape((2,)), shape=(2,)"
        >>> set_pretty_print_as_bytes(False)
    """
    global _arrays_as_bytes
    _arrays_as_bytes = as_bytes


def _check_limit(limit: float) -> None:
    if not limit >= 0:  # true for NaN too
        raise ValueError(f"expected a limit of 0 or more, found {limit}")


def _array_expression(array: Any) -> str:
    import base64
    import gzip

    if array.dtype.hasobject:  # its bytes are addresses
        return repr(array)
    packed = base64.b64encode(gzip.compress(array.tobytes(), mtime=0))
    # A structured dtype has no name to rebuild it from.
    dtype = f"numpy.{array.dtype!r}" if array.dtype.kind == "V" else repr(str(array.dtype))
    data = f"gzip.decompress(base64.decodebytes({packed!r}))"
    return f"numpy.frombuffer({data}, dtype={dtype}).reshape({array.shape})"


def _describe_sizes(obj: Any, levels: int) -> str:
    """Give the size of `obj` and, `levels` deep, of its first item. Either may not exist."""
    if _is_numpy(obj, "ndarray"):
        return f"shape={obj.shape}"
    parts = []
    with contextlib.suppress(Exception):
        if type(obj) not in (str, list, tuple, dict) or len(obj) > 5:
            parts.append(f"len = {len(obj)}")
    with contextlib.suppress(Exception):
        if levels and _may_have_first(obj):
            first = _describe_sizes(obj[0], levels - 1)
            if first:
                parts.append(f"_[0]: {{{first}}}")
    return ", ".join(parts)


def _may_have_first(obj: Any) -> bool:
    if hasattr(type(obj), "keys"):
        return 0 in obj  # the lookup itself would add the key to a defaultdict
    return hasattr(type(obj), "__getitem__") and not isinstance(obj, str)
