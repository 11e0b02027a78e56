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
    rtol: float | None = None,
    atol: float | None = None,
) -> GradientReport:
    """Check the backward pass of `f(*inputs)` against finite differences, and locate any fault.

    Every entry of the Jacobian must satisfy `|analytic - numerical| <= atol + rtol * |numerical|`.
    Unless it is given, `atol` is 1e-5 times the size of the gradient, and at most 1e-5. That size
    is a root mean square, taken for each pair of an input array and an output array. Nor does
    `atol` exceed an element's own gradient, so a wrong sign fails at any size that can be measured.

    Rounding in `f`, or kinks all around the inputs, may widen the margin up to 1 % of that size.
    Where rounding leaves more in doubt, the check is refused. A gradient of zero has no size, so
    the other inputs' stands in, or else 0.01. Zero includes the residue that rounding leaves of a
    true zero, and the gradient behind a saturated function, if float64 cannot show it.

    **What `f` gets.** Floats, constants and modules among them, are float64 or complex128, with
    the strides of the inputs. torch or JAX code that cannot run so gets their own dtypes; so does
    Apple's `mps` device. The data of a library without gradients, such as a SciPy matrix, is a
    constant unless `vjp` returns a gradient for it. Each call sees the same global random numbers.
    The inputs, modules, all `.grad` attributes and those generators are left as they were.

    A torch input that `f` reads through a closure, as is usual with `gradcheck`, is varied in
    place, in its own dtype. Aliases (`state_dict()`, views) and JAX arrays read that way are
    refused. Activation checkpointing needs `use_reentrant=False`. An exception from `f` reaches
    you, unless it comes only from a probe well away from the inputs, as at the edge of a domain.

    **What else fails.** A gradient that is NaN, infinite or wrongly shaped, and an output that is
    NaN. An `f` that differs from call to call. A backward pass that gives another result when it
    runs again, or in torch overwrites its upstream gradient or misreads one that is not contiguous.
    A `custom_vjp` or `custom_jvp` rule that returns another value than the function.

    **What passes.** On a kink, any value between the two one-sided slopes. Infinite inputs and
    outputs, such as masked logits, are constants. A missing gradient is compared as zeros.

    **Complex numbers.** Real and imaginary parts are checked separately, so `f` need not be
    holomorphic. For `z = x + iy`, the gradient of a real loss is `dL/dx - i dL/dy` in JAX, and
    `dL/dx + i dL/dy` elsewhere.

    **Casts to half precision** inside `f` are refused. torch and JAX show theirs. In NumPy code
    and compiled kernels they are recognised by the steps that they leave in the result, which
    misses a branch that gives less than a hundredth of the slope. Deliberate steps, as of `round`,
    have a gradient of zero. There, steps as even as those of `float32(x + 1e7) - 1e7` are taken
    for deliberate, and those of `np.round(256 * np.tanh(x)) / 256` for a cast. Ripples a million
    times finer than the input can be taken for rounding, and in float32 a right gradient can fail
    if `f` bends within about 1e-4 of the inputs.

    **With a `reference`,** anything between its results in the inputs' dtypes and in float64 is
    right. One without a backward pass is differentiated numerically. `rtol` defaults to 1e-7 for
    float64, 1e-4 for float32, 0.0039 for float16, 0.031 for bfloat16 and 0.125 or 0.25 for float8,
    by the narrowest dtype that `f` uses. `atol` defaults to `rtol` times the typical element of
    each array, plus twice what the reference loses to rounding. An error that all elements share
    fails from about half of `rtol`. Give `rtol` for TF32, and for casts in NumPy or compiled code.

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
        rtol: The relative tolerance; by default 1e-4, or beside `reference` one for the dtype.
        atol: The absolute tolerance; by default it follows the size of the gradient. Rounding may
            leave as much in doubt as you give here.

    Returns:
        The verdict, to use as a `bool`: with what was checked, or the first fault found.

    Raises:
        TypeError: For plain arrays without `vjp`, a mix of frameworks, a sparse or unknown type
            of tensor, or an `f` whose rounding leaves 1 % of a gradient in doubt.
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
    options = Options(rtol, atol, order, forward, exhaustive)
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
        atol: The absolute tolerance. Left out, it shrinks with a gradient that is smaller than 1.
        **kwargs: Passed on like `args`.

    Raises:
        TypeError: If `x` is plain and there is no tensor class to wrap it in, or if the rounding
            of `f` leaves 1 % of the gradient in doubt.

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
    # The signature is syna's, so only identity tells the default from a 1e-5 that was asked for.
    is_default = atol is (gradient_check.__kwdefaults__ or {})["atol"]
    options = Options(rtol, None if is_default else atol)
    _validate(options, None)
    with RandomStates() as states, np.errstate(all="ignore"):
        set_up = partial(of_one_input, f, x, args, kwargs, states)
        report = check_against_differences(set_up, array_kind(x), options)
    if not report:
        print(report)
    return bool(report)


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
