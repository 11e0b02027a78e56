"""The check against a trusted function, which suits any dtype."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from utilspace.core.backend import format_path

from .._types import Array, Leaves
from . import reporting
from .adapters.base import BackwardPassError
from .engine import consistency
from .engine.faults import Fault, Tolerance
from .engine.reference import (
    Probes,
    Results,
    compare,
    default_rtol,
    differentiate,
    differentiate_numerically,
    make_probes,
)
from .flat_function import FlatFunction
from .layout import Layout
from .problem import Options, Problem, SetUp
from .report import GradientReport
from .second_order import backward_pass


class _Trusted(NamedTuple):
    results: list[Results]
    numerical: bool


def check_against_reference(
    set_up: SetUp, set_up_reference: SetUp, options: Options
) -> GradientReport:
    """Check the function that `set_up` gives, in its own dtypes, one order after the other."""
    report = _check_one_order(set_up, set_up_reference, options, 1)
    if report and options.order == 2:
        second = _check_one_order(set_up, set_up_reference, options, 2)
        return replace(report, order=2) if second else second
    return report


def _check_one_order(
    set_up: SetUp, set_up_reference: SetUp, options: Options, order: int
) -> GradientReport:
    # The two functions may share a module, so only one is set up at a time.
    with set_up(True) as problem:
        function = first_order = FlatFunction(problem)
        if order == 2:
            function = FlatFunction(backward_pass(first_order))
        probes = make_probes(function, options.forward, options.exhaustive)
        inside = first_order.rounding.epsilon  # f may be narrower inside, as under autocast
        epsilon = max(function.precision, function.input_precision, inside)
        rtol = options.tolerance(Tolerance(default_rtol(epsilon), 0)).rtol
        try:
            fault = _inconsistency(function, probes, options.tolerance(Tolerance(rtol, 0)))
            if fault:
                return reporting.failed(function, fault)
            ours = differentiate(function, probes)
        except BackwardPassError as error:
            return reporting.broke_contract(error, order)
        notes = reporting.negligible_gradients(function, list(ours.gradients), options.atol or 0)

    trusted = _run_reference(set_up_reference, [first_order, function][:order], probes)
    if trusted.numerical and options.rtol is None:
        rtol = max(rtol, 1e-4)
    fault = compare(function, ours, trusted.results, probes.apart, rtol, options.atol)
    if fault:
        return reporting.failed(function, fault)
    return reporting.passed(function, [f"compared with the reference, at rtol={rtol:.2g}", *notes])


def _inconsistency(function: FlatFunction, probes: Probes, tolerance: Tolerance) -> Fault | None:
    fault = consistency.not_finite(function)
    if fault:
        return fault
    upstream = probes.upstream[-1]
    gradient, again = consistency.backward_twice(function, upstream)
    return consistency.inconsistency(function, upstream, gradient, again, tolerance)


def _run_reference(set_up: SetUp, ours: list[FlatFunction], probes: Probes) -> _Trusted:
    """Run the reference in float64 and in the inputs' own dtypes, as far as it can."""
    results, errors = [], []
    for own_dtype in False, True:
        try:
            with set_up(own_dtype) as problem:
                function = _like(problem, ours[0].outputs)
                if len(ours) == 2:
                    function = _like(backward_pass(function), ours[1].outputs)
                if function.differentiable or len(ours) == 2:
                    results.append(differentiate(function, probes))
                elif not own_dtype:
                    return _Trusted(differentiate_numerically(function, probes), numerical=True)
        except Exception as error:
            errors.append(error)
    if not results:
        errors[-1].add_note("raised for the reference, which is called like f")
        raise errors[-1]
    return _Trusted(results, numerical=False)


def _like(problem: Problem, outputs: Layout) -> FlatFunction:
    """Return the reference with its outputs in the order of f's."""

    def in_order(tensors: Sequence[Array]) -> Leaves:
        results = problem.f(tensors)
        if problem.order == 2:  # either may give None for a gradient of zeros
            zeros = outputs.split(np.zeros(outputs.size))
            return {p: results.get(p, zero) for p, zero in zip(outputs.paths, zeros, strict=True)}
        return {path: results[path] for path in outputs.paths if path in results} | results

    function = FlatFunction(problem._replace(f=in_order))
    if _describe(function.outputs) != _describe(outputs):
        raise ValueError(
            f"expected the reference to return {_describe(outputs)} as f does, "
            f"found {_describe(function.outputs)}"
        )
    return function


def _describe(layout: Layout) -> str:
    leaves = []
    for path, shape, is_complex in zip(layout.paths, layout.shapes, layout.complex, strict=True):
        leaves.append(f"{format_path(path)} of shape {shape}{' (complex)' if is_complex else ''}")
    return ", ".join(leaves)
