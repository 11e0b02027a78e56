"""Two torch devices, "sim:0" and "sim:1", that hold real values and behave as GPUs do.

Their tensors are not on the CPU, refuse `numpy()` and do not mix with those of another device.
Each device has its own generator. A non-blocking copy into pinned memory leaves garbage there
until the host waits, and any other copy to the host is a wait. `meter` counts what it all costs.
Collectives work in a group of "cpu:gloo,sim:gloo". There are no streams, and no storage resizes.

It is torch's Python backend for PrivateUse1, which is experimental, so it needs the CPU wheel that
noxfile.py pins. The memory is the CPU's under another label, and each operator runs as its CPU
kernel. Importing this makes "sim" the accelerator for good, so give it a process of its own.
"""

import contextlib
import ctypes
import gc
import warnings
import weakref
from dataclasses import dataclass
from functools import partial

import torch
import torch.utils._device
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

COUNT = 2
aten = torch.ops.aten


@dataclass
class Meter:
    """Bytes in use on the devices, their peak, and what has happened since `reset`."""

    live: int = 0
    peak: int = 0
    waits: int = 0
    bytes_to_host: int = 0
    bytes_pinned: int = 0

    def reset(self):
        """Start a measurement."""
        gc.collect()
        self.peak, self.waits, self.bytes_to_host, self.bytes_pinned = self.live, 0, 0, 0

    def add(self, size):
        """Count memory that is allocated, or freed."""
        self.live += size
        self.peak = max(self.peak, self.live)


class Generator:
    """Its state is a seed and an offset, as on CUDA, which DTensor relies on."""

    def __init__(self):
        self.manual_seed(0)

    def manual_seed(self, seed):
        """Start a stream."""
        self.state = torch.tensor([seed % 2**63, 0], device="cpu")

    @contextlib.contextmanager
    def lent_to_the_cpu(self):
        """Let a CPU kernel draw the next numbers of this stream."""
        with torch.random.fork_rng(devices=[], device_type="sim"):
            torch.default_generator.manual_seed(hash(tuple(self.state.tolist())) % 2**32)
            yield
        self.state = self.state + torch.tensor([0, 4], device="cpu")


class Module:
    """`torch.sim`, which has the functions of `torch.cuda`."""

    def __init__(self):
        self.default_generators = [Generator() for _ in range(COUNT)]
        self.queued = [[] for _ in range(COUNT)]
        self.index, self.may_wait = 0, True

    def is_available(self):
        return True

    is_initialized = is_available

    def _is_in_bad_fork(self):
        return False

    def device_count(self):
        return COUNT

    def current_device(self):
        return self.index

    def set_device(self, device):
        self.index = _index(device)

    def set_sync_debug_mode(self, mode):
        self.may_wait = mode != "error"

    def synchronize(self, device=None):
        if not self.may_wait:
            raise RuntimeError("called a synchronizing operation")
        meter.waits += 1
        queued = self.queued[_index(device)]
        with torch.inference_mode():
            while queued:
                torch.Tensor.copy_(*queued.pop(0))

    def manual_seed_all(self, seed):
        for generator in self.default_generators:
            generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return self.default_generators[_index(device)].state.clone().view(torch.uint8)

    def set_rng_state(self, state, device=None):
        self.default_generators[_index(device)].state = state.clone().view(torch.int64)


def _index(device):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return module.index if index is None else index


def _empty(*size, pin_memory=False, **options):
    """Stand in for `torch.empty`, since a Python backend has no allocator of pinned memory."""
    tensor = _torch_empty(*size, **options)
    if pin_memory:
        _pinned.add(tensor.untyped_storage())
        meter.bytes_pinned += tensor.nbytes
    return tensor


def _to_device(tensor, index):
    """Relabel a new CPU tensor through DLPack, where device type 12 is PrivateUse1."""
    storage = tensor.untyped_storage()
    meter.add(storage.nbytes())
    weakref.finalize(storage, meter.add, -storage.nbytes())
    memory = _torch_empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    capsule = torch.utils.dlpack.to_dlpack(memory)
    (ctypes.c_int32 * 2).from_address(_address(capsule, b"dltensor") + 8)[:] = 12, index
    flat = torch._C._from_dlpack(capsule).view(tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).data


def _alias_on_host(storage):
    place = storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    return torch._C._construct_storage_from_data_pointer(*place)


def _on_host(tensor):
    if tensor.is_cpu:
        return tensor
    alias = _alias_on_host(tensor.untyped_storage())
    host = _torch_empty(0, dtype=tensor.dtype, device="cpu")
    host.set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())
    host = host.conj() if tensor.is_conj() else host
    return torch._neg_view(host) if tensor.is_neg() else host


def _copy(target, source, non_blocking=False):
    if not target.is_cpu:
        _on_host(target).copy_(_on_host(source))
        return target
    meter.bytes_to_host += target.nbytes
    if non_blocking and target.untyped_storage() in _pinned:
        module.queued[source.device.index].append((target, _on_host(source).clone()))
        return target.fill_(111)
    module.synchronize(source.device)
    return target.copy_(_on_host(source))


def _resize(tensor, size, memory_format=None):
    if list(tensor.shape) != list(size):
        tensor.data = tensor.new_empty(size)
    return tensor


def _clone_storage(storage, clone=torch.UntypedStorage.clone):
    """Serve `deepcopy`, since a Python backend has no allocator of its own either."""
    if storage.device.type != "sim":
        return clone(storage)
    memory = _torch_empty(0, dtype=torch.uint8, device="cpu").set_(_alias_on_host(storage))
    return _to_device(memory.clone(), storage.device.index).untyped_storage()


def _any_operator(op, *args, **kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    # As on CUDA, numbers and indices may be on the CPU.
    devices = {x.device for x in tensors if not x.is_cpu or (x.ndim and "index" not in op.name())}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    index = _index(kwargs.get("device") or next(iter(devices), None))
    if op is aten._local_scalar_dense.default:
        module.synchronize(index)
    if op is aten.arange.start_out:  # it resizes its result
        kwargs["out"].data = _to_device(torch.arange(*args, dtype=kwargs["out"].dtype), index)
        return kwargs["out"]
    hosts = {id(x): _on_host(x) for x in tensors}
    given = {id(hosts[id(x)]): x for x in tensors}
    args, kwargs = tree_map_only(torch.Tensor, lambda x: hosts[id(x)], (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    with (
        module.default_generators[index].lent_to_the_cpu()
        if is_random
        else contextlib.nullcontext()
    ):
        results = op(*args, **kwargs)
    for result in tree_leaves(results):
        if isinstance(result, torch.ScriptObject):  # a collective, which gloo runs on a thread
            result.wait()
    return tree_map_only(
        torch.Tensor, lambda y: given[id(y)] if id(y) in given else _to_device(y, index), results
    )


meter, module = Meter(), Module()
_pinned = weakref.WeakSet()
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_setup_privateuseone_for_python_backend("sim", module)
torch.utils._device._device_constructors()  # it caches the functions that `with device` serves
_torch_empty, torch.empty = torch.empty, _empty
torch.UntypedStorage.clone = _clone_storage
torch.accelerator.synchronize = module.synchronize
torch.autograd.set_multithreading_enabled(False)  # autograd has a thread for one device only

_fallback, _kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_fallback.fallback(_any_operator, "PrivateUse1")
_kernels.impl("copy_", _copy, "PrivateUse1")
_kernels.impl("resize_", _resize, "PrivateUse1")
_collectives = torch.library.Library("c10d", "IMPL")
with warnings.catch_warnings(action="ignore"):  # that torch's own kernels are replaced
    for _name in "allgather_", "_allgather_base_", "allreduce_", "broadcast_":
        _op = getattr(torch.ops.c10d, _name).default
        _collectives.impl(_name, partial(_any_operator, _op), "PrivateUse1")
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
for _op in (  # their CPU kernels touch no data
    *(aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default),
    *(aten.view_as_real.default, aten.view_as_complex.default),
    *(aten.set_.source_Storage, aten.set_.source_Storage_storage_offset),
):
    _kernels.impl(_op, partial(_op.redispatch, _CPU), "PrivateUse1")
