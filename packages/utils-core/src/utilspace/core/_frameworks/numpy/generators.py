"""The random generators of Python and NumPy: the global ones, and those in a tree."""

import random
from functools import partial

import numpy as np

from ..protocol import Generator
from ..restorer import MisfitError, Restorer, State, Surroundings

_SEED_SEQUENCE = "seed_sequence"  # in the state of a NumPy generator that has spawned


def _get_python() -> State:
    version, words, gauss = random.getstate()
    return {  # its structure never changes, so that a fresh state serves as `like`
        "version": version,
        "words": np.array(words, np.uint32),
        "has_gauss": gauss is not None,
        "gauss": gauss or 0.0,
    }


def _set_python(state: State) -> None:
    gauss = float(state["gauss"]) if state["has_gauss"] else None
    random.setstate((int(state["version"]), tuple(state["words"].tolist()), gauss))


GLOBAL = {
    "python": Generator(_get_python, _set_python, random.seed),
    "numpy": Generator(
        partial(np.random.get_state, legacy=False), np.random.set_state, np.random.seed
    ),
}


def restorer_of(node: object) -> Restorer | None:
    """Return the restorer of a generator; None for anything else."""
    if isinstance(node, random.Random):
        return _PythonGenerator(node)
    if isinstance(node, np.random.RandomState):
        return _RandomState(node)
    if isinstance(node, np.random.Generator):
        return _BitGenerator(node.bit_generator)
    return _BitGenerator(node) if isinstance(node, np.random.BitGenerator) else None


class _Generator(Restorer):
    strictness = "all"
    takes_cast = False

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        template = self.state()
        match stored, template:
            case {"bit_generator": str(found)}, {"bit_generator": str(expected)}:
                if found != expected:
                    raise MisfitError(
                        f"is a {found} generator in the file, but a {expected} in `like`"
                    )
                template.pop(_SEED_SEQUENCE, None)  # only one of the two may have spawned
                if _SEED_SEQUENCE in stored:
                    template[_SEED_SEQUENCE] = stored[_SEED_SEQUENCE]
        return stored, template


class _PythonGenerator(_Generator):
    def state(self) -> State:
        return self.live.getstate()

    def restore(self, state: State) -> None:
        self.live.setstate(state)


class _RandomState(_Generator):
    def state(self) -> State:
        return self.live.get_state(legacy=False)

    def restore(self, state: State) -> None:
        self.live.set_state(state)


class _BitGenerator(_Generator):
    def state(self) -> State:
        state, seeds = self.live.state, self.live.seed_seq
        if getattr(seeds, "n_children_spawned", 0):  # or `spawn` would repeat its children
            entropy = np.asarray(seeds.entropy, object).tolist()
            state[_SEED_SEQUENCE] = seeds.state | {"entropy": entropy}
        return state

    def restore(self, state: State) -> None:
        self.live.state = state
        if _SEED_SEQUENCE in state and self.live.seed_seq is not None:
            self.live.seed_seq.__init__(**state[_SEED_SEQUENCE])  # its attributes are read-only
