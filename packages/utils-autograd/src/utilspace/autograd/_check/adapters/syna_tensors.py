"""The adapter for tensors in the style of syna and DeZero: `data`, `grad` and `backward()`."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from utilspace.core.backend import array_kind

from ..._types import Array
from .base import Adapter, Forward, Linearization
from .strides import numpy_like


class SynaAdapter(Adapter):
    """Puts the values into the caller's own tensors, so that `f` may read them from its model."""

    def __init__(
        self, tensor_class: type, constants: Iterable[Array] = (), own_dtype: bool = False
    ) -> None:
        super().__init__(own_dtype)
        self._class: type[Array] = tensor_class
        self._constants = [x for x in constants if array_kind(x) == "syna"]
        self._original_data: dict[int, NDArray[Any]] = {}

    @contextmanager
    def session(self, leaves: Sequence[Array]) -> Iterator[None]:
        tensors = [leaf for leaf in leaves if array_kind(leaf) == "syna"]
        self._original_data = {id(x): x.data for x in tensors}
        saved = [(x, name, getattr(x, name)) for x in tensors for name in ("data", "grad")]
        for x in tensors:
            if getattr(x, "creator", None) is not None:  # the backward pass has to stop at x
                saved.append((x, "creator", x.creator))
                x.creator = None
        try:
            yield
        finally:
            for x, name, value in saved:
                setattr(x, name, value)

    def new(self, values: NDArray[Any], like: Array) -> Array:
        return self._class(super().new(values, like))

    def read(self, tensor: Array) -> Array:
        return tensor.data if type(tensor) is self._class else super().read(tensor)

    def substitute(self, values: NDArray[Any], leaf: Array) -> Array:
        original = self._original_data.get(id(leaf), leaf)
        data = numpy_like(super().new(values, original), original)
        if not hasattr(leaf, "backward"):
            return self._class(data)
        leaf.data = data
        return leaf

    def linearize(
        self, f: Forward, tensors: Sequence[Array], *, nested: bool = False
    ) -> Linearization:
        results = f(tensors)
        had_graph = getattr(next(iter(results.values()), None), "creator", None) is not None

        def pullback(upstream: Sequence[Array]) -> list[Array]:
            # Each output gets a graph of its own: a second backward pass through one graph
            # would add to intermediate gradients, which not every framework lets us clear.
            roots = list(results.values())[:1]
            if roots and had_graph and roots[0].creator is None:  # the last run freed the graph
                roots = list(f(tensors).values())[:1]
            roots += [f(tensors)[path] for path in list(results)[1:]]
            with _cleared_gradients([*roots, *tensors, *self._constants]):
                for root, seed in zip(roots, upstream, strict=True):
                    self._backward(root, seed, nested)
                return [x.grad for x in tensors]

        detached = []
        for path, y in results.items():
            is_input = any(y is x for x in tensors)
            if not hasattr(y, "backward") or (getattr(y, "creator", True) is None and not is_input):
                detached.append(path)
        repeatable = all(map(_shows_its_graph, results.values()))
        return Linearization(results, pullback, detached, repeatable)

    def _backward(self, root: Array, seed: Array, nested: bool) -> None:
        if not hasattr(root, "backward"):
            return
        if root.grad is not None:  # an input, handed back as it is, that already has a gradient
            seed = seed + root.grad if nested else self._class(seed.data + root.grad.data)
        root.grad = seed
        if nested and not _takes(root.backward, "create_graph"):
            raise ValueError(f"order=2 needs {type(root).__name__}.backward(create_graph=True)")
        if getattr(root, "creator", True) is None:  # a leaf
            return
        if nested:
            root.backward(create_graph=True)
        else:
            root.backward()


def find_tensor_class(call: Callable[[], Iterable[Array]], remedy: str) -> type:
    """Learn which class to wrap plain arrays in, from what a function makes of them.

    Args:
        call: Runs the function on plain arrays and returns the leaves of its result.
        remedy: What to tell the caller if there is no such class.
    """
    fallback: type | None = getattr(sys.modules.get("syna"), "Tensor", None)
    problem = TypeError(f"a plain array has no backward pass to check; {remedy}")
    refusals: tuple[type[Exception], ...] = (TypeError, AttributeError, AssertionError)
    if fallback is not None:
        refusals = (Exception,)  # an error that is not about plain arrays will be raised again
    try:
        results = {array_kind(leaf): type(leaf) for leaf in call()}
    except refusals as error:
        results, problem.__cause__ = {}, error
    found = results.get("syna", fallback)
    if found is None or "torch" in results or "jax" in results:
        raise problem
    return found


@contextmanager
def _cleared_gradients(tensors: list[Array]) -> Iterator[None]:
    """Clear `.grad` on these tensors and their ancestors, and restore it on exit."""
    saved = {}
    while tensors:
        x = tensors.pop()
        if id(x) not in saved and hasattr(x, "grad"):
            saved[id(x)] = x, x.grad
            x.grad = None
            tensors.extend(getattr(getattr(x, "creator", None), "inputs", ()))
    try:
        yield
    finally:
        for x, gradient in saved.values():
            x.grad = gradient


def _shows_its_graph(tensor: Array) -> bool:
    """Tell whether we can walk a tensor's graph, to clear it for a second backward pass."""
    if not hasattr(tensor, "creator"):
        return not hasattr(tensor, "backward")
    return tensor.creator is None or hasattr(tensor.creator, "inputs")


def _takes(function: Callable[..., Any], parameter: str) -> bool:
    import inspect

    return parameter in inspect.signature(function).parameters
