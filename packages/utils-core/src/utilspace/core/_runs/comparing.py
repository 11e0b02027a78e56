"""Where two saved steps differ, bit for bit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from .._checkpoints.per_rank import ByRank
from .._checkpoints.stored import ArrayHandle, stored_tree
from .._formats.shards.folders import open_step
from .._formats.shards.index import Index
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_container
from .._trees.differences import Tolerance, compare_leaves
from .._trees.pairs import ABSENT, pair_children
from .._trees.walk import format_path
from .agreement import Agreement

_OTHER_BITS = "equal, but for the sign of a zero or the bits of a NaN"


class Finding(NamedTuple):
    """One thing that differs. `text` says how, as "first vs second"."""

    part: Literal["leaf", "metric", "generator"]
    name: str
    text: str


def compare_steps(first: str, second: str, ranks: Agreement) -> list[Finding]:
    """Compare what each rank saved in two steps. This is a collective."""
    with ranks.agreeing() as exchange, ranks.busy():
        size = Index(first).head.ranks  # a lone process may have launched the ranks that saved
        exchange.mine = [
            [rank, *finding]
            for rank in range(ranks.rank, size, ranks.size)
            for finding in _of_one_rank(first, second, rank, size)
        ]
    found: dict[tuple[str, str], Finding] = {}
    for rank, part, name, text in sorted(
        (row for rows in exchange.of_each_rank for row in rows), key=lambda row: row[0]
    ):
        found.setdefault((part, name), Finding(part, name, text + f" on rank {rank}" * (size > 1)))
    return list(found.values())


def _of_one_rank(first: str, second: str, rank: int, size: int) -> Iterator[Finding]:
    with open_step(first, (rank, size)) as one, open_step(second, (rank, size)) as other:
        for path, text in _differences(stored_tree(one), stored_tree(other), (), rank):
            yield Finding("leaf", format_path(path), text)
        for path, text in _differences(one.head.metrics, other.head.metrics, (), rank):
            yield Finding("metric", str(path[0]), text)
        states = one.random_state(rank), other.random_state(rank)
        for name in states[0].keys() & states[1].keys():
            if states[0][name] != states[1][name]:
                yield Finding("generator", name, "the states differ")


def _differences(
    first: Tree, second: Tree, path: KeyPath, rank: int
) -> Iterator[tuple[KeyPath, str]]:
    first, second = (node[rank] if isinstance(node, ByRank) else node for node in (first, second))
    left, right = split_container(first), split_container(second)
    if left is not None and right is not None:
        for key, *children in pair_children(left, right):
            yield from _differences(children[0], children[1], (*path, key), rank)
    elif first is ABSENT or second is ABSENT:
        yield path, "absent vs present" if first is ABSENT else "present vs absent"
    elif text := _leaf_difference(first, second):
        yield path, text


def _leaf_difference(first: Tree, second: Tree) -> str:
    (x, x_bits), (y, y_bits) = _value_and_bits(first), _value_and_bits(second)
    difference = compare_leaves(x, y, Tolerance())
    if isinstance(first, ArrayHandle) and isinstance(second, ArrayHandle):
        dtypes = first.spec.dtype_name, second.spec.dtype_name  # NumPy may have widened them
        difference = replace(difference, dtypes=dtypes if len(set(dtypes)) > 1 else None)
    return str(difference) or _OTHER_BITS * (x_bits != y_bits)


def _value_and_bits(leaf: Tree) -> tuple[object, object]:
    if isinstance(leaf, ArrayHandle):
        stored = leaf.read()
        return stored.to_numpy(widen=True), stored.data.tobytes()
    return leaf, repr(leaf) if isinstance(leaf, float | complex) else None
