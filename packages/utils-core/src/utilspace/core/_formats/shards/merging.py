"""One tree from those of all ranks, for a reader that is none of them.

Mappings get the union of the ranks' keys. A value on which the ranks agree stands once, and any
other becomes a list by rank.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

from ..._arrays.boxes import Box
from ..._trees.aliases import KeyPath
from ..._trees.plain import Json, decode
from ..._trees.walk import format_path
from .encoding import decode_spec, to_json
from .outlines import RankOutlines, rewritten, split_outline
from .saved_ranks import SavedRanks

Offer = Callable[[str, str, int, Json], str]
"""Takes a new name for an array, its key, its rank and that rank's section; returns the name."""


class Merger:
    """Merges the shared sections of a step.

    Args:
        saved: The step.
        sections: Each distinct section, by the first rank that has it.
        first_alike: That rank, for each rank.
        offer: Makes an array readable.
        marked: Returns the node for the `PerRank` at a path.

    Attributes:
        notes: Those of all ranks. An entry that only some of them had is noted as "partial".
    """

    def __init__(
        self,
        saved: SavedRanks,
        sections: Mapping[int, Json],
        first_alike: list[int],
        offer: Offer,
        marked: Callable[[str], Json],
    ) -> None:
        self._saved = saved
        self._sections = sections
        self._first_alike = first_alike
        self._offer = offer
        self._marked = marked
        self._sources: dict[str, int | list[int | None]] = {}
        self.notes: dict[str, Json] = {}
        for section in reversed(list(sections.values())):
            self.notes |= section["notes"]

    def merge(self) -> Json:
        """Return the outline."""
        return self._node({first: each["tree"] for first, each in self._sections.items()}, ())

    def _node(self, nodes: dict[int, Json], path: KeyPath) -> Json:
        """Merge what the sections that reach this far have at a path."""
        distinct = list({id(node): node for node in nodes.values()}.values())
        node, is_same = distinct[0], all(other == distinct[0] for other in distinct[1:])
        parts = [split_outline(each) for each in distinct]
        branches = [part for part in parts if part is not None]
        if len(branches) < len(parts) or len({tag for tag, _, _ in branches}) > 1:
            return rewritten(node, self._leaf) if is_same else self._by_rank(nodes, path)
        tag, keys, children = branches[0]
        if isinstance(keys, range):
            # A list of numbers is one value: item by item, each rank's would be taken apart.
            is_flat = not any(isinstance(child, list | dict) for child in children)
            if not is_same and (is_flat or any(other != keys for _, other, _ in branches)):
                return self._by_rank(nodes, path)
        elif "param_groups" in keys and self._have_other_parameters(nodes, path):
            return self._by_rank(nodes, path)  # its numbers mean other parameters on each rank
        keys, merged = self._children(
            nodes, dict(zip(map(id, distinct), branches, strict=True)), path
        )
        if tag == "list":
            return merged
        return node | {tag: merged} | ({} if tag == "tuple" else {"keys": keys})

    def _children(
        self, nodes: dict[int, Json], branches: dict[int, Json], path: KeyPath
    ) -> tuple[list[Json], list[Json]]:
        by_text: dict[int, dict[bytes, Json]] = {}
        keys: dict[bytes, Json] = {}
        for identity, (_, own_keys, children) in branches.items():
            texts = list(map(to_json, own_keys))
            by_text[identity] = dict(zip(texts, children, strict=True))
            keys |= zip(texts, own_keys, strict=True)
        merged = []
        for text, key in keys.items():
            below = (*path, decode(key, str))
            entries = ((first, by_text[id(node)]) for first, node in nodes.items())
            having = {first: own[text] for first, own in entries if text in own}
            merged.append(self._node(having, below))
            if len(having) < len(nodes):
                where = format_path(below)
                self.notes[where] = self.notes.get(where, {}) | {"partial": True}
        return list(keys.values()), merged

    def _have_other_parameters(self, nodes: dict[int, Json], path: KeyPath) -> bool:
        notes = [self._sections[first]["notes"].get(format_path(path)) for first in nodes]
        return any(note != notes[0] for note in notes)

    def _leaf(self, tag: str, key: str) -> Json:
        if tag == "per_rank":
            return self._marked(key)
        if isinstance(self._source(key), int):
            return {tag: self._array(key, 0)}
        outline_of = partial(self._array_or_none, tag, key)
        return {"by_rank": RankOutlines(len(self._first_alike), outline_of, lambda rank: None)}

    def _by_rank(self, nodes: dict[int, Json], path: KeyPath) -> Json:
        def outline_of(rank: int) -> Json:
            def leaf(tag: str, key: str) -> Json:
                return self._marked(key) if tag == "per_rank" else {tag: self._array(key, rank)}

            return rewritten(nodes.get(self._first_alike[rank]), leaf)

        def note_of(rank: int) -> Json:
            return self._sections[self._first_alike[rank]]["notes"].get(format_path(path))

        return {"by_rank": RankOutlines(len(self._first_alike), outline_of, note_of)}

    def _array_or_none(self, tag: str, key: str, rank: int) -> Json:
        has_it = key in self._sections[self._first_alike[rank]]["arrays"]
        return {tag: self._array(key, rank)} if has_it else None

    def _array(self, key: str, rank: int) -> str:
        """Offer a rank's array under one name for all ranks that had the same."""
        source = self._source(key)
        first = source if isinstance(source, int) else source[rank] or 0
        name = key if isinstance(source, int) else f"{key} of rank {first}"
        return self._offer(name, key, first, self._sections[self._first_alike[first]])

    def _source(self, key: str) -> int | list[int | None]:
        """Return the rank to read an array from or, if it differs, that rank for each rank."""
        if key not in self._sources:
            self._sources[key] = self._find_source(key)
        return self._sources[key]

    def _find_source(self, key: str) -> int | list[int | None]:
        having = {first: each for first, each in self._sections.items() if key in each["arrays"]}
        first, section = next(iter(having.items()))
        looks = {rank: _look(each, key) for rank, each in having.items()}
        grid = section["arrays"][key][3]
        is_same = all(look == looks[first] for look in looks.values())
        if (is_same and (grid is None or self._saved.agree(grid))) or key in section["buffers"]:
            return first  # DDP goes on with the first rank's buffers too
        seen: dict[Hashable, int] = {}
        firsts = [
            seen.setdefault(self._values(looks[alike], rank), rank) if alike in looks else None
            for rank, alike in enumerate(self._first_alike)
        ]
        return firsts if len(seen) > 1 else first

    def _values(self, look: tuple[str, Json, int | None], rank: int) -> Hashable:
        """Return what is equal for ranks that had the same values."""
        key, (*described, grid), checksum = look
        spec = decode_spec(*described)
        if grid is None:
            return spec, ((Box.whole(spec.shape), checksum),)
        return spec, self._saved.checksums(key, spec, grid, rank)


def stored_key(section: Json, key: str) -> str:
    """Return the key under which the values of an array are stored: that of its first alias."""
    first: str = section["ties"].get(key) or section["aliases"].get(key, key)
    return first


def _look(section: Json, key: str) -> tuple[str, Json, int | None]:
    first = stored_key(section, key)
    return first, section["arrays"][key], section["checksums"].get(first)
