"""Flax NNX's objects and variables. They are pytrees, but programs change them in place."""

import sys
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import jax

from ..pytrees import is_registered, split_registered
from ..restorer import Restorer, State, Surroundings

_OWN = ("_pytree__", "_object__")  # start the names of Flax's own records of an object


def restorer_of(node: object) -> Restorer | None:
    """Return the restorer of an NNX object or variable; None for anything else."""
    nnx = sys.modules.get("flax.nnx")
    if isinstance(node, getattr(nnx, "Variable", ())):
        return _Variable(node) if is_registered(node) else None
    base = getattr(nnx, "Pytree", None) or getattr(nnx, "Object", ())  # its name before Flax 0.11
    return _Object(node) if isinstance(node, base) else None


class _Object(Restorer):
    """Its state is its children as a pytree, among which the variables are live in turn."""

    strictness = "all"
    framework = "jax"
    may_be_copied = True

    def state(self) -> State:
        if not is_registered(self.live):  # it was declared with `pytree=False`
            return _without_records({k: x for k, x in vars(self.live).items() if _has_data(x)})
        keys, children, _ = split_registered(self.live)
        return _without_records(dict(zip(keys, children, strict=True)))

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        template = self.state()
        if not isinstance(stored, Mapping):
            return stored, template
        # `nnx.state` leaves out what has no variables, such as a layer's absent bias.
        template = {k: x for k, x in template.items() if k in stored or jax.tree.leaves(x)}
        return _without_records(stored), MappingProxyType(template)  # it takes no new entries

    def copy(self) -> Any:
        return sys.modules["flax.nnx"].clone(self.live)

    def restore(self, state: State) -> None:
        vars(self.live).update({str(key): child for key, child in state.items()})


class _Variable(_Object):
    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        template = self.state()
        has_level = isinstance(stored, Mapping) and stored.keys() == template.keys()
        # A file of weights, or of a pure dict, has no level for the variable.
        return stored if has_level else dict.fromkeys(template, stored), template

    def restore(self, state: State) -> None:
        _, _, rebuild = split_registered(self.live)
        self.live.update_from_state(rebuild(list(state.values())))


def _without_records(children: Mapping[Any, State]) -> dict[Any, State]:
    return {key: child for key, child in children.items() if not str(key).startswith(_OWN)}


def _has_data(node: object) -> bool:
    leaves = jax.tree.leaves(node, is_leaf=lambda x: restorer_of(x) is not None)
    return any(restorer_of(x) or (hasattr(x, "shape") and not callable(x)) for x in leaves)
