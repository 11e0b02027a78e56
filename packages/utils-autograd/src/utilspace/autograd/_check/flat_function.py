"""A function of trees of tensors, seen as a function of one float64 vector."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._types import Array, Floats, Keys, Leaves
from .adapters.base import GradientShapeError, Pullback
from .engine.step_sizes import EPSILON
from .problem import Problem

NEARBY = 1e-5
"""An exception at a point this near the inputs is passed on. Further off it marks a domain edge."""


class Layout:
    """Where the elements of each leaf lie in a vector."""

    def __init__(self, paths: Sequence[Keys], arrays: Sequence[NDArray[Any]]) -> None:
        self.paths = paths
        self.shapes = [array.shape for array in arrays]
        self._starts = [0, *accumulate(map(math.prod, self.shapes))]
        self._pieces = list(zip(self._starts, self._starts[1:], self.shapes, strict=False))

    def split(self, vector: Floats) -> list[Floats]:
        """Return a view for each leaf."""
        return [vector[start:stop].reshape(shape) for start, stop, shape in self._pieces]

    def locate(self, position: int) -> tuple[Keys, tuple[int, ...]]:
        """Return the path of the leaf that an element belongs to, and its index there."""
        leaf = bisect_right(self._starts, position) - 1
        index = np.unravel_index(position - self._starts[leaf], self.shapes[leaf])
        return self.paths[leaf], tuple(map(int, index))


class FlatFunction:
    """Evaluates `f` and its backward pass on vectors, which hold all leaves one after another.

    Infinite inputs and outputs, such as masked logits, are constants, and appear as zeros.

    Attributes:
        point: The inputs at which gradients are taken.
        value: The outputs there.
        precision: The machine epsilon of the narrowest output dtype.
    """

    def __init__(self, problem: Problem) -> None:
        self._adapter, self._f, self._vjp = problem.adapter, problem.f, problem.vjp
        self._leaves = list(problem.inputs.values())
        arrays = [self._adapter.read(leaf) for leaf in self._leaves]
        self.inputs = Layout(list(problem.inputs), arrays)
        self._original = _join(arrays)
        self.point, self._infinite_inputs = _without_infinities(self._original)

        results, pullback = self._linearize()
        self._results = list(results.values())
        self._pullback: Pullback | None = pullback
        arrays = [self._adapter.read(result) for result in self._results]
        self.outputs = Layout(list(results), arrays)
        self.value, self._infinite_outputs = _without_infinities(_join(arrays))
        self.precision = max(map(_precision, self._results, arrays), default=EPSILON)

    def __call__(self, point: Floats) -> Floats:
        """Return the outputs at another point, which `f` may overwrite."""
        if self._infinite_inputs is not None:
            point = np.where(self._infinite_inputs, self._original, point)
        results = self._f(self._substitute(point))
        value = _join([self._adapter.read(result) for result in results.values()])
        if len(value) != len(self.value):
            raise ValueError(
                f"expected f to return {len(self.value)} numbers, "
                f"found {len(value)} at a point nearby"
            )
        if self._infinite_outputs is not None:
            value[self._infinite_outputs] = 0
        return value

    def attempt(self, point: Floats) -> Floats:
        """Return the outputs at a point that may lie outside the domain, NaN if `f` raises."""
        try:
            return self(point)
        except Exception:
            return np.full_like(self.value, np.nan)

    @property
    def overflows(self) -> bool:
        """Whether every output is infinite."""
        return self._infinite_outputs is not None and bool(self._infinite_outputs.all())

    def backward(self, upstream: Floats) -> Floats:
        """Return the vector-Jacobian product: the inputs' gradient for one of the outputs."""
        pullback = self._pullback
        if pullback is None:
            _, pullback = self._linearize()
        if not self._adapter.reusable:
            self._pullback = None
        gradients = pullback(self.seeds(upstream))
        arrays = []
        for path, shape, g in zip(self.inputs.paths, self.inputs.shapes, gradients, strict=True):
            if g is None:
                array = np.zeros(shape)
            else:
                array = self._adapter.read(g)
            if array.shape != shape:
                reason = f"a gradient has the shape {array.shape}, not {shape}"
                raise GradientShapeError(reason, path)
            arrays.append(array)
        gradient = _join(arrays)
        if self._infinite_inputs is not None:
            gradient[self._infinite_inputs] = 0
        return gradient

    def seeds(self, upstream: Floats) -> list[Array]:
        """Turn a gradient of the outputs into one tensor for each."""
        upstream = upstream.copy()
        if self._infinite_outputs is not None:
            upstream[self._infinite_outputs] = 0
        return list(map(self._adapter.new, self.outputs.split(upstream), self._results))

    def tensors(self) -> list[Array]:
        """Return the inputs as `f` gets them."""
        return self._substitute(self._original.copy())

    def _substitute(self, point: Floats) -> list[Array]:
        return list(map(self._adapter.substitute, self.inputs.split(point), self._leaves))

    def _linearize(self) -> tuple[Leaves, Pullback]:
        vjp = self._vjp
        if vjp is None:
            return self._adapter.linearize(self._f, self.tensors())
        # Each gets inputs of its own, since f may overwrite those it gets.
        return self._f(self.tensors()), lambda upstream: vjp(self.tensors(), upstream)


def _join(arrays: Sequence[NDArray[Any]]) -> Floats:
    if not arrays:
        return np.zeros(0)
    return np.concatenate([np.asarray(array, np.float64).ravel() for array in arrays])


def _without_infinities(vector: Floats) -> tuple[Floats, NDArray[np.bool_] | None]:
    """Return the vector with zeros for its infinities, and where they were, if anywhere."""
    infinite = np.isinf(vector)
    if infinite.any():
        return np.where(infinite, 0, vector), infinite
    return vector, None


def _precision(result: Array, array: NDArray[Any]) -> float:
    bits = 8 * getattr(result, "itemsize", array.itemsize)  # torch's bfloat16 may arrive widened
    if bits < 32:
        raise TypeError(
            f"f returned {bits}-bit floats, too coarse for finite differences; "
            "keep the dtype of its float64 arguments"
        )
    if bits == 32:
        return 2.0**-23
    return EPSILON
