"""torch's random generators: the global ones, and those in a tree."""

import sys
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ..protocol import Generator
from ..restorer import Restorer, State, Surroundings
from .devices import devices_of, own_index
from .dtensors import is_dtensor

_ACCELERATORS = ("cuda", "xpu", "mps")
_TRACKER_MODULES = ("torch.distributed.tensor._random", "torch.distributed._tensor.random")  # 2.4


class GeneratorRestorer(Restorer):
    """Restores a `torch.Generator`."""

    strictness = "all"
    takes_cast = False

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        """Take the present bytes for the template."""
        return stored, self.state()


def global_generators(arrays: Sequence[object], wanted: Collection[str]) -> dict[str, Generator]:
    """Return the generators in the order in which they must be set.

    "cuda+1" is that of the GPU after the rank's own, so a rank that is requeued onto another GPU
    goes on with its stream. "cuda:1" is that of the GPU of that number, if it is wanted.
    """
    found = _dtensor_tracker(arrays, wanted)
    found["torch"] = Generator(
        lambda: torch.get_rng_state().numpy(),
        lambda state: torch.set_rng_state(_as_bytes(state)),
        torch.default_generator.manual_seed,
    )
    # Another maker's accelerator, such as "npu", registers under a name of its own.
    for kind in (*_ACCELERATORS, torch._C._get_privateuse1_backend_name()):
        module = vars(torch).get(kind)
        is_in_use = getattr(module, "is_initialized", lambda: True)()
        is_needed = is_in_use or any(name.startswith(kind) for name in wanted)
        count = _device_count(kind) if is_needed and hasattr(module, "get_rng_state") else 0
        own = own_index(kind, set(devices_of(arrays))) if count else 0
        for index in range(count):
            generator = Generator(*(partial(f, module, index) for f in (_get, _set, _seed)))
            name = f"{kind}:{index}"
            if name in wanted or f"{kind}:" in wanted:
                found[name] = generator
            else:
                found[f"{kind}+{(index - own) % count}"] = generator
    return found


def _get(module: Any, index: int) -> NDArray[np.uint8]:
    state: Tensor = module.get_rng_state(index)
    return state.numpy()


def _set(module: Any, index: int, state: ArrayLike) -> None:
    _get(module, index)  # starts CUDA, which would otherwise apply a queued seed afterwards
    module.set_rng_state(_as_bytes(state), index)


def _seed(module: Any, index: int, seed: int) -> None:
    _get(module, index)
    generators = getattr(module, "default_generators", None)  # mps has one device
    (generators[index] if generators else module).manual_seed(seed)


def _dtensor_tracker(arrays: Sequence[object], wanted: Collection[str]) -> dict[str, Generator]:
    """DTensor makes its tracker at the first random operation, and then gives all rank 0's state.

    If the run had got that far, a resume makes the tracker first, in the way that sends nothing.
    Before torch 2.9 the tracker also has states of its own.
    """
    module = next(filter(None, map(sys.modules.get, _TRACKER_MODULES)), None)
    if module is None or not (module._rng_tracker or "dtensor" in wanted):
        return {}

    def get() -> State:
        states = getattr(module._rng_tracker, "rng_states", {})
        return {name: state.cpu().numpy() for name, state in states.items()}

    def set_(states: State) -> None:
        meshes = (tensor.device_mesh for tensor in arrays if is_dtensor(tensor))  # type: ignore[attr-defined]
        mesh = next((m for m in meshes if m.device_type != "cpu" and m.get_coordinate()), None)
        if not module._rng_tracker and mesh is not None:
            module.manual_seed(0, mesh)
        own = getattr(module._rng_tracker, "rng_states", {})
        own.update({name: _as_bytes(state) for name, state in states.items()})

    return {"dtensor": Generator(get, set_, None)}


def _as_bytes(saved: ArrayLike) -> Tensor:
    """Copy to the CPU, whatever torch's default device; NumPy's array may be read-only."""
    return torch.from_numpy(np.asarray(saved).copy())


def _device_count(kind: str) -> int:
    module = getattr(torch, kind)
    if _is_in_bad_fork(module):
        return 0
    # `torch.mps` counts only what is usable, and in torch 2.4 has no `is_available`.
    return int(module.device_count()) if kind == "mps" or module.is_available() else 0


def _is_in_bad_fork(module: object) -> bool:
    """Tell whether this process was forked from one that had started the accelerator."""
    check = getattr(module, "_is_in_bad_fork", None)
    if check is None:  # it is private; loader workers are the forks that matter
        return torch.utils.data.get_worker_info() is not None
    return bool(check())
