"""The adapter for tensors in the style of syna and DeZero: `data`, `grad` and `backward()`."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from utilspace.core.backend import array_kind

from .adapters import Adapter, Floats, LeafFunction


class SynaAdapter(Adapter):
    """Shows values in the caller's own tensors, so that `f` may read them from its model."""

    def __init__(self, tensor_class: type, bystanders: Iterable[Any] = ()) -> None:
        self._class = tensor_class
        self._bystanders = [x for x in bystanders if array_kind(x) == "syna"]

    @contextmanager
    def session(self, leaves: Sequence[Any]) -> Iterator[None]:
        tensors = [leaf for leaf in leaves if array_kind(leaf) == "syna"]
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

    def new(self, values: Floats, like: Any) -> Any:
        return self._class(values)

    def read(self, tensor: Any) -> Any:
        ours = type(tensor) is self._class
        return tensor.data if ours else super().read(tensor)

    def show(self, values: Floats, leaf: Any) -> Any:
        if not hasattr(leaf, "backward"):
            return self._class(values)
        leaf.data = values
        return leaf

    def linearize(
        self, f: LeafFunction, tensors: Sequence[Any], *, nested: bool = False
    ) -> tuple[list[Any], LeafFunction]:
        outputs = f(tensors)

        def pullback(upstream: Sequence[Any]) -> list[Any]:
            # One backward pass a graph: a second could add to gradients that we cannot reach.
            graphs = [outputs, *(f(tensors) for _ in outputs[1:])]
            roots = [graph[i] for i, graph in enumerate(graphs[: len(outputs)])]
            with _cleared_gradients([*roots, *tensors, *self._bystanders]):
                for root, seed in zip(roots, upstream, strict=True):
                    self._backward(root, seed, nested)
                return [x.grad for x in tensors]

        return outputs, pullback

    def _backward(self, root: Any, seed: Any, nested: bool) -> None:
        if not hasattr(root, "backward"):
            return
        if root.grad is not None:  # an input, handed back as it is, that already has a gradient
            seed = seed + root.grad if nested else self._class(seed.data + root.grad.data)
        root.grad = seed
        if not nested:
            if getattr(root, "creator", True) is not None:
                root.backward()
        elif not _takes(root.backward, "create_graph"):
            raise ValueError(f"order=2 needs {type(root).__name__}.backward(create_graph=True)")
        elif getattr(root, "creator", True) is not None:
            root.backward(create_graph=True)


def find_tensor_class(call: Callable[[], Iterable[Any]], remedy: str) -> type:
    """Learn which class to wrap plain arrays in, from what a function makes of them.

    Args:
        call: Runs the function on plain arrays and returns the leaves of its result.
        remedy: What to tell the caller if there is no such class.
    """
    fallback: type | None = getattr(sys.modules.get("syna"), "Tensor", None)
    problem = TypeError(f"a plain array has no backward pass to check; {remedy}")
    # With a fallback any failure will do: one that is the function's own comes again.
    refusals = Exception if fallback else (TypeError, AttributeError, AssertionError)
    try:
        results = {array_kind(leaf): type(leaf) for leaf in call()}
    except refusals as error:
        results, problem.__cause__ = {}, error
    found = results.get("syna", fallback)
    if found is None or "torch" in results or "jax" in results:
        raise problem
    return found


@contextmanager
def _cleared_gradients(tensors: list[Any]) -> Iterator[None]:
    """Set `.grad` aside on these tensors and all that they came from."""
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


def _takes(function: Callable[..., Any], parameter: str) -> bool:
    import inspect

    return parameter in inspect.signature(function).parameters
