"""The gradient by central differences."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utilspace.core.backend import array_kind, as_numpy

from .._types import Array, Floats, Leaves
from .adapters.torch_closures import read_through_closure
from .engine.random_weights import random_weights
from .engine.refinement import without_rounding
from .engine.step_sizes import EPSILON, central_steps
from .flat_function import FlatFunction
from .problem import Problem, framework_adapter, promote, real_values, require_real
from .random_states import RandomStates

_BLOCK_ELEMENTS = 2**14  # how many outputs are collected before they are subtracted and summed


def numerical_grad(f: Callable[..., Array], x: Array, *args: Any, **kwargs: Any) -> Floats:
    """Differentiate `f(x, *args, **kwargs).sum()` with respect to `x`, by central differences.

    Each element costs two calls of `f`, which is always handed float64. One whose difference
    rounding or a sharp bend may have spoilt is measured again with longer or shorter steps, in
    some dozens of calls. What is then still in doubt comes back as zero if it is negligible, and
    is refused otherwise. A ripple that is as fine as rounding counts as rounding.

    Even if `f` raises, `x` and the global random generators are put back. `f` may ignore its
    argument and read `x` from its model, if that is a syna-style tensor or a writable float array:
    both hold the shifted values meanwhile.

    Args:
        f: Returns an array, a tensor or a number. It gets a torch tensor or a JAX array if `x` is
            one, and otherwise a NumPy array.
        x: An array, a tensor, a list or a number.
        *args: Passed on to `f`, float torch tensors as float64.
        **kwargs: Passed on like `args`.

    Returns:
        A float64 NumPy array shaped like `x`.

    Raises:
        TypeError: If `x` or the result of `f` does not hold real numbers, or 1 % of the gradient
            stays in doubt. So it does if `f` jumps at `x` or rounds to half precision, or if its
            float32 result does not change at all.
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
        result = f(adapter.new(point.copy(), x), *rest, **options)  # f may overwrite the copy
        value, read = _checked_values(result), _reader(result)
        call = states.repeatable(lambda argument: f(argument, *rest, **options))

        def evaluate() -> NDArray[Any]:
            return read(call(adapter.new(point.copy(), x)))

        def outputs(tensors: Sequence[Array]) -> Leaves:
            if mirror is not point:
                mirror[...] = tensors[0]
            return {(): call(tensors[0].detach() if kind == "torch" else tensors[0])}

        ahead, behind = _ends(evaluate, value, point, mirror)
        gradient = _differences(evaluate, value, point, mirror, ahead, behind)
        stand_in = adapter.new(point.copy(), x)
        if kind == "torch" and x.requires_grad and not gradient.any():
            _refuse_closure(call, x, stand_in)
        if not (gradient.size and value.size):
            return gradient
        problem = Problem(adapter, outputs, {(0,): stand_in}, 1, vjp=lambda *_: [None])
        with np.errstate(all="ignore"):  # probes may overflow or leave the function's domain
            steps = np.ravel(ahead - behind) / 2
            refined = without_rounding(FlatFunction(problem), gradient.ravel(), steps)
        return refined.reshape(point.shape)


def _refuse_closure(call: Callable[[Array], Array], x: Array, stand_in: Array) -> None:
    def outputs(tensors: Sequence[Array]) -> Leaves:
        return {(): call(tensors[0].clone())}

    if read_through_closure(outputs, {(0,): x}, [stand_in.clone().requires_grad_()]):
        raise ValueError(
            "f reads the original tensor and ignores its argument, which gives only "
            "zeros; hand a module its parameters with torch.func.functional_call"
        )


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


def _reader(result: Array) -> Callable[[Array], NDArray[Any]]:
    """Return `as_numpy` for results of this kind, without its dispatch on every call."""
    kind = array_kind(result)
    if kind == "syna":
        return lambda tensor: np.asarray(tensor.data)
    return np.asarray if kind == "numpy" else as_numpy


def _differences(
    evaluate: Callable[[], Array],
    value: NDArray[Any],
    point: Floats,
    mirror: NDArray[Any],
    ahead: Floats,
    behind: Floats,
) -> Floats:
    elements, mirrored = point.reshape(-1), mirror.flat
    places = np.stack([elements, ahead.ravel(), behind.ravel()], axis=1)
    size = max(1, min(point.size, _BLOCK_ELEMENTS // max(1, value.size)))
    highs, lows = np.empty((2, size, *value.shape))
    changes = np.empty(point.size)
    for start in range(0, point.size, size):
        block = places[start : start + size].tolist()
        for row, (centre, high, low) in enumerate(block):
            i = start + row
            elements[i] = mirrored[i] = high
            highs[row] = evaluate()
            elements[i] = mirrored[i] = low
            lows[row] = evaluate()
            elements[i] = mirrored[i] = centre
        # Subtract before summing, so that unchanged outputs add no rounding error.
        differences = highs[: len(block)] - lows[: len(block)]
        changes[start : start + size] = differences.reshape(len(block), value.size).sum(axis=1)
    # An infinite element, such as a masked logit, has not moved, so its gradient is 0.
    widths = np.subtract(ahead, behind, out=np.ones(point.shape), where=~np.isinf(point))
    gradient: Floats = (changes / widths.ravel()).reshape(point.shape)
    return gradient


def _ends(
    evaluate: Callable[[], Array], value: NDArray[Any], point: Floats, mirror: NDArray[Any]
) -> tuple[Floats, Floats]:
    """Return the two places at which to evaluate each element."""
    rounding, sizes = _rounding(value), np.nan_to_num(np.abs(point), posinf=0)
    if mirror.itemsize < 8:
        steps = central_steps(sizes, _epsilon(mirror), rounding)
        mirror[...] = point + steps * random_weights(1, point.size).reshape(point.shape)
        reads_mirror = evaluate().tobytes() != value.tobytes()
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
