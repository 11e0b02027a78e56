"""The global random generators of every framework that the program has imported."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from .._formats.shards.encoding import digest, to_json
from .._formats.shards.step_reader import StepReader
from .._frameworks.lookup import adapters
from .._frameworks.protocol import Array, Generator
from .._trees.aliases import KeyPath, Tree
from .._trees.plain import Encoder, Json, decode
from .agreement import Agreement


def capture(arrays: Sequence[Array], wanted: Collection[str] = ()) -> dict[str, Json]:
    """Return the state of each generator. The tree's arrays tell which device is the rank's."""
    encoder = Encoder(_encode_vector, "save")
    return {name: encoder.encode(each.get()) for name, each in _generators(arrays, wanted).items()}


def put_back(states: Mapping[str, Json], arrays: Sequence[Array]) -> None:
    """Undo `capture`, for the generators that this process has."""
    for name, generator in _generators(arrays, states).items():
        if name in states:
            generator.set(decode(states[name], _decode_vector))


def scramble() -> None:
    """Seed each generator at random, as a new process does."""
    for generator in _generators((), ()).values():
        if generator.seed is not None:
            generator.seed(int.from_bytes(os.urandom(4)))


class SavedStreams:
    """The random state that a step has for this rank. Making it reads the step."""

    def __init__(self, reader: StepReader, ranks: Agreement) -> None:
        self._ranks = ranks
        self._step, self._saved_size = reader.head.step, reader.head.ranks
        self._is_exact = self._saved_size == ranks.size
        self._states = reader.random_state(ranks.rank if self._is_exact else 0)
        reader.guarded(lambda: [decode(state, _decode_vector) for state in self._states.values()])
        self._counts = (
            {} if self._is_exact else {name: reader.streams(name) for name in self._states}
        )

    def restore(self, arrays: Sequence[Array], before: Mapping[str, Json]) -> list[str]:
        """Set the generators, and return what to warn of. This is a collective.

        Args:
            arrays: Those of the tree.
            before: The states that the program had given the generators.
        """
        generators = _generators(arrays, self._states)
        if self._is_exact:
            put_back(self._states, arrays)
            lacking = [x for x in self._states.keys() - generators if x.endswith(("+0", ":0"))]
            return [
                f"there is no {name[:-2]} device for the saved random state" for name in lacking
            ]
        of_each_rank = self._ranks.gather({k: digest(to_json(v)) for k, v in before.items()})
        for name, generator in generators.items():
            if name in self._states:
                self._go_on(name, generator, [each.get(name) for each in of_each_rank])
        return [
            f"the random states of step {self._step} are of {self._saved_size} ranks, and this job "
            f"has {self._ranks.size}; a rank that had its own starts a new stream, so the resume "
            "is not exact"
        ]

    def _go_on(self, name: str, generator: Generator, seeded_as: list[int | None]) -> None:
        """Keep one stream for all, one for each, or else those groups that the program has made."""
        count, state, rank = self._counts[name], self._states[name], self._ranks.rank
        if count == 1 < self._saved_size or generator.seed is None:
            generator.set(decode(state, _decode_vector))
            return
        stream = rank if count == self._saved_size > 1 else seeded_as.index(seeded_as[rank])
        start = hashlib.sha256(to_json([self._step, name, state])).digest()
        generator.seed((int.from_bytes(start) + stream) % 2**32)


def _generators(arrays: Sequence[Array], wanted: Collection[str]) -> dict[str, Generator]:
    found: dict[str, Generator] = {}
    for framework in adapters():
        found |= framework.generators(arrays, wanted)
    return found


def _encode_vector(path: KeyPath, node: object) -> Json | None:
    if isinstance(node, np.ndarray):
        return {"vector": node.tobytes().hex(), "dtype": node.dtype.str}
    return None


def _decode_vector(node: dict[str, Json]) -> Tree:
    return np.frombuffer(bytearray.fromhex(node["vector"]), node["dtype"])
