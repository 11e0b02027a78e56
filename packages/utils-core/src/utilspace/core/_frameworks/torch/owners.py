"""Restoring an object of the user's that may hold modules and optimizers, such as a trainer."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..restorer import MisfitError, Restorer, State, Surroundings, Unread
from .dtensors import is_dtensor
from .modules import is_resized, own_tensors, tie_of
from .moments import check_flat_names, have_same_sizes
from .optimizers import OptimizerRestorer, ZeroRestorer, check_class, is_optimizer_state

T = TypeVar("T")

_LEVELS = 4  # of attributes and containers, below which nothing is looked for
_LONGEST = 100  # a longer container holds data
_HOLDS_NOTHING = (Tensor, nn.Module, Optimizer, type, ModuleType, np.ndarray, str, int, float)


class OwnerRestorer(Restorer):
    """Finds the modules and optimizers behind an object's state, among its attributes and closures.

    A fresh optimizer's state is empty. Only its parameters can tell how the stored moments are to
    be sharded.
    """

    def parameters_of(self, part: Mapping[Any, State]) -> list[Tensor] | None:
        """Find the optimizer that has these very moments."""
        states = (
            list(part["state"].values()) if is_optimizer_state(part) and "state" in part else []
        )
        for optimizer in self._reachable(Optimizer) if states else ():
            own = {id(state) for state in getattr(optimizer, "state", {}).values()}
            if id(states[0]) in own and have_same_sizes(part, optimizer):
                return OptimizerRestorer(optimizer).held()
        return None

    def buffers(self) -> list[Tensor]:
        """Return those of the modules."""
        return [buffer for module in self._reachable(nn.Module) for buffer in module.buffers()]

    def held(self) -> list[Tensor]:
        """Return the parameters of the optimizers."""
        groups = (getattr(each, "param_groups", ()) for each in self._reachable(Optimizer))
        return [parameter for own in groups for group in own for parameter in group["params"]]

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        """Take the owner's state, and note the optimizers that it asks for theirs."""
        check_class(self.live, around)
        self._asked: list[tuple[Optimizer, State]] = []

        def note(optimizer: Optimizer, state: State) -> None:
            self._asked.append((optimizer, state.get("param_groups")))

        unused = [each for each in self._reachable(Optimizer) if vars(each).get("state") == {}]
        try:
            with self._hooks(Optimizer.register_state_dict_post_hook, note):
                stored, template = super().fit(stored, around)
        finally:
            for optimizer in unused:  # DCP makes a step to get a state, and a refusal may follow
                optimizer.state = defaultdict(dict) if optimizer.state else optimizer.state
        self._around, self._states = around, (stored, template)
        return stored, template

    def target(self, leaf: object, stored: State) -> Tensor | None:
        """Return the parameter or buffer of a module that a leaf is, unless it is to be resized."""
        is_resume, is_strict = self._around.is_resume, self._around.is_strict
        target = self._own_tensors.get(tie_of(leaf))
        if target is None or is_resized(target, stored):
            return None if is_strict else target
        return target if is_resume else None

    def converts(self, leaf: object) -> bool:
        """Tell whether a leaf is a parameter or a buffer."""
        return tie_of(leaf) in self._own_tensors

    def stands_alone(self) -> bool:
        """Tell whether the object is a scheduler, or holds neither a module nor an optimizer."""
        if isinstance(self.live, LRScheduler):
            return True
        return not self._reachable(nn.Module) and not self._reachable(Optimizer)

    def inner(self, stored: State, template: State) -> Restorer | None:
        """Return a restorer for a part of the state that is an optimizer's."""
        if not is_optimizer_state(stored):
            return None
        leaves = self._around.leaves
        was_sharded = any(map(_was_sharded, leaves(stored)))
        is_its_own = isinstance(self.live, Optimizer) and template is self._states[1]
        optimizer = self.live if is_its_own else self._maker_of(template.get("param_groups"))
        if optimizer is not None:
            # An owner that gathers the moments expects them whole.
            all_stored, fresh = self._states
            is_newly_sharded = any(map(is_dtensor, leaves(fresh))) and not any(
                map(_was_sharded, leaves(all_stored))
            )
            return _InnerOptimizer(optimizer, template, was_sharded or is_newly_sharded)
        if was_sharded and not template.get("state") and dist.is_initialized():
            raise MisfitError(
                "has sharded moments, but their optimizer is not among the attributes of its "
                f"{type(self.live).__name__}; make it one, or put it into the tree itself"
            )
        return None

    def check(self, state: State) -> None:
        """Refuse moments that have not followed their weights."""
        for optimizer, _ in self._asked:
            check_flat_names(optimizer, self._around)

    def restore(self, state: State) -> None:
        """Load the state, and mend whatever the optimizers were given, in any form of state."""
        given: dict[Optimizer, State] = {}
        with self._hooks(Optimizer.register_load_state_dict_pre_hook, given.__setitem__):
            super().restore(state)
        for optimizer, own in given.items():
            OptimizerRestorer(optimizer).mend(own)
        # torchdata's loaders would wait for the next `iter`, and there draw one number too many.
        module = sys.modules.get("torchdata.stateful_dataloader")
        for loader in self._reachable(getattr(module, "StatefulDataLoader", ())):  # type: ignore[arg-type]
            if self._around.is_resume and loader.next_iter_state is not None:
                loader.state_dict()

    @contextmanager
    def _hooks(self, register: Callable[..., Any], hook: Callable[..., None]) -> Iterator[None]:
        with ExitStack() as hooks:
            for optimizer in self._reachable(Optimizer):
                with suppress(AttributeError):  # a wrapper that skips `__init__`
                    hooks.enter_context(register(optimizer, hook))
            yield

    def _maker_of(self, groups: State) -> Optimizer | None:
        makers = [optimizer for optimizer, made in self._asked if made is groups]
        if not makers and len({id(optimizer) for optimizer, _ in self._asked}) == 1:
            return self._asked[0][0]  # the owner has copied the state
        return makers[0] if makers else None

    def _reachable(self, kind: type[T]) -> list[T]:
        # `isinstance` fails on a dead proxy.
        return [found for found in self._all_reachable if issubclass(type(found), kind)]

    @cached_property
    def _all_reachable(self) -> list[State]:
        level, seen = [self.live], {id(self.live): self.live}
        for _ in range(_LEVELS):
            found = {id(child): child for node in level for child in _children(node)}
            level = [child for key, child in found.items() if key not in seen]
            seen |= found
        return list(seen.values())

    @cached_property
    def _own_tensors(self) -> dict[Hashable, Tensor]:
        modules = self._reachable(nn.Module)
        return {tie: x for module in modules for tie, x in own_tensors(module).items()}


class _InnerOptimizer(OptimizerRestorer):
    """The owner loads the state, so it only has to be arranged before and mended after."""

    def __init__(self, optimizer: Optimizer, fresh: State, wants_shards: bool) -> None:
        super().__init__(optimizer)
        self._fresh = fresh
        self._wants_shards = wants_shards

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        try:
            arranged, template = self.arrange(stored, self._fresh, around)
        except MisfitError:
            lacks_groups = len(stored["param_groups"]) > len(self.live.param_groups)
            if around.is_resume and around.is_strict and not lacks_groups:
                raise
            self._pairings = []
            return stored, self._fresh  # its owner may yet add the groups that it has unfrozen
        is_gathered = not self._wants_shards and any(map(is_dtensor, self.held()))
        return arranged, self._fresh if is_gathered else template

    def restore(self, state: State) -> None:
        self.mend(state)


def optimizer_restorer(optimizer: Optimizer) -> Restorer:
    """Return the restorer for an optimizer, which may only hold others that have the moments."""
    zero = getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", ())
    if isinstance(optimizer, zero):
        return ZeroRestorer(optimizer)
    if optimizer.__class__.state_dict is not Optimizer.state_dict:
        owner = OwnerRestorer(optimizer)
        groups = [getattr(each, "param_groups", None) for each in owner._reachable(Optimizer)]
        if len(set(map(id, groups))) > 1:  # a mere wrapper shares them
            return owner
    return OptimizerRestorer(optimizer)


def _children(node: State) -> Iterator[State]:
    kind = type(node)
    if issubclass(kind, Optimizer):
        yield from (x for name, x in vars(node).items() if name not in ("state", "param_groups"))
    if issubclass(kind, _HOLDS_NOTHING):
        return
    if issubclass(kind, dict | list | tuple) and len(node) <= _LONGEST:
        yield from node.values() if issubclass(kind, dict) else node
    with suppress(AttributeError, ReferenceError, TypeError):
        yield from list(vars(node).values())
    with suppress(AttributeError, ReferenceError, TypeError):
        yield from [getattr(node, name, None) for name in kind.__slots__]
    function = node if kind is type(_children) else getattr(kind, "state_dict", None)
    if inspect.isfunction(function):
        with suppress(ValueError):  # a cell that is still empty
            used = inspect.getclosurevars(function)
            yield from (*used.nonlocals.values(), *used.globals.values())


def _was_sharded(stored: object) -> bool:
    return isinstance(stored, Unread) and bool(stored.was_sharded)
