"""Restoring an optimizer."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..._arrays.traits import ACCELERATOR
from ..protocol import Composite
from ..restorer import MisfitError, Placement, Restorer, State, Surroundings, Unread, Variant
from . import moments
from .devices import is_on_accelerator
from .dtensors import is_dtensor, local_tensor
from .moments import Pairing
from .tensors import dtype_name, is_lazy, is_plain

# The states that have their parameter's shape in every optimizer that has them.
_ELEMENTWISE_STATES = frozenset(
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg"}
    | {"acc_delta", "grad_avg", "sum", "ax", "prev"}
)


class OptimizerRestorer(Restorer):
    """Places stored moments by their parameters, since a fresh optimizer has none of its own."""

    strictness = "nothing"
    framework = "torch"
    takes_cast = False
    fits_last = True

    def __init__(self, live: Optimizer) -> None:
        super().__init__(live)
        self._pairings: list[Pairing] = []
        self._had_accelerator = False
        self._options: list[State] = []
        self._groups: list[State] = []

    def parameters_of(self, part: Mapping[Any, State]) -> list[Tensor] | None:
        """Return the parameters, if the state has the usual form."""
        return self.held() if is_optimizer_state(part) else None

    def held(self) -> list[Tensor]:
        """Return the parameters of all groups, in order."""
        return [parameter for group in self.live.param_groups for parameter in group["params"]]

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        """Pair the stored moments with the parameters, and make a template from those."""
        check_class(self.live, around)
        has_usual_loading = self.live.__class__.load_state_dict is Optimizer.load_state_dict
        if has_usual_loading:
            stored = moments.unflattened(stored, self.live, around)
        if is_optimizer_state(stored):
            return self.arrange(stored, {}, around)
        if has_usual_loading:
            raise MisfitError
        return super().fit(stored, around)

    def pool(self, variants: Iterable[Variant]) -> Variant | None:
        """Join the states of a pipeline's stages."""
        variants = list(variants)
        is_usual = all(is_optimizer_state(state) for state, _ in variants)
        return moments.pooled(variants) if is_usual else None

    def check(self, state: State) -> None:
        """Refuse moments that their parameter's new dtype cannot hold."""
        for pairing in self._pairings:
            saved = state["state"].get(pairing.number)
            for name, value in saved.items() if isinstance(saved, Mapping) else ():
                if name != "step" and isinstance(value, Tensor):
                    self._dtype_for(pairing, name, value)

    def restore(self, state: State) -> None:
        """Load the state, and mend it."""
        given = state
        numbers = {each.number for each in self._pairings if self._keeps_host_state(each)}
        if numbers and type(self.live).load_state_dict is Optimizer.load_state_dict:
            # torch would move offloaded moments to the accelerator, where they may not fit.
            states = {n: _on_device(s) if n in numbers else s for n, s in state["state"].items()}
            given = state | {"state": states}
        self.live.load_state_dict(given)
        self.mend(state)

    def arrange(self, stored: State, fresh: State, around: Surroundings) -> tuple[State, State]:
        """Return a stored state in the order of the live parameters, and its template.

        `fresh` is what the optimizer's owner, if any, has made of its state. That comes first.
        """
        by_group = moments.pair(stored, self.live, around)
        if len(by_group) != len(stored["param_groups"]) and around.is_strict:
            found = len(stored["param_groups"])
            raise MisfitError(f"has {found} groups in the file, but {len(by_group)} in `like`")
        self._had_accelerator = around.had_accelerator
        self._groups = self.live.param_groups
        self._options = list(map(dict, self._groups))
        numbers = [number for group in stored["param_groups"] for number in group["params"]]
        as_text = {str(number): number for number in numbers}  # DCP turns keys into strings
        saved = {as_text.get(key, key): state for key, state in stored.get("state", {}).items()}
        of_no_parameter = saved.keys() - set(numbers)
        states = {key: state for key, state in saved.items() if key in of_no_parameter}
        templates = dict(fresh.get("state", {})) | {key: self.live.state.get(key) for key in states}
        groups, unused = [], iter(range(-1, -sys.maxsize, -1))
        for at, (own, pairings) in enumerate(zip(self.live.param_groups, by_group, strict=True)):
            keys = _names_in(fresh, at, len(pairings)) or [
                next(unused) if p.number is None else p.number for p in pairings
            ]
            numbered = [p._replace(number=key) for p, key in zip(pairings, keys, strict=True)]
            options = dict((stored["param_groups"][at : at + 1] or [own])[0])
            self._check_kind(options, own)
            options["params"] = [each.number for each in numbered]
            options.pop("param_names", None)
            groups.append(options | {key: own[key] for key in ["param_names"] if key in own})
            for each, (_, number, _) in zip(numbered, pairings, strict=True):
                if number in saved:
                    states[each.number] = saved[number]
                    known = templates.get(each.number) or self.live.state.get(each.parameter, {})
                    templates[each.number] = self._template(each, saved[number], known, own)
            self._pairings += numbered
        rest = {key: value for key, value in stored.items() if key != "pooled"}
        like_groups = [group | {"params": None} for group in self.live.param_groups]
        return (
            rest | {"state": states, "param_groups": groups},
            fresh | {"state": templates, "param_groups": like_groups},
        )

    def mend(self, given: State) -> None:
        """Undo what torch's `load_state_dict` does to a state: it casts and moves all tensors."""
        is_by_position = not self._pairings and is_optimizer_state(given)
        if is_by_position and moments.have_same_sizes(given, self.live):
            self._pairings = moments.by_position(given, self.live)
        for pairing in self._pairings:
            saved = given.get("state", {}).get(pairing.number)
            if isinstance(saved, Mapping) and pairing.parameter in self.live.state:
                own = self.live.state[pairing.parameter]
                for name, value in saved.items():
                    if name != "step" and (name in own or self._keeps_host_state(pairing)):
                        own[name] = self._as_it_was(pairing, name, value, own.get(name, value))
        groups = self.live.param_groups, given["param_groups"], self._options
        for group, new, old in zip(*groups, strict=False):
            # torch copies a rate that was filled in place, but a CUDA graph has its address.
            group |= {k: v for k, v in old.items() if isinstance(v, Tensor) and new.get(k) is v}
        if len(self._groups) == len(self.live.param_groups):  # the program may hold the old dicts
            for old, new in zip(self._groups, list(map(dict, self.live.param_groups)), strict=True):
                old.clear()
                old.update(new)
            self.live.param_groups = self._groups
        for group in self.live.param_groups:
            if group.get("fused"):
                for parameter in group["params"]:
                    _lay_out_like(parameter, self.live.state.get(parameter, {}))

    def _keeps_host_state(self, pairing: Pairing) -> bool:
        """Tell whether moments on the host were offloaded, or only beside their parameter."""
        if pairing.weights is None:
            return self._had_accelerator
        return pairing.weights.traits.place == ACCELERATOR

    def _template(self, pairing: Pairing, saved: State, known: State, group: State) -> State:
        parameter = pairing.parameter
        if is_lazy(parameter) or not isinstance(saved, Mapping):
            return None
        template = dict(known)
        for name, value in saved.items():
            if isinstance(value, Composite) and not value.is_sparse and name not in template:
                template |= _state_after_a_step(self.live, parameter, group) | template
            # `load_state_dict` knows where a step count belongs.
            if not isinstance(value, Unread) or name == "step":
                continue
            self._check(pairing, name, value, group)
            shape, is_offloaded = value.spec.shape, value.traits.place != ACCELERATOR
            if isinstance(template.get(name), Tensor) and template[name].shape == shape:
                continue
            template.pop(name, None)
            if is_dtensor(parameter) and value.was_sharded is not False:
                if shape == parameter.shape:
                    template[name] = Placement(parameter)
                elif shape:  # Adafactor's factors are replicated
                    template[name] = Placement(parameter.detach().new_zeros(shape))
            elif shape == parameter.shape and not (
                self._keeps_host_state(pairing) and is_offloaded
            ):
                template[name] = Placement(local_tensor(parameter).device)
        return template

    def _check(self, pairing: Pairing, name: str, value: Unread, group: State) -> None:
        parameter, shape = pairing.parameter, value.spec.shape
        expected = pairing.weights.spec.shape if pairing.weights else tuple(parameter.shape)
        # Other libraries keep flat shards or quantized blocks under these names.
        is_torchs = type(self.live).__module__.startswith("torch.")
        if is_torchs and name in _ELEMENTWISE_STATES and shape != expected:
            raise MisfitError(
                f"has the {name} of parameter {pairing.number} with shape {shape} in the file, "
                f"but that parameter has {expected} in `like`"
            )
        if group.get("fused") and value.traits.order and parameter.is_contiguous():
            raise MisfitError(
                "is fused, and was saved with another memory format than its parameters have now; "
                "convert the model before loading, and not after"
            )

    def _check_kind(self, saved: State, own: State) -> None:
        """Refuse another optimizer's state. A newer release of the same one only adds options."""
        lacking = getattr(self.live, "defaults", {}).keys() - saved.keys()
        surplus = {name for name in saved if name not in own and not _is_schedulers(str(name))}
        if lacking and surplus:
            raise MisfitError(
                f"is another kind of optimizer in the file, with the option {min(surplus)!r} and "
                f"without {min(lacking)!r}"
            )

    def _as_it_was(self, pairing: Pairing, name: str, saved: State, loaded: State) -> State:
        if isinstance(saved, list | tuple | dict) and type(loaded) is type(saved):
            keys = list(saved) if isinstance(saved, dict) else range(len(saved))
            if len(loaded) != len(saved) or type(saved) not in (list, tuple, dict):
                return loaded
            items = [self._as_it_was(pairing, name, saved[key], loaded[key]) for key in keys]
            return (
                dict(zip(keys, items, strict=True)) if type(saved) is dict else type(saved)(items)
            )
        if not isinstance(saved, Tensor) or not isinstance(loaded, Tensor):
            return saved if type(loaded) is type(saved) else loaded
        parameter = pairing.parameter
        if loaded.shape != saved.shape or loaded.dtype not in (saved.dtype, parameter.dtype):
            return loaded  # the optimizer has converted it on purpose
        is_offloaded = self._keeps_host_state(pairing) and not is_on_accelerator(saved)
        dtype = self._dtype_for(pairing, name, saved)
        device = saved.device if is_offloaded else loaded.device
        # An optimizer that widens its state again after torch has cast it only hides the rounding.
        is_intact = saved.dtype == parameter.dtype == loaded.dtype and loaded.device == device
        return loaded if is_intact else saved.to(device, dtype)

    def _dtype_for(self, pairing: Pairing, name: str, saved: Tensor) -> torch.dtype:
        """Return the dtype that a state must have, or raise ValueError if its values overflow."""
        dtype = pairing.parameter.dtype
        if dtype == saved.dtype or not self._follows_parameter(pairing, name, saved):
            return saved.dtype
        values = saved._values() if saved.is_sparse else local_tensor(saved)
        if is_plain(values) and not torch.equal(values.isfinite(), values.to(dtype).isfinite()):
            raise ValueError(
                f"expected values that fit {dtype_name(dtype)} in the {name} of parameter "
                f"{pairing.number}, found some beyond its range"
            )
        return dtype

    def _follows_parameter(self, pairing: Pairing, name: str, saved: Tensor) -> bool:
        """Tell whether a state had its parameter's dtype, and must have it if that has changed."""
        if pairing.weights is None:
            return name in _ELEMENTWISE_STATES and type(self.live).__module__.startswith("torch.")
        is_alike = dtype_name(saved.dtype) == pairing.weights.spec.dtype_name
        return is_alike and (saved.ndim > 0 or name in _ELEMENTWISE_STATES)


class ZeroRestorer(OptimizerRestorer):
    """Saves this rank's part of a `ZeroRedundancyOptimizer`, whose state dict needs a gather."""

    def own_state(self) -> State:
        options = [group | {"params": None} for group in self.live.param_groups]
        return {"zero_shard": self.live.optim.state_dict(), "options": options}

    def parameters_of(self, part: Mapping[Any, State]) -> list[Tensor] | None:
        return OptimizerRestorer(self.live.optim).parameters_of(part) if "state" in part else None

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        if isinstance(stored, dict) and "zero_shard" in stored:
            self._local = OptimizerRestorer(self.live.optim)
            shard, template = self._local.fit(stored["zero_shard"], around)
            return stored | {"zero_shard": shard}, self.own_state() | {"zero_shard": template}
        return super().fit(stored, around)

    def check(self, state: State) -> None:
        if "zero_shard" in state:
            self._local.check(state["zero_shard"])
        super().check(state)

    def restore(self, state: State) -> None:
        if "zero_shard" not in state:
            super().restore(state)
            return
        self._local.restore(state["zero_shard"])
        for group, options in zip(self.live.param_groups, state["options"], strict=True):
            group.update(options, params=group["params"])


def check_class(live: object, around: Surroundings) -> None:
    """Refuse to resume one of torch's optimizers or schedulers from another, as torch would."""
    for family in torch.optim, torch.optim.lr_scheduler:
        saved, own = (vars(family).get(str(x)) for x in (around.saved_type, type(live).__name__))
        if around.is_resume and own is type(live) and saved not in (None, own):
            raise MisfitError(f"is {around.saved_type} in the file, but {own.__name__} in `like`")


def is_optimizer_state(stored: State) -> bool:
    """Tell whether a tree has the form of `torch.optim.Optimizer.state_dict`."""
    match stored:
        case {"param_groups": list(groups)} if isinstance(stored.get("state", {}), dict):
            return all(_lists_parameters(group) for group in groups)
    return False


def _lists_parameters(group: State) -> bool:
    match group:
        case {"params": list(numbers)}:
            return all(isinstance(number, int | str) for number in numbers)
    return False


def _names_in(fresh: State, group: int, count: int) -> list[Any]:
    """Return a group's names if an owner has made its state with DCP, which looks them up."""
    match fresh.get("param_groups", [])[group : group + 1]:
        case [{"params": [str(), *_] as names}] if len(names) == count:
            return list(names)
    return []


def _is_schedulers(option: str) -> bool:
    return option.endswith(("_lr", "_momentum")) or option == "param_names"


def _on_device(state: State) -> State:
    if not isinstance(state, Mapping):
        return state
    return {k: v for k, v in state.items() if not (isinstance(v, Tensor) and v.is_cpu and v.ndim)}


def _lay_out_like(parameter: Tensor, state: dict[str, Any]) -> None:
    """A fused step pairs a parameter with its moments by their order in memory, unchecked."""
    for name, moment in state.items():
        is_moment = isinstance(moment, Tensor) and moment.shape == parameter.shape
        local = local_tensor(moment)
        if is_moment and is_plain(local) and local.stride() != local_tensor(parameter).stride():
            state[name] = torch.empty_like(parameter.detach(), dtype=moment.dtype).copy_(moment)


def _state_after_a_step(optimizer: Optimizer, parameter: Tensor, group: State) -> State:
    """Return what an optimizer would make for a parameter, by a step of a copy on a stand-in.

    Quantized moments are tensors of the optimizer's own classes, which a file must not name.
    """
    stand_in = torch.nn.Parameter(torch.zeros_like(parameter.detach()))
    stand_in.grad = torch.zeros_like(stand_in)
    shadow: Any = object.__new__(type(optimizer))
    hooks = {name: {} for name in vars(optimizer) if name.endswith("_hooks")}  # type: ignore[var-annotated]
    vars(shadow).update(vars(optimizer), **hooks)
    shadow.state, shadow.param_groups = defaultdict(dict), [group | {"params": [stand_in]}]
    with ExitStack() as stack:
        if hasattr(torch.compiler, "set_stance"):  # compiling a step takes many seconds
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        try:
            type(optimizer).step(shadow)
        except Exception as error:
            raise MisfitError(
                f"has moments that are made of parts, and cannot show their kind: {error}. "
                "Make one step before loading"
            ) from error
    return {name: Placement(x) for name, x in shadow.state[stand_in].items() if name != "step"}
