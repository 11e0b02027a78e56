"""The gradient by central differences."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utilspace.core.backend import array_kind, as_numpy

from .._types import Array, Floats, Leaves
from .adapters.torch_closures import read_through_closure
from .engine.random_weights import random_weights
from .engine.step_sizes import EPSILON, LONGEST_STEP, central_steps
from .problem import framework_adapter, promote, real_values, require_real
from .random_states import RandomStates


def numerical_grad(f: Callable[..., Array], x: Array, *args: Any, **kwargs: Any) -> Floats:
    """Differentiate `f(x, *args, **kwargs).sum()` with respect to `x`, by central differences.

    Each element costs two calls of `f`, which is always handed float64. No step is shorter than
    6e-6, so a kink or a pole that near spoils the estimate; `gradient_check` copes with those.
    Even if `f` raises, `x` and the global random generators are put back.

    `f` may ignore its argument and read `x` from its model, if that is a syna-style tensor or a
    writable float array: both hold the shifted values meanwhile. A float32 array then limits
    the accuracy to about 1 %, with a warning if its rounding may have swallowed a gradient whole.

    Args:
        f: Returns an array, a tensor or a number. It gets a torch tensor or a JAX array if `x` is
            one, and otherwise a NumPy array.
        x: An array, a tensor, a list or a number.
        *args: Passed on to `f`, float torch tensors as float64.
        **kwargs: Passed on like `args`.

    Returns:
        A float64 NumPy array shaped like `x`.

    Raises:
        TypeError: If `x` or the result of `f` does not hold real numbers, or the result is
            bfloat16 or float8.
        ValueError: If `f` reads a torch parameter from its model, which would give only zeros.

    Examples:
        >>> numerical_grad(lambda v: v**2, [1, 5000]).round(3).tolist()
        [2.0, 10000.0]
    """
    kind = array_kind(x)
    adapter = framework_adapter(kind)
    point = real_values(x)
    with RandomStates() as states, adapter.session([x]), _mirror(x, point) as mirror:
        rest, options = promote(args, kwargs, kind)

        def call() -> Array:
            return f(adapter.new(point.copy(), x), *rest, **options)  # f may overwrite the copy

        value = _checked_values(call())
        evaluate = states.repeatable(call)
        gradient = _differences(evaluate, value, point, mirror)
        if kind == "torch" and x.requires_grad and not gradient.any():
            stand_in = adapter.new(point, x).requires_grad_()

            def outputs(tensors: Sequence[Array]) -> Leaves:
                states.rewind()
                return {(): f(tensors[0].clone(), *rest, **options)}

            if read_through_closure(outputs, {(0,): x}, [stand_in]):
                raise ValueError(
                    "f reads the original tensor and ignores its argument, which gives only "
                    "zeros; hand a module its parameters with torch.func.functional_call"
                )
        return gradient


@contextmanager
def _mirror(x: Array, point: Floats) -> Iterator[NDArray[Any]]:
    """Yield the array that `f` sees if it reads `x` from its model, and restore `x` on exit."""
    if array_kind(x) == "syna":
        data, x.data = x.data, point.copy()
        try:
            yield x.data
        finally:
            x.data = data
    elif isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.flags.writeable:
        values = x.copy()
        try:
            yield x
        finally:
            x[...] = values
    else:
        yield point


def _checked_values(result: Array) -> NDArray[Any]:
    """Return a copy of what `f` returned. Raise if it is too coarse, or not real."""
    dtype = str(getattr(result, "dtype", ""))  # its own, since conversion may widen it
    if "bfloat16" in dtype or "float8" in dtype:
        raise TypeError(
            f"f returned {dtype}, too coarse for finite differences; "
            "keep the dtype of its float64 arguments"
        )
    values = as_numpy(result).copy()
    require_real(values, "f to return")
    return values


def _differences(
    evaluate: Callable[[], Array], value: NDArray[Any], point: Floats, mirror: NDArray[Any]
) -> Floats:
    ahead, behind = (ends.ravel() for ends in _ends(evaluate, value, point, mirror))
    changes = []
    elements, mirrored = point.reshape(-1), mirror.flat
    places = zip(elements.tolist(), ahead.tolist(), behind.tolist(), strict=True)
    for i, (centre, high, low) in enumerate(places):
        elements[i] = mirrored[i] = high
        high_value = as_numpy(evaluate()).astype(np.float64)  # a copy: it may view the mirror
        elements[i] = mirrored[i] = low
        # Subtract before summing, so that unchanged outputs add no rounding error.
        changes.append(np.add.reduce(high_value - as_numpy(evaluate()), None))
        elements[i] = mirrored[i] = centre
    # An infinite element, such as a masked logit, has not moved, so its gradient is 0.
    widths = np.subtract(ahead, behind, out=np.ones(point.size), where=~np.isinf(elements))
    gradient: Floats = (np.array(changes) / widths).reshape(point.shape)
    if value.itemsize < 8 and not gradient.all() and _rounding(value) > LONGEST_STEP / 100:
        warnings.warn(
            f"f returns {value.dtype} values too large to show small changes, so zeros in the "
            "gradient may be rounding; compute it in float64",
            RuntimeWarning,
            stacklevel=3,
        )
    return gradient


def _ends(
    evaluate: Callable[[], Array], value: NDArray[Any], point: Floats, mirror: NDArray[Any]
) -> tuple[Floats, Floats]:
    """Return the two places at which to evaluate each element."""
    rounding, sizes = _rounding(value), np.nan_to_num(np.abs(point), posinf=0)
    if mirror.itemsize < 8:
        steps = central_steps(sizes, _epsilon(mirror), rounding)
        mirror[...] = point + steps * random_weights(1, point.size).reshape(point.shape)
        reads_mirror = as_numpy(evaluate()).tobytes() != value.tobytes()
        mirror[...] = point
        if reads_mirror:
            ahead, behind = np.array([point + steps, point - steps], mirror.dtype).astype(float)
            return ahead, behind
    steps = central_steps(sizes, _epsilon(value), rounding)
    return np.asarray(point + steps), np.asarray(point - steps)


def _rounding(value: NDArray[Any]) -> float:
    size = np.fmax.reduce(np.abs(value.astype(np.float64)), axis=None, initial=1)
    return _epsilon(value) * float(size)


def _epsilon(array: NDArray[Any]) -> float:
    return max(float(np.finfo(array.dtype).eps), EPSILON) if array.dtype.kind == "f" else EPSILON
