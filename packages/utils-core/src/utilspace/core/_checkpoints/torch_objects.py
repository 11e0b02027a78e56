"""What restoring a torch module needs to know about it."""

import itertools
import sys
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

from .._arrays.conversion import Array, array_kind
from .._arrays.ties import tie_key
from .._trees.aliases import Tree


class BareParameter:
    """Restores a parameter that is outside any module, as a module would."""

    def __init__(self, parameter: Array) -> None:
        self.parameter = parameter

    def load_state_dict(self, values: Array) -> None:
        """Copy the values in."""
        with sys.modules["torch"].no_grad():
            self.parameter.copy_(values)


def is_parameter(array: Array) -> bool:
    """Tell whether an array is a tensor that an optimizer might hold."""
    if array_kind(array) != "torch":
        return False
    return array.requires_grad or isinstance(array, sys.modules["torch"].nn.Parameter)


def own_tensors(module: Any) -> dict[Hashable, Array]:
    """Return, by `tie_key`, the parameters and buffers that loading fills and does not resize."""
    default = sys.modules["torch"].nn.Module._load_from_state_dict
    tensors = {}
    for layer in module.modules():
        buffers = layer.buffers(recurse=False)
        # Observers and caches resize theirs in this documented hook. Norm layers only add one.
        has_own_loading = type(layer)._load_from_state_dict is not default
        if has_own_loading and not hasattr(layer, "track_running_stats"):
            buffers = ()
        for tensor in itertools.chain(layer.parameters(recurse=False), buffers):
            tensors[tie_key(tensor)] = tensor
    tensors.pop(None, None)
    return tensors


def with_keys_of(state: Mapping[Any, Tree], stored: Mapping[Any, Tree]) -> Mapping[Any, Tree]:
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


def with_tied_entries(stored: Mapping[Any, Tree], state: Mapping[Any, Tree]) -> dict[Any, Tree]:
    """Add the entries that a file lacks but that are tied to one it has, as Hugging Face saves."""
    entries = dict(stored)
    if stored.keys() >= state.keys():
        return entries
    ties = {key: tie_key(value) for key, value in state.items()}
    stored_by_tie = {tie: stored[key] for key, tie in ties.items() if key in stored}
    for key, tie in ties.items():
        if key not in stored and tie is not None and tie in stored_by_tie:
            entries[key] = stored_by_tie[tie]
    return entries


def is_uninitialised(value: object) -> bool:
    """Tell whether a value is a lazy module's tensor, which has no shape yet."""
    return array_kind(value) == "torch" and sys.modules["torch"].nn.parameter.is_lazy(value)


def leave_meta_device(tensor: Array) -> None:
    """Give a meta tensor memory on the CPU. It stays the object that ties and optimizers hold."""
    torch = sys.modules["torch"]
    new = torch.empty_like(tensor, device="cpu")
    if isinstance(tensor, torch.nn.Parameter):
        new = torch.nn.Parameter(new, tensor.requires_grad)
    vars(new).update(vars(tensor))
    torch.utils.swap_tensors(tensor, new)


def _by_unwrapped_key(state: Mapping[str, Tree]) -> dict[str, str]:
    """Index keys by what they are without wrappers. DDP's "module." is before all or none."""
    keys = {key.replace("_orig_mod.", ""): key for key in state}
    if all(key.startswith("module.") for key in keys):
        return {bare.removeprefix("module."): key for bare, key in keys.items()}
    return keys


def unwrapped(prefix: str) -> str:
    """Return the start of a key without the names that DDP and `torch.compile` add."""
    return prefix.replace("_orig_mod.", "").removeprefix("module.").removeprefix(".")
