"""`check_gradients`, and `gradient_check`, which is syna's name for its case of one input."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from utilspace.core.backend import format_path

from .._types import Array, Keys, Leaves, Tree
from .adapters.base import GradientShapeError
from .engine.fault_search import find_fault
from .engine.random_weights import upstream_gradients
from .flat_function import FlatFunction
from .handwritten_vjp import CONVENTION
from .problem import Problem, of_one_input, of_trees
from .random_states import RandomStates
from .report import GradientReport


def check_gradients(
    f: Callable[..., Tree],
    /,
    *inputs: Tree,
    vjp: Callable[..., Tree] | None = None,
    order: int = 1,
    exhaustive: bool = False,
    rtol: float = 1e-4,
    atol: float = 1e-5,
) -> GradientReport:
    """Check the backward pass of `f(*inputs)` against finite differences, and locate any fault.

    Every entry of the Jacobian must satisfy `|analytic - numerical| <= atol + rtol * |numerical|`,
    as far as finite differences can tell: rounding noise widens the margin, and on a kink any
    subgradient passes. A right backward pass usually takes six calls of `f`, whatever the size.

    The work is done in float64. Each call of `f` sees the same global random numbers, and the
    inputs, all `.grad` attributes and those generators are left as they were.

    Args:
        f: Returns an array, a tensor, a number or a tree of them. Only floats are checked.
        *inputs: Arrays or tensors of one framework, or trees of them. Leaves that hold no floats
            reach `f` as they are. So do Python numbers beside tensors, and NumPy arrays beside
            torch or syna-style tensors.
        vjp: A hand-written backward pass, `vjp(*inputs, upstream)`, to check in place of the
            framework's; plain NumPy needs one. `upstream` is shaped like the result of `f`.
            It returns the gradient of the input, or for several a tuple of them, each shaped
            like its input. None stands for zeros.
        order: 2 also checks the derivatives of the backward pass.
        exhaustive: Compare every entry by itself instead of screening at random. That takes two
            calls for each input element and at least one backward pass for each output element.
        rtol: The relative tolerance.
        atol: The absolute tolerance.

    Returns:
        The verdict, to use as a `bool`, with the place and values of the first fault found.

    Raises:
        TypeError: For plain arrays without `vjp`, a mix of frameworks, complex numbers, or
            results narrower than float32.
        ValueError: If there are no floats to check, an option is out of range, or `order=2`
            meets a backward pass that cannot be differentiated.

    Examples:
        >>> import numpy as np
        >>> def layer(params, x):
        ...     return np.tanh(x @ params["w"])
        >>> def layer_vjp(params, x, gy):
        ...     gz = gy * (1 - layer(params, x) ** 2)
        ...     return {"w": x.T @ gz}, gz @ params["w"].T
        >>> print(check_gradients(layer, {"w": np.eye(3)}, np.ones((2, 3)), vjp=layer_vjp))
        Gradient check passed
    """
    if order not in (1, 2):
        raise ValueError(f"expected order 1 or 2, found {order!r}")
    if order == 2 and vjp is not None:
        raise ValueError(
            "order=2 needs a framework to differentiate the backward pass; "
            "check vjp as a function of its own instead"
        )
    with RandomStates() as states:
        report = _run(of_trees(f, inputs, vjp, states), order, exhaustive, rtol, atol)
        if vjp is not None and not report:
            # Where shapes agree, the other common order of arguments looks like a wrong formula.
            swapped = of_trees(f, inputs, lambda *args: vjp(args[-1], *args[:-1]), states)
            with suppress(Exception):
                if _run(swapped, 1, False, rtol, atol):
                    return replace(report, reason=f"{CONVENTION}, but yours takes upstream first")
        return report


def gradient_check(
    f: Callable[..., Tree],
    x: Array,
    *args: Any,
    rtol: float = 0.0001,
    atol: float = 1e-05,
    **kwargs: Any,
) -> bool:
    """Tell whether the backward pass of `f` is right for `x` (inherited from syna).

    This is `check_gradients`, which new code should prefer, for `f(x, *args, **kwargs)` and the
    one input `x`, which may hold integers too. Success is silent; a failure prints the report.

    Args:
        f: Returns one tensor. It may ignore its argument and read a syna-style `x` from its model.
        x: A syna-style or torch tensor, or a JAX array. A plain array, list or number is wrapped
            in the tensor class that `f` returns, or else in that of an imported syna.
        *args: Passed on to `f`, float torch tensors as float64.
        rtol: The relative tolerance.
        atol: The absolute tolerance.
        **kwargs: Passed on like `args`.

    Raises:
        TypeError: If `x` is plain and there is no tensor class to wrap it in.

    Examples:
        >>> import numpy as np
        >>> class Tensor:  # the least of a framework: one operation deep
        ...     def __init__(self, data):
        ...         self.data, self.grad = np.asarray(data), None
        ...     def backward(self):
        ...         self.source.grad = Tensor(self.grad.data * self.slope)
        >>> def sin(x):
        ...     y = Tensor(np.sin(x.data))
        ...     y.source, y.slope = x, np.cos(x.data)
        ...     return y
        >>> gradient_check(sin, Tensor([0.5, -1.0]))
        True
    """
    with RandomStates() as states:
        report = _run(of_one_input(f, x, args, kwargs, states), 1, False, rtol, atol)
    if not report:
        print(report)
    return bool(report)


def _run(
    problem: Problem, order: int, exhaustive: bool, rtol: float, atol: float
) -> GradientReport:
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"expected tolerances of 0 or more, found rtol={rtol}, atol={atol}")
    # Probes may overflow or leave the function's domain, which must not warn.
    with problem.adapter.session(list(problem.inputs.values())), np.errstate(all="ignore"):
        function = FlatFunction(problem)
        report = _check(function, 1, exhaustive, rtol, atol)
        if report and order == 2:
            function = FlatFunction(_backward_pass(problem, function))
            report = _check(function, 2, exhaustive, rtol, atol)
    return report


def _backward_pass(problem: Problem, function: FlatFunction) -> Problem:
    """Pose the backward pass as a function of the inputs and the upstream gradient."""
    count = len(problem.inputs)

    def gradients(tensors: Sequence[Array]) -> Leaves:
        _, pullback = problem.adapter.linearize(problem.f, tensors[:count], nested=True)
        found = zip(problem.inputs, pullback(tensors[count:]), strict=True)
        return {path: gradient for path, gradient in found if gradient is not None}

    paths = [*problem.inputs, *((problem.arity, *path) for path in function.outputs.paths)]
    upstream = function.seeds(upstream_gradients(len(function.value))[0])
    inputs = dict(zip(paths, [*function.tensors(), *upstream], strict=True))
    return Problem(problem.adapter, gradients, inputs, problem.arity + 1)


def _check(
    function: FlatFunction, order: int, exhaustive: bool, rtol: float, atol: float
) -> GradientReport:
    try:
        fault = find_fault(function, rtol, atol, exhaustive)
    except GradientShapeError as error:
        return GradientReport(reason=str(error), order=order, **_input_fields(error.path))
    if fault is None:
        return GradientReport(order=order)
    fields: dict[str, Any] = {"analytic": fault.analytic, "numerical": fault.numerical}
    if fault.column is not None:
        path, index = function.inputs.locate(fault.column)
        fields.update(_input_fields(path), index=index)
    if fault.row is not None:
        path, index = function.outputs.locate(fault.row)
        fields.update(output_path=format_path(path), output_index=index)
    return GradientReport(reason=fault.reason, order=order, **fields)


def _input_fields(path: Keys) -> dict[str, Any]:
    if not path:
        return {}
    return {"input": path[0], "path": format_path(path[1:])}
