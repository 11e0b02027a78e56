"""Restoring an optimizer."""

import sys
import warnings
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..protocol import Leaves, MisfitError, Restorer, State, Unread
from .dtensors import is_dtensor, local_tensor
from .modules import unwrapped
from .tensors import is_lazy

# The states that have their parameter's shape in every optimizer that has them.
_ELEMENTWISE_STATES = frozenset(
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg"}
    | {"acc_delta", "grad_avg", "sum", "ax", "prev"}
)


def optimizer_restorer(optimizer: Optimizer) -> Restorer:
    """Return the restorer for an optimizer's kind."""
    zero = getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", ())
    return _ZeroRestorer(optimizer) if isinstance(optimizer, zero) else OptimizerRestorer(optimizer)


class OptimizerRestorer(Restorer):
    """Places stored moments by their parameters, since a fresh optimizer has none of its own."""

    framework = "torch"
    takes_cast = False
    _parameters: list[tuple[Hashable, Tensor]] | None = None

    def fit(self, stored: State, leaves: Leaves) -> tuple[State, State]:
        """Check the parameters, and make a template from them."""
        if is_optimizer_state(stored):
            return stored, self.template(stored, {})
        if type(self.live).load_state_dict is Optimizer.load_state_dict:
            raise MisfitError
        return super().fit(stored, leaves)

    def held(self) -> list[Tensor]:
        """Return the parameters of all groups, in order."""
        return [parameter for group in self.live.param_groups for parameter in group["params"]]

    def restore(self, state: State) -> None:
        """Load the state, and mend it."""
        self.live.load_state_dict(state)
        self.mend(state)

    def template(self, stored: State, fresh: dict[str, State]) -> State:
        """Return a state dict whose tensors say where the stored ones go.

        `fresh` is what the optimizer's owner, if any, has made of its state. That comes first.
        """
        self._check_groups(stored)
        numbers = [number for group in stored["param_groups"] for number in group["params"]]
        pairs = zip(numbers, self.held(), strict=True)
        self._parameters = [(number, tensor) for number, tensor in pairs if not is_lazy(tensor)]
        states = dict(fresh.get("state", {}))
        for number, parameter in self._parameters:
            own = states[number] = dict(states.get(number) or self.live.state.get(parameter, {}))
            for name, value in stored["state"].get(number, {}).items():
                # `load_state_dict` knows where a step count belongs.
                if name == "step" or not isinstance(value, Unread):
                    continue
                shape = value.spec.shape
                self._check_shape(name, number, shape, parameter)
                if shape == parameter.shape:
                    own.setdefault(name, parameter.detach())
                elif is_dtensor(parameter) and shape:  # Adafactor's factors are replicated
                    own.setdefault(name, parameter.detach().new_zeros(shape))
        groups = [group | {"params": None} for group in self.live.param_groups]
        return fresh | {"state": states, "param_groups": groups}

    def mend(self, saved: State) -> None:
        """Mend what torch's `load_state_dict` has left wrong, given the state that it took."""
        for number, parameter in self._parameters or ():
            state = self.live.state.get(parameter, {})
            for name, value in saved["state"].get(number, {}).items():
                # torch casts scalars to the parameter's dtype, which rounds NAdam's to bfloat16.
                cast = state.get(name)
                is_scalar = name != "step" and name not in _ELEMENTWISE_STATES and _is_0d(value)
                if is_scalar and _is_0d(cast) and cast.dtype != value.dtype:
                    state[name] = value.to(cast.device)
        for group in self.live.param_groups:
            if group.get("fused"):
                for parameter in group["params"]:
                    _lay_out_like(parameter, self.live.state.get(parameter, {}))

    def _check_groups(self, stored: State) -> None:
        found = [len(group["params"]) for group in stored["param_groups"]]
        expected = [len(group["params"]) for group in self.live.param_groups]
        if found != expected:
            raise MisfitError(
                f"has groups of {found} parameters in the file, but of {expected} in `like`"
            )
        saved, names = _names(stored["param_groups"]), _names(self.live.param_groups)
        if saved != names and sorted(saved) == sorted(names):  # torch goes by position alone
            at = next(at for at, name in enumerate(names) if saved[at] != name)
            raise MisfitError(
                f"has {saved[at]} as parameter {at} in the file, but {names[at]} in `like`"
            )

    def _check_shape(
        self, name: str, number: Hashable, shape: tuple[int, ...], parameter: Tensor
    ) -> None:
        # Other libraries keep flat shards or quantized blocks under these names.
        is_torchs = type(self.live).__module__.startswith("torch.")
        if is_torchs and name in _ELEMENTWISE_STATES and shape != parameter.shape:
            raise MisfitError(
                f"has the {name} of parameter {number} with shape {shape} in the file, "
                f"but that parameter has {tuple(parameter.shape)} in `like`"
            )


class _ZeroRestorer(OptimizerRestorer):
    """Saves this rank's part of a `ZeroRedundancyOptimizer`, whose state dict needs a gather."""

    def own_state(self) -> State:
        options = [group | {"params": None} for group in self.live.param_groups]
        return {"zero_shard": self.live.optim.state_dict(), "options": options}

    def fit(self, stored: State, leaves: Leaves) -> tuple[State, State]:
        if isinstance(stored, dict) and "zero_shard" in stored:
            return stored, self.own_state()
        return super().fit(stored, leaves)

    def restore(self, state: State) -> None:
        if "zero_shard" not in state:
            super().restore(state)
            return
        self.live.optim.load_state_dict(state["zero_shard"])
        for group, options in zip(self.live.param_groups, state["options"], strict=True):
            group.update(options, params=group["params"])


def is_optimizer_state(stored: State) -> bool:
    """Tell whether a stored tree has the form of `torch.optim.Optimizer.state_dict`."""
    match stored:
        case {"state": dict(states), "param_groups": list(groups)}:
            has_states = all(isinstance(state, dict) for state in states.values())
            return has_states and all(_lists_parameters(group) for group in groups)
    return False


def _lay_out_like(parameter: Tensor, state: dict[str, Any]) -> None:
    """A fused step pairs a parameter with its moments by their order in memory, unchecked."""
    for name, moment in state.items():
        if not isinstance(moment, Tensor) or moment.shape != parameter.shape:
            continue
        if local_tensor(moment).stride() == local_tensor(parameter).stride():
            continue
        if parameter.is_contiguous() and not moment.is_contiguous():
            message = (
                "a fused optimizer was saved with another memory format than its parameters have "
                "now, and takes theirs; convert the model before loading, and not after"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        state[name] = torch.empty_like(parameter.detach(), dtype=moment.dtype).copy_(moment)


def _is_0d(value: object) -> bool:
    return isinstance(value, Tensor) and not value.ndim


def _names(groups: list[State]) -> list[str]:
    """Return the names of an optimizer's parameters, which it has if it was given them."""
    lists = [group["param_names"] for group in groups if isinstance(group.get("param_names"), list)]
    return [unwrapped(str(name)) for names in lists for name in names]


def _lists_parameters(group: State) -> bool:
    match group:
        case {"params": list(numbers)}:
            return all(isinstance(number, int | str) for number in numbers)
    return False
