"""Which boxes of a DTensor this rank holds, and a DTensor made from them. Nothing communicates."""

import dataclasses
import itertools
import sys
import weakref
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ..._arrays.boxes import Box, Shape
from ..protocol import ShardedArrayError

DTensor: TypeAlias = Any  # its module takes a second to import, and has moved between releases


class Layout(NamedTuple):
    """This rank's part of the DTensors of one mesh, shape and placements.

    Attributes:
        shape: That of the local tensor.
        boxes: Each box in the global tensor.
        places: Where each lies in the local tensor.
        copy: The first of the ranks whose parts make a whole with this one; None if that is all.
    """

    shape: Shape
    boxes: list[Box]
    places: list[Box]
    copy: int | None


# By mesh, then by shape and placements. A mesh that stayed here would keep its groups alive.
_layouts: weakref.WeakKeyDictionary[Any, dict[object, Layout]] = weakref.WeakKeyDictionary()


def is_dtensor(x: object) -> bool:
    """Tell whether something is a DTensor."""
    return isinstance(x, getattr(_module(), "DTensor", ()))


def local_tensor(tensor: Tensor) -> Tensor:
    """Return a DTensor's local tensor itself, outside autograd; any other tensor as it is."""
    # A private attribute, but a save asks for thousands while the training loop waits.
    local: Tensor = getattr(tensor, "_local_tensor", tensor)
    if hasattr(local, "wait"):  # the result of a collective that may still be running
        local = local.wait()
    return local


def whole(tensor: Tensor) -> Tensor:
    """Return the local tensor if it has every value, or else raise `ShardedArrayError`."""
    if is_dtensor(tensor) and not _is_whole(tensor):
        sharding = describe_sharding(tensor)
        raise ShardedArrayError.about("DTensor", sharding, "x.full_tensor()", "x.to_local()")
    return local_tensor(tensor)


def describe_sharding(tensor: DTensor) -> str:
    """Say how a DTensor is spread."""
    placements = ", ".join(map(repr, tensor.placements))
    return f"{placements} on {'x'.join(map(str, tensor.device_mesh.shape))}"


def layout_of(tensor: DTensor) -> Layout:
    """Return this rank's part of a DTensor.

    Raises:
        ValueError: If it is a partial sum, or its local tensor does not follow its placements.
    """
    mesh, placements = tensor.device_mesh, tuple(tensor.placements)
    known = _layouts.get(mesh) or _layouts.setdefault(mesh, {})
    key = tensor.shape, placements
    layout = known.get(key)
    if layout is None:
        layout = known[key] = _find_layout(tuple(tensor.shape), mesh, placements)
    found = local_tensor(tensor).shape
    if found != layout.shape and (layout.boxes or (layout.shape and found.numel())):
        raise ValueError(
            f"expected a local shard of shape {layout.shape} from the placements {placements}, "
            f"found {tuple(found)}"
        )
    return layout


def joined(tensors: list[Tensor], like: DTensor) -> Tensor:
    """Return the local tensor that this rank's boxes make, for the placements of `like`."""
    places = layout_of(like).places
    if len(places) == 1:
        return tensors[0]
    local = torch.empty(local_tensor(like).shape, dtype=tensors[0].dtype, device="cpu")
    for place, tensor in zip(places, tensors, strict=False):
        local[place.region] = tensor
    return local


def with_local(local: Tensor, like: DTensor) -> DTensor:
    """Return a DTensor with the shape and placements of `like`, and its values where they are."""
    # `from_local` would move an offloaded shard, and takes as long as reading half a megabyte.
    spec = like._spec
    if local.dtype != like.dtype or not like.is_contiguous():
        stride = torch.empty(like.shape, device="meta").stride()
        meta = spec.tensor_meta._replace(dtype=local.dtype, stride=stride)
        spec = dataclasses.replace(spec, tensor_meta=meta)
    return _module().DTensor(local, spec, requires_grad=False)


def _module() -> Any:
    """Return the module that has DTensor, if the program has imported it."""
    public = sys.modules.get("torch.distributed.tensor")
    return public if hasattr(public, "DTensor") else sys.modules.get("torch.distributed._tensor")


def _is_whole(tensor: DTensor) -> bool:
    mesh = tensor.device_mesh
    if mesh.get_coordinate() is None:
        return False
    return all(p.is_replicate() or mesh.size(axis) == 1 for axis, p in enumerate(tensor.placements))


def _find_layout(shape: Shape, mesh: Any, placements: tuple[Any, ...]) -> Layout:
    for placement in placements:
        if placement.is_partial():
            raise ValueError(
                f"expected a sharded or replicated DTensor, found {placements}; "
                "redistribute it first"
            )
    if mesh.get_coordinate() is None:  # this rank is not in the mesh
        return Layout((), [], [], None)

    runs = [_local_runs(shape, dim, mesh, placements) for dim in range(len(shape))]
    local_shape = tuple(sum(run.stop - run.start for run in row) for row in runs)
    boxes = [Box.of(region, shape) for region in itertools.product(*runs)]
    places = [Box.of(region, local_shape) for region in itertools.product(*map(_end_to_end, runs))]
    return Layout(local_shape, boxes, places, _copy(mesh, placements))


def _copy(mesh: Any, placements: tuple[Any, ...]) -> int | None:
    pairs = zip(mesh.get_coordinate(), placements, strict=True)
    ranks = mesh.mesh[tuple(at if p.is_replicate() else slice(None) for at, p in pairs)]
    return None if ranks.numel() == torch.distributed.get_world_size() else int(ranks.min())


def _local_runs(shape: Shape, dim: int, mesh: Any, placements: tuple[Any, ...]) -> list[slice]:
    """Return the runs of consecutive indices that this rank holds along one dimension."""
    module = _module()
    start, stop = 0, shape[dim]
    for axis, placement in enumerate(placements):
        if not _splits(placement, dim, len(shape)):
            continue
        if type(placement) is not module.Shard:
            return _strided_runs(shape, dim, mesh, placements)
        chunk = -(-(stop - start) // mesh.size(axis))  # as `torch.chunk` cuts
        start = min(start + chunk * mesh.get_coordinate()[axis], stop)
        stop = min(start + chunk, stop)
    return [slice(start, stop)] if start < stop else []


def _strided_runs(shape: Shape, dim: int, mesh: Any, placements: tuple[Any, ...]) -> list[slice]:
    """Let torch shard the indices themselves. FSDP over tensor parallelism needs this."""
    module = _module()
    along_dim = list(placements)
    for axis, placement in enumerate(placements):
        if not _splits(placement, dim, len(shape)):
            along_dim[axis] = module.Replicate()
    thin = [1] * len(shape)
    thin[dim] = shape[dim]
    indices = torch.arange(shape[dim], device="cpu").reshape(thin)
    try:
        sharded = module.distribute_tensor(indices, mesh, along_dim, src_data_rank=None)
    except TypeError as error:
        raise ValueError(f"the placements {placements} need torch 2.7 or later") from error
    runs: list[slice] = []
    for index in local_tensor(sharded).flatten().tolist():
        if runs and runs[-1].stop == index:
            runs[-1] = slice(runs[-1].start, index + 1)
        else:
            runs.append(slice(index, index + 1))
    return runs


def _splits(placement: Any, dim: int, ndim: int) -> bool:
    return not placement.is_replicate() and placement.dim % ndim == dim


def _end_to_end(runs: list[slice]) -> list[slice]:
    edges = itertools.accumulate((run.stop - run.start for run in runs), initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]
