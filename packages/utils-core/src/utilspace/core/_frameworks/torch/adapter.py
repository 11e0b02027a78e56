"""torch behind the protocol of adapters."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import StoredArray
from ..._arrays.sources import Source
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import ORDINARY, Traits
from ..numpy.adapter import in_order
from ..protocol import (
    Array,
    ArrayInfo,
    Composite,
    Framework,
    Location,
    Restorer,
    Shard,
    Stager,
    State,
)
from . import dtensors, generators, sparse, tensors
from .dtensors import is_dtensor, layout_of, local_tensor
from .modules import ModuleRestorer
from .optimizers import optimizer_restorer
from .owners import OwnerRestorer
from .staging import TensorStager


class _Torch(Framework):
    name = "torch"

    def to_numpy(self, array: Tensor, *, briefly: bool = False) -> NDArray[Any]:
        return tensors.to_numpy(dtensors.whole(array), briefly)

    def locate(self, array: Array) -> Location | None:
        if not isinstance(array, Tensor) or tensors.is_lazy(array):
            return None
        sharding = dtensors.describe_sharding(array) if is_dtensor(array) else None
        return Location(str(array.device), sharding)

    def tie(self, array: Array) -> Hashable | None:
        local = local_tensor(array)
        if not tensors.is_plain(local) or not array.numel():
            return None
        sharding = (array.device_mesh, array.placements) if is_dtensor(array) else None
        return tensors.view_key(local), array.shape, sharding

    def whole(self, array: Tensor) -> Tensor:
        return dtensors.whole(array)

    def local_parts(self, array: Tensor) -> list[Tensor]:
        return [local_tensor(array)]

    def describe(self, array: Tensor) -> ArrayInfo:
        local = local_tensor(array)
        tensors.check_has_values(local)
        spec = tensors.spec_of(array.shape, array.dtype)
        if not is_dtensor(array):
            return ArrayInfo(spec, tensors.traits_of(local), [Shard(Box.whole(spec.shape), local)])
        layout = layout_of(array)
        parts = [local] if len(layout.boxes) == 1 else [local[at.region] for at in layout.places]
        pairs = zip(layout.boxes, parts, strict=True)
        shards = [Shard(box, part, layout.holders) for box, part in pairs]
        return ArrayInfo(spec, ORDINARY, shards, id(layout))

    def source(self, data: Tensor, spec: ArraySpec) -> Source:
        return tensors.TensorSource(data, spec)

    def stager(self) -> Stager:
        return TensorStager()

    def split(self, array: Tensor) -> Composite | None:
        return None if array.layout is torch.strided else sparse.split(array)

    def boxes(self, spec: ArraySpec, like: Array) -> list[Box] | None:
        if not is_dtensor(like):
            return None
        nothing = (0,) * like.ndim
        return layout_of(like).boxes or [Box(nothing, nothing)]  # even no values have a dtype

    def build(self, pieces: Sequence[StoredArray], traits: Traits, like: Array) -> Array:
        built: list[Any] = [tensors.from_stored(piece) for piece in pieces]
        if is_dtensor(like):
            return dtensors.from_boxes(built, like)
        if not isinstance(built[0], Tensor):
            return in_order(built[0], traits.order)
        device = like.device if isinstance(like, Tensor) and not like.is_meta else "cpu"
        return tensors.in_order(built[0].to(device), traits.order)

    def join(self, parts: Mapping[str, Any], like: Array, cast: bool) -> Tensor:
        return sparse.join(parts, like, cast)

    def placement(self, like: Array) -> Hashable:
        if is_dtensor(like):
            return like.device_mesh, dtensors.describe_sharding(like)
        is_on_device = isinstance(like, Tensor) and not (like.is_meta or like.is_cpu)
        return like.device if is_on_device else "cpu"

    def memory(self, target: Tensor, spec: ArraySpec) -> NDArray[Any] | None:
        if target.is_meta:
            tensors.leave_meta_device(target)
        local = local_tensor(target)
        fits = tensors.is_plain(local) and tensors.spec_of(local.shape, local.dtype) == spec
        return tensors.host_view(local, spec) if fits and local.is_contiguous() else None

    def fill(self, target: Tensor, pieces: Sequence[StoredArray]) -> None:
        if target.is_meta:
            tensors.leave_meta_device(target)
        local = local_tensor(target)
        places = layout_of(target).places if is_dtensor(target) else [Box.whole(local.shape)]
        with torch.no_grad():
            for place, piece in zip(places, pieces, strict=False):
                local[place.region].copy_(torch.as_tensor(tensors.from_stored(piece), device="cpu"))

    def to_bits(self, values: NDArray[Any], dtype: str) -> NDArray[Any]:
        # ml_dtypes may be missing.
        rounded = torch.as_tensor(tensors.from_stored(StoredArray(values)), device="cpu")
        rounded = rounded.to(tensors.dtype_named(dtype))
        return tensors.borrow_memory(rounded, ArraySpec.named((), dtype).dtype)

    def restorer(self, node: object) -> Restorer | None:
        if isinstance(node, torch.nn.Module):
            return ModuleRestorer(node)
        if isinstance(node, torch.optim.Optimizer):
            return optimizer_restorer(node)
        return generators.GeneratorRestorer(node) if isinstance(node, torch.Generator) else None

    def owner(self, node: object) -> Restorer:
        return OwnerRestorer(node)

    def name_of(self, value: object) -> tuple[str, str] | None:
        if isinstance(value, torch.dtype):
            return "dtype", tensors.dtype_name(value)
        return ("device", str(value)) if isinstance(value, torch.device) else None

    def named(self, noun: str, name: str) -> object:
        if noun == "dtype":
            return tensors.dtype_named(name)
        try:
            return torch.device(name)
        except RuntimeError:
            return None

    def get_random_state(self) -> dict[str, State]:
        return {"torch": generators.get_global_states()}

    def set_random_state(self, states: Mapping[str, State]) -> None:
        if "torch" in states:
            generators.set_global_states(states["torch"])

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)


ADAPTER = _Torch()
