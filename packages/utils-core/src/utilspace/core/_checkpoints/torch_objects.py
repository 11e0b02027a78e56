"""What restoring a torch module or optimizer needs to know about it."""

import itertools
import sys
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

from .._arrays.conversion import Array, array_kind
from .._arrays.sharding import is_dtensor
from .._arrays.ties import tie_key
from .._trees.aliases import Tree
from .handles import ArrayHandle

# The states that have their parameter's shape in every optimizer that has them.
_ELEMENTWISE_STATES = frozenset(
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg"}
    | {"acc_delta", "grad_avg", "sum", "ax", "prev"}
)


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


def parameters_of(optimizer: Any) -> list[Array]:
    """Return the parameters of all groups, in order."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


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
        by_name = {_unwrapped(f"{name}."): version for name, version in versions.items()}
        vars(renamed)["_metadata"] = {
            name: by_name.get(_unwrapped(f"{name}."), {})
            for name in getattr(state, "_metadata", ())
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


def is_optimizer(live: object) -> bool:
    """Tell whether a live object is a torch optimizer."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(live, torch.optim.Optimizer)


def is_optimizer_state(stored: Tree) -> bool:
    """Tell whether a stored tree has the form of `torch.optim.Optimizer.state_dict`."""
    match stored:
        case {"state": dict(states), "param_groups": list(groups)}:
            has_states = all(isinstance(state, dict) for state in states.values())
            return has_states and all(_lists_parameters(group) for group in groups)
    return False


def has_standard_state(optimizer: Any) -> bool:
    """Tell whether an optimizer takes only a state of that form."""
    standard = sys.modules["torch"].optim.Optimizer.load_state_dict
    return type(optimizer).load_state_dict is standard


def optimizer_faults(stored: Tree, optimizer: Any) -> list[str]:
    """Say why a stored state cannot be that of an optimizer's parameters, if it cannot."""
    found = [len(group["params"]) for group in stored["param_groups"]]
    expected = [len(group["params"]) for group in optimizer.param_groups]
    if found != expected:
        return [f"has groups of {found} parameters in the file, but of {expected} in `like`"]
    stored_names, names = _names(stored["param_groups"]), _names(optimizer.param_groups)
    if sorted(stored_names) == sorted(names):  # torch goes by position, whatever the names
        for position, (stored_name, name) in enumerate(zip(stored_names, names, strict=True)):
            if stored_name != name:
                return [
                    f"has {stored_name} as parameter {position} in the file, but {name} in `like`"
                ]
    faults = []
    for number, parameter in _numbered_parameters(stored, optimizer):
        for name, value in stored["state"].get(number, {}).items():
            if name not in _ELEMENTWISE_STATES or not isinstance(value, ArrayHandle):
                continue
            shape = value.spec.shape
            # Other libraries keep flat shards or quantized blocks under these names.
            if type(optimizer).__module__.startswith("torch.") and shape != parameter.shape:
                faults.append(
                    f"has the {name} of parameter {number} with shape {shape} in the file, "
                    f"but that parameter has {tuple(parameter.shape)} in `like`"
                )
    return faults


def optimizer_template(stored: Tree, optimizer: Any) -> Tree:
    """Return a state dict whose tensors say where the stored ones go, even before a first step."""
    states = {}
    for number, parameter in _numbered_parameters(stored, optimizer):
        template = states[number] = dict(optimizer.state.get(parameter, {}))
        for name, value in stored["state"].get(number, {}).items():
            # `load_state_dict` knows where a step count belongs.
            if name in template or name == "step" or not isinstance(value, ArrayHandle):
                continue
            if value.spec.shape == parameter.shape:
                template[name] = parameter.detach()
            elif is_dtensor(parameter) and value.spec.shape:  # Adafactor's factors are replicated
                template[name] = parameter.detach().new_zeros(value.spec.shape)
    groups = [group | {"params": None} for group in optimizer.param_groups]
    return {"state": states, "param_groups": groups}


def _by_unwrapped_key(state: Mapping[str, Tree]) -> dict[str, str]:
    """Index keys by what they are without wrappers. DDP's "module." is before all or none."""
    keys = {key.replace("_orig_mod.", ""): key for key in state}
    if all(key.startswith("module.") for key in keys):
        return {bare.removeprefix("module."): key for bare, key in keys.items()}
    return keys


def _unwrapped(prefix: str) -> str:
    return prefix.replace("_orig_mod.", "").removeprefix("module.").removeprefix(".")


def _names(groups: list[Tree]) -> list[str]:
    """Return the names of an optimizer's parameters, which it has if it was given them."""
    names = []
    for group in groups:
        if isinstance(group.get("param_names"), list):
            names += [_unwrapped(str(name)) for name in group["param_names"]]
    return names


def _lists_parameters(group: Tree) -> bool:
    match group:
        case {"params": list(numbers)}:
            return all(isinstance(number, int | str) for number in numbers)
    return False


def _numbered_parameters(stored: Tree, optimizer: Any) -> list[tuple[Hashable, Array]]:
    numbers = [number for group in stored["param_groups"] for number in group["params"]]
    pairs = zip(numbers, parameters_of(optimizer), strict=True)
    return [(number, tensor) for number, tensor in pairs if not is_uninitialised(tensor)]
