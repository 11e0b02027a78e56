"""Random numbers of our own, and the global generators that a checked function may draw from."""

import functools
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .adapters import Floats

_LARGEST_CACHED = 200_000
_Generator = tuple[Callable[[], Any], Callable[[Any], object]]


def signed_sizes(rows: int, columns: int) -> Floats:
    """Return numbers of random sign and a size from 1 to 2, the same on every call.

    None is near zero, so nothing that they weigh is overlooked. All are exact in float32.
    """
    return (_cached_draw if rows * columns <= _LARGEST_CACHED else _draw)(rows, columns)


def _draw(rows: int, columns: int) -> Floats:
    centred = np.random.default_rng(rows).uniform(-1, 1, (rows, columns))
    sizes: Floats = (centred + np.copysign(1, centred)).astype(np.float32).astype(np.float64)
    sizes.flags.writeable = False
    return sizes


_cached_draw = functools.lru_cache(maxsize=8)(_draw)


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

    def drawn_from(self) -> bool:
        """Tell whether any generator has moved on. This takes much longer than `rewind`."""
        return any(_differ(get(), state) for get, _, state in self._saved)


def _generators() -> list[_Generator]:
    generators: list[_Generator] = [
        (random.getstate, random.setstate),
        (_numpy_state, np.random.set_state),
    ]
    if torch := sys.modules.get("torch"):
        generators.append((torch.get_rng_state, torch.set_rng_state))
        if torch.cuda.is_initialized():  # needs a GPU
            generators.append((torch.cuda.get_rng_state, torch.cuda.set_rng_state))
    return generators


def _numpy_state() -> dict[str, Any]:
    state = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":  # read back word by word, far faster from a list
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def _differ(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return any(map(_differ, a.values(), b.values()))
    return not np.array_equal(a, b) if hasattr(a, "shape") else bool(a != b)
