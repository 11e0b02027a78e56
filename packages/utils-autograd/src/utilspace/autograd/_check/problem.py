"""Turns what a caller passed into a `Problem`: picks the adapter and the leaves to vary."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from utilspace.core.backend import array_kind, as_numpy

from .._types import Array, Floats, Kind, Leaves, Tree
from .adapters.base import Adapter, Forward, widened
from .adapters.jax_arrays import JaxAdapter
from .adapters.syna_tensors import SynaAdapter, find_tensor_class
from .adapters.torch_tensors import TorchAdapter
from .engine.faults import Tolerance
from .input_trees import InputTrees, TreeCaller
from .leaves import is_float, output_leaves, require_checkable
from .random_states import RandomStates

Function = Callable[..., Tree]


class Problem(NamedTuple):
    """A function to check, which takes a flat list of tensors, and where to check it."""

    adapter: Adapter
    f: Forward
    inputs: Leaves
    arity: int
    """How many arguments the caller's function takes."""
    vjp: Callable[[Sequence[Array], Sequence[Array]], list[Array]] | None = None
    """A hand-written backward pass, from inputs and upstream gradients."""
    order: int = 1
    """2 if `f` is itself a backward pass."""


SetUp = Callable[[bool], AbstractContextManager[Problem]]
"""Sets a problem up for a `with` block. The flag asks for the inputs' own dtypes, not float64."""


class Options(NamedTuple):
    """How thoroughly to check, as `check_gradients` takes it."""

    rtol: float | None
    atol: float | None
    order: int = 1
    forward: bool = False
    exhaustive: bool = False

    def tolerance(self, default: Tolerance) -> Tolerance:
        """Return the tolerances that were given, and for the others the default."""
        rtol = default.rtol if self.rtol is None else self.rtol
        atol = default.atol if self.atol is None else self.atol
        return Tolerance(rtol, atol)


@contextmanager
def of_one_input(
    f: Function,
    x: Array,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    states: RandomStates,
    own_dtype: bool,
) -> Iterator[Problem]:
    """Set `f(x, *args, **kwargs)` up as a function of `x`, which is put back on exit."""
    kind = array_kind(x)
    require_checkable(x, (0,))
    if kind is None or kind == "numpy":
        x = _as_floats(x)
    if not own_dtype:
        args, kwargs = promote(args, kwargs, kind)

    def call(x: Array) -> Tree:
        states.rewind()
        return f(x, *args, **kwargs)

    def outputs(tensors: Sequence[Array]) -> Leaves:
        result = call(adapter.argument(tensors[0]))
        leaves = output_leaves(result)
        if not leaves:
            require_real(as_numpy(result), "f to return")  # integers may be returned, None not
        return leaves

    constants = [*args, *kwargs.values()]
    if kind == "torch" or kind == "jax":
        adapter = framework_adapter(kind, own_dtype)
    elif kind == "syna":
        adapter = SynaAdapter(type(x), constants)
    else:
        remedy = "pass a tensor as x, or use check_gradients with vjp"
        adapter = SynaAdapter(find_tensor_class(lambda: [call(widened(x))], remedy), constants)
    with adapter.session([x]):
        adapter.prepare(outputs, {(0,): x})
        yield Problem(adapter, outputs, {(0,): x}, 1)


@contextmanager
def of_trees(
    f: Function,
    inputs: InputTrees,
    vjp: Function | None,
    states: RandomStates,
    own_dtype: bool,
    needs_backward: bool = True,
) -> Iterator[Problem]:
    """Set `f(*inputs)` up as a function of the checked leaves. All inputs are put back on exit.

    Without `needs_backward`, as for a reference, plain arrays may stay plain.
    """
    leaves = list(inputs.checked.values())
    adapter = framework_adapter(inputs.kind, own_dtype)
    if inputs.kind == "syna":
        adapter = SynaAdapter(type(leaves[0]), inputs.constants.values(), own_dtype)
    elif inputs.kind is None and vjp is None and needs_backward:
        call = TreeCaller(f, inputs, adapter, states).call
        remedy = "pass vjp, or tensors as inputs"
        tensor_class = find_tensor_class(lambda: call(list(map(widened, leaves))).values(), remedy)
        adapter = SynaAdapter(tensor_class, inputs.constants.values(), own_dtype)
    with adapter.session(leaves), TreeCaller(f, inputs, adapter, states) as caller:
        adapter.prepare(caller.call, inputs.checked)
        problem = Problem(adapter, caller.call, inputs.checked, len(inputs.trees))
        if vjp is not None:
            problem = problem._replace(vjp=partial(caller.backward, vjp))
        yield problem


def framework_adapter(kind: Kind | None, own_dtype: bool = False) -> Adapter:
    """Return the adapter for torch or JAX, and for any other kind that of plain arrays."""
    if kind == "torch":
        return TorchAdapter(own_dtype)
    if kind == "jax":
        return JaxAdapter(own_dtype)
    return Adapter(own_dtype)


def real_values(x: Array) -> Floats:
    """Return a float64 copy of anything that holds real numbers."""
    values = as_numpy(x)
    require_real(values, "x to hold")
    return np.array(values, np.float64, order="C")


def require_real(values: Array, subject: str) -> None:
    """Raise a TypeError unless an array holds booleans, integers or floats."""
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise TypeError(f"expected {subject} real numbers, found {values.dtype}")


def promote(
    args: Sequence[Any], kwargs: Mapping[str, Any], kind: Kind | None
) -> tuple[list[Any], dict[str, Any]]:
    """Return the fixed arguments of a function in dtypes that mix with a float64 `kind`."""

    def widen(value: Any) -> Any:
        own_kind = array_kind(value)
        if not (own_kind == "torch" or own_kind == kind == "jax") or not is_float(value):
            return value
        adapter = framework_adapter(own_kind)
        with adapter.session([]):
            return adapter.constant(value)

    return list(map(widen, args)), {name: widen(value) for name, value in kwargs.items()}


def _as_floats(x: Array) -> Array:
    values = as_numpy(x)
    return values if is_float(values) else real_values(values)
