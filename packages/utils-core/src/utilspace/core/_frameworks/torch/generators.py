"""torch's random generators: the global ones of every device, and those in a tree."""

import warnings
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..protocol import Leaves, Restorer, State

_ACCELERATORS = ("cuda", "mps", "xpu")


class GeneratorRestorer(Restorer):
    """Restores a `torch.Generator`."""

    strictness = "all"
    takes_cast = False

    def state(self) -> State:
        """Return the generator's bytes."""
        return self.live.get_state()

    def fit(self, stored: State, leaves: Leaves) -> tuple[State, State]:
        """Take the present bytes for the template."""
        return stored, self.state()

    def restore(self, state: State) -> None:
        """Put the bytes back."""
        self.live.set_state(state)


def get_global_states() -> dict[str, State]:
    """Return the state of the CPU's generator, and a list for each kind of accelerator."""
    states: dict[str, State] = {"cpu": torch.get_rng_state().numpy()}
    for kind in _ACCELERATORS:
        get = getattr(torch, kind).get_rng_state
        states[kind] = [get(index).numpy() for index in range(_device_count(kind))]
    return states


def set_global_states(states: Mapping[str, State]) -> None:
    """Undo `get_global_states`, on the devices that both machines have."""
    # This also starts CUDA, which would otherwise apply a queued seed after the queued state.
    here = get_global_states()
    torch.set_rng_state(_as_bytes(states["cpu"]))
    for kind in _ACCELERATORS:
        saved, count = states[kind], len(here[kind])
        for index, state in enumerate(saved[:count]):
            getattr(torch, kind).set_rng_state(_as_bytes(state), index)
        if len(saved) != count:
            message = f"the RNG state is of {len(saved)} {kind} devices, but there are {count} here"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _as_bytes(saved: ArrayLike) -> torch.Tensor:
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
