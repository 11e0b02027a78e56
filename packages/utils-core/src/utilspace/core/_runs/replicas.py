"""Finding the boxes that several ranks hold with the same values, so that one writes each.

Every box that another rank might hold is compared in full, at every save, by its checksum. The
ranks exchange only three digests, one for each *bundle* of their boxes:

- the common boxes, which all ranks have alike;
- the other large ones, such as the weights of a pipeline stage, or one rank's shards under HSDP;
- the other small ones, apart, so that a counter does not keep large replicas from being shared.

The ranks with an equal digest for a bundle share the writing of it.
"""

import heapq
from collections.abc import Sequence

import numpy as np

from .._formats.shards.encoding import digest
from .._formats.shards.writing import HeldBox
from .agreement import Agreement

_SMALL = 1 << 16  # bytes; a bundle's first rank writes such boxes, so that readers open few files
_MOST_WRITERS = 64  # of a bundle, each of whose files every member opens to resume

Digests = list[int]


class Replicas:
    """Remembers from one save to the next which arrays are not common."""

    def __init__(self) -> None:
        self._uncommon: set[str] = set()
        self._compared: dict[int, HeldBox] = {}

    def digests(self, compared: Sequence[HeldBox]) -> Digests:
        """Take the boxes of a save, with their checksums, and return what the others must hear."""
        self._compared = {_identity(each): each for each in compared}
        return self._digests()

    def assign_writers(self, digests: Sequence[Digests], ranks: Agreement) -> None:
        """Give each box its writer, given every rank's digests. This is a collective."""
        if any(common != digests[0][0] for common, _, _ in digests):
            self._find_uncommon(ranks)
            digests = ranks.gather(self._digests())
        for number, bundle in enumerate(self._bundles()):
            own = digests[ranks.rank][number]
            members = [rank for rank, each in enumerate(digests) if each[number] == own]
            _share_out(bundle, members, own)
            for each in bundle.values():
                each.is_common = len(members) == ranks.size

    def _bundles(self) -> list[dict[int, HeldBox]]:
        bundles: list[dict[int, HeldBox]] = [{}, {}, {}]
        for identity, each in self._compared.items():
            number = 1 + (each.spec.nbytes < _SMALL) if each.key in self._uncommon else 0
            bundles[number][identity] = each
        return bundles

    def _digests(self) -> Digests:
        return [sum(bundle) % 2**63 for bundle in self._bundles()]  # whatever the order of keys

    def _find_uncommon(self, ranks: Agreement) -> None:
        """Let rank 0 list its boxes, and each rank say with one bit for each whether it has it."""
        own = np.array(list(self._bundles()[0]), "<i8")
        listed = np.frombuffer(ranks.broadcast(own.tobytes()), "<i8")
        bits = np.packbits(np.isin(listed, own))
        everywhere = np.full(len(bits), 0xFF, np.uint8)
        for text in set(ranks.gather(bits.tobytes().hex())):
            everywhere &= np.frombuffer(bytes.fromhex(text), np.uint8)
        common = set(listed[np.unpackbits(everywhere)[: len(listed)] == 1].tolist())
        keys = {each.key for identity, each in self._compared.items() if identity not in common}
        self._uncommon |= keys


def _identity(held: HeldBox) -> int:
    dtype = held.spec.extra_dtype or held.spec.dtype.str
    return digest(f"{held.key} {held.box.start} {held.box.shape} {dtype} {held.checksum}")


def _share_out(bundle: dict[int, HeldBox], members: list[int], seed: int) -> None:
    """Give each box, from the largest on, to the member that has the least so far."""
    # Neighbours share a host. So every so many write, and not the same ones for each bundle.
    stride = -(-len(members) // _MOST_WRITERS)
    loads = [(0, rank) for rank in members[seed % stride :: stride]]
    for negative_size, identity in sorted((-each.spec.nbytes, i) for i, each in bundle.items()):
        load, rank = loads[0]
        bundle[identity].writer = members[0] if -negative_size < _SMALL else rank
        heapq.heapreplace(loads, (load - negative_size, rank))
