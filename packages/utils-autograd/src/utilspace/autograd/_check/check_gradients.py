"""`check_gradients`, and `gradient_check`, which is syna's name for its case of one input."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from utilspace.core.backend import array_kind

from .._types import Array, Tree
from .adapters.torch_modules import is_module
from .against_differences import check_against_differences
from .against_reference import check_against_reference
from .handwritten_vjp import CONVENTION
from .input_trees import InputTrees
from .leaves import describe_input
from .problem import Function, Options, of_one_input, of_trees
from .random_states import RandomStates
from .report import GradientReport, list_names


def check_gradients(
    f: Callable[..., Tree],
    /,
    *inputs: Tree,
    vjp: Callable[..., Tree] | None = None,
    wrt: Iterable[int] | None = None,
    reference: Callable[..., Tree] | None = None,
    order: int = 1,
    forward: bool = False,
    exhaustive: bool = False,
    rtol: float = 1e-4,
    atol: float = 1e-5,
) -> GradientReport:
    """Check the backward pass of `f(*inputs)` against finite differences, and locate any fault.

    Every entry of the Jacobian must satisfy `|analytic - numerical| <= atol + rtol * |numerical|`,
    as far as finite differences can tell: rounding noise widens the margin, and on a kink any
    subgradient passes. A right backward pass usually takes about ten calls of `f`, at any size.

    `f` gets float64 or complex128, with the strides of the inputs; torch or JAX code that cannot
    run so gets their own dtypes. Each call sees the same global random numbers. The inputs, modules
    among them, all `.grad` attributes and those generators are left as they were.

    Args:
        f: Returns an array, a tensor, a number or a tree of them. Its floats are checked, except
            those that the framework marks as not differentiable beside others that are.
        *inputs: Arrays or tensors of one framework, torch modules, or trees of them. Of a module,
            the parameters that require a gradient are checked. Leaves that hold no floats reach
            `f` as they are. So do Python numbers beside tensors, and NumPy arrays beside torch
            or syna-style tensors.
        vjp: A hand-written backward pass, `vjp(*inputs, upstream)`, to check in place of the
            framework's; plain NumPy needs one. `upstream` is shaped like the result of `f`.
            It returns the gradient of the input, or for several a tuple of them, each shaped
            like its input. None stands for zeros.
        wrt: The positions of the inputs to check, by default all. The others are constants.
        reference: A trusted function, called like `f`, whose values and gradients take the place
            of finite differences. `f` then gets its inputs in their own dtypes, however narrow.
        order: 2 also checks the derivatives of the backward pass.
        forward: Also check forward mode, in torch or JAX.
        exhaustive: Compare every entry by itself instead of screening at random. That takes two
            calls for each input element and at least one backward pass for each output element.
        rtol: The relative tolerance. Left out beside `reference`, it suits the narrowest dtype.
        atol: The absolute tolerance. Left out beside `reference`, it suits each array's size.

    Returns:
        The verdict, to use as a `bool`: with what was checked, or the first fault found.

    Raises:
        TypeError: For plain arrays without `vjp`, a mix of frameworks, a sparse or unknown type
            of tensor, or without `reference` an `f` whose rounding hides its slopes.
        ValueError: If there are no floats to check, an option is out of range, `f` reads an input
            through a closure that cannot be followed, or `order=2` or `forward=True` meets an
            operation that does not support it.

    Examples:
        >>> import numpy as np
        >>> def layer(params, x):
        ...     return np.tanh(x @ params["w"])
        >>> def layer_vjp(params, x, gy):
        ...     gz = gy * (1 - layer(params, x) ** 2)
        ...     return {"w": x.T @ gz}, gz @ params["w"].T
        >>> print(check_gradients(layer, {"w": np.eye(3)}, np.ones((2, 3)), vjp=layer_vjp))
        Gradient check passed
          input 0:   9 numbers in w
          input 1:   6 numbers
          in all:    15 numbers
    """
    options = Options(_if_given("rtol", rtol), _if_given("atol", atol), order, forward, exhaustive)
    _validate(options, vjp)
    trees = InputTrees(inputs, wrt)
    if forward and trees.kind not in ("torch", "jax"):
        raise ValueError("forward=True needs torch tensors or JAX arrays")

    # Probes may overflow or leave the function's domain, which must not warn.
    with RandomStates() as states, np.errstate(all="ignore"):

        def check(vjp: Function | None) -> GradientReport:
            set_up = partial(of_trees, f, trees, vjp, states)
            if reference is None:
                return check_against_differences(set_up, trees.kind, options)
            trusted = partial(of_trees, reference, trees, None, states, needs_backward=vjp is None)
            return check_against_reference(set_up, trusted, options)

        report = check(vjp)
        if vjp is not None and not report:
            # Try upstream first, the other common convention: it fails like a wrong formula.
            with suppress(Exception):
                if check(lambda *args: vjp(args[-1], *args[:-1])):
                    return replace(report, reason=f"{CONVENTION}, but yours takes upstream first")
    if not report:
        return report
    return replace(report, notes=(*report.notes, *_notes(f, trees, options)))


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
    options = Options(rtol, atol)
    _validate(options, None)
    with RandomStates() as states, np.errstate(all="ignore"):
        set_up = partial(of_one_input, f, x, args, kwargs, states)
        report = check_against_differences(set_up, array_kind(x), options)
    if not report:
        print(report)
    return bool(report)


def _if_given(name: str, value: float) -> float | None:
    """Return a tolerance, or None if it was left at its default.

    Identity tells them apart: a 1e-4 that the caller wrote must not be widened to suit a dtype.
    """
    defaults = check_gradients.__kwdefaults__ or {}
    return None if value is defaults[name] else value


def _validate(options: Options, vjp: Function | None) -> None:
    if options.order not in (1, 2):
        raise ValueError(f"expected order 1 or 2, found {options.order!r}")
    if options.order == 2 and vjp is not None:
        raise ValueError(
            "order=2 needs a framework to differentiate the backward pass; "
            "check vjp as a function of its own instead"
        )
    if options.forward and vjp is not None:
        raise ValueError("forward=True checks the framework's forward mode, so it takes no vjp")
    if not all(given is None or given >= 0 for given in (options.rtol, options.atol)):
        raise ValueError(
            f"expected tolerances of 0 or more, found rtol={options.rtol}, atol={options.atol}"
        )


def _notes(f: Function, trees: InputTrees, options: Options) -> list[str]:
    notes = []
    if options.forward:
        notes.append("forward mode was checked too")
    if trees.unchecked:
        notes.append(f"held constant: {list_names(list(map(describe_input, trees.unchecked)))}")
    for path, leaf in trees.opaque.items():
        notes.append(f"not looked into: {describe_input(path)}, a {type(leaf).__name__}")
    if is_module(f):
        notes.append("the parameters of f were not checked; pass the module as an input for that")
    return notes
