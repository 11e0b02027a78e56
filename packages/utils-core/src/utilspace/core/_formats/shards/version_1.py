"""Reading a step of version 1, whose index lists every piece of every rank."""

import functools
from collections.abc import Mapping

import numpy as np

from ..._arrays.boxes import Box, Shape
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import decode_traits
from ..._trees.plain import Json
from ..errors import parse_or_refuse
from .encoding import check_counts, decode_spec, from_json
from .grids import Grid, columns
from .index import Index
from .step_reader import StepReader
from .tiles import Piece, stored_size


class Version1Reader(StepReader):
    """An open step of version 1."""

    def __init__(self, folder: str, index: Index) -> None:
        super().__init__(folder, index.head, None)
        self._stored: dict[str, list[Piece]] = {}
        parse_or_refuse(lambda: self._parse(index), "its index is damaged: {}")

    def random_state(self, rank: int) -> Mapping[str, Json]:
        """Give each of torch's generators a name of its own, as later versions do."""
        data = self.read(self._random_keys[rank]).data.tobytes()
        states = _by_key(parse_or_refuse(lambda: from_json(data), "its random state is damaged"))
        if "torch" in states:
            devices = _by_key(states["torch"])
            states["torch"] = devices.pop("cpu")
            for kind, listed in devices.items():
                states |= {f"{kind}:{number}": state for number, state in enumerate(listed)}
        states.pop("version", None)
        return states

    def streams(self, generator: str) -> int | None:
        """Compare the first two ranks and the last: if those agree, no pattern tells them apart."""
        ranks = {0, min(1, self.head.ranks - 1), self.head.ranks - 1}
        states = [self.random_state(rank).get(generator) for rank in ranks]
        return 1 if all(state == states[0] for state in states) else None

    def size_of(self, rank: int) -> int:
        """Return the length of a rank's data file."""
        with self.naming(), self.while_committed():
            self._files.set_size(rank, self._files.sizes[rank])
        return self._files.sizes[rank]

    def was_sharded(self, key: str) -> bool | None:
        """Tell whether an array was saved in several pieces. One piece may be a replica's."""
        return len(self._stored[key]) > 1 or None

    def _pieces(self, key: str, box: Box) -> list[Piece]:
        return [piece for piece in self._stored[key] if piece.box.touches(box)]

    def _parse(self, index: Index) -> None:
        sizes, contents = index.fields["sizes"], index.contents()
        check_counts(sizes)
        self._files.sizes = dict(enumerate(sizes))
        specs = {}
        for key, (descr, extra_dtype, shape, listed) in dict(contents["arrays"]).items():
            specs[key] = decode_spec(descr, extra_dtype, shape)
            self._stored[key] = pieces = [
                Piece(rank, offset, Box(tuple(start), tuple(size)), tuple(tile))
                for rank, offset, start, size, tile in listed
            ]
            lengths = _lengths(specs[key], tuple((piece.box, piece.tile) for piece in pieces))
            for piece, length in zip(pieces, lengths, strict=True):
                check_counts([piece.rank, piece.offset])
                if piece.offset + length > sizes[piece.rank]:
                    raise ValueError(f"a piece of {key} ends outside its file")
        self.aliases = dict(contents["ties"])
        for key, first in self.aliases.items():
            specs[key], self._stored[key] = specs[first], self._stored[first]
        self._random_keys = list(contents["random"])
        if len(self._random_keys) != len(sizes) or not specs.keys() >= set(self._random_keys):
            raise ValueError("expected a random state for each rank")
        self.specs, self.outline = specs, contents["tree"]
        self.traits = decode_traits(contents.get("traits", {}))
        # It does not say which framework made a tie, but only utils-torch saved torch's generator.
        if self.aliases and "torch" in self.random_state(0):
            self.ties = self.aliases


def _by_key(outline: Json) -> dict[str, Json]:
    return dict(zip(outline["keys"], outline["dict"], strict=True))


@functools.lru_cache(maxsize=64)  # a model has few shapes
def _lengths(spec: ArraySpec, pieces: tuple[tuple[Box, Shape], ...]) -> list[int]:
    """Return the bytes of each piece, or raise ValueError unless they hold each element once."""
    for box, tile in pieces:
        check_counts([*box.start, *box.shape, *tile])
        for _, _, length, step in zip(spec.shape, *box, tile, strict=True):
            if not 0 < step <= length:
                raise ValueError(f"expected tiles within the shape {box.shape}, found {tile}")
    if pieces or spec.nbytes:
        rows = np.array([[0, 0, *box.start, *box.shape] for box, _ in pieces], np.int64)
        Grid(spec.shape, rows.reshape(-1, columns(spec.shape)))
        if sum(box.size for box, _ in pieces) != spec.size:
            raise ValueError("it lists a piece twice")
    return [stored_size(box.shape, tile, spec.dtype.itemsize) for box, tile in pieces]
