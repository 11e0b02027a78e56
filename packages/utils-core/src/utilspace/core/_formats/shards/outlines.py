"""Working on outlines as JSON data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._trees.plain import Json

_LEAF_TAGS = frozenset({"array", "ndarray", "tensor", "jax_array", "scalar", "blob", "per_rank"})


class RankOutlines(NamedTuple):
    """What a step's outline has under "by_rank": values that are read only if they are wanted.

    Attributes:
        ranks: How many there are.
        outline_of: Returns the outline of a rank's value.
        note_of: Returns the note on it. There is none for a `PerRank`.
    """

    ranks: int
    outline_of: Callable[[int], Json]
    note_of: Callable[[int], Json] | None = None


def rewritten(outline: Json, leaf: Callable[[str, str], Json]) -> Json:
    """Return an outline with `leaf(tag, key)` in place of each array and each `PerRank`."""
    if isinstance(outline, list):
        return [rewritten(child, leaf) for child in outline]
    if not isinstance(outline, dict):
        return outline
    if is_reference(outline):
        [(tag, key)] = outline.items()
        return leaf(tag, key)
    return {field: rewritten(child, leaf) for field, child in outline.items()}


def is_reference(outline: Json) -> bool:
    """Tell whether a node names an array or a `PerRank`."""
    return isinstance(outline, dict) and next(iter(outline), None) in _LEAF_TAGS


def is_flat_list(outline: Json) -> bool:
    """Tell whether a node is a list or a tuple of numbers or strings, which is one value."""
    items = outline.get("tuple") if isinstance(outline, dict) else outline
    return isinstance(items, list) and not any(isinstance(item, list | dict) for item in items)


def is_same(data: Json, other: Json) -> bool:
    """Compare JSON data. To `==`, 0, 0.0 and False are all the same."""
    return data is other or (data == other and repr(data) == repr(other))


def interned(data: Json, other: Json) -> Json:
    """Return JSON data that shares its memory with other data wherever the two are equal."""
    if is_same(data, other):
        return other
    if isinstance(data, list) and isinstance(other, list) and len(data) == len(other):
        return list(map(interned, data, other))
    if isinstance(data, dict) and isinstance(other, dict):
        return {key: interned(child, other.get(key)) for key, child in data.items()}
    return data


def split_outline(outline: Json) -> tuple[str, Sequence[Json], Sequence[Json]] | None:
    """Return the tag, the keys and the children of a container; None for any other node."""
    if isinstance(outline, list):
        return "list", range(len(outline)), outline
    if not isinstance(outline, dict) or not outline:
        return None
    tag, children = next(iter(outline.items()))
    if "keys" in outline:
        return tag, outline["keys"], children
    return (tag, range(len(children)), children) if tag == "tuple" else None
