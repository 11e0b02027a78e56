"""A backward pass as a function of its own, whose derivatives are the second-order ones."""

from collections.abc import Sequence

import numpy as np

from .._types import Array, Leaves
from .engine.random_weights import both_signs
from .flat_function import FlatFunction
from .problem import Problem


def backward_pass(function: FlatFunction) -> Problem:
    """Return a function's backward pass as a problem in the inputs and the upstream gradient."""
    problem = function.problem
    count = len(problem.inputs)

    def gradients(tensors: Sequence[Array]) -> Leaves:
        inputs = tensors[:count]
        upstream = [problem.adapter.argument(tensor) for tensor in tensors[count:]]
        pullback = problem.adapter.linearize(problem.f, inputs, nested=True).pullback
        found = zip(problem.inputs, pullback(upstream), strict=True)
        return {path: gradient for path, gradient in found if gradient is not None}

    # Quarters are exact in every dtype, so a reference in float64 gets the same numbers.
    upstream = function.seeds(np.round(4 * both_signs(len(function.value))[0]) / 4)
    paths = [*problem.inputs, *((problem.arity, *path) for path in function.outputs.paths)]
    inputs = dict(zip(paths, [*function.tensors(), *upstream], strict=True))
    return Problem(problem.adapter, gradients, inputs, problem.arity + 1, order=2)
