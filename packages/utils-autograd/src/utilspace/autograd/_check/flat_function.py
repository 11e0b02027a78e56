"""A function of trees of tensors, seen as a function of one float64 vector."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from .._types import Array, Floats, Keys, Leaves
from .adapters.base import BackwardPassError, Linearization, Rounding
from .engine.step_sizes import EPSILON
from .layout import Layout
from .leaves import dtype_name, epsilon_of
from .problem import Problem

NEARBY = 1e-5
"""Within this distance of the inputs, an exception of `f` propagates. Further off, it gives NaN."""


class FlatFunction:
    """Evaluates `f` and its derivatives on vectors, which hold all leaves one after another.

    Complex numbers are pairs of reals here, whatever the framework's convention. Infinite inputs
    and outputs, such as masked logits, are constants and appear as zeros. So do skipped outputs.

    Attributes:
        point: The inputs at which gradients are taken.
        value: The outputs there.
        raw_value: The same, with the constants as they are.
        constant_inputs: The positions of the inputs that are infinite or NaN.
        constant_outputs: Those of the infinite outputs and the skipped ones.
        skipped: The outputs that are marked as not differentiable, beside others that are.
        differentiable: Whether any output is.
        repeatable: Whether the backward pass may run twice after one forward pass.
        precision: The machine epsilon of the narrowest dtype among the outputs.
        input_precision: That among the inputs, as `f` gets them.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self._adapter = problem, problem.adapter
        self._leaves = list(problem.inputs.values())
        arrays = [self._adapter.read(leaf) for leaf in self._leaves]
        self.inputs = Layout(list(problem.inputs), arrays)
        self._original = self.inputs.join(arrays)
        self.constant_inputs = np.flatnonzero(~np.isfinite(self._original))
        self.point = self._original.copy()
        self.point[self.constant_inputs] = 0

        tensors = self.tensors()
        self.input_precision = _precision(tensors)
        linearization = self._linearize(tensors)
        self._linearization: Linearization | None = linearization
        self.repeatable = linearization.repeatable
        results = linearization.results
        self._results = list(results.values())
        arrays = [self._adapter.read(result) for result in self._results]
        self.outputs = Layout(list(results), arrays)
        self.raw_value = self.outputs.join(arrays)

        self.differentiable = len(linearization.detached) < len(results)
        may_skip = self.differentiable and problem.order == 1
        self.skipped: list[Keys] = list(linearization.detached) if may_skip else []
        self.precision = _precision([y for path, y in results.items() if path not in self.skipped])
        constant = np.isinf(self.raw_value)
        for path, part in zip(results, self.outputs.slices, strict=True):
            if path in self.skipped:
                constant[part] = True
        self.constant_outputs = np.flatnonzero(constant)
        self.value = self.raw_value.copy()
        self.value[self.constant_outputs] = 0

    def __call__(self, point: Floats) -> Floats:
        """Return the outputs at another point."""
        value = self.raw(point)
        value[self.constant_outputs] = 0
        return value

    def raw(self, point: Floats) -> Floats:
        """Return the outputs at another point, the constant ones as they are."""
        results = self._evaluate(self._substitute(self._with_constants(point)))
        arrays = [self._adapter.read(result) for result in results.values()]
        shapes = [array.shape for array in arrays]
        if shapes != self.outputs.shapes:
            raise ValueError(
                f"expected f to return the shapes {self.outputs.shapes}, "
                f"found {shapes} at a point nearby"
            )
        return self.outputs.join(arrays)

    def attempt(self, point: Floats) -> Floats:
        """Return the outputs at a point that may lie outside the domain, NaN if `f` raises."""
        try:
            return self(point)
        except Exception:
            return np.full_like(self.value, np.nan)

    def backward(self, upstream: Floats) -> Floats:
        """Return the vector-Jacobian product: the inputs' gradient for one of the outputs."""
        return self.pull_back(self.seeds(upstream))

    def backward_at(self, point: Floats, upstream: Floats) -> Floats:
        """Do as `backward`, at another point."""
        original = self._original
        self._original, self._linearization = self._with_constants(point), None
        try:
            return self.backward(upstream)
        finally:
            self._original, self._linearization = original, None

    def pull_back(self, seeds: Sequence[Array]) -> Floats:
        """Do as `backward`, from one tensor for each output."""
        linearization = self._linearization or self._linearize(self.tensors())
        self._linearization = None
        gradients = linearization.pullback(seeds)
        if linearization.repeatable:
            self._linearization = linearization
        gradient = self._join(self.inputs, gradients, "gradient")
        gradient[self.constant_inputs] = 0
        if self._adapter.conjugates:
            self.inputs.conjugate(gradient)
        return gradient

    def forward(self, tangent: Floats) -> Floats:
        """Return the Jacobian-vector product: the outputs' tangent for one of the inputs."""
        tangent = tangent.copy()
        tangent[self.constant_inputs] = 0
        tangents = list(map(self._adapter.new, self.inputs.split(tangent), self._leaves))
        products = self._adapter.jvp(self._evaluate, self.tensors(), tangents)
        product = self._join(self.outputs, products, "tangent")
        product[self.constant_outputs] = 0
        return product

    def seeds(self, upstream: Floats) -> list[Array]:
        """Turn a gradient of the outputs into one tensor for each."""
        upstream = upstream.copy()
        upstream[self.constant_outputs] = 0
        if self._adapter.conjugates:
            self.outputs.conjugate(upstream)
        return list(map(self._adapter.new, self.outputs.split(upstream), self._results))

    def tensors(self) -> list[Array]:
        """Return the stand-ins for the inputs, with the inputs' own values."""
        return self._substitute(self._original)

    def varying_outputs(self) -> list[int]:
        """Return the positions of the output arrays that hold more than constants."""
        varies = np.ones(len(self.value), bool)
        varies[self.constant_outputs] = False
        return [i for i, part in enumerate(self.outputs.slices) if varies[part].any()]

    @contextmanager
    def only(self, output: int) -> Iterator[None]:
        """Treat all output arrays but one as constants, for the length of a `with` block."""
        saved = self.value, self.constant_outputs, self.precision
        constant = np.ones(len(self.value), bool)
        constant[self.outputs.slices[output]] = False
        constant[self.constant_outputs] = True
        self.value = np.where(constant, 0, self.value)
        self.constant_outputs = np.flatnonzero(constant)
        self.precision = _precision([self._results[output]])
        try:
            yield
        finally:
            self.value, self.constant_outputs, self.precision = saved

    @cached_property
    def rounding(self) -> Rounding:
        """What the framework can tell of rounding inside `f`."""
        return self._adapter.rounding(self._evaluate, self.tensors())

    def _with_constants(self, point: Floats) -> Floats:
        if self.constant_inputs.size:
            point = point.copy()
            point[self.constant_inputs] = self._original[self.constant_inputs]
        return point

    def _substitute(self, point: Floats) -> list[Array]:
        return list(map(self._adapter.substitute, self.inputs.split(point), self._leaves))

    def _evaluate(self, tensors: Sequence[Array]) -> Leaves:
        if not self._adapter.pure or self.problem.vjp is not None:
            self._linearization = None  # this call may replace what the last one saved
        return self.problem.f(tensors)

    def _linearize(self, tensors: Sequence[Array]) -> Linearization:
        vjp = self.problem.vjp
        if vjp is None:
            return self._adapter.linearize(self.problem.f, tensors)
        # vjp gets fresh inputs, since f may have overwritten its own.
        return Linearization(self.problem.f(tensors), lambda seeds: vjp(self.tensors(), seeds))

    def _join(self, layout: Layout, derivatives: Sequence[Array], noun: str) -> Floats:
        arrays = []
        for i, derivative in enumerate(derivatives):
            shape = layout.shapes[i]
            if derivative is None:
                arrays.append(np.zeros(shape))
                continue
            array = self._adapter.read(derivative)
            if array.shape != shape:
                reason = f"a {noun} has the shape {array.shape}, not {shape}"
                raise BackwardPassError(reason, layout.paths[i] if layout is self.inputs else ())
            if array.dtype.kind == "c" and not layout.complex[i]:
                raise TypeError(
                    f"expected real numbers as the {noun} of reals, found {array.dtype}"
                )
            arrays.append(array)
        return layout.join(arrays)


def _precision(tensors: Sequence[Array]) -> float:
    return max((epsilon_of(dtype_name(tensor)) for tensor in tensors), default=EPSILON)
