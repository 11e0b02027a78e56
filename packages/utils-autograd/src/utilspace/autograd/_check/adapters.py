"""What the gradient checks need from each kind of array. No framework is imported here."""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utilspace.core.backend import array_kind, as_numpy

Floats = NDArray[np.float64]
LeafFunction = Callable[[Sequence[Any]], list[Any]]
"""Maps tensors to tensors. A pullback is one too, and gives None where no gradient arrives."""


class GradientShapeError(Exception):
    """A backward pass gave a gradient that is not shaped like its input."""

    def __init__(self, reason: str, path: tuple[Hashable, ...] = ()) -> None:
        super().__init__(reason)
        self.path = path


class Adapter:
    """Plain NumPy arrays, and the interface of the other kinds."""

    reusable = False
    """Whether a pullback may be called more than once."""

    def session(self, leaves: Sequence[Any]) -> AbstractContextManager[object]:
        """Make float64 and gradients available, and undo on exit whatever `show` did."""
        return nullcontext()

    def new(self, values: Floats, like: Any) -> Any:
        """Make a float64 tensor on the device of `like`. It may keep `values`."""
        return values

    def read(self, tensor: Any) -> NDArray[Any]:
        """Return the values of a tensor, or of any other array or number."""
        return as_numpy(tensor)

    def show(self, values: Floats, leaf: Any) -> Any:
        """Return the tensor that stands in for an input while that has other values."""
        return self.new(values, leaf)

    def linearize(
        self, f: LeafFunction, tensors: Sequence[Any], *, nested: bool = False
    ) -> tuple[list[Any], LeafFunction]:
        """Return the outputs of `f` and its pullback, itself differentiable if `nested`."""
        raise NotImplementedError("plain arrays have only a hand-written backward pass")


class TorchAdapter(Adapter):
    """torch tensors, through `torch.autograd.grad`, which writes to no `.grad`."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._originals: list[Any] = []

    @contextmanager
    def session(self, leaves: Sequence[Any]) -> Iterator[None]:
        self._originals = [leaf for leaf in leaves if leaf.requires_grad]
        with self._torch.inference_mode(False), self._torch.enable_grad():
            yield

    def new(self, values: Floats, like: Any) -> Any:
        return self._torch.as_tensor(values, device=getattr(like, "device", None))

    def show(self, values: Floats, leaf: Any) -> Any:
        return self.new(values, leaf).requires_grad_().clone()  # a leaf refuses in-place changes

    def linearize(
        self, f: LeafFunction, tensors: Sequence[Any], *, nested: bool = False
    ) -> tuple[list[Any], LeafFunction]:
        outputs = f([x.clone() for x in tensors])

        def pullback(upstream: Sequence[Any]) -> list[Any]:
            live = [i for i, y in enumerate(outputs) if getattr(y, "requires_grad", False)]
            if not live:
                return [None] * len(tensors)
            grad = partial(
                self._torch.autograd.grad,
                [outputs[i] for i in live],
                grad_outputs=[upstream[i] for i in live],
                retain_graph=True,  # part of it may be the caller's
                create_graph=nested,
                allow_unused=True,
            )
            with _shape_errors("returned an invalid gradient"):
                gradients = list(grad(tensors))
            if (
                self._originals
                and all(g is None for g in gradients)
                and any(g is not None for g in grad(self._originals))
            ):
                raise ValueError(
                    "f reads the original tensor and ignores its argument, so there is nothing "
                    "to check; hand a module its parameters with torch.func.functional_call"
                )
            return gradients

        return outputs, pullback


class JaxAdapter(Adapter):
    """JAX arrays, through `jax.vjp`."""

    reusable = True

    def __init__(self) -> None:
        self._jax = sys.modules["jax"]

    def session(self, leaves: Sequence[Any]) -> AbstractContextManager[object]:
        # The switch left `jax.experimental`, which `import jax` loads, in JAX 0.8.
        home = self._jax if hasattr(self._jax, "enable_x64") else self._jax.experimental
        switch: AbstractContextManager[object] = home.enable_x64(True)
        return switch

    def new(self, values: Floats, like: Any) -> Any:
        committed = getattr(like, "committed", False)
        return self._jax.device_put(values, like.sharding if committed else None)

    def linearize(
        self, f: LeafFunction, tensors: Sequence[Any], *, nested: bool = False
    ) -> tuple[list[Any], LeafFunction]:
        outputs, backward = self._jax.vjp(f, list(tensors))

        def pullback(upstream: Sequence[Any]) -> list[Any]:
            dtypes = map(self._jax.numpy.result_type, outputs)
            with _shape_errors("Custom VJP bwd rule"):
                (gradients,) = backward(list(map(self._jax.numpy.asarray, upstream, dtypes)))
            return list(gradients)

        return outputs, pullback


def is_float(leaf: Any) -> bool:
    """Tell whether a leaf holds real floating-point numbers, without reading its values.

    Raises:
        TypeError: If it holds complex numbers, which must not be skipped in silence.
    """
    kind = array_kind(leaf)
    if kind is None and not isinstance(leaf, float | complex):
        return False
    dtype = leaf.data.dtype if kind == "syna" else leaf.dtype if kind else np.dtype(type(leaf))
    name = dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype)
    if "complex" in name or name == "clongdouble":
        raise TypeError(f"expected real numbers, found {dtype}; pass the two parts separately")
    return "float" in name or name == "longdouble"


@contextmanager
def _shape_errors(message: str) -> Iterator[None]:
    """Frameworks refuse a misshapen gradient themselves, with no exception class for it."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        if message not in str(error):
            raise
        raise GradientShapeError(str(error)) from error
