"""A function of trees of tensors, seen as a function of one float64 vector."""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from utilspace.core.backend import leaves_with_paths

from .adapters import Adapter, Floats, GradientShapeError, LeafFunction, is_float

Keys = tuple[Hashable, ...]
Leaves = dict[Keys, Any]
"""Leaves by their paths. That of an input begins with the number of the argument."""

EPSILON = 2.0**-52
NEARBY = 1e-5
"""Up to this distance an exception is the caller's business. Beyond it, it is ours."""


class Problem(NamedTuple):
    """A function to check, which takes a flat list of tensors, and where to check it."""

    adapter: Adapter
    f: Callable[[Sequence[Any]], Leaves]
    inputs: Leaves
    arity: int
    """How many arguments the caller's function takes."""
    vjp: Callable[[Sequence[Any], Sequence[Any]], list[Any]] | None = None
    """A hand-written backward pass, from inputs and upstream gradients."""


class Layout:
    """Where the elements of each leaf lie in a vector."""

    def __init__(self, paths: Sequence[Keys], arrays: Sequence[Any]) -> None:
        self.paths = paths
        self.shapes = [array.shape for array in arrays]
        self._starts = [0, *accumulate(map(math.prod, self.shapes))]
        self._pieces = list(zip(self._starts, self._starts[1:], self.shapes, strict=False))

    def split(self, vector: Floats) -> list[Floats]:
        """Return a view for each leaf."""
        if len(self.shapes) == 1:
            return [vector.reshape(self.shapes[0])]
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
        precision: The relative rounding error of the narrowest output dtype.
    """

    def __init__(self, problem: Problem) -> None:
        self._adapter, self._f, self._vjp = problem.adapter, problem.f, problem.vjp
        self._leaves = list(problem.inputs.values())
        self._output_paths: list[Keys] = []
        arrays = [self._adapter.read(leaf) for leaf in self._leaves]
        self.inputs = Layout(list(problem.inputs), arrays)
        self._original = _join(arrays)
        self.point, self._infinite_inputs = _without_infinities(self._original)

        self._results, pullback = self._linearize()
        self._pullback: LeafFunction | None = pullback
        arrays = [self._adapter.read(result) for result in self._results]
        self.outputs = Layout(self._output_paths, arrays)
        self.value, self._infinite_outputs = _without_infinities(_join(arrays))
        self.precision = max(map(_precision, self._results, arrays), default=EPSILON)

    def __call__(self, point: Floats) -> Floats:
        """Return the outputs at another point, which `f` may overwrite."""
        if self._infinite_inputs is not None:
            point = np.where(self._infinite_inputs, self._original, point)
        value = _join(list(map(self._adapter.read, self._f(self._show(point)).values())))
        if len(value) != len(self.value):
            raise ValueError(
                f"f returned {len(self.value)} numbers, but {len(value)} at a point nearby"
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
        """Return the gradient of the inputs for a gradient of the outputs."""
        pullback = self._pullback or self._linearize()[1]
        self._pullback = pullback if self._adapter.reusable else None
        gradients = pullback(self.seeds(upstream))
        arrays = []
        for path, shape, g in zip(self.inputs.paths, self.inputs.shapes, gradients, strict=True):
            arrays.append(np.zeros(shape) if g is None else self._adapter.read(g))
            if (found := arrays[-1].shape) != shape:
                raise GradientShapeError(f"a gradient has the shape {found}, not {shape}", path)
        gradient = _join(arrays)
        if self._infinite_inputs is not None:
            gradient[self._infinite_inputs] = 0
        return gradient

    def seeds(self, upstream: Floats) -> list[Any]:
        """Turn a gradient of the outputs into one tensor for each."""
        upstream = upstream.copy()
        if self._infinite_outputs is not None:
            upstream[self._infinite_outputs] = 0
        return list(map(self._adapter.new, self.outputs.split(upstream), self._results))

    def tensors(self) -> list[Any]:
        """Return the inputs as `f` gets them."""
        return self._show(self._original.copy())

    def _show(self, point: Floats) -> list[Any]:
        return list(map(self._adapter.show, self.inputs.split(point), self._leaves))

    def _linearize(self) -> tuple[list[Any], LeafFunction]:
        def results(tensors: Sequence[Any]) -> list[Any]:
            leaves = self._f(tensors)
            self._output_paths = list(leaves)
            return list(leaves.values())

        if vjp := self._vjp:  # with inputs of its own, since f may overwrite those it gets
            return results(self.tensors()), lambda upstream: vjp(self.tensors(), upstream)
        return self._adapter.linearize(results, self.tensors())


def float_leaves(tree: Any) -> Leaves:
    """Return the leaves of a tree that can have a gradient."""
    if is_float(tree):
        return {(): tree}
    return {path: leaf for path, leaf in leaves_with_paths(tree) if is_float(leaf)}


def _join(arrays: Sequence[Any]) -> Floats:
    if len(arrays) == 1:
        return np.array(arrays[0], np.float64, order="C").ravel()
    return np.concatenate([np.zeros(0), *(np.asarray(a, np.float64).ravel() for a in arrays)])


def _without_infinities(vector: Floats) -> tuple[Floats, Any]:
    infinite = np.isinf(vector)
    return (np.where(infinite, 0, vector), infinite) if infinite.any() else (vector, None)


def _precision(result: Any, array: Any) -> float:
    bits = 8 * getattr(result, "itemsize", array.itemsize)  # torch's bfloat16 may arrive widened
    if bits < 32:
        raise TypeError(
            f"f returned {bits}-bit floats, too coarse for finite differences; "
            "keep the dtype of its float64 arguments"
        )
    return 2.0**-23 if bits == 32 else EPSILON
