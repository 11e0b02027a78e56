"""One tree from those of all ranks, for a reader that is none of them.

Mappings get the union of the ranks' keys. A value on which the ranks agree stands once, and any
other becomes a list by rank.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

from ..._arrays.boxes import Box
from ..._trees.plain import Json, decode
from ..._trees.walk import format_path
from .encoding import decode_spec
from .outlines import RankOutlines, is_flat_list, is_same, rewritten, split_outline
from .saved_ranks import SavedRanks

Offer = Callable[[str, str, int, Json], str]
"""Takes a new name for an array, its key, its rank and that rank's section; returns the name."""

Keys = tuple[Json, ...]
"""A path, with its keys as an outline has them."""


class Merger:
    """Merges the shared sections of a step. Other ranks' than the witnesses' are read on demand.

    Args:
        saved: The step.
        witnesses: Their sections, by rank.
        offer: Makes an array readable.
        marked: Returns the node for the `PerRank` at a path.

    Attributes:
        notes: Those of all ranks. An entry that only some of them had is noted as "partial".
    """

    def __init__(
        self,
        saved: SavedRanks,
        witnesses: Mapping[int, Json],
        offer: Offer,
        marked: Callable[[str], Json],
    ) -> None:
        self._saved = saved
        self._sections = witnesses
        self._offer = offer
        self._marked = marked
        self._sources: dict[str, int | None] = {}
        self._first_with: dict[Hashable, int] = {}
        self.notes: dict[str, Json] = {}
        for section in reversed(list(witnesses.values())):
            self.notes |= section["notes"]

    def merge(self) -> Json:
        """Return the outline."""
        return self._node({rank: each["tree"] for rank, each in self._sections.items()}, ())

    def _node(self, nodes: dict[int, Json], path: Keys) -> Json:
        """Merge what the sections that reach this far have at a path."""
        distinct = list({id(node): node for node in nodes.values()}.values())
        node, parts = distinct[0], [split_outline(each) for each in distinct]
        branches = [part for part in parts if part is not None]
        # A list of numbers is one value: item by item, each rank's would be taken apart.
        if len(branches) < len(parts) or any(map(is_flat_list, distinct)):
            is_common = all(is_same(other, node) for other in distinct)
            return rewritten(node, self._leaf) if is_common else self._by_rank(path)
        tag, keys, _ = branches[0]
        is_sequence = isinstance(keys, range)
        if any(other != tag or (is_sequence and own != keys) for other, own, _ in branches):
            return self._by_rank(path)
        if not is_sequence and "param_groups" in keys and self._have_other_parameters(nodes, path):
            return self._by_rank(path)  # its numbers mean other parameters on each rank
        keys, merged = self._children(
            nodes, dict(zip(map(id, distinct), branches, strict=True)), path
        )
        if tag == "list":
            return merged
        return node | {tag: merged} | ({} if tag == "tuple" else {"keys": keys})

    def _children(
        self, nodes: dict[int, Json], branches: dict[int, Json], path: Keys
    ) -> tuple[list[Json], list[Json]]:
        by_text: dict[int, dict[str, Json]] = {}
        keys: dict[str, Json] = {}
        for identity, (_, own_keys, children) in branches.items():
            texts = list(map(repr, own_keys))
            by_text[identity] = dict(zip(texts, children, strict=True))
            keys |= zip(texts, own_keys, strict=True)
        merged = []
        for text, key in keys.items():
            entries = ((rank, by_text[id(node)]) for rank, node in nodes.items())
            having = {rank: own[text] for rank, own in entries if text in own}
            merged.append(self._node(having, (*path, key)))
            if len(having) < len(nodes):
                where = _formatted((*path, key))
                self.notes[where] = self.notes.get(where, {}) | {"partial": True}
        return list(keys.values()), merged

    def _have_other_parameters(self, nodes: dict[int, Json], path: Keys) -> bool:
        notes = [self._sections[rank]["notes"].get(_formatted(path)) for rank in nodes]
        return any(note != notes[0] for note in notes)

    def _leaf(self, tag: str, key: str) -> Json:
        if tag == "per_rank":
            return self._marked(key)
        if self._source(key) is not None:
            return {tag: self._array(key, 0)}
        outline_of = partial(self._array_or_none, tag, key)
        return {"by_rank": RankOutlines(self._saved.ranks, outline_of, lambda rank: None)}

    def _by_rank(self, path: Keys) -> Json:
        def outline_of(rank: int) -> Json:
            def leaf(tag: str, key: str) -> Json:
                return self._marked(key) if tag == "per_rank" else {tag: self._array(key, rank)}

            return rewritten(_descend(self._saved.shared(rank)["tree"], path), leaf)

        def note_of(rank: int) -> Json:
            return self._saved.shared(rank)["notes"].get(_formatted(path))

        return {"by_rank": RankOutlines(self._saved.ranks, outline_of, note_of)}

    def _array_or_none(self, tag: str, key: str, rank: int) -> Json:
        return {tag: self._array(key, rank)} if key in self._saved.shared(rank)["arrays"] else None

    def _array(self, key: str, rank: int) -> str:
        """Offer a rank's array under one name for all ranks that had the same."""
        source, name = self._source(key), key
        if source is None:
            source = self._first_with.setdefault(self._values(key, rank), rank)
            name = f"{key} of rank {source}"
        return self._offer(name, key, source, self._saved.shared(source))

    def _source(self, key: str) -> int | None:
        """Return the rank to read an array from; None if it differs by rank."""
        if key not in self._sources:
            self._sources[key] = self._find_source(key)
        return self._sources[key]

    def _find_source(self, key: str) -> int | None:
        having = {rank: each for rank, each in self._sections.items() if key in each["arrays"]}
        if not having:
            raise ValueError(f"its tree needs one more array named {key!r}")
        first, section = next(iter(having.items()))
        looks = [_look(each, key) for each in having.values()]
        grids = {described[3] for _, described, _ in looks} - {None}
        is_alike = all(look == looks[0] for look in looks) and all(map(self._saved.agree, grids))
        if is_alike or key in section["buffers"]:
            return first  # DDP goes on with the first rank's buffers too
        # Only the tables have the checksums of shards, and the witnesses do not stand for those.
        ranks = range(self._saved.ranks) if grids else having
        values = (self._values(key, r) for r in ranks if key in self._saved.shared(r)["arrays"])
        own = next(values)
        return first if all(other == own for other in values) else None

    def _values(self, key: str, rank: int) -> Hashable:
        """Return what is equal for ranks that had the same values."""
        key, (*described, grid), checksum = _look(self._saved.shared(rank), key)
        spec = decode_spec(*described)
        if grid is None:
            return key, spec, ((Box.whole(spec.shape), checksum),)
        return key, spec, self._saved.checksums(key, spec, grid, rank)


def stored_key(section: Json, key: str) -> str:
    """Return the key under which the values of an array are stored: that of its first alias."""
    first: str = section["ties"].get(key) or section["aliases"].get(key, key)
    return first


def _look(section: Json, key: str) -> tuple[str, Json, int | None]:
    first = stored_key(section, key)
    return first, section["arrays"][key], section["checksums"].get(first)


def _descend(node: Json, path: Keys) -> Json:
    """Return the node at a path, or None if there is none."""
    for key in path:
        _, keys, children = split_outline(node) or ("", (), ())
        node = children[keys.index(key)] if key in keys else None
    return node


def _formatted(path: Keys) -> str:
    return format_path(decode(key, lambda node: f"@{node['attribute']}") for key in path)
