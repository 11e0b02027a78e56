"""Making plain values of what DCP pickled: all that is no tensor, and all that is in a tuple."""

import re
from argparse import Namespace
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.pickled import plain_dtype
from ..._arrays.specs import ArraySpec
from ..._trees.aliases import Tree
from ..._trees.plain import Window, check_depth
from ..errors import check_limit
from ..foreign_trees import ForeignArray, Outlined, Refused
from .archives import View, dtype_named, sizes_of
from .pickles import Call, global_name

# A pickle can refer to one list many times over, and so be far smaller than its tree.
SPARE_VALUES = 1_000_000

_SIMPLE = (type(None), bool, int, float, str, bytes)
_NAMESPACES = {"argparse.Namespace": Namespace, "types.SimpleNamespace": SimpleNamespace}
_SETS = {"builtins.set": set, "builtins.frozenset": frozenset}


class _NumpyValue(ForeignArray):
    def __init__(self, values: NDArray[Any], kind: str) -> None:
        self._values = values
        self.kind = kind

    def describe(self) -> ArraySpec:
        return ArraySpec(self._values.shape, self._values.dtype)

    def read(self, box: Box, target: NDArray[Any]) -> None:
        target[...] = self._values[box.region]


class ValueMaker:
    """Turns a pickle that was read as data into a tree. What it does not know becomes `Refused`.

    Args:
        size: The bytes of the pickle's item.
        tensor: Makes the leaf for a tensor in it.
    """

    def __init__(self, size: int, tensor: Callable[[View], ForeignArray]) -> None:
        self._count = 0
        self._limit = size + SPARE_VALUES
        self._tensor = tensor

    def make(self, node: Any, depth: int = 0) -> Tree:
        """Return the value of a node, or raise ValueError or TypeError."""
        self._count += 1
        check_limit("the number of values", self._count, self._limit)
        check_depth(depth)
        if isinstance(node, _SIMPLE):
            return node
        if isinstance(node, list | tuple):
            return type(node)(self._each(node, depth))
        if isinstance(node, dict):
            return self._mapping(dict, node.items(), depth)
        if dtype := dtype_named(node):
            return Outlined({"torch_dtype": dtype})
        if view := View.of(node):
            return self._tensor(view)
        return self._object(node, depth)

    def _object(self, node: object, depth: int) -> Tree:
        match node:
            case Call(name="collections.OrderedDict", args=()):
                return self._mapping(OrderedDict, node.entries, depth)
            case Call(name="collections.defaultdict"):
                return self._mapping(dict, node.entries, depth)
            case Call(name="collections.Counter", args=[dict(counts)]):
                return self._mapping(Counter, counts.items(), depth)
            case Call(name=name, state=dict() | None as fields) if name in _NAMESPACES:
                kind = _NAMESPACES[name]
                return self._mapping(lambda own: kind(**own), (fields or {}).items(), depth)
            case Call(name=name, args=[list(members)]) if name in _SETS:
                return self._mapping(_SETS[name], ((key, None) for key in members), depth)
            case Call(name="collections.deque", args=()):
                return self._each(node.items, depth)
            case Call(name="collections.deque", args=[(), int(maxlen)]):
                window = Window(self._each(node.items, depth))
                window.maxlen = maxlen
                return window
            case Call():
                return _leaf(node)
        return Refused(f"the pickled global {global_name(node) or type(node).__name__}")

    def _each(self, nodes: Iterable[object], depth: int) -> list[Tree]:
        return [self.make(node, depth + 1) for node in nodes]

    def _mapping(
        self, kind: Callable[[dict[Any, Tree]], Tree], pairs: Iterable[tuple[Any, Any]], depth: int
    ) -> Tree:
        made = [self._each(pair, depth) for pair in pairs]
        if not all(_is_plain_key(key) for key, _ in made):
            return Refused("a pickled container whose keys are objects")
        return kind(dict(map(tuple, made)))


def _is_plain_key(key: object) -> bool:
    return all(map(_is_plain_key, key)) if isinstance(key, tuple) else isinstance(key, _SIMPLE)


def _leaf(call: Call) -> Tree:
    # NumPy 2 and Python 3.13 have moved what these pickles name.
    match re.sub(r"^(numpy|pathlib)\..*\.", r"\1.", call.name), call.args, call.state:
        case "_codecs.encode", [str(text), "latin1"], _:  # how pickle's protocol 2 spells bytes
            return text.encode("latin-1")
        case "builtins.bytes" | "builtins.bytearray", [], _:
            return b""
        case "builtins.bytearray", [Call(name="_codecs.encode") as data], _:
            return _leaf(data)
        case "builtins.complex", [float(real), float(imaginary)], _:
            return complex(real, imaginary)
        case "builtins.range" | "builtins.xrange", [int(start), int(stop), int(step)], _:
            return range(start, stop, step)
        case "pathlib.PosixPath" | "pathlib.PurePosixPath", parts, _:
            return Path(*parts)
        case "pathlib.WindowsPath" | "pathlib.PureWindowsPath", parts, _:
            return PureWindowsPath(*parts)
        case "torch.Size", _, _:
            return sizes_of(call)
        case "torch.device", [str() | int(), *_] as parts, _ if len(parts) <= 2:
            return Outlined({"torch_device": ":".join(map(str, parts))})
        case "numpy.scalar", [dtype, Call() as data], _:
            return _numpy_value("scalar", (), dtype, "C", data)
        case "numpy._reconstruct", _, [1, shape, dtype, is_fortran, data]:
            return _numpy_value("array", sizes_of(shape), dtype, "F" if is_fortran else "C", data)
    return Refused(f"a pickled {call.name}")


def _numpy_value(
    kind: str, shape: tuple[int, ...], dtype: object, order: Any, data: object
) -> ForeignArray:
    match dtype, data:
        case Call(args=[code, *_], state=[_, byte_order, *_]), Call() as encoded:
            if (plain := plain_dtype(code, byte_order)) is not None:
                values = np.frombuffer(_leaf(encoded), plain).reshape(shape, order=order)
                return _NumpyValue(values, kind)
    return Refused("a pickled NumPy array of neither numbers nor strings")
