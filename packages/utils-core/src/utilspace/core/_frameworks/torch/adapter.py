"""torch behind the protocol of adapters."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import StoredArray
from ..._arrays.sources import Source
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import Traits
from ..numpy.adapter import in_order
from ..protocol import (
    Array,
    ArrayInfo,
    Composite,
    Extent,
    Framework,
    Generator,
    Location,
    Shard,
    Stager,
)
from ..restorer import Restorer
from . import devices, dtensors, generators, sparse, subclasses, tensors
from .dtensors import is_dtensor, layout_of, local_tensor
from .modules import ModuleRestorer
from .owners import OwnerRestorer, optimizer_restorer
from .staging import TensorStager
from .subclasses import plain_local


class _Torch(Framework):
    name = "torch"

    def to_numpy(self, array: Tensor, *, briefly: bool = False) -> NDArray[Any]:
        return tensors.to_numpy(self.whole(array), briefly)

    def locate(self, array: Array) -> Location | None:
        if not isinstance(array, Tensor) or tensors.is_lazy(array):
            return None
        sharding = dtensors.describe_sharding(array) if is_dtensor(array) else None
        return Location(str(array.device), sharding)

    def tie(self, array: Array) -> Hashable | None:
        local = local_tensor(array)
        if not tensors.is_plain(local) and not tensors.is_plain(
            local := subclasses.first_part(local)
        ):
            return None
        if not array.numel():
            return None
        sharding = (array.device_mesh, array.placements) if is_dtensor(array) else None
        return tensors.view_key(local), array.shape, sharding

    def whole(self, array: Tensor) -> Tensor:
        return plain_local(dtensors.whole(array))

    def local_parts(self, array: Tensor) -> list[Tensor]:
        return [local_tensor(array)]

    def describe(self, array: Tensor) -> ArrayInfo:
        local = plain_local(array)
        tensors.check_has_values(local)
        spec, traits = tensors.spec_of(array.shape, array.dtype), tensors.traits_of(local)
        if not is_dtensor(array):
            return ArrayInfo(spec, traits, [Shard(Box.whole(spec.shape), local)])
        layout = layout_of(array)
        parts = [local] if len(layout.boxes) == 1 else [local[at.region] for at in layout.places]
        pairs = zip(layout.boxes, parts, strict=True)
        shards = [Shard(box, part, layout.copy) for box, part in pairs]
        traits = traits._replace(order=()) if traits.order else traits
        return ArrayInfo(spec, traits, shards, id(layout))

    def source(self, data: Tensor, spec: ArraySpec) -> Source:
        return tensors.TensorSource(data, spec)

    def checksums(self, shards: Sequence[Tensor], specs: Sequence[ArraySpec]) -> list[int]:
        far = iter(devices.checksums([shard for shard in shards if not shard.is_cpu]))
        pairs = zip(shards, specs, strict=True)
        return [self.source(x, spec).checksum() if x.is_cpu else next(far) for x, spec in pairs]

    def stager(self) -> Stager:
        return TensorStager()

    def split(self, array: Tensor) -> Composite | None:
        if tensors.is_wrapper(local_tensor(array)):
            return subclasses.split(array)
        return None if array.layout is torch.strided else sparse.split(array)

    def boxes(self, spec: ArraySpec, like: Array) -> list[Box] | None:
        if not is_dtensor(like):
            return None
        nothing = (0,) * like.ndim
        return layout_of(like).boxes or [Box(nothing, nothing)]  # even no values have a dtype

    def build(self, pieces: Sequence[StoredArray], traits: Traits, like: Array) -> Array:
        built: list[Any] = [tensors.from_stored(piece) for piece in pieces]
        if not isinstance(built[0], Tensor):
            return in_order(built[0], traits.order)
        device = _device_for(like)
        if not isinstance(like, Tensor):
            return tensors.in_order(built[0].to(device), traits.order)
        if not is_dtensor(like):
            return subclasses.rewrapped(tensors.in_order(built[0].to(device), traits.order), like)
        local = subclasses.rewrapped(dtensors.joined(built, like).to(device), local_tensor(like))
        return dtensors.with_local(local, like)

    def accelerator(self, arrays: Iterable[Array]) -> torch.device | None:
        return devices.own_accelerator(arrays)

    def join(self, parts: Composite, like: Array, cast: bool) -> Tensor:
        if parts.is_sparse:
            return sparse.join(parts, like, cast)
        return subclasses.join(parts, like)

    def placement(self, like: Array) -> Hashable:
        sharding = (like.device_mesh, like.placements) if is_dtensor(like) else None
        return (
            _device_for(like),
            sharding,
            isinstance(like, Tensor) and plain_local(like) is not like,
        )

    def extent(self, array: Tensor) -> Extent | None:
        local = plain_local(array)
        if not tensors.is_plain(local) or array.grad_fn is not None or local.is_meta:
            return None
        if not local.untyped_storage().nbytes() and local.numel():
            return None
        strides = tuple(stride * local.itemsize for stride in local.stride())
        return Extent(str(local.device), local.data_ptr(), local.shape, strides, local.itemsize)

    def memory(self, target: Tensor, spec: ArraySpec) -> NDArray[Any] | None:
        if target.is_meta:
            tensors.leave_meta_device(target)
        local = plain_local(target)
        fits = tensors.is_plain(local) and tensors.spec_of(local.shape, local.dtype) == spec
        return tensors.host_view(local, spec) if fits and local.is_contiguous() else None

    def fill(self, target: Tensor, pieces: Sequence[StoredArray]) -> None:
        if target.is_meta:
            tensors.leave_meta_device(target)
        local = plain_local(target)
        places = layout_of(target).places if is_dtensor(target) else [Box.whole(local.shape)]
        with torch.inference_mode(local.is_inference()), torch.no_grad():
            for place, piece in zip(places, pieces, strict=False):
                part, values = local[place.region], tensors.from_stored(piece)
                if piece.dtype == tensors.dtype_name(part.dtype) and part.itemsize == 1:
                    part, values = (
                        part.view(torch.uint8),
                        piece.data,
                    )  # torch copies no packed floats
                part.copy_(torch.as_tensor(values, device="cpu"))

    def fingerprint(self, target: Tensor) -> Hashable:
        local = plain_local(target).detach()
        words = {1: torch.uint8, 2: torch.int16, 4: torch.int32}.get(local.itemsize, torch.int64)
        bits = local.resolve_conj().resolve_neg().unsqueeze(-1).view(words)
        return (bits.min().item(), bits.max().item()) if bits.numel() else None

    def can_adopt(self, target: Tensor, stored: ArraySpec | Composite, traits: Traits) -> bool:
        if isinstance(stored, Composite):
            if not stored.is_sparse:
                subclasses.check_fits(stored, target)
            return not target.is_meta and (not stored.is_sparse or target.is_sparse)
        if type(target) is not Tensor or not tensors.is_plain(target) or target.requires_grad:
            return False
        own = tensors.spec_of(target.shape, target.dtype), tensors.traits_of(target).order
        is_known = tensors.dtype_named(stored.dtype_name) is not None and stored.dtype.isnative
        return is_known and not target.is_inference() and own != (stored, traits.order)

    def adopt(self, target: Tensor, new: Tensor | Composite) -> None:
        if isinstance(new, Composite):
            subclasses.refill(target, new)
        else:
            target.data = new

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

    def generators(
        self, arrays: Sequence[Array] = (), wanted: Collection[str] = ()
    ) -> Mapping[str, Generator]:
        return generators.global_generators(arrays, wanted)


ADAPTER = _Torch()


def _device_for(like: object) -> torch.device:
    """Return where an array goes that is placed by a tensor or a device."""
    device = local_tensor(like).device if isinstance(like, Tensor) else like
    is_real = isinstance(device, torch.device) and device.type != "meta"
    if is_dtensor(like) and not is_real:
        return torch.device(like.device_mesh.device_type)  # type: ignore[attr-defined]
    return device if isinstance(device, torch.device) and is_real else torch.device("cpu")
