"""Choosing a few ranks whose trees show every place at which any ranks differ.

A reader that is none of the ranks merges only the trees of these *witnesses*. So one value that
differs on thousands of ranks, such as a loss, makes it read two manifests and not all of them.
"""

from collections.abc import Iterable

import numpy as np

from ..._trees.plain import Json
from .encoding import digest, pack_numbers, to_json, unpack_numbers
from .outlines import is_flat_list, is_reference, split_outline

_MOST_VALUES = 1024  # of each kind, to keep a report small; further ones count as structure


def fingerprint(section: Json) -> tuple[int, str]:
    """Return a digest of a shared section's structure, and as text one of each value in it."""
    arrays, checksums = dict(section["arrays"]), dict(section["checksums"])
    keys = list(checksums)[:_MOST_VALUES]
    values = [[arrays.pop(key), checksums.pop(key)] for key in keys]
    structure: list[Json] = []
    nodes = [section["tree"]]
    for node in nodes:  # level by level, so that one large mapping does not use up the limit
        parts = None if is_flat_list(node) else split_outline(node)
        if parts is not None:
            tag, _, children = parts
            structure.append(len(children) if tag == "list" else node | {tag: len(children)})
            nodes += children
        elif is_reference(node) or len(values) >= len(keys) + _MOST_VALUES:
            structure.append(repr(node))
        else:
            structure.append(None)
            values.append(node)
    rest = section | {"tree": structure, "arrays": [arrays, keys], "checksums": checksums}
    return digest(to_json(rest)), pack_numbers([digest(to_json(value)) for value in values])


def choose_witnesses(fingerprints: Iterable[tuple[int, str]]) -> list[int]:
    """Return the first rank of each structure, and for each value the first that has another."""
    witnesses, known = [], {}
    for rank, (structure, text) in enumerate(fingerprints):
        values = unpack_numbers(text)
        if structure not in known:
            known[structure] = values, np.zeros(len(values), bool)
            witnesses.append(rank)
        first, is_shown = known[structure]
        if ((values != first) & ~is_shown).any():
            is_shown |= values != first
            witnesses.append(rank)
    return witnesses
