"""Turns what a caller passed into a `Problem`: picks the adapter and the leaves to vary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from utilspace.core.backend import (
    array_kind,
    as_numpy,
    leaves_with_paths,
    map_leaves,
)

from .._types import Array, Floats, Keys, Kind, Leaves, Tree
from .adapters.base import Adapter, Forward, float_leaves, is_float
from .adapters.jax_arrays import JaxAdapter
from .adapters.syna_tensors import SynaAdapter, find_tensor_class
from .adapters.torch_tensors import TorchAdapter
from .handwritten_vjp import call_vjp
from .random_states import RandomStates

Function = Callable[..., Any]


class Problem(NamedTuple):
    """A function to check, which takes a flat list of tensors, and where to check it."""

    adapter: Adapter
    f: Forward
    inputs: Leaves
    arity: int
    """How many arguments the caller's function takes."""
    vjp: Callable[[Sequence[Array], Sequence[Array]], list[Array]] | None = None
    """A hand-written backward pass, from inputs and upstream gradients."""


def of_one_input(
    f: Function, x: Array, args: Sequence[Any], kwargs: Mapping[str, Any], states: RandomStates
) -> Problem:
    """Pose `f(x, *args, **kwargs)` as a function of `x`."""
    kind = array_kind(x)
    require_real(as_numpy(x), "x to hold")
    args, kwargs = promote(args, kwargs, kind)

    def call(x: Array) -> Any:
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

    def outputs(tensors: Sequence[Array]) -> Leaves:
        result = call(tensors[0])
        leaves = float_leaves(result)
        if not leaves:
            require_real(as_numpy(result), "f to return")  # integers may be returned, None not
        return leaves

    return Problem(adapter, outputs, {(0,): x}, 1)


def of_trees(
    f: Function, inputs: tuple[Tree, ...], vjp: Function | None, states: RandomStates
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
    problem = Problem(adapter or Adapter(), trees.call, trees.varied, len(inputs))
    if vjp is None:
        return problem
    return problem._replace(vjp=trees.backward)


def framework_adapter(kind: Kind | None) -> Adapter | None:
    """Return the adapter for torch or JAX, and None for the kinds that hold NumPy arrays."""
    if kind == "torch":
        return TorchAdapter()
    if kind == "jax":
        return JaxAdapter()
    return None


def real_values(x: Array) -> Floats:
    """Return a float64 copy of anything that holds real numbers."""
    values = as_numpy(x)
    require_real(values, "x to hold")
    return np.array(values, np.float64, order="C")


def require_real(values: Any, subject: str) -> None:
    """Raise a TypeError unless an array holds booleans, integers or floats."""
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise TypeError(f"expected {subject} real numbers, found {values.dtype}")


def promote(
    args: Sequence[Any], kwargs: Mapping[str, Any], kind: Kind | None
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
        self, f: Function, inputs: tuple[Tree, ...], vjp: Any, states: RandomStates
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
                identity: object = path
                if kind == "syna":
                    identity = id(leaf)
                if identity not in known:
                    known[identity] = len(self.varied)
                    self.varied[path] = leaf
                self._slots[path] = known[identity]
        self._paths = [path for path, _ in leaves_with_paths(inputs)]

    def call(self, tensors: Sequence[Array]) -> Leaves:
        """Return the floats in the function's result."""
        self._states.rewind()
        self._result = self._f(*self._arguments(tensors))
        outputs = float_leaves(self._result)
        if not outputs:
            raise ValueError(f"expected floats in the result of f, found {self._result!r:.80}")
        return outputs

    def backward(self, tensors: Sequence[Array], upstream: Sequence[Array]) -> list[Array]:
        """Return the gradient that the hand-written backward pass gives each varied leaf."""
        seeds = iter(upstream)

        def seed_for(output: Array) -> Array:
            if is_float(output):
                return next(seeds)
            return None

        tree = map_leaves(seed_for, self._result)
        self._states.rewind()  # for a backward pass that draws the mask of dropout again
        found = call_vjp(self._vjp, self._arguments(tensors), tree)
        return [found.get(path) for path in self.varied]

    def _arguments(self, tensors: Sequence[Array]) -> Tree:
        paths = iter(self._paths)

        def replace(leaf: Array) -> Array:
            slot = self._slots.get(next(paths))
            if slot is None:
                return leaf
            return tensors[slot]

        return map_leaves(replace, self._inputs)


def _framework(leaves: Iterable[Array]) -> Kind | None:
    kinds = set(map(array_kind, leaves))
    if not kinds:
        raise ValueError("expected floats among the inputs, found none; integers have no gradient")
    frameworks = sorted(kind for kind in kinds if kind and kind != "numpy")
    if len(frameworks) > 1:
        raise TypeError(f"expected inputs of one framework, found {' and '.join(frameworks)}")
    if frameworks:
        return frameworks[0]
    return None
