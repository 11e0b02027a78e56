"""Turns what a caller passed into a `Problem`: picks the adapter and the leaves to vary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from utilspace.core.backend import (
    array_kind,
    as_numpy,
    leaves_with_paths,
    map_leaves,
)

from .adapters import Adapter, Floats, JaxAdapter, TorchAdapter, is_float
from .flat import Keys, Leaves, Problem, float_leaves
from .randomness import RandomStates
from .syna_style import SynaAdapter, find_tensor_class
from .vjp import call_vjp

Function = Callable[..., Any]


def of_one_input(
    f: Function, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any], states: RandomStates
) -> Problem:
    """Pose `f(x, *args, **kwargs)` as a function of `x`."""
    kind = array_kind(x)
    require_real(as_numpy(x), "x to hold")
    args, kwargs = promote(args, kwargs, kind)

    def call(x: Any) -> Any:
        states.rewind()
        return f(x, *args, **kwargs)

    adapter = framework_adapter(kind)
    if adapter is None:
        if kind == "syna":
            tensor_class = type(x)
        else:
            x = real_values(x)
            remedy = "pass a tensor as x, or use check_gradients with vjp"
            tensor_class = find_tensor_class(lambda: [call(x.copy())], remedy)
        adapter = SynaAdapter(tensor_class, [*args, *kwargs.values()])

    def outputs(tensors: Sequence[Any]) -> Leaves:
        result = call(tensors[0])
        if not (leaves := float_leaves(result)):
            require_real(as_numpy(result), "f to return")  # integers are constants; None is a slip
        return leaves

    return Problem(adapter, outputs, {(0,): x}, 1)


def of_trees(
    f: Function, inputs: tuple[Any, ...], vjp: Function | None, states: RandomStates
) -> Problem:
    """Pose `f(*inputs)` as a function of the floats in `inputs`."""
    trees = _Trees(f, inputs, vjp, states)
    adapter = framework_adapter(trees.kind)
    if trees.kind == "syna":
        adapter = SynaAdapter(type(next(iter(trees.varied.values()))))
    elif adapter is None and vjp is None:
        arrays = [real_values(leaf) for leaf in trees.varied.values()]
        remedy = "pass vjp, or tensors as inputs"
        adapter = SynaAdapter(find_tensor_class(lambda: trees.call(arrays).values(), remedy))
    backward = None if vjp is None else trees.backward
    return Problem(adapter or Adapter(), trees.call, trees.varied, len(inputs), backward)


def framework_adapter(kind: str | None) -> Adapter | None:
    """Return the adapter for torch or JAX, and None for the kinds that hold NumPy arrays."""
    return TorchAdapter() if kind == "torch" else JaxAdapter() if kind == "jax" else None


def real_values(x: Any) -> Floats:
    """Return a float64 copy of anything that holds real numbers."""
    values = as_numpy(x)
    require_real(values, "x to hold")
    return np.array(values, np.float64, order="C")


def require_real(values: Any, subject: str) -> None:
    """Raise a TypeError unless an array holds booleans, integers or floats."""
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise TypeError(f"expected {subject} real numbers, found {values.dtype}")


def promote(
    args: Sequence[Any], kwargs: Mapping[str, Any], kind: str | None
) -> tuple[list[Any], dict[str, Any]]:
    """Return the fixed arguments of a function in dtypes that mix with a float64 `kind`."""

    def widen(value: Any) -> Any:
        own_kind = array_kind(value)
        if own_kind == "torch" and value.is_floating_point():
            with TorchAdapter().session([]):  # a copy made in inference mode would be of no use
                return value.detach().double().clone()
        if own_kind == kind == "jax" and "float" in str(value.dtype):
            with JaxAdapter().session([]):
                return value.astype("float64")
        return value

    return list(map(widen, args)), {name: widen(value) for name, value in kwargs.items()}


class _Trees:
    """Calls a function of trees with other tensors in place of the `varied` leaves."""

    def __init__(
        self, f: Function, inputs: tuple[Any, ...], vjp: Any, states: RandomStates
    ) -> None:
        self._f, self._inputs, self._vjp, self._states = f, inputs, vjp, states
        self._result: Any = None
        floats = float_leaves(inputs)
        self.kind = _framework(floats.values())
        self.varied: Leaves = {}
        self._slots: dict[Keys, int] = {}
        known: dict[object, int] = {}
        for path, leaf in floats.items():
            kind = array_kind(leaf)
            if self.kind in (None, kind) or (self.kind, kind) == ("jax", "numpy"):
                # A syna-style tensor is varied in place, so one that occurs twice is one input.
                identity = id(leaf) if kind == "syna" else path
                if identity not in known:
                    known[identity] = len(self.varied)
                    self.varied[path] = leaf
                self._slots[path] = known[identity]
        self._paths = [path for path, _ in leaves_with_paths(inputs)]

    def call(self, tensors: Sequence[Any]) -> Leaves:
        """Return the floats in the function's result."""
        self._states.rewind()
        self._result = self._f(*self._arguments(tensors))
        if outputs := float_leaves(self._result):
            return outputs
        raise ValueError(f"expected floats in the result of f, found {self._result!r:.80}")

    def backward(self, tensors: Sequence[Any], upstream: Sequence[Any]) -> list[Any]:
        """Return the gradient that the hand-written backward pass gives each varied leaf."""
        seeds = iter(upstream)
        tree = map_leaves(lambda leaf: next(seeds) if is_float(leaf) else None, self._result)
        self._states.rewind()  # for a backward pass that draws the mask of dropout again
        found = call_vjp(self._vjp, self._arguments(tensors), tree)
        return [found.get(path) for path in self.varied]

    def _arguments(self, tensors: Sequence[Any]) -> Any:
        slots = map(self._slots.get, self._paths)
        return map_leaves(
            lambda leaf: leaf if (slot := next(slots)) is None else tensors[slot], self._inputs
        )


def _framework(leaves: Iterable[Any]) -> str | None:
    kinds = set(map(array_kind, leaves))
    if not kinds:
        raise ValueError("expected floats among the inputs, found none; integers have no gradient")
    frameworks = sorted(kind for kind in kinds if kind and kind != "numpy")
    if len(frameworks) > 1:
        raise TypeError(f"expected inputs of one framework, found {' and '.join(frameworks)}")
    return frameworks[0] if frameworks else None
