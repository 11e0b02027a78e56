"""What a tree holds, leaf by leaf."""

import math
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.extra_dtypes import as_numbers
from .._frameworks.conversion import dtype_name, is_prng_key, peek
from .._frameworks.lookup import adapter_of, adapters, array_kind
from .._frameworks.protocol import ShardedArrayError
from .._text.tables import format_table
from .._text.units import human_bytes_size
from .aliases import Tree
from .live import leaves_of_states
from .walk import format_path

_BLOCK = 1 << 20  # elements looked at in one go, which bounds the temporaries
_WIDEST_COLUMN = 100

_Extent = tuple[Any, Any, int]


@dataclass(frozen=True)
class LeafSummary:
    """One row of a `TreeSummary`.

    Attributes:
        path: Where the leaf is, such as `model.layers[0].weight`.
        shape: None if the leaf is no array.
        dtype: In NumPy's spelling; the name of the type if the leaf is no array.
        device: Such as "cpu" or "cuda:0"; None if the leaf is no array, or an abstract one.
        nbytes: The memory that the elements take; 0 if the leaf is no array.
        min: The smallest finite value, or None. Complex values count by their magnitude.
        max: The largest finite value, likewise.
        nonfinite: How many values are NaN or infinite.
        value: A short repr if the leaf is no array, else None.
        sharding: How the array is spread over devices; None if it is on one.
        is_partial: Whether other ranks hold a part of it, which `min`, `max` and `nonfinite`
            then leave out.
        tied_to: The path of an earlier leaf that is the same memory, or None.
    """

    __module__ = "utilspace.core"

    path: str
    shape: tuple[int, ...] | None
    dtype: str
    device: str | None = None
    nbytes: int = 0
    min: float | None = None
    max: float | None = None
    nonfinite: int = 0
    value: str | None = None
    sharding: str | None = None
    is_partial: bool = False
    tied_to: str | None = None

    @property
    def size(self) -> int:
        """The number of elements; 0 if the leaf is no array."""
        return 0 if self.shape is None else math.prod(self.shape)


@dataclass(frozen=True, repr=False)
class TreeSummary:
    """What `tree_summary` returns: it prints as a table and iterates over its rows.

    Attributes:
        leaves: A `LeafSummary` for each leaf, in the order of the tree.
    """

    __module__ = "utilspace.core"

    leaves: tuple[LeafSummary, ...]

    @property
    def size(self) -> int:
        """The number of elements in all arrays; tied ones count once."""
        return sum(leaf.size for leaf in self if leaf.tied_to is None)

    @property
    def nbytes(self) -> int:
        """The memory that all arrays take; tied ones count once."""
        return sum(leaf.nbytes for leaf in self if leaf.tied_to is None)

    @property
    def nonfinite(self) -> int:
        """The number of NaN and infinite values in all leaves; tied arrays count once."""
        return sum(leaf.nonfinite for leaf in self if leaf.tied_to is None)

    def __iter__(self) -> Iterator[LeafSummary]:
        return iter(self.leaves)

    def __len__(self) -> int:
        return len(self.leaves)

    def __repr__(self) -> str:
        lines = [format_leaves(self.leaves), format_total(self)]
        partial = [leaf.path for leaf in self if leaf.is_partial]
        if partial:
            lines.append(
                f"range and non-finite cover only this rank's part of "
                f"{counted(len(partial), 'sharded array', 'sharded arrays')}, from {partial[0]} "
                "on; look on every rank, or gather first"
            )
        return "\n".join(lines)


def tree_summary(tree: Tree, /) -> TreeSummary:
    """Tabulate what each leaf of a tree is, where it lives, and which values it holds.

    Takes arrays of any backend. Those on an accelerator are copied to the host one at a time.
    A module, an optimizer or another live object shows its state. Meta tensors and JAX's
    abstract arrays have no range. Of an array that is sharded over ranks, the values on this
    rank are looked at, and a last line says so.

    Examples:
        >>> import numpy as np
        >>> summary = tree_summary({"w": np.array([[0.5, np.nan, -2.0]]), "step": 7})
        >>> summary
        path  shape   dtype    device  bytes  range      non-finite
        w     (1, 3)  float64  cpu     24B    -2 .. 0.5  1
        step  -       int      -       -      7          0
        total: 2 leaves, 3 elements, 24B, 1 non-finite
        >>> [leaf.path for leaf in summary if leaf.nonfinite]
        ['w']
    """
    rows = []
    first_paths: dict[Hashable, str] = {}
    # The list keeps every leaf alive, so that no two can have had the same address.
    for keys, leaf in list(leaves_of_states(tree)):
        path = format_path(keys)
        try:
            row = summarize_leaf(path, leaf)
        except Exception as error:  # a donated array, say
            error.add_note(f"The leaf at {path} cannot be summarised.")
            raise
        tie = adapter_of(leaf).tie(leaf)
        if tie in first_paths:
            row = replace(row, tied_to=first_paths[tie])
        elif tie is not None:
            first_paths[tie] = path
        rows.append(row)
    return TreeSummary(tuple(rows))


def summarize_leaf(path: str, leaf: Any) -> LeafSummary:
    """Describe one leaf under the given name."""
    if array_kind(leaf) == "syna":
        return summarize_leaf(path, leaf.data)
    location = next(filter(None, (framework.locate(leaf) for framework in adapters())), None)
    if location is None:
        return _summarize_value(path, leaf)
    shape, (device, sharding) = tuple(leaf.shape), location
    nbytes = math.prod(shape) * leaf.dtype.itemsize
    row = LeafSummary(path, shape, dtype_name(leaf), device, nbytes, sharding=sharding)
    if device in (None, "meta") or is_prng_key(leaf):
        return row
    try:
        parts, is_whole = [adapter_of(leaf).whole(leaf)], True
    except ShardedArrayError:
        parts, is_whole = adapter_of(leaf).local_parts(leaf), False
    smallest, largest, nonfinite = _extent(map(peek, parts))
    return replace(row, min=smallest, max=largest, nonfinite=nonfinite, is_partial=not is_whole)


def format_leaves(leaves: Sequence[LeafSummary]) -> str:
    """Return the table of a summary."""
    rows = [["path", "shape", "dtype", "device", "bytes", "range", "non-finite"]]
    rows += [list(_cells(leaf)) for leaf in leaves]
    _add_column(rows, "sharding", [leaf.sharding for leaf in leaves])
    _add_column(rows, "tied to", [leaf.tied_to for leaf in leaves])
    return format_table(rows, max_width=_WIDEST_COLUMN)


def format_total(summary: TreeSummary) -> str:
    """Return the line below the table of a summary."""
    leaves = counted(len(summary), "leaf", "leaves")
    elements = counted(summary.size, "element", "elements")
    size = human_bytes_size(summary.nbytes)
    return f"total: {leaves}, {elements}, {size}, {summary.nonfinite:,} non-finite"


def format_range(smallest: float | None, largest: float | None) -> str:
    """Return the cell for a range of values."""
    if smallest is None:
        return "-"
    if isinstance(smallest, int) and isinstance(largest, int):
        return f"{smallest} .. {largest}"
    return f"{smallest:.4g} .. {largest:.4g}"


def counted(number: int, singular: str, plural: str) -> str:
    """Return a number with its noun: "1 leaf", "2,000 leaves"."""
    return f"1 {singular}" if number == 1 else f"{number:,} {plural}"


def short_repr(value: object) -> str:
    """Return a repr that fits in a table cell."""
    if isinstance(value, int) and value.bit_length() > 1000:  # repr refuses the longest ones
        return f"<int of {value.bit_length()} bits>"
    return " ".join(reprlib.repr(value).splitlines())


def _summarize_value(path: str, value: object) -> LeafSummary:
    extent: _Extent = None, None, 0
    if isinstance(value, int):
        extent = value, value, 0
    elif isinstance(value, float | complex):
        extent = _extent([np.asarray(value)])
    return LeafSummary(path, None, type(value).__name__, None, 0, *extent, short_repr(value))


def _add_column(rows: list[list[str]], heading: str, cells: list[str | None]) -> None:
    """Add a column to a table, unless it would be empty."""
    if any(cells):
        for row, cell in zip(rows, [heading, *cells], strict=True):
            row.append(cell or "-")


def _blocks(arrays: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    for array in arrays:
        flat = array.reshape(-1)
        for start in range(0, flat.size, _BLOCK):
            yield flat[start : start + _BLOCK]


def _extent(arrays: Iterable[NDArray[Any]]) -> _Extent:
    """Return the smallest and the largest finite value, and the count of the other values."""
    ends, nonfinite = [], 0
    for values in _blocks(arrays):
        block = as_numbers(values)
        if block is None:
            break
        finite = np.isfinite(block)
        if not finite.all():
            nonfinite += block.size - int(np.count_nonzero(finite))
            block = block[finite]
        if block.dtype.kind == "c":
            block = np.abs(block)
        if block.size:
            ends += [block.min().item(), block.max().item()]
    return min(ends, default=None), max(ends, default=None), nonfinite


def _cells(leaf: LeafSummary) -> tuple[str, str, str, str, str, str, str]:
    count = f"{leaf.nonfinite:,}"
    if leaf.shape is None:
        return leaf.path, "-", leaf.dtype, "-", "-", leaf.value or "-", count
    extent = format_range(leaf.min, leaf.max)
    size = human_bytes_size(leaf.nbytes)
    return leaf.path, str(leaf.shape), leaf.dtype, leaf.device or "-", size, extent, count
