"""Finding what differs between ranks although nothing marks it so."""

import json
from collections.abc import Sequence

from .._arrays.specs import as_bytes
from .._formats.checksums import crc32
from .._frameworks.conversion import whole_source
from .._frameworks.lookup import array_kind
from .._trees.plain import Json, decode
from .._trees.walk import format_path, leaves_with_paths
from .group import Group
from .shares import Part, Share

_SMALL = 1 << 16  # bytes; such an array is always compared in full
_SAMPLE = 256  # elements


class Comparison:
    """Compares a rank's share with the others'. If all is the same, one checksum shows it.

    Unless `in_full`, large arrays are compared by a sample, so as not to hold up the loop.
    """

    def __init__(self, share: Share, group: Group, in_full: bool) -> None:
        self._share = share
        self._group = group
        self._in_full = in_full
        self._fingerprint: _Fingerprint | None = None
        if group.size > 1:
            self._fingerprint = _Fingerprint(share, in_full)

    def summary(self) -> Json:
        """Return what to send to the other ranks."""
        digest = None
        if self._fingerprint is not None:
            digest = self._fingerprint.digest()
        return [digest, bool(self._share.on_submesh)]

    def differing_paths(self, summaries: Sequence[Json]) -> list[str]:
        """Return where values differ, and settle who holds the boxes on sub-meshes.

        This is a collective.

        Raises:
            ValueError: If the ranks do not have the same arrays.
        """
        differing: list[str] = []
        if self._fingerprint is not None and any(summary != summaries[0] for summary in summaries):
            differing += self._fingerprint.compare(self._group)
        if has_submesh(summaries):
            differing += _find_holders(self._share, self._group, self._in_full)
        return differing


def has_submesh(summaries: Sequence[Json]) -> bool:
    """Tell whether any rank has a box whose holders it does not know."""
    return any(on_submesh for _, on_submesh in summaries)


class _Fingerprint:
    """Checksums of all that this rank takes to be the same on every rank."""

    def __init__(self, share: Share, in_full: bool) -> None:
        self._outline = share.plan.outline
        self._values = {part.key: _checksum(part, in_full) for part in share.unsharded}
        self._layout = dict.fromkeys(share.plan.own, "a PerRank")
        for key in share.common:
            if key in share.plan.ties:
                self._layout[key] = f"tied to {share.plan.ties[key]}"
            else:
                spec, _, _, sharding = share.plan.arrays[key].info
                text = f"{spec.extra_dtype or spec.dtype.str} of shape {spec.shape}"
                self._layout[key] = text + (", not sharded" if sharding is None else "")
        for part in share.unsharded:
            if not part.spec.shape:
                del self._layout[part.key]  # a number, which a rank may lack like a plain one

    def digest(self) -> int:
        """Return one checksum of it all."""
        return crc32(json.dumps([self._outline, self._values, self._layout]).encode())

    def compare(self, group: Group) -> list[str]:
        """Return the paths of the values that differ between ranks. This is a collective.

        Raises:
            ValueError: If the ranks do not have the same arrays.
        """
        values = {}
        for keys, leaf in leaves_with_paths(decode(self._outline, json.dumps)):
            values[format_path(keys)] = crc32(ascii(leaf).encode())
        messages = group.gather([self._layout, values | self._values])
        (first_layout, first_values), *others = messages
        differing: dict[str, None] = {}
        for rank, (layout, values) in enumerate(others, 1):
            for path in _differing(first_layout, layout):
                raise ValueError(
                    f"cannot save {path}: it is {first_layout.get(path, 'missing')} on rank 0, "
                    f"but {layout.get(path, 'missing')} on rank {rank}; "
                    "wrap what differs by rank in PerRank"
                )
            differing |= dict.fromkeys(_differing(first_values, values))
        return list(differing)


def _find_holders(share: Share, group: Group, in_full: bool) -> list[str]:
    """Give each box on a sub-mesh its holders, and return the paths whose copies differ."""
    parts = {(part.key, part.start): part for part in share.on_submesh}
    with group.agreeing() as boxes:
        boxes.mine = [
            [key, start, _checksum(part, in_full)] for (key, start), part in parts.items()
        ]
    copies: dict[tuple[str, tuple[int, ...]], dict[int, int]] = {}
    for rank, listed in enumerate(boxes.of_each_rank):
        for key, start, checksum in listed:
            copies.setdefault((key, tuple(start)), {})[rank] = checksum
    for box, part in parts.items():
        part.holders = tuple(copies[box])
    differing = [key for (key, _), by_rank in copies.items() if len(set(by_rank.values())) > 1]
    return list(dict.fromkeys(differing))


def _differing(first: dict[str, Json], second: dict[str, Json]) -> list[str]:
    return [path for path in first | second if first.get(path) != second.get(path)]


def _checksum(part: Part, in_full: bool) -> int:
    source, spec = part.source, part.spec
    if spec.nbytes > _SMALL and not in_full:
        stride = (spec.size // _SAMPLE) | 1  # odd, so that it does not stay in one column
        values = source.view()
        if values is not None:
            return crc32(values.flat[::stride].tobytes())
        if array_kind(part.array) != "torch":
            return 0  # JAX would compile a program for each shape
        source = whole_source(part.array.detach().reshape(-1)[::stride])
    checksum = crc32(spec.dtype.str.encode())
    for block in source.blocks():
        checksum = crc32(as_bytes(block).data, checksum)
    return checksum
