"""Restoring an object of the user's that holds optimizers, such as a trainer."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from types import ModuleType

import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

from ..protocol import Leaves, MisfitError, Restorer, State, Unread
from .dtensors import is_dtensor
from .optimizers import OptimizerRestorer, is_optimizer_state

_LEVELS = 4  # of attributes and containers, below which nothing is looked for
_LONGEST = 1000  # a longer container holds data


class OwnerRestorer(Restorer):
    """Finds the optimizer that made each optimizer's state dict within the owner's state.

    A fresh optimizer's state is empty. Only its parameters can tell how the stored moments are to
    be sharded.
    """

    def fit(self, stored: State, leaves: Leaves) -> tuple[State, State]:
        """Take the owner's state, and note the optimizers that it asks for theirs."""
        self._asked: list[tuple[Optimizer, State]] = []

        def note(optimizer: Optimizer, state: State) -> None:
            self._asked.append((optimizer, state.get("param_groups")))

        with ExitStack() as hooks:
            for found in _reachable(self.live):
                if issubclass(type(found), Optimizer):  # `isinstance` fails on a dead proxy
                    with suppress(AttributeError):  # a wrapper that skips `__init__`
                        hooks.enter_context(found.register_state_dict_post_hook(note))
            stored, template = super().fit(stored, leaves)
        self._leaves = leaves
        self._is_newly_sharded = any(map(is_dtensor, leaves(template))) and not any(
            map(_was_sharded, leaves(stored))
        )
        return stored, template

    def inner(self, stored: State, template: State) -> Restorer | None:
        """Return a restorer for a part of the state that is an optimizer's."""
        if not isinstance(template, dict) or not is_optimizer_state(stored):
            return None
        was_sharded = any(map(_was_sharded, self._leaves(stored)))
        optimizer = self._maker_of(template.get("param_groups"))
        if optimizer is not None:
            return _InnerOptimizer(optimizer, template, was_sharded or self._is_newly_sharded)
        if was_sharded and not template.get("state") and dist.is_initialized():
            raise MisfitError(
                f"has sharded moments, but their optimizer is not among the attributes of its "
                f"{type(self.live).__name__}; make it one, or put it into the tree itself"
            )
        return None

    def _maker_of(self, groups: State) -> Optimizer | None:
        makers = [optimizer for optimizer, made in self._asked if made is groups]
        if not makers and len(self._asked) == 1:  # the owner has copied the state
            makers = [self._asked[0][0]]
        return makers[0] if makers else None


class _InnerOptimizer(OptimizerRestorer):
    """The owner loads the state, so all that is left to do is to mend it."""

    def __init__(self, optimizer: Optimizer, fresh: State, wants_shards: bool) -> None:
        super().__init__(optimizer)
        self._fresh = fresh
        self._wants_shards = wants_shards

    def fit(self, stored: State, leaves: Leaves) -> tuple[State, State]:
        try:
            template = self.template(stored, self._fresh)
        except MisfitError:  # its owner may know what to do with that
            self._parameters = None
            return stored, self._fresh
        # An owner that gathers the moments expects them whole.
        return stored, template if self._wants_shards else self._fresh

    def restore(self, state: State) -> None:
        self.mend(state)


def _reachable(owner: object) -> Iterator[State]:
    """Yield what an object reaches through attributes, containers and its methods' closures."""
    level, seen = [owner], {id(owner)}
    for _ in range(_LEVELS):
        found = {id(child): child for node in level for child in _children(node)}
        level = [child for key, child in found.items() if key not in seen]
        seen.update(found)
        yield from level


def _children(node: State) -> list[State]:
    kind = type(node)
    if issubclass(kind, Tensor | nn.Module | type | ModuleType):
        return []
    children: list[State] = []
    if issubclass(kind, dict | list | tuple) and len(node) <= _LONGEST:
        children += node.values() if issubclass(kind, dict) else node
    with suppress(AttributeError, ReferenceError, TypeError):
        children += vars(node).values()
    with suppress(AttributeError, ReferenceError, TypeError, ValueError):
        children += [getattr(node, name) for name in kind.__slots__]
    with suppress(AttributeError, ReferenceError, TypeError, ValueError):
        used = inspect.getclosurevars(node if inspect.isfunction(node) else kind.state_dict)
        children += [*used.nonlocals.values(), *used.globals.values()]
    return children


def _was_sharded(stored: object) -> bool:
    return isinstance(stored, Unread) and stored.was_sharded
