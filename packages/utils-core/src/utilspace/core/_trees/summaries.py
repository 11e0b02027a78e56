"""What a tree holds, leaf by leaf."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.conversion import array_kind, as_numbers, as_numpy, dtype_name, is_prng_key
from .._text.tables import format_table
from .._text.units import human_bytes_size
from .aliases import Tree
from .walk import format_path, leaves_with_paths

_BLOCK = 1 << 20  # elements looked at in one go, which bounds the temporaries

_Extent = tuple[Any, Any, int]


@dataclass(frozen=True)
class LeafSummary:
    """One row of a `TreeSummary`.

    Attributes:
        path: Where the leaf is, such as `model.layers[0].weight`.
        shape: None if the leaf is no array.
        dtype: In NumPy's spelling; the name of the type if the leaf is no array.
        device: Such as "cpu" or "cuda:0"; None if the leaf is no array.
        nbytes: The memory that the elements take; 0 if the leaf is no array.
        min: The smallest finite value, or None. Complex values count by their magnitude.
        max: The largest finite value, likewise.
        nonfinite: How many values are NaN or infinite.
        value: A short repr if the leaf is no array, else None.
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

    @property
    def size(self) -> int:
        """The number of elements; 0 if the leaf is no array."""
        if self.shape is None:
            return 0
        return math.prod(self.shape)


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
        """The number of elements in all arrays."""
        return sum(leaf.size for leaf in self)

    @property
    def nbytes(self) -> int:
        """The memory that all arrays take; one that occurs twice counts twice."""
        return sum(leaf.nbytes for leaf in self)

    @property
    def nonfinite(self) -> int:
        """The number of NaN and infinite values in all leaves."""
        return sum(leaf.nonfinite for leaf in self)

    def __iter__(self) -> Iterator[LeafSummary]:
        return iter(self.leaves)

    def __len__(self) -> int:
        return len(self.leaves)

    def __repr__(self) -> str:
        rows = [("path", "shape", "dtype", "device", "bytes", "range", "non-finite")]
        rows += map(_cells, self)
        totals = [
            counted(len(self), "leaf", "leaves"),
            counted(self.size, "element", "elements"),
            human_bytes_size(self.nbytes),
            f"{self.nonfinite:,} non-finite",
        ]
        return f"{format_table(rows)}\ntotal: {', '.join(totals)}"


def tree_summary(tree: Tree, /) -> TreeSummary:
    """Tabulate what each leaf of a tree is, where it lives, and which values it holds.

    Takes arrays of any backend. Those on an accelerator are copied to the host one at a time.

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
    return TreeSummary(
        tuple(summarize_leaf(format_path(path), leaf) for path, leaf in leaves_with_paths(tree))
    )


def summarize_leaf(path: str, leaf: Any) -> LeafSummary:
    """Describe one leaf under the given name."""
    kind = array_kind(leaf)
    if kind is None:
        extent: _Extent = None, None, 0
        if isinstance(leaf, int):
            extent = leaf, leaf, 0
        elif isinstance(leaf, float | complex):
            extent = _extent(np.asarray(leaf))
        return LeafSummary(path, None, type(leaf).__name__, None, 0, *extent, short_repr(leaf))
    if kind == "syna":
        return summarize_leaf(path, leaf.data)
    shape, dtype = tuple(leaf.shape), dtype_name(leaf)
    if kind == "torch":
        device, nbytes = str(leaf.device), leaf.numel() * leaf.element_size()
    else:
        device, nbytes = "cpu", leaf.size * leaf.dtype.itemsize
    if kind == "jax":
        device = _jax_devices(leaf)
    if device == "meta" or is_prng_key(leaf):
        return LeafSummary(path, shape, dtype, device, nbytes)
    return LeafSummary(path, shape, dtype, device, nbytes, *_extent(as_numpy(leaf)))


def counted(number: int, singular: str, plural: str) -> str:
    """Return a number with its noun: "1 leaf", "2,000 leaves"."""
    if number == 1:
        return f"1 {singular}"
    return f"{number:,} {plural}"


def short_repr(value: object) -> str:
    """Return a repr that fits in a table cell."""
    if isinstance(value, int) and value.bit_length() > 1000:  # repr refuses the longest ones
        return f"<int of {value.bit_length()} bits>"
    return " ".join(reprlib.repr(value).splitlines())


def _jax_devices(array: Any) -> str:
    return ",".join(f"{d.platform}:{d.id}" for d in sorted(array.devices(), key=lambda d: d.id))


def _extent(array: NDArray[Any]) -> _Extent:
    """Return the smallest and the largest finite value, and the count of the other values."""
    ends, nonfinite = [], 0
    flat = array.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        block = as_numbers(flat[start : start + _BLOCK])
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
    if leaf.min is None:
        extent = "-"
    elif isinstance(leaf.min, int):
        extent = f"{leaf.min} .. {leaf.max}"
    else:
        extent = f"{leaf.min:.4g} .. {leaf.max:.4g}"
    size = human_bytes_size(leaf.nbytes)
    return leaf.path, str(leaf.shape), leaf.dtype, leaf.device or "-", size, extent, count
