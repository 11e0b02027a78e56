"""Loading a tree from any reader: check `like`, read the arrays, restore the live objects."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from .._arrays.casting import cast_like
from .._arrays.conversion import Array, array_kind
from .._arrays.extra_dtypes import StoredArray
from .._arrays.sharding import describe_sharding, is_dtensor, local_parts
from .._arrays.specs import ArraySpec
from .._arrays.tensors import tensor_memory, to_tensor
from .._arrays.traits import in_memory_order
from .._formats.reader import Reader, Region
from .._trees.aliases import KeyPath, Tree
from .._trees.differences import Tolerance, compare_leaves
from .._trees.live import set_state
from .._trees.walk import format_path
from .converters import NUMPY, Converter
from .matching import Matcher, Request, build
from .misfits import misfit_error
from .runs.per_rank import resolve_per_rank
from .stored import select_path, select_subtree, stored_tree
from .torch_objects import leave_meta_device

__all__ = ["NUMPY", "Load", "load_from"]


def load_from(
    reader: Reader,
    converter: Converter,
    *,
    like: Tree = None,
    select: Hashable = None,
    cast: bool = False,
) -> Tree:
    """Load the tree of an open file, as `load_tree` does."""
    load = Load(reader, converter, like=like, select=select, cast=cast)
    load.read()
    return load.finish()


class Load:
    """One load, in steps between which ranks can agree. Making it checks `like`.

    Only `finish` changes `like`, and by then every byte is verified. The weights of live modules
    are not held a second time meanwhile: they are mapped or, failing that, read twice.

    Raises:
        ValueError: If `like` does not fit, or there is nothing to select.
    """

    def __init__(
        self,
        reader: Reader,
        converter: Converter,
        *,
        like: Tree = None,
        select: Hashable = None,
        cast: bool = False,
        is_resume: bool = False,
    ) -> None:
        if cast and like is None:
            raise ValueError("expected `like` to give the dtypes for cast=True, found None")
        stored = select_subtree(stored_tree(reader), select, reader.name)
        matcher = Matcher(converter, cast, is_resume)
        self._recipe = matcher.match(
            resolve_per_rank(stored, like, reader), like, select_path(select)
        )
        if matcher.faults:
            raise misfit_error(reader.name, matcher.faults)
        self._reader = reader
        self._live_objects = matcher.live_objects
        self._tree: Tree = None
        self._states: list[Tree] = []

        # Of requests that are to share one array, the first is read.
        self._groups = _group_by_result(matcher.requests)
        self._conflicts = _conflicts(self._groups)
        disputed = {request for pair in self._conflicts for request in pair}
        self._weights: list[Request] = []
        self._others: list[Request] = []
        for request, *_ in self._groups:
            if request.target is None or request in disputed:
                self._others.append(request)
            else:
                self._weights.append(request)
        self._unread: list[Request] = []
        self._regions = {request: _local_regions(request) for request, *_ in self._groups}

    def read(self) -> None:
        """Verify all that is to be loaded, and build the tree and the states of live objects."""
        for request, value in self._read(self._others):
            request.value = _with_traits(request, value)
        self._map_weights()
        self._unread = [request for request in self._weights if request.value is None]
        self._reader.verify(self._boxes(self._unread))
        for request in self._unread:
            request.value = request.target  # `finish` fills it
        for first, *others in self._groups:
            for request in others:
                request.value = first.value
        self._check_conflicts()
        self._tree = build(self._recipe)
        self._states = [build(recipe) for _, _, recipe in self._live_objects]

    def finish(self) -> Tree:
        """Give each live object its state, and return the tree."""
        self._leave_meta_device()
        try:
            self._read_into_modules()
        except BaseException as error:
            error.add_note("The weights of the torch modules are now partly overwritten.")
            raise
        restored: list[KeyPath] = []
        for (path, live, _), state in zip(self._live_objects, self._states, strict=True):
            try:
                set_state(live, state)
            except BaseException as error:
                error.add_note(self._half_restored(path, restored))
                raise
            restored.append(path)
        return self._tree

    def _read(self, requests: list[Request]) -> Iterator[tuple[Request, Array]]:
        whole, sharded, wanted = [], [], []
        for request in requests:
            regions = self._regions[request]
            if regions is None:
                whole.append(request)
            else:
                sharded.append(request)
                wanted.append((request.handle.key, regions))
        with closing(self._reader.read_regions(wanted)) as boxes:
            for request in sharded:
                pieces = [_cast(request, piece) for piece in next(boxes)]
                yield request, request.converter.from_regions(_spec(request), pieces, request.like)
        with closing(self._reader.read_many([request.handle.key for request in whole])) as arrays:
            for request in whole:
                yield request, _convert(request, next(arrays)[1])

    def _boxes(self, requests: list[Request]) -> Iterator[tuple[str, Region | None]]:
        """Yield the key of each request with each box that this rank reads, or None for all."""
        for request in requests:
            regions = self._regions[request]
            if regions is None:
                yield request.handle.key, None
            else:
                yield from ((request.handle.key, region) for region in regions)

    def _map_weights(self) -> None:
        """Give a verified, mapped tensor to each weight that can have one."""
        # For the others, the mapped pages would count on top of the memory that they need.
        whole = [r for r in self._weights if not (r.like.is_meta or is_dtensor(r.like))]
        mapped = self._reader.map_many(request.handle.key for request in whole)
        for request in whole:
            if request.handle.key in mapped:  # `load_state_dict` copies it to its device
                request.value = to_tensor(mapped[request.handle.key])

    def _read_into_modules(self) -> None:
        memories, shards, others = {}, [], []
        for request in self._unread:
            key, regions = request.handle.key, self._regions[request]
            [local] = local_parts(request.value)
            memory = tensor_memory(local, request.handle.spec)
            if memory is None or key in memories:
                others.append(request)
            elif not is_dtensor(request.value):
                memories[key] = memory
            elif regions is not None and len(regions) == 1:
                shards.append((key, regions[0], memory))
            else:
                others.append(request)
        self._reader.fill_regions(shards)
        with closing(self._reader.read_many(memories, into=memories)) as arrays:
            for _ in arrays:
                pass
        for request, value in self._read(others):
            with sys.modules["torch"].no_grad():
                request.value.copy_(value)

    def _leave_meta_device(self) -> None:
        for request, *_ in self._groups:
            if request.target is not None and request.target.is_meta:
                leave_meta_device(request.target)

    def _check_conflicts(self) -> None:
        faults = []
        for first, second in self._conflicts:
            [a], [b] = local_parts(first.value), local_parts(second.value)
            if compare_leaves(a, b, Tolerance()):
                faults.append(
                    f"{format_path(first.path)} and {format_path(second.path)} differ in the "
                    "file, but are tied in `like`"
                )
        if faults:
            raise misfit_error(self._reader.name, faults)

    def _half_restored(self, path: KeyPath, restored: list[KeyPath]) -> str:
        note = f"{format_path(path)} failed to take its state from {self._reader.name}."
        if restored:
            note += f" Already restored: {', '.join(map(format_path, restored))}."
        if self._unread:
            note += " The weights of the torch modules have been read in."
        return note


def _group_by_result(requests: list[Request]) -> list[list[Request]]:
    """Group the tensors that were tied when saved, and that go to the same place."""
    groups: dict[Hashable, list[Request]] = defaultdict(list)
    for request in requests:
        if request.converter.framework != "torch":
            groups[request].append(request)
        elif request.target is not None:
            groups[request.handle.tie, id(request.target)].append(request)
        else:
            groups[request.handle.tie, _placement(request)].append(request)
    return list(groups.values())


def _placement(request: Request) -> Hashable:
    like, dtype = request.like, None
    if request.cast:
        dtype = getattr(like, "dtype", None)
    if is_dtensor(like):
        return dtype, like.device_mesh, describe_sharding(like)
    if array_kind(like) == "torch" and not (like.is_meta or like.is_cpu):
        return dtype, like.device
    return dtype, "cpu"


def _conflicts(groups: list[list[Request]]) -> list[tuple[Request, Request]]:
    """Return the pairs of stored arrays, not known to be tied, that go into one tensor."""
    first_by_target: dict[int, Request] = {}
    pairs = []
    for request, *_ in groups:
        if request.target is not None:
            first = first_by_target.setdefault(id(request.target), request)
            if first is not request:
                pairs.append((first, request))
    return pairs


def _local_regions(request: Request) -> list[Region] | None:
    if request.like is None or request.handle.kind in ("scalar", "blob"):
        return None
    spec = _spec(request)
    try:
        return request.converter.local_regions(spec, request.like)
    except ValueError as error:
        raise ValueError(f"cannot load into {format_path(request.path)}: {error}") from None


def _spec(request: Request) -> ArraySpec:
    """Return the spec that the array has after its cast, if any."""
    spec = request.handle.spec
    if not request.cast:
        return spec
    sample = _cast(request, StoredArray(np.empty(0, spec.dtype), spec.extra_dtype))
    return ArraySpec(spec.shape, sample.data.dtype, sample.dtype)


def _cast(request: Request, stored: StoredArray) -> StoredArray:
    if not request.cast:
        return stored
    try:
        return cast_like(stored, request.like)
    except ValueError as error:
        raise ValueError(f"cannot cast {format_path(request.path)}: {error}") from None


def _with_traits(request: Request, array: Array) -> Array:
    weak, order = request.handle.traits
    if weak and _spec(request) == request.handle.spec:
        array = request.converter.weaken(array)
    if order and request.exact:
        array = in_memory_order(array, order)
    return array


def _convert(request: Request, stored: StoredArray) -> Any:
    if request.handle.kind == "blob":
        return request.handle.plain_value(stored)
    stored = _cast(request, stored)
    if request.handle.kind == "scalar":
        return request.handle.plain_value(stored)
    return request.converter.convert(stored, request.like)
