"""NumPy's arrays, syna's tensors, and whatever else `numpy.asarray` takes."""

import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import StoredArray, bits_dtype, is_ml_dtype, ml_dtype
from ..._arrays.memory import Arena
from ..._arrays.sources import HostArray, Source
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import ORDINARY, Traits, order_of
from ..lookup import array_kind
from ..protocol import (
    Array,
    ArrayInfo,
    Composite,
    Extent,
    Framework,
    Generator,
    HostValues,
    Location,
    Shard,
    Stager,
)
from ..restorer import Restorer
from . import generators


class _NumPy(Framework):
    name = "numpy"

    def to_numpy(self, array: Array, *, briefly: bool = False) -> NDArray[Any]:
        return np.asarray(array.data if array_kind(array) == "syna" else array)

    def locate(self, array: Array) -> Location | None:
        return Location("cpu") if array_kind(array) == "numpy" else None

    def tie(self, array: Array) -> Hashable | None:
        if isinstance(array, np.ndarray) and array.size:
            return array.ctypes.data, array.shape, array.strides, array.dtype
        return None

    def describe(self, array: Array) -> ArrayInfo:
        if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise TypeError(
                "the mask of a masked array would be lost; save its data and mask apart"
            )
        data = self.to_numpy(array)
        if data.dtype.hasobject:
            found = f"an array of {data.dtype}" if array_kind(array) else type(array).__name__
            raise TypeError(
                f"expected numbers or strings, found {found}, which would need pickling"
            )
        traits = ORDINARY
        if not data.flags.c_contiguous:
            order = order_of(data.strides)
            if data.transpose(order).flags.c_contiguous:  # the gaps of a slice are not kept
                traits = Traits(order=order)
        spec = ArraySpec.of_dtype(data.shape, data.dtype)
        return ArrayInfo(spec, traits, [Shard(Box.whole(data.shape), data)])

    def source(self, data: Array, spec: ArraySpec) -> Source:
        return HostArray(spec, self.to_numpy(data))

    def stager(self) -> Stager:
        return _Stager()

    def build(self, pieces: Sequence[StoredArray], traits: Traits, like: Array) -> Array:
        return in_order(pieces[0].to_numpy(), traits.order)

    def extent(self, array: Array) -> Extent | None:
        data = array.data if array_kind(array) == "syna" else array
        if not isinstance(data, np.ndarray) or not data.flags.writeable:
            return None
        return Extent("cpu", data.ctypes.data, data.shape, data.strides, data.itemsize)

    def memory(self, target: Array, spec: ArraySpec) -> NDArray[Any] | None:
        data = self.to_numpy(target)
        fits = data.flags.c_contiguous and ArraySpec.of_dtype(data.shape, data.dtype) == spec
        return data if fits else None

    def fill(self, target: Array, pieces: Sequence[StoredArray]) -> None:
        self.to_numpy(target)[...] = pieces[0].to_numpy()

    def can_adopt(self, target: Array, stored: ArraySpec | Composite, traits: Traits) -> bool:
        return array_kind(target) == "syna" and self.describe(target).spec != stored

    def adopt(self, target: Array, new: Array) -> None:
        target.data = new

    def restorer(self, node: object) -> Restorer | None:
        return generators.restorer_of(node)

    def name_of(self, value: object) -> tuple[str, str] | None:
        if not _is_dtype(value):
            return None
        dtype = np.dtype(value)  # type: ignore[call-overload]
        has_name = is_ml_dtype(dtype) or self.named("dtype", str(dtype)) is not None
        return ("dtype", str(dtype)) if has_name else None

    def named(self, noun: str, name: str) -> object:
        if bits_dtype(name) is not None:
            kind = ml_dtype(name)
            return None if kind is None else np.dtype(kind)
        try:
            return np.dtype(name)
        except (TypeError, ValueError, SyntaxError):
            return None

    def generators(
        self, arrays: Sequence[Array] = (), wanted: Collection[str] = ()
    ) -> Mapping[str, Generator]:
        return generators.GLOBAL


ADAPTER = _NumPy()


def in_order(array: NDArray[Any], order: tuple[int, ...]) -> NDArray[Any]:
    """Return an array whose axes lie in memory in that order, if it gives one."""
    if not order or len(order) != array.ndim:
        return array
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


class _Stager(Stager):
    def __init__(self) -> None:
        self._arena = Arena()

    def copy_out(self, arrays: Sequence[Array], specs: Sequence[ArraySpec]) -> HostValues:
        copies = self._arena.lay_out(specs)
        for copy, source in zip(copies, map(HostArray, specs, arrays), strict=True):
            source.copy_into(copy)
        return lambda: copies

    def stream(self, arrays: Sequence[Array], specs: Sequence[ArraySpec]) -> HostValues:
        return lambda: [source.view() for source in map(HostArray, specs, arrays)]


def _is_dtype(value: object) -> bool:
    if not isinstance(value, type):
        return isinstance(value, np.dtype)
    if issubclass(value, np.generic):
        return value.__module__.startswith("ml_dtypes") or value in np.sctypeDict.values()
    return isinstance(getattr(value, "dtype", None), np.dtype)  # `jnp.float32`
