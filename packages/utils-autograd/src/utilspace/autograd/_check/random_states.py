"""The global random generators that a checked function may draw from."""

import random
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

S = TypeVar("S")
T = TypeVar("T")
_Generator = tuple[Callable[[], Any], Callable[[Any], object]]
"""The functions that get and set a generator's state."""


class RandomStates:
    """Gives every call of a function the same global random numbers, and puts them back on exit.

    That makes dropout a function like any other.
    """

    def __init__(self) -> None:
        self._saved = [(get, put, get()) for get, put in _generators()]

    def __enter__(self) -> "RandomStates":
        return self

    def __exit__(self, *exception: object) -> None:
        self.rewind()

    def rewind(self) -> None:
        """Return to the states found at the start."""
        for _, put, state in self._saved:
            put(state)

    def repeatable(self, call: Callable[[S], T]) -> Callable[[S], T]:
        """Take a function that has run once, and make it draw the same numbers whenever it runs.

        One that drew nothing is returned as it is: rewinding takes as long as a small layer.
        """
        if not any(_differ(get(), state) for get, _, state in self._saved):
            return call

        def rewound(argument: S) -> T:
            self.rewind()
            return call(argument)

        return rewound


def _generators() -> list[_Generator]:
    generators: list[_Generator] = [
        (random.getstate, random.setstate),
        (_numpy_state, np.random.set_state),
    ]
    torch = sys.modules.get("torch")
    if torch is not None:
        generators.append((torch.get_rng_state, torch.set_rng_state))
        for gpus in torch.cuda, torch.xpu:
            if gpus.is_initialized():  # needs a GPU
                generators.append((gpus.get_rng_state_all, gpus.set_rng_state_all))
        if torch.backends.mps.is_available():  # needs a GPU
            generators.append((torch.mps.get_rng_state, torch.mps.set_rng_state))
    return generators


def _numpy_state() -> dict[str, Any]:
    state = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":  # `set_state` reads a list far faster than an array
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def _differ(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return any(map(_differ, a.values(), b.values()))
    if isinstance(a, list) and a and hasattr(a[0], "shape"):  # needs a GPU
        return any(map(_differ, a, b))
    if hasattr(a, "shape"):
        return not np.array_equal(a, b)
    return bool(a != b)
