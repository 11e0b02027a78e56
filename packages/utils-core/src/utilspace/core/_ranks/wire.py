"""Plain values and arrays as bytes, for one rank to send to another. It is never pickle."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.extra_dtypes import as_numbers, bits_dtype, ml_dtype
from .._frameworks.conversion import as_numpy, dtype_name, is_prng_key
from .._frameworks.lookup import array_kind
from .._metrics.replicas import mesh_of
from .._trees import plain
from .._trees.aliases import KeyPath, Tree
from .._trees.live import is_live
from .._trees.walk import format_path

_RAW_KINDS = "SUmM"  # strings and times, whose bytes mean the same in another process


@dataclass(frozen=True)
class Received:
    """What arrives in place of a torch tensor or a JAX array.

    Attributes:
        array: The values. bfloat16 and other dtypes that NumPy lacks are widened.
        extra_dtype: The name of such a dtype.
        is_on_cpu: Whether it was a torch tensor on the CPU.
        mesh: Equal for the ranks that sent copies of one replicated array; None for any other.
    """

    array: NDArray[Any]
    extra_dtype: str | None
    is_on_cpu: bool
    mesh: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return self.array.shape


class Outgoing:
    """A message as it is written: a line of JSON, and then the bytes of its arrays."""

    def __init__(self) -> None:
        self._arrays = bytearray()

    def encode(self, tree: Tree, path: KeyPath = ()) -> plain.Json:
        """Encode the tree at `path`, or raise an error that says what cannot be sent."""
        return plain.Encoder(self._encode_special, "send").encode(tree, path)

    def to_bytes(self, head: plain.Json) -> bytes:
        """Return the message, given JSON data that holds all that was encoded."""
        return json.dumps(head).encode() + b"\n" + self._arrays

    def _encode_special(self, path: KeyPath, value: Any) -> plain.Json | None:
        if isinstance(value, str):  # NumPy's strings are arrays too
            return None
        if is_live(value):
            raise TypeError(
                f"cannot send {format_path(path)}: expected plain values and arrays, found "
                f"{type(value).__name__}; put its state there, and not the object itself"
            )
        return self._encode_array(path, value) if array_kind(value) else None

    def _encode_array(self, path: KeyPath, value: Any) -> plain.Json:
        array = _values(path, value)
        if array.dtype.kind in "OT":  # such as integers beyond 64 bits, or strings of any length
            items = self.encode(array.ravel().tolist(), path)
            return {"objects": items, "shape": array.shape, "dtype": array.dtype.kind}
        raw = array if array.dtype.kind in _RAW_KINDS else as_numbers(array)
        if raw is None:
            raise TypeError(
                f"cannot send {format_path(path)}: expected numbers or strings, "
                f"found an array of {array.dtype}"
            )
        start, name = len(self._arrays), dtype_name(value)
        self._arrays += raw.tobytes()
        return {
            "array": start,
            "kind": "scalar" if isinstance(value, np.generic) else array_kind(value),
            "shape": raw.shape,
            "dtype": raw.dtype.str,
            "extra_dtype": None if bits_dtype(name) is None else name,
            "is_on_cpu": getattr(value, "is_cpu", False),
            "mesh": mesh_of(value),
        }


class Incoming:
    """A message that has arrived.

    Attributes:
        head: Its JSON data.
    """

    def __init__(self, message: bytes) -> None:
        end = message.index(b"\n")
        self.head: plain.Json = json.loads(message[:end])
        self._arrays = memoryview(message)[end + 1 :]

    def decode(self, data: plain.Json, make: Callable[[Received], object] | None = None) -> Tree:
        """Return what was encoded.

        With `make`, which turns each `Received` into the backend's array, every dtype is as it was
        sent. Without it, the dtypes that NumPy lacks stay widened, which suits sums.
        """

        def decode_array(data: dict[str, plain.Json]) -> object:
            shape, size = data["shape"], math.prod(data["shape"])
            if "objects" in data:
                items = np.fromiter(self.decode(data["objects"], make), object, size)
                return items.astype(data["dtype"]).reshape(shape)
            array = np.frombuffer(self._arrays, data["dtype"], size, data["array"])
            array = array.reshape(shape).copy()
            if data["kind"] in ("torch", "jax") or data["mesh"] is not None:
                tensor = Received(array, data["extra_dtype"], data["is_on_cpu"], data["mesh"])
                return make(tensor) if make else tensor
            if make and data["extra_dtype"]:
                array = array.astype(ml_dtype(data["extra_dtype"]) or array.dtype)
            return array[()] if data["kind"] == "scalar" else array

        return plain.decode(data, decode_array)


def _values(path: KeyPath, value: Any) -> NDArray[Any]:
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ValueError(
            f"cannot send {format_path(path)}: expected no masked values, which would be counted; "
            "replace them with filled(0)"
        )
    if is_prng_key(value):
        raise TypeError(
            f"cannot send {format_path(path)}: expected numbers or strings, found a PRNG key; "
            "send jax.random.key_data(key)"
        )
    try:
        return as_numpy(value)
    except ValueError as error:  # this rank does not have the values
        raise ValueError(f"cannot send {format_path(path)}: {error}") from error
