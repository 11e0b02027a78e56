"""What each rank tells rank 0 about its data file, and the index that follows from that."""

from contextlib import suppress
from typing import NamedTuple

from .._arrays.traits import Traits, decode_traits, encode_traits
from .._formats.errors import DamagedFileError
from .._formats.shards.index import (
    Contents,
    Entry,
    decode_entries,
    encode_entries,
    parse_line,
    seal,
    unseal,
)
from .._formats.shards.names import marker_name
from .._formats.shards.tiles import Piece
from .._formats.shards.writing import write_marker
from .._stores.lookup import join, store_of
from .._trees.plain import Json
from .shares import Share


class Report(NamedTuple):
    """A rank's part of the index."""

    size: int
    entries: dict[str, Entry]
    ties: dict[str, str]
    traits: dict[str, Traits]
    marked: dict[str, Json]
    """The outline in each `PerRank`, by path."""
    random_key: str


class Draft:
    """What a share says about the index. It keeps no array, so those may be freed or donated."""

    def __init__(self, share: Share) -> None:
        self._outline = share.plan.outline
        self._specs = share.specs
        self._ties = share.plan.ties
        self._traits = share.plan.traits
        self._marked = share.plan.own
        self._common = share.common
        self._random_key = share.random_key

    def report(self, pieces: list[tuple[str, Piece]], size: int) -> Report:
        """Return this rank's report. Of the common arrays, it has only those that it wrote."""
        common = set(self._common)
        entries = {key: Entry(spec, []) for key, spec in self._specs.items() if key not in common}
        for key, piece in pieces:
            entries.setdefault(key, Entry(self._specs[key], [])).pieces.append(piece)
        ties = {key: first for key, first in self._ties.items() if key not in common}
        traits = {key: own for key, own in self._traits.items() if key not in common}
        return Report(size, entries, ties, traits, self._marked, self._random_key)

    def contents(self, reports: list[Report]) -> Contents:
        """Complete rank 0's draft with the reports of all ranks."""
        entries = {key: Entry(spec, []) for key, spec in self._specs.items()}
        ties, traits = dict(self._ties), dict(self._traits)
        for report in reports:
            ties |= report.ties
            traits |= report.traits
            for key, (spec, pieces) in report.entries.items():
                entries.setdefault(key, Entry(spec, [])).pieces.extend(pieces)
        outline = _with_each_rank(self._outline, reports) if self._marked else self._outline
        random_keys = [report.random_key for report in reports]
        return Contents(outline, entries, ties, random_keys, bool(self._marked), traits)


def _with_each_rank(outline: Json, reports: list[Report]) -> Json:
    match outline:
        case {"per_rank": path}:
            return {"by_rank": [report.marked[path] for report in reports]}
        case dict():
            return {tag: _with_each_rank(child, reports) for tag, child in outline.items()}
        case list():
            return [_with_each_rank(child, reports) for child in outline]
    return outline


def send_report(folder: str, token: str, rank: int, report: Report | None) -> None:
    """Write a report into the rank's marker. None says that the rank has failed."""
    data = None
    if report is not None:
        data = report._asdict()
        data.update(entries=encode_entries(report.entries), traits=encode_traits(report.traits))
    write_marker(folder, token, rank, seal(data))


def receive_reports(folder: str, token: str, ranks: list[int]) -> dict[int, Report]:
    """Return the reports that have come in from some ranks, or raise if one has failed."""
    store = store_of(folder)
    names = set(store.list(folder))  # NFS would cache the failed lookup of a name
    reports = {}
    for rank in ranks:
        name = marker_name(token, rank)
        if name not in names:
            continue
        # It may be empty or half written, and an object store may refuse to open it then.
        with suppress(OSError, DamagedFileError), store.open(join(folder, name)) as file:
            data = parse_line(unseal(file.stream.read())[0])
            if data is None:
                raise RuntimeError(f"rank {rank} could not write its file in {folder}")
            data.update(
                entries=decode_entries(data["entries"]), traits=decode_traits(data["traits"])
            )
            reports[rank] = Report(**data)
    return reports
