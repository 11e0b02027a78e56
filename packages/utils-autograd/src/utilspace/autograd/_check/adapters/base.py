"""What the gradient checks need from each kind of array. No framework is imported here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utilspace.core.backend import array_kind, as_numpy, leaves_with_paths

from ..._types import Array, Floats, Keys, Leaves, Tree

Forward = Callable[[Sequence[Array]], Leaves]
"""The function under test: from its input tensors to its outputs, by their paths."""
Pullback = Callable[[Sequence[Array]], list[Array]]
"""A vector-Jacobian product: from the outputs' gradients to the inputs', with None for zeros."""


class GradientShapeError(Exception):
    """A backward pass gave a gradient that is not shaped like its input."""

    def __init__(self, reason: str, path: Keys = ()) -> None:
        super().__init__(reason)
        self.path = path


class Adapter:
    """Plain NumPy arrays, and the interface of the other kinds."""

    reusable = False
    """Whether a pullback may be called more than once."""

    def session(self, leaves: Sequence[Array]) -> AbstractContextManager[object]:
        """Make float64 and gradients available, and undo on exit whatever `substitute` did."""
        return nullcontext()

    def new(self, values: Floats, like: Array) -> Array:
        """Make a float64 tensor on the device of `like`. It may keep `values`."""
        return values

    def read(self, tensor: Array) -> NDArray[Any]:
        """Return the values of a tensor, or of any other array or number."""
        return as_numpy(tensor)

    def substitute(self, values: Floats, leaf: Array) -> Array:
        """Return the tensor that stands in for an input while that has other values."""
        return self.new(values, leaf)

    def linearize(
        self, f: Forward, tensors: Sequence[Array], *, nested: bool = False
    ) -> tuple[Leaves, Pullback]:
        """Return the outputs of `f` and its pullback, itself differentiable if `nested`."""
        raise NotImplementedError("plain arrays have only a hand-written backward pass")


def is_float(leaf: Array) -> bool:
    """Tell whether a leaf holds real floating-point numbers, without reading its values.

    Raises:
        TypeError: If it holds complex numbers, which must not be skipped in silence.
    """
    kind = array_kind(leaf)
    if kind == "syna":
        dtype = leaf.data.dtype
    elif kind is not None:
        dtype = leaf.dtype
    elif isinstance(leaf, float | complex):
        dtype = np.dtype(type(leaf))
    else:
        return False
    if isinstance(dtype, np.dtype):
        name = dtype.type.__name__
    else:
        name = str(dtype)
    if "complex" in name or name == "clongdouble":
        raise TypeError(f"expected real numbers, found {dtype}; pass the two parts separately")
    return "float" in name or name == "longdouble"


def float_leaves(tree: Tree) -> Leaves:
    """Return the leaves of a tree that can have a gradient."""
    if is_float(tree):
        return {(): tree}
    return {path: leaf for path, leaf in leaves_with_paths(tree) if is_float(leaf)}


@contextmanager
def shape_errors(message: str) -> Iterator[None]:
    """Frameworks refuse a misshapen gradient themselves, with no exception class for it."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        if message not in str(error):
            raise
        raise GradientShapeError(str(error)) from error
