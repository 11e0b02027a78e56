"""Plain values and arrays as bytes, for one rank to send to another. It is JSON, never pickle."""

import base64
import json
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.conversion import array_kind, as_numbers, as_numpy
from .._trees.walk import format_path


@dataclass(frozen=True)
class Tensor:
    """What arrives in place of a torch tensor or a JAX array."""

    array: NDArray[Any]


def encode(value: object) -> bytes:
    """Return bytes for `decode`, or raise a TypeError that says what cannot be sent."""
    return json.dumps(_pack(value, ())).encode()


def decode(data: bytes) -> Any:
    """Return what was encoded. bfloat16 and other dtypes that NumPy lacks arrive widened."""
    return _unpack(json.loads(data))


def _pack(value: Any, path: tuple[Hashable, ...]) -> Any:
    """Return a JSON scalar, or a list that starts with the name of a type."""
    if isinstance(value, str):  # NumPy's too
        return value
    if array_kind(value):
        return _pack_array(value, path)
    match value:
        case None | bool() | float():
            return value
        case int():
            return ["int", hex(value)]  # Python refuses very long decimal numbers
        case complex():
            return ["complex", value.real, value.imag]
        case Fraction():
            return ["fraction", hex(value.numerator), hex(value.denominator)]
        case Decimal():
            return ["decimal", str(value)]
        case bytes():
            return ["bytes", value.hex()]
        case list() | tuple():
            name = "list" if isinstance(value, list) else "tuple"
            return [name, *(_pack(item, (*path, i)) for i, item in enumerate(value))]
        case dict():
            pairs = ([_pack(k, (*path, k)), _pack(v, (*path, k))] for k, v in value.items())
            return ["dict", *pairs]
    raise TypeError(f"cannot send the {type(value).__name__} at {format_path(path)}")


def _pack_array(value: Any, path: tuple[Hashable, ...]) -> list[Any]:
    array = as_numpy(value)
    if array.dtype == object:  # integers beyond 64 bits
        return ["objects", array.shape, _pack(array.ravel().tolist(), path)]
    if (numbers := as_numbers(array)) is None:
        raise TypeError(f"cannot send the array of {array.dtype} at {format_path(path)}")
    name = "scalar" if isinstance(value, np.generic) else array_kind(value)
    return [name, numbers.shape, numbers.dtype.str, base64.b64encode(numbers.tobytes()).decode()]


def _unpack(node: Any) -> Any:
    match node:
        case ["int", digits]:
            return int(digits, 16)
        case ["complex", real, imag]:
            return complex(real, imag)
        case ["fraction", numerator, denominator]:
            return Fraction(int(numerator, 16), int(denominator, 16))
        case ["decimal", text]:
            return Decimal(text)
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["list", *items]:
            return [_unpack(item) for item in items]
        case ["tuple", *items]:
            return tuple(_unpack(item) for item in items)
        case ["dict", *pairs]:
            return {_unpack(key): _unpack(value) for key, value in pairs}
        case ["objects", shape, items]:
            return np.array(_unpack(items), object).reshape(shape)
        case [name, shape, dtype, text]:
            array = np.frombuffer(bytearray(base64.b64decode(text)), dtype).reshape(shape)
            if name in ("torch", "jax"):
                return Tensor(array)
            return array[()] if name == "scalar" else array
    return node
