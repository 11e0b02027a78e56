"""Plain values and arrays as JSON data, for one rank to send to another. It is never pickle."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.extra_dtypes import as_numbers
from .._frameworks.conversion import as_numpy
from .._frameworks.lookup import array_kind
from .._trees import plain
from .._trees.aliases import KeyPath, Tree
from .._trees.live import is_live
from .._trees.walk import format_path


@dataclass(frozen=True)
class Tensor:
    """What arrives in place of a torch tensor or a JAX array."""

    array: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return self.array.shape


def encode(tree: Tree, path: KeyPath) -> plain.Json:
    """Encode the tree at `path`, or raise an error that says what cannot be sent."""
    return _ENCODER.encode(tree, path)


def decode(data: plain.Json) -> Tree:
    """Return what was encoded. bfloat16 and other dtypes that NumPy lacks arrive widened."""
    return plain.decode(data, _decode_special)


def _encode_special(path: KeyPath, value: object) -> plain.Json | None:
    if is_live(value):
        raise TypeError(
            f"cannot send {format_path(path)}: expected plain values and arrays, found "
            f"{type(value).__name__}; put its state there, and not the object itself"
        )
    if isinstance(value, str) or not array_kind(value):  # NumPy's strings are arrays too
        return None
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ValueError(
            f"cannot send {format_path(path)}: expected no masked values, which would be counted; "
            "replace them with filled(0)"
        )
    try:
        array = as_numpy(value)
    except ValueError as error:  # this rank does not have the values
        raise ValueError(f"cannot send {format_path(path)}: {error}") from error
    if array.dtype == object:  # integers beyond 64 bits
        return {"objects": encode(array.ravel().tolist(), path), "shape": array.shape}
    numbers = as_numbers(array)
    if numbers is None:
        raise TypeError(
            f"cannot send {format_path(path)}: expected numbers, found an array of {array.dtype}"
        )
    kind = "scalar" if isinstance(value, np.generic) else array_kind(value)
    text = base64.b64encode(numbers.tobytes()).decode()
    return {"array": text, "kind": kind, "shape": numbers.shape, "dtype": numbers.dtype.str}


def _decode_special(data: dict[str, plain.Json]) -> object:
    if "objects" in data:
        items = decode(data["objects"])
        return np.array(items, object).reshape(data["shape"])
    buffer = bytearray(base64.b64decode(data["array"]))
    array = np.frombuffer(buffer, data["dtype"]).reshape(data["shape"])
    if data["kind"] in ("torch", "jax"):
        return Tensor(array)
    return array[()] if data["kind"] == "scalar" else array


_ENCODER = plain.Encoder(_encode_special, "send")
