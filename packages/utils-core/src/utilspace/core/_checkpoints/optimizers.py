"""What saving and restoring a torch optimizer needs to know about it."""

import gc
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from .._arrays.conversion import Array, array_kind
from .._arrays.sharding import is_dtensor, local_parts
from .._trees.aliases import Tree
from .._trees.live import get_state
from .._trees.walk import leaves_below
from .handles import ArrayHandle
from .torch_objects import is_uninitialised, unwrapped

# The states that have their parameter's shape in every optimizer that has them.
_ELEMENTWISE_STATES = frozenset(
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg"}
    | {"acc_delta", "grad_avg", "sum", "ax", "prev"}
)


class Corrections:
    """Mends what torch's `load_state_dict` has left wrong in an optimizer."""

    def __init__(self, stored: Tree, optimizer: Any) -> None:
        self._optimizer = optimizer
        self._parameters = _numbered_parameters(stored, optimizer)  # its owner may yet add some

    def load_state_dict(self, saved: Tree) -> None:
        """Take the state that the optimizer was given."""
        self._restore_scalars(saved)
        for group in self._optimizer.param_groups:
            if group.get("fused"):
                for parameter in group["params"]:
                    _lay_out_like(parameter, self._optimizer.state.get(parameter, {}))

    def _restore_scalars(self, saved: Tree) -> None:
        """Undo their cast to the parameter's dtype, which rounds NAdam's and ASGD's to bfloat16."""
        for number, parameter in self._parameters:
            state = self._optimizer.state.get(parameter, {})
            for name, value in saved["state"].get(number, {}).items():
                if name == "step" or name in _ELEMENTWISE_STATES:
                    continue
                cast = state.get(name)
                if _is_scalar(value) and _is_scalar(cast) and cast.dtype != value.dtype:
                    state[name] = value.to(cast.device)


class ZeroShard:
    """This rank's part of a `ZeroRedundancyOptimizer`, whose own state dict needs a gather."""

    def __init__(self, zero: Any) -> None:
        self.zero = zero

    @staticmethod
    def is_state(stored: Tree) -> bool:
        """Tell whether a stored tree is such a part, and not a gathered state."""
        return isinstance(stored, dict) and "zero_shard" in stored

    def state_dict(self) -> dict[str, Tree]:
        """Return the local optimizer's state, and the options, which a scheduler sets outside."""
        options = [group | {"params": None} for group in self.zero.param_groups]
        return {"zero_shard": self.zero.optim.state_dict(), "options": options}

    def load_state_dict(self, state: dict[str, Tree]) -> None:
        """Put both back."""
        self.zero.optim.load_state_dict(state["zero_shard"])
        for group, options in zip(self.zero.param_groups, state["options"], strict=True):
            group.update(options, params=group["params"])


class InnerOptimizers:
    """Finds the optimizers behind the state of another live object, such as a trainer.

    A fresh optimizer's state is empty. Only its parameters can tell how the stored moments are to
    be sharded.
    """

    def __init__(self) -> None:
        # By the id of a state's "param_groups", which is kept so that the id stays its own.
        self._by_groups: dict[int, tuple[Tree, Any, bool]] = {}

    def state_of(self, live: Any, stored: Tree) -> Tree:
        """Return an object's state, and note the optimizers that it asks for theirs."""
        if "torch" not in sys.modules or not _holds(is_optimizer_state, stored):
            return get_state(live)
        asked = []

        def note(optimizer: Any, its_state: dict[str, Tree]) -> None:
            if "param_groups" in its_state:
                asked.append((its_state["param_groups"], optimizer))

        with ExitStack() as hooks:
            for optimizer in self._candidates(live):
                with suppress(AttributeError):  # a wrapper that skips `__init__`
                    hooks.enter_context(optimizer.register_state_dict_post_hook(note))
            state = get_state(live)
        is_newly_sharded = _holds(is_dtensor, state) and not _holds(_was_sharded, stored)
        for groups, optimizer in asked:
            self._by_groups[id(groups)] = groups, optimizer, is_newly_sharded
        return state

    def behind(self, like: Tree, stored: Tree) -> tuple[Any, Tree] | None:
        """Return the optimizer that made a part of such a state, and a template for that part."""
        if not isinstance(like, dict) or id(like.get("param_groups")) not in self._by_groups:
            return None
        _, optimizer, is_newly_sharded = self._by_groups[id(like["param_groups"])]
        if not is_optimizer_state(stored) or optimizer_faults(stored, optimizer):
            return None  # its owner may know what to do with that
        if is_newly_sharded or _holds(_was_sharded, stored):
            return optimizer, optimizer_template(stored, optimizer, like)
        # An owner that gathers the moments expects them whole. A new list is not found again.
        return optimizer, like | {"param_groups": list(like["param_groups"])}

    def _candidates(self, live: Any) -> list[Any]:
        # `gc.freeze` hides objects from the collector, but not from their owner.
        attributes = getattr(live, "__dict__", {}).values()
        return [*self._in_process, *_optimizers_among(attributes)]

    @cached_property
    def _in_process(self) -> list[Any]:
        """All optimizers, since an object may reach one through any closure or global."""
        classes = [sys.modules["torch"].optim.Optimizer]
        for known in classes:
            classes += known.__subclasses__()
        return _optimizers_among(gc.get_referrers(*classes))


def is_optimizer(live: object) -> bool:
    """Tell whether a live object is a torch optimizer."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(live, torch.optim.Optimizer)


def is_zero(live: object) -> bool:
    """Tell whether a live object is torch's `ZeroRedundancyOptimizer`."""
    module = sys.modules.get("torch.distributed.optim")
    return isinstance(live, getattr(module, "ZeroRedundancyOptimizer", ()))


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


def optimizer_template(stored: Tree, optimizer: Any, fresh: dict[str, Tree]) -> Tree:
    """Return a state dict whose tensors say where the stored ones go, even before a first step.

    `fresh` is what the optimizer's owner, if any, has made of its state. That comes first.
    """
    states = dict(fresh.get("state", {}))
    for number, parameter in _numbered_parameters(stored, optimizer):
        template = states[number] = dict(states.get(number) or optimizer.state.get(parameter, {}))
        for name, value in stored["state"].get(number, {}).items():
            # `load_state_dict` knows where a step count belongs.
            if name in template or name == "step" or not isinstance(value, ArrayHandle):
                continue
            if value.spec.shape == parameter.shape:
                template[name] = parameter.detach()
            elif is_dtensor(parameter) and value.spec.shape:  # Adafactor's factors are replicated
                template[name] = parameter.detach().new_zeros(value.spec.shape)
    groups = [group | {"params": None} for group in optimizer.param_groups]
    return fresh | {"state": states, "param_groups": groups}


def parameters_of(optimizer: Any) -> list[Array]:
    """Return the parameters of all groups, in order."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _lay_out_like(parameter: Array, state: dict[str, Any]) -> None:
    """A fused step pairs a parameter with its moments by their order in memory, unchecked."""
    [local] = local_parts(parameter)
    for name, moment in state.items():
        if array_kind(moment) != "torch" or moment.shape != parameter.shape:
            continue
        if local_parts(moment)[0].stride() == local.stride():
            continue
        if parameter.is_contiguous() and not moment.is_contiguous():
            message = (
                "a fused optimizer was saved with another memory format than its parameters have "
                "now, and takes theirs; convert the model before loading, and not after"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        new = sys.modules["torch"].empty_like(parameter.detach(), dtype=moment.dtype)
        state[name] = new.copy_(moment)


def _optimizers_among(objects: Iterable[object]) -> list[Any]:
    base = sys.modules["torch"].optim.Optimizer
    return [x for x in objects if issubclass(type(x), base)]  # `isinstance` fails on a dead proxy


def _holds(is_wanted: Callable[[Any], bool], tree: Tree) -> bool:
    return any(is_wanted(leaf) for _, leaf in leaves_below(tree, (), is_wanted))


def _was_sharded(stored: object) -> bool:
    return isinstance(stored, ArrayHandle) and stored.reader.was_sharded(stored.key)


def _is_scalar(value: Array) -> bool:
    return array_kind(value) == "torch" and not value.ndim


def _names(groups: list[Tree]) -> list[str]:
    """Return the names of an optimizer's parameters, which it has if it was given them."""
    names = []
    for group in groups:
        if isinstance(group.get("param_names"), list):
            names += [unwrapped(str(name)) for name in group["param_names"]]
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
