"""The boxes of an array that this rank holds."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._arrays.conversion import Array, array_kind
from ..._arrays.sharding import is_dtensor, local_tensor
from ..._arrays.sources import Source, make_source
from ..._arrays.specs import ArraySpec
from .backend import RunBackend, Shard
from .group import Group


@dataclass(slots=True)
class Part:
    """A box that this rank holds, and may have to write."""

    key: str
    start: tuple[int, ...]
    holders: Sequence[int]
    """Empty for a box on a sub-mesh, until the ranks compare notes."""
    spec: ArraySpec
    array: Array
    kind: str | None
    _source: Source | None = None

    @property
    def source(self) -> Source:
        """Its values, to be saved."""
        if self._source is None:
            self._source = make_source(self.array, self.key)
        return self._source


class Form(NamedTuple):
    """What a whole array is like."""

    spec: ArraySpec
    is_sharded: bool
    text: str
    """Says the same, for comparing ranks."""


class _Known(NamedTuple):
    """A tensor that was one part, without its data."""

    signature: object
    form: Form
    start: tuple[int, ...]
    holders: Sequence[int]
    spec: ArraySpec


class Splitter:
    """Splits the arrays of one save into parts.

    The loop waits for this, and a model has thousands of tensors. So what the last save found is
    reused where a tensor's signature is unchanged. That is exact: the signature has all that
    `_examine` looks at, and the data always comes from the tensor at hand.
    """

    def __init__(self, backend: RunBackend, group: Group, last: "Splitter | None") -> None:
        self._backend = backend
        self._rank, self._size = group.rank, group.size
        self._known: dict[str, _Known] = {}
        self._known_before: dict[str, _Known] = {}
        if last is not None and (last._rank, last._size) == (self._rank, self._size):
            self._known_before = last._known

    def split(self, key: str, array: Array, is_own: bool) -> tuple[Form, list[Part]]:
        """Return an array's form and parts. Its key tells too whether it is in a `PerRank`."""
        signature, local = _signature(array)
        known = self._known_before.get(key)
        if known is not None and known.signature == signature:
            self._known[key] = known
            return known.form, [Part(key, known.start, known.holders, known.spec, local, "torch")]
        form, parts = self._examine(key, array, is_own)
        part = parts[0]
        if signature is not None and len(parts) == 1 and part.array is local:
            self._known[key] = _Known(signature, form, part.start, part.holders, part.spec)
        return form, parts

    def _examine(self, key: str, array: Array, is_own: bool) -> tuple[Form, list[Part]]:
        try:
            shards = self._backend.shards(array)
        except ValueError as error:
            raise ValueError(f"cannot save {key}: {error}") from None
        if shards is None:
            holders: Sequence[int] = range(self._size)
            if is_own:
                holders = (self._rank,)
            part = _part(key, (), holders, array)
            return _form(part.spec, is_sharded=False), [part]
        if is_own:
            shards = self._as_own(key, array, shards)
        parts = []
        for region, data, ranks in shards:
            parts.append(_part(key, tuple([axis.start for axis in region]), ranks or (), data))
        spec = parts[0].spec
        words = spec.shape[parts[0].array.ndim :]  # the last axis of PRNG keys
        whole = ArraySpec((*array.shape, *words), spec.dtype, spec.extra_dtype)
        return _form(whole, is_sharded=True), parts

    def _as_own(self, key: str, array: Array, shards: list[Shard]) -> list[Shard]:
        if sum(math.prod(shard.data.shape) for shard in shards) != math.prod(array.shape):
            raise ValueError(
                f"cannot save {key}: expected this rank's own values in a PerRank, "
                "found an array that is sharded over ranks"
            )
        return [shard._replace(holders=(self._rank,)) for shard in shards]


def _part(key: str, start: tuple[int, ...], holders: Sequence[int], array: Array) -> Part:
    source = make_source(array, key)
    start += (0,) * (len(source.spec.shape) - len(start))
    return Part(key, start, holders, source.spec, array, array_kind(array), source)


def _form(spec: ArraySpec, is_sharded: bool) -> Form:
    text = f"{spec.extra_dtype or spec.dtype.str} of shape {spec.shape}"
    if not is_sharded:
        text += ", not sharded"
    return Form(spec, is_sharded, text)


def _signature(array: Array) -> tuple[object, Array]:
    """Return all that decides how a tensor is saved, and its local tensor; else two Nones."""
    sharding = None
    if is_dtensor(array):
        placements = array.placements  # in older torch, a strided one equals a plain one
        sharding = array.shape, weakref.ref(array.device_mesh), placements, hash(placements)
        array = local_tensor(array)
    elif array_kind(array) != "torch":
        return None, None
    try:
        has_values = array.untyped_storage().nbytes() > 0 and not array.is_meta
        return (type(array), array.shape, array.dtype, has_values, sharding), array
    except (RuntimeError, ValueError):  # lazy, nested or opaque, for which there are better errors
        return None, None
