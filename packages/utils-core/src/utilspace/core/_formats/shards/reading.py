"""Reading a step of the present version."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from ..._arrays.boxes import Box
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import Traits, decode_traits
from ..._stores.lookup import store_of
from ..._trees.plain import Json
from ..errors import parse_or_refuse
from ..parallel import in_order
from .encoding import check_counts, decode_spec
from .index import Index
from .merging import Merger, stored_key
from .outlines import RankOutlines, rewritten
from .saved_ranks import DAMAGED, SavedRanks
from .step_reader import StepReader
from .tiles import Piece

T = TypeVar("T")


class _Source(NamedTuple):
    """Where an array's values are: the rank that had it, its key there, and its grid if any."""

    rank: int
    key: str
    grid: str | None


class Version2Reader(StepReader):
    """An open step.

    Args:
        folder: The step's.
        index: Its index.
        rank: The rank whose tree is wanted; None for those of all ranks, merged.
    """

    specs: dict[str, ArraySpec]
    ties: dict[str, str]
    aliases: dict[str, str]
    traits: dict[str, Traits]

    def __init__(self, folder: str, index: Index, rank: int | None) -> None:
        self._contents = parse_or_refuse(partial(_contents, index), "its index is damaged: {}")
        super().__init__(folder, index.head, self._contents["segment"])
        self._rank = rank
        self._saved = SavedRanks(self._files, index.head.ranks, self._contents)
        self._sources: dict[str, _Source] = {}
        try:
            self.outline = self.guarded(self._outline)
        except BaseException:
            self.close()
            raise

    def random_state(self, rank: int) -> Mapping[str, Json]:
        """Return the state of each global generator of a rank, by name."""
        return self.guarded(lambda: dict(self._saved.own(rank)["random"]))

    def streams(self, generator: str) -> int | None:
        """Return how many distinct states of a generator the ranks had."""
        count: int | None = self._contents["streams"].get(generator)
        return count

    def size_of(self, rank: int) -> int:
        """Return the length of a rank's data."""
        self.guarded(partial(self._saved.manifest, rank))
        return self._files.sizes[rank]

    def was_sharded(self, key: str) -> bool | None:
        """Tell whether an array was spread over devices; None if no array of the step was."""
        return self._sources[key].grid is not None if self._contents["grids"] else None

    def guarded(self, parse: Callable[[], T]) -> T:
        """Run what reads descriptions, which may be damaged or gone."""
        with self.naming(), self.while_committed():
            return parse_or_refuse(parse, DAMAGED)

    def _pieces(self, key: str, box: Box) -> list[Piece]:
        rank, stored, grid = self._sources[key]
        return self._saved.pieces(stored, self.specs[key], grid, rank, box)

    def _outline(self) -> Json:
        rank = self._rank
        if rank is None and self.has_several_trees:
            return self._merged()
        manifest = self._saved.manifest(rank or 0)
        if rank is not None:
            manifest.expect_all()
        section = manifest.shared()
        self.notes = section["notes"]
        for key in section["arrays"]:
            self._offer(key, key, rank or 0, section)
        if not section["has_per_rank"]:
            return section["tree"]
        if rank is not None:
            self.notes |= self._saved.own(rank)["notes"]
        return rewritten(
            section["tree"], lambda tag, key: self._marked(key) if tag == "per_rank" else {tag: key}
        )

    @property
    def has_several_trees(self) -> bool:
        """Whether the ranks differed in anything outside a `PerRank`."""
        grids = self._contents["grids"]
        return len(self._contents["witnesses"]) > 1 or not all(map(self._saved.agree, grids))

    def _merged(self) -> Json:
        ranks = self._contents["witnesses"]
        jobs = ((0, partial(self._saved.shared, rank)) for rank in ranks)
        sections = list(in_order(jobs, 0, store_of(self.name).requests_at_once))
        witnesses = dict(zip(ranks, sections, strict=True))
        merger = Merger(self._saved, witnesses, self._offer, self._marked)
        self.notes = merger.notes
        return merger.merge()

    def _marked(self, path: str) -> Json:
        """Return the node of a `PerRank`."""

        def outline_of(rank: int) -> Json:
            own, suffix = self._saved.own(rank), "" if rank == self._rank else f" of rank {rank}"
            if path not in own["tree"]:  # it had none there, which its tree must bear out
                tree = self._saved.shared(rank)["tree"]
                rewritten(tree, lambda tag, key: tag == "per_rank" and own["tree"][key])
            return rewritten(
                own["tree"].get(path),
                lambda tag, key: {tag: self._offer(key + suffix, key, rank, own)},
            )

        return {"by_rank": RankOutlines(self.head.ranks, outline_of)}

    def _offer(self, name: str, key: str, rank: int, section: Json) -> str:
        """Make a rank's array readable under a name, and return that."""
        if name not in self._sources:
            *spec, grid = described = section["arrays"][key]
            first = stored_key(section, key)
            if section["arrays"].get(first, described) != described:
                raise ValueError(f"it ties {key!r} to {first!r}, which is unlike it")
            if grid is not None and self._contents["grids"][grid]["shape"] != spec[2]:
                raise ValueError(f"{key!r} has another shape than its grid")
            if key in section["traits"]:
                self.traits |= decode_traits({name: section["traits"][key]})
            if first != key:
                self.aliases[name] = first + name.removeprefix(key)
            if key in section["ties"]:
                self.ties[name] = self.aliases[name]
            self.specs[name], self._sources[name] = decode_spec(*spec), _Source(rank, first, grid)
        return name


def _contents(index: Index) -> Json:
    contents = index.contents()
    contents |= {name: dict(contents[name]) for name in ("grids", "streams")}
    segment, witnesses = contents["segment"], contents["witnesses"]
    check_counts([*witnesses, *contents["streams"].values()])
    if segment is not None:
        check_counts([segment, segment - 1])
    if witnesses[0] != 0 or max(witnesses) >= index.head.ranks:
        raise ValueError(f"expected witnesses from rank 0 to the last, found {witnesses}")
    if (contents["alike"] is None) != (len(set(witnesses)) == 1):
        raise ValueError("expected several witnesses if, and only if, the ranks differ")
    return contents
