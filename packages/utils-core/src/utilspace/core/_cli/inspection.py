"""What `inspect` finds in a stored tree, as a table or as JSON."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._checkpoints.names import Name
from .._checkpoints.stored import ArrayHandle, as_containers
from .._formats.errors import PackedArrayError, PickledArrayError, UnreadValueError
from .._text.tables import format_table
from .._text.units import human_bytes_size
from .._trees.aliases import KeyPath, Tree
from .._trees.summaries import (
    LeafSummary,
    TreeSummary,
    format_leaves,
    format_range,
    format_total,
    summarize_leaf,
)
from .._trees.walk import format_path, leaves_with_paths
from .array_files import expect_leaves, read_leaf, stored_size, total_size
from .progress import Progress

_WIDEST_COLUMN = 100

Found = list[tuple[KeyPath, LeafSummary]]


@dataclass(frozen=True)
class Subtotal:
    """All the leaves below one path. Arrays that are tied to each other count once."""

    path: str
    leaves: int
    size: int
    nbytes: int
    dtypes: list[str]
    min: float | None
    max: float | None
    nonfinite: int
    value: str | None


def summarize_file(tree: Tree) -> Found:
    """Read each leaf of a stored tree, one at a time, and describe it."""
    found = []
    first_paths: dict[str, str] = {}
    leaves = list(leaves_with_paths(as_containers(tree)))
    expect_leaves(leaf for _, leaf in leaves)
    with Progress("reading", total_size(tree)) as progress:
        for keys, leaf in leaves:
            row = _summarize(format_path(keys), leaf)
            if isinstance(leaf, ArrayHandle):
                row = replace(row, tied_to=first_paths.get(leaf.tie))
                first_paths.setdefault(leaf.tie, row.path)
                progress.advance(stored_size(leaf))
            found.append((keys, row))
    return found


def report_leaves(found: Found, *, non_finite: bool, as_json: bool) -> str:
    """Return a row for each leaf, or each that has a non-finite value, and the total of all."""
    rows = [row for _, row in found if row.nonfinite or not non_finite]
    if as_json:
        return _json_report("leaves", [_leaf_fields(row) for row in rows], found)
    return f"{format_leaves(rows)}\n{format_total(_whole(found))}"


def report_subtotals(found: Found, depth: int, *, non_finite: bool, as_json: bool) -> str:
    """Do as `report_leaves`, with one row for all that is below a path of `depth` keys."""
    groups: dict[KeyPath, list[LeafSummary]] = {}
    for keys, row in found:
        groups.setdefault(_cut(keys, depth), []).append(row)
    subtotals = [_subtotal(format_path(keys), rows) for keys, rows in groups.items()]
    subtotals = [subtotal for subtotal in subtotals if subtotal.nonfinite or not non_finite]
    if as_json:
        return _json_report("subtotals", [dict(vars(subtotal)) for subtotal in subtotals], found)
    rows = [["path", "leaves", "elements", "bytes", "dtype", "range", "non-finite"]]
    rows += map(_subtotal_cells, subtotals)
    table = format_table(rows, right=(1, 2, 3), max_width=_WIDEST_COLUMN)
    return f"{table}\n{format_total(_whole(found))}"


def _summarize(path: str, leaf: object) -> LeafSummary:
    try:
        row = summarize_leaf(path, read_leaf(leaf))
    except PickledArrayError:
        return LeafSummary(path, None, "object", value="pickled, not read")
    except PackedArrayError:
        return LeafSummary(path, None, "packed", value="not read")
    except UnreadValueError:
        return LeafSummary(path, None, "unknown", value="not read")
    if isinstance(leaf, Name):
        return replace(row, dtype=leaf.noun)
    if not isinstance(leaf, ArrayHandle) or leaf.kind == "blob":
        return row
    # As it is in the file, whatever NumPy had to make of it.
    return replace(row, dtype=leaf.spec.dtype_name, nbytes=leaf.spec.nbytes)


def _whole(found: Found) -> TreeSummary:
    return TreeSummary(tuple(row for _, row in found))


def _cut(keys: KeyPath, depth: int) -> KeyPath:
    """Return the start of a path. Each part of a state dict's dotted key counts as a level."""
    for position, key in enumerate(keys):
        if not depth:
            return keys[:position]
        if not isinstance(key, str):
            depth -= 1
            continue
        parts = key.split(".")
        if len(parts) > depth:
            return (*keys[:position], ".".join(parts[:depth]))
        depth -= len(parts)
    return keys


def _subtotal(path: str, rows: Sequence[LeafSummary]) -> Subtotal:
    distinct = list({row.tied_to or row.path: row for row in rows}.values())
    # A step count or a learning rate would blur the range of the arrays beside it.
    described = [row for row in rows if row.shape is not None] or rows
    dtypes = list(dict.fromkeys(row.dtype for row in described))
    if described[0].shape is None and len(dtypes) > 1:
        described = []  # settings of all kinds have no common range
    value = None
    if len(rows) == 1:
        value = rows[0].value
    return Subtotal(
        path,
        leaves=len(rows),
        size=sum(row.size for row in distinct),
        nbytes=sum(row.nbytes for row in distinct),
        dtypes=dtypes,
        min=min((row.min for row in described if row.min is not None), default=None),
        max=max((row.max for row in described if row.max is not None), default=None),
        nonfinite=sum(row.nonfinite for row in distinct),
        value=value,
    )


def _subtotal_cells(subtotal: Subtotal) -> list[str]:
    return [
        subtotal.path,
        f"{subtotal.leaves:,}",
        f"{subtotal.size:,}",
        human_bytes_size(subtotal.nbytes),
        ", ".join(subtotal.dtypes),
        subtotal.value or format_range(subtotal.min, subtotal.max),
        f"{subtotal.nonfinite:,}",
    ]


def _leaf_fields(row: LeafSummary) -> dict[str, object]:
    names = ("path", "shape", "dtype", "size", "nbytes", "min", "max", "nonfinite", "value")
    return {name: getattr(row, name) for name in (*names, "tied_to")}


def _json_report(heading: str, rows: list[dict[str, object]], found: Found) -> str:
    whole = _whole(found)
    total = {
        "leaves": len(whole),
        "size": whole.size,
        "nbytes": whole.nbytes,
        "nonfinite": whole.nonfinite,
    }
    for row in rows:
        row["min"], row["max"] = _json_number(row["min"]), _json_number(row["max"])
    return json.dumps({heading: rows, "total": total})


def _json_number(number: Any) -> float | None:
    """Return None for what is beyond float64, which readers of JSON could not hold."""
    if number is None or not abs(number) <= sys.float_info.max:
        return None
    if isinstance(number, int):
        return int(number)  # not a bool
    return float(number)
