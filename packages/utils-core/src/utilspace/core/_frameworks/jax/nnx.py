"""Flax NNX's objects and variables. They are pytrees, but programs change them in place."""

import sys

from ..pytrees import is_registered, split_registered
from ..restorer import Restorer, State, Surroundings, Unread


def restorer_of(node: object) -> Restorer | None:
    """Return the restorer of an NNX object or variable; None for anything else."""
    nnx = sys.modules.get("flax.nnx")
    if isinstance(node, getattr(nnx, "Variable", ())):
        return _Variable(node)
    return (
        _Object(node)
        if isinstance(node, getattr(nnx, "Pytree", ())) and is_registered(node)
        else None
    )


class _Object(Restorer):
    """Its state is its children as a pytree, among which the variables are live in turn."""

    strictness = "all"
    framework = "jax"

    def state(self) -> State:
        keys, children, _ = split_registered(self.live)
        return dict(zip(keys, children, strict=True))

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        return stored, self.state()

    def restore(self, state: State) -> None:
        for key, child in state.items():
            if not str(key).startswith("_pytree__"):  # Flax's own record of the object
                vars(self.live)[str(key)] = child


class _Variable(_Object):
    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        template = self.state()
        if isinstance(stored, Unread):  # a file of weights has no level for the variable
            stored = dict.fromkeys(template, stored)
        return stored, template

    def restore(self, state: State) -> None:
        _, _, rebuild = split_registered(self.live)
        self.live.update_from_state(rebuild(list(state.values())))
