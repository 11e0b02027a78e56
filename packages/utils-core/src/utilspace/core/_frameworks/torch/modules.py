"""Restoring a module."""

import warnings
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from itertools import chain
from typing import Any

from torch import Tensor, nn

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
        self._versions, self._is_strict = None, around.is_strict
        if not isinstance(template, Mapping):
            return stored, template
        stored = with_keys_of(template, stored)
        self._versions = getattr(stored, "_metadata", None)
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


def with_keys_of(state: Mapping[Any, State], stored: Mapping[Any, State]) -> Mapping[Any, State]:
    """Rename stored entries if only DDP or `torch.compile`, on either side, makes them differ."""
    if stored.keys() <= state.keys() or not all(isinstance(key, str) for key in (*state, *stored)):
        return stored
    own_keys, stored_keys = _by_unwrapped_key(state), _by_unwrapped_key(stored)
    is_ambiguous = len(own_keys) < len(state) or len(stored_keys) < len(stored)
    if is_ambiguous or not stored_keys.keys() <= own_keys.keys():
        return stored
    renamed = OrderedDict((own_keys[bare], stored[key]) for bare, key in stored_keys.items())
    versions = getattr(stored, "_metadata", None)
    if isinstance(versions, Mapping):
        # Of a wrapper and its module, which now have one name, the module comes later and wins.
        by_name = {unwrapped(f"{name}."): version for name, version in versions.items()}
        vars(renamed)["_metadata"] = {
            name: by_name.get(unwrapped(f"{name}."), {}) for name in getattr(state, "_metadata", ())
        }
    return renamed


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


def _by_unwrapped_key(state: Mapping[str, State]) -> dict[str, str]:
    """Index keys by what they are without wrappers. DDP's "module." is before all or none."""
    keys = {key.replace("_orig_mod.", ""): key for key in state}
    if all(key.startswith("module.") for key in keys):
        return {bare.removeprefix("module."): key for bare, key in keys.items()}
    return keys


def unwrapped(prefix: str) -> str:
    """Return the start of a key without the names that DDP and `torch.compile` add."""
    return prefix.replace("_orig_mod.", "").removeprefix("module.").removeprefix(".")
