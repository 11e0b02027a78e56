"""Restoring a module."""

import warnings
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from itertools import chain
from typing import Any

from torch import Tensor, nn

from ..bare_keys import with_keys_of
from ..lookup import adapter_of
from ..restorer import MisfitError, Restorer, State, Surroundings, Unread
from .dtensors import is_dtensor
from .tensors import is_lazy
from .wrappers import mark_wrappers


class ModuleRestorer(Restorer):
    """Fills a module's parameters and buffers in place, and then calls `load_state_dict`."""

    strictness = "keys"
    framework = "torch"
    takes_cast = False
    may_be_copied = True

    def state(self) -> State:
        """Return the state dict, which then says which submodules are wrapped."""
        return mark_wrappers(self.live, self.live.state_dict())

    def buffers(self) -> Iterable[Tensor]:
        """Return the module's buffers."""
        return list(self.live.buffers())

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        """Give the stored entries the module's keys."""
        stored, template = super().fit(stored, around)
        self._own = own_tensors(self.live)
        self._versions, self._is_strict, self._weights = None, around.is_strict, set()
        if not isinstance(template, Mapping):
            return stored, template
        stored = with_keys_of(template, stored)
        self._versions = getattr(stored, "_metadata", None)
        weights = (x for key, x in template.items() if not str(key).endswith("_extra_state"))
        self._weights = set(map(id, weights))
        for key, value in template.items():
            if isinstance(value, Tensor) and value.is_meta and not is_lazy(value):
                target = self._own.get(tie_of(value))
                if target is None or is_dtensor(target):
                    raise MisfitError(f"has {key} on the meta device; call `to_empty` on the model")
        entries = _with_tied_entries(stored, template)
        return entries, {k: None if is_lazy(v) and k in entries else v for k, v in template.items()}

    def target(self, leaf: object, stored: State) -> Tensor | None:
        """Return the parameter or buffer of an entry, unless the module is to resize it."""
        target = self._own.get(tie_of(leaf))
        has_own_loading = type(self.live).load_state_dict is not nn.Module.load_state_dict
        decides = target is not None and has_own_loading and self._is_strict
        return None if decides and is_resized(target, stored) else target

    def converts(self, leaf: object) -> bool:
        """Tell whether a leaf is a parameter or a buffer, or a copy of one as FSDP1 gives it."""
        return id(leaf) in self._weights

    def restore(self, state: State) -> None:
        """Load the state, with the versions of the modules that were saved."""
        if isinstance(state, Mapping):
            state = OrderedDict(state)
            if self._versions is not None:
                state._metadata = self._versions
        self.live.load_state_dict(state)
        tensors = chain(self.live.named_parameters(), self.live.named_buffers())
        if names := [name for name, tensor in tensors if tensor.is_meta]:
            message = f"no file holds {', '.join(names)}, so it is still on the meta device"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def tie_of(value: object) -> Hashable | None:
    """Return what is equal for tied tensors; None for any other value."""
    return adapter_of(value).tie(value) if isinstance(value, Tensor) else None


def is_resized(tensor: Any, stored: State) -> bool:
    """Tell whether what is stored for a tensor has another shape."""
    return isinstance(stored, Unread) and stored.spec.shape != tensor.shape


def own_tensors(module: nn.Module) -> dict[Hashable, Tensor]:
    """Return, by `tie_of`, the parameters and buffers that loading fills and does not resize."""
    tensors: list[Tensor] = []
    for layer in module.modules():
        tensors += layer.parameters(recurse=False)
        # Observers and caches resize their buffers in this documented hook. Norm layers do not.
        has_own_loading = type(layer)._load_from_state_dict is not nn.Module._load_from_state_dict
        if not has_own_loading or hasattr(layer, "track_running_stats"):
            tensors += layer.buffers(recurse=False)
    return {tie: tensor for tensor in tensors if (tie := tie_of(tensor)) is not None}


def _with_tied_entries(stored: Mapping[Any, State], state: Mapping[Any, State]) -> dict[Any, State]:
    """Add the entries that a file lacks but that are tied to one it has, as Hugging Face saves."""
    entries = dict(stored)
    if stored.keys() >= state.keys():
        return entries
    ties = {key: tie_of(value) for key, value in state.items()}
    stored_by_tie = {tie: stored[key] for key, tie in ties.items() if key in stored}
    for key, tie in ties.items():
        if key not in stored and tie is not None and tie in stored_by_tie:
            entries[key] = stored_by_tie[tie]
    return entries
