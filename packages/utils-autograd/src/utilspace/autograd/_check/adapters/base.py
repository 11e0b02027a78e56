"""What the gradient checks need from each kind of array, and how plain NumPy does it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from utilspace.core.backend import as_numpy

from ..._types import Array, Keys, Leaves
from ..engine.step_sizes import EPSILON
from ..leaves import is_complex, is_float
from .strides import numpy_like

Forward = Callable[[Sequence[Array]], Leaves]
"""The function under test: from its input tensors to its outputs, by their paths."""
Pullback = Callable[[Sequence[Array]], list[Array]]
"""A vector-Jacobian product: from the outputs' gradients to the inputs', with None for zeros."""


class Linearization(NamedTuple):
    """One forward pass, ready to be run backwards."""

    results: Leaves
    pullback: Pullback
    detached: Collection[Keys] = ()
    """The results that the framework marks as not differentiable."""
    repeatable: bool = True
    """Whether the framework lets the pullback run more than once."""


class Rounding(NamedTuple):
    """What a framework can tell of the operations inside a function."""

    epsilon: float = EPSILON
    """The machine epsilon of the narrowest dtype that was computed."""
    rules_out_half: bool = False
    """Whether a hidden half-precision cast is ruled out: all code was traced, or it has `round`."""


class BackwardPassError(Exception):
    """A backward pass broke its contract, as with a gradient that is not shaped like its input."""

    def __init__(self, reason: str, path: Keys = ()) -> None:
        super().__init__(reason)
        self.path = path


class Adapter:
    """Plain NumPy arrays, and the interface of the other kinds.

    Args:
        own_dtype: Give each tensor the dtype of the one it stands for, not float64 or complex128.
    """

    conjugates = False
    """Whether a complex gradient is d/dx - i d/dy, as in JAX, and not d/dx + i d/dy."""
    pure = False
    """Whether a pullback stays valid when the function is called again."""
    has_forward_rules = False
    """Whether differentiating a function may run other code for its value, as `custom_vjp` does."""

    def __init__(self, own_dtype: bool = False) -> None:
        self.own_dtype = own_dtype

    def session(self, leaves: Sequence[Array]) -> AbstractContextManager[object]:
        """Make float64 and gradients available, and undo on exit whatever `substitute` did."""
        return nullcontext()

    def prepare(self, f: Forward, inputs: Leaves) -> None:
        """Look at how a function uses its inputs, before it is checked."""

    def refuse_ignored(self, f: Forward, inputs: Leaves, paths: Collection[Keys]) -> None:
        """Raise if `f` reads the originals of these inputs, whose gradients came out as zero."""

    def compiled(self, f: Forward, inputs: Leaves) -> Forward:
        """Return a function that gives the same results, and is cheap to call many times."""
        return f

    def new(self, values: NDArray[Any], like: Array) -> Array:
        """Make a tensor on the device of `like`. It may keep `values`."""
        return values.astype(as_numpy(like).dtype) if self.own_dtype and is_float(like) else values

    def read(self, tensor: Array) -> NDArray[Any]:
        """Return the values of a tensor, or of any other array or number."""
        return as_numpy(tensor)

    def substitute(self, values: NDArray[Any], leaf: Array) -> Array:
        """Return the tensor that stands in for an input while that has other values."""
        return numpy_like(self.new(values, leaf), leaf)

    def argument(self, tensor: Array) -> Array:
        """Return a stand-in to pass to the function, which may change it in place."""
        return tensor

    def constant(self, leaf: Array) -> Array:
        """Return an input that is not checked, in a dtype that mixes with the stand-ins."""
        if type(leaf) is not np.ndarray:
            return leaf
        return Adapter(self.own_dtype).substitute(widened(leaf), leaf)

    def with_gaps(self, tensor: Array) -> Array | None:
        """Return a copy that is not contiguous, if a backward pass has to expect such tensors."""
        return None

    def linearize(
        self, f: Forward, tensors: Sequence[Array], *, nested: bool = False
    ) -> Linearization:
        """Return the outputs of `f` and its pullback, itself differentiable if `nested`."""
        results = f(tensors)
        return Linearization(results, lambda upstream: [None] * len(tensors), detached=results)

    def jvp(self, f: Forward, tensors: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
        """Return the Jacobian-vector product of each output, with None for zeros."""
        raise ValueError("forward=True needs torch tensors or JAX arrays")

    def rounding(self, f: Forward, tensors: Sequence[Array]) -> Rounding:
        """Watch one call of a function for operations that round."""
        return Rounding()


def widened(leaf: Array) -> NDArray[Any]:
    """Return the values of a leaf as a new float64 or complex128 array."""
    return np.array(as_numpy(leaf), np.complex128 if is_complex(leaf) else np.float64, order="C")


@contextmanager
def shape_errors(message: str) -> Iterator[None]:
    """Turn a framework's error about a gradient's shape, known by its text, into ours."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        if message not in str(error):
            raise
        raise BackwardPassError(str(error)) from error


def no_forward_mode(error: Exception) -> ValueError:
    """Return the error for an operation that has no rule for forward mode."""
    return ValueError(f"forward=True needs a jvp rule for every operation in f: {error}")
