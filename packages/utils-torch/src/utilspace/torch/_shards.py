"""Which boxes of a DTensor this rank holds, and a DTensor made from boxes. Nothing communicates."""

import itertools
import sys
import weakref
from typing import Any, NamedTuple

import torch

from utilspace.core.backend import local_tensor

DTensor = Any  # its module takes a second to import, and has moved between releases
Region = tuple[slice, ...]


class Layout(NamedTuple):
    """This rank's part of a DTensor."""

    shape: tuple[int, ...]
    regions: list[tuple[Region, Region]]
    """Each box in the global tensor, and where it lies in the local one."""
    holders: tuple[int, ...] | None
    """The ranks that have the same part, in order; None if the mesh is not that of all ranks."""


# By mesh, shape and placements. A mesh that stayed here would keep its process groups alive.
_layouts: weakref.WeakKeyDictionary[Any, dict[object, Layout]] = weakref.WeakKeyDictionary()


def is_dtensor(x: object) -> bool:
    """Tell whether something is a DTensor."""
    module = _dtensor_module()
    return module is not None and isinstance(x, module.DTensor)


def layout_of(tensor: DTensor, local: torch.Tensor) -> Layout:
    """Return this rank's part of a DTensor, given its local tensor.

    Raises:
        ValueError: If it is a partial sum, or its local tensor does not follow its placements.
    """
    mesh, placements = tensor.device_mesh, tuple(tensor.placements)
    known = _layouts.setdefault(mesh, {})
    key = (tensor.shape, placements)
    layout = known.get(key)
    if layout is None:
        layout = known[key] = _find_layout(tuple(tensor.shape), mesh, placements)
    found = local.shape
    if found != layout.shape and (layout.regions or (layout.shape and found.numel())):
        raise ValueError(
            f"expected a local shard of shape {layout.shape} from the placements {placements}, "
            f"found {tuple(found)}"
        )
    return layout


def local_regions(tensor: DTensor) -> list[tuple[Region, Region]]:
    """Return each box that this rank holds, and where it lies in the local tensor."""
    return layout_of(tensor, local_tensor(tensor)).regions


def from_local(local: torch.Tensor, like: DTensor) -> DTensor:
    """Return a DTensor with the shape and placements of `like`."""
    kind = _dtensor_module().DTensor
    # `_spec` is private, but working it out again takes as long as reading half a megabyte.
    is_alike = local.dtype == like.dtype and like.is_contiguous() and not like.is_meta
    if is_alike and local.numel() and hasattr(like, "_spec"):
        return kind(local.to(like.device), like._spec, requires_grad=False)
    return kind.from_local(
        local,
        like.device_mesh,
        like.placements,
        run_check=False,
        shape=like.shape,
        stride=torch.empty(like.shape, device="meta").stride(),
    )


def _dtensor_module() -> Any:
    """Return the module that has DTensor, if the program has imported it."""
    for name in "torch.distributed.tensor", "torch.distributed._tensor":  # the latter in torch 2.4
        module = sys.modules.get(name)
        if hasattr(module, "DTensor"):
            return module
    return None


def _find_layout(shape: tuple[int, ...], mesh: Any, placements: tuple[Any, ...]) -> Layout:
    for placement in placements:
        if placement.is_partial():
            raise ValueError(
                f"expected a sharded or replicated DTensor, found {placements}; "
                "redistribute it first"
            )
    if mesh.get_coordinate() is None:  # this rank is not in the mesh
        return Layout((), [], None)

    runs = [_local_runs(shape, dim, mesh, placements) for dim in range(len(shape))]
    places = [_end_to_end(row) for row in runs]
    regions = list(zip(itertools.product(*runs), itertools.product(*places), strict=True))
    local_shape = tuple(sum(run.stop - run.start for run in row) for row in runs)
    return Layout(local_shape, regions, _holders(mesh, placements))


def _holders(mesh: Any, placements: tuple[Any, ...]) -> tuple[int, ...] | None:
    if mesh.size() < torch.distributed.get_world_size():
        return None
    replicas: list[int | slice] = list(mesh.get_coordinate())
    for axis, placement in enumerate(placements):
        if placement.is_replicate():
            replicas[axis] = slice(None)
    return tuple(sorted(mesh.mesh[tuple(replicas)].flatten().tolist()))


def _local_runs(
    shape: tuple[int, ...], dim: int, mesh: Any, placements: tuple[Any, ...]
) -> list[slice]:
    """Return the runs of consecutive indices that this rank holds along one dimension."""
    module = _dtensor_module()
    start, stop = 0, shape[dim]
    for axis, placement in enumerate(placements):
        if not _splits(placement, dim, len(shape)):
            continue
        if type(placement) is not module.Shard:
            return _strided_runs(shape, dim, mesh, placements)
        chunk = -(-(stop - start) // mesh.size(axis))  # as `torch.chunk` cuts
        start = min(start + chunk * mesh.get_coordinate()[axis], stop)
        stop = min(start + chunk, stop)
    if start == stop:
        return []
    return [slice(start, stop)]


def _strided_runs(
    shape: tuple[int, ...], dim: int, mesh: Any, placements: tuple[Any, ...]
) -> list[slice]:
    """Let torch shard the indices themselves. FSDP over tensor parallelism needs this."""
    module = _dtensor_module()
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
