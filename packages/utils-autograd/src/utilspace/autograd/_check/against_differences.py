"""The check against finite differences: in float64, or else in the function's own precision."""

import textwrap
from dataclasses import replace

from .._types import Kind
from . import reporting
from .adapters.base import BackwardPassError
from .engine import consistency
from .engine.fault_search import FaultSearch
from .engine.faults import SwampedError, Tolerance, TooCoarseError
from .engine.margins import RTOL, fit_margins
from .engine.noise import true_precision
from .engine.random_weights import both_signs
from .flat_function import FlatFunction
from .leaves import FLOAT32_EPSILON
from .problem import Options, Problem, SetUp
from .report import GradientReport
from .second_order import backward_pass

_REMEDY = "compare it with a trusted function instead: check_gradients(f, ..., reference=fn)"


def check_against_differences(set_up: SetUp, kind: Kind | None, options: Options) -> GradientReport:
    """Check the function that `set_up` gives.

    Raises:
        TypeError: If it is too coarse for finite differences.
    """
    try:
        return _in_either_precision(set_up, kind, options)
    except SwampedError as error:
        raise TypeError(f"{error}. Otherwise give a larger atol, or {_REMEDY}") from None
    except TooCoarseError as error:
        raise TypeError(f"{error}, or {_REMEDY}") from None


def _in_either_precision(set_up: SetUp, kind: Kind | None, options: Options) -> GradientReport:
    # torch objects to float64 in the first call of f, which `set_up` makes. JAX may do so later.
    may_be_the_dtype = kind in ("torch", "jax")
    try:
        with set_up(False) as problem:
            may_be_the_dtype = kind == "jax"
            return _check(problem, options)
    except Exception as error:  # if float64 is not the cause, the retry raises it again
        if isinstance(error, TooCoarseError) or not may_be_the_dtype:
            raise
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 100, placeholder=" ...")
    with set_up(True) as problem:
        if problem.vjp is None:  # each input element will cost several calls
            problem = problem._replace(f=problem.adapter.compiled(problem.f, problem.inputs))
        report = _check(problem, options)
    note = f"checked in its own precision, float32, since f does not run in float64 ({cause})"
    return replace(report, notes=(note, *report.notes))


def _check(problem: Problem, options: Options) -> GradientReport:
    function = FlatFunction(problem)
    report = _check_one_order(function, options)
    if report and options.order == 2:
        second = _check_one_order(FlatFunction(backward_pass(function)), options)
        return replace(report, order=2) if second else second
    return report


def _check_one_order(function: FlatFunction, options: Options) -> GradientReport:
    if function.precision > FLOAT32_EPSILON:
        raise TypeError(
            "f returned 8-bit or 16-bit floats, too coarse for finite differences; keep the dtype "
            f"of its float64 arguments, or {_REMEDY}"
        )
    if function.input_precision > FLOAT32_EPSILON:
        raise TypeError(
            "f does not run in float64, and its 8-bit or 16-bit inputs are too coarse for finite "
            f"differences; {_REMEDY}"
        )
    try:
        return _search(function, options)
    except BackwardPassError as error:
        return reporting.broke_contract(error, function.problem.order)


def _search(function: FlatFunction, options: Options) -> GradientReport:
    fault = consistency.not_finite(function)
    if fault:
        return reporting.failed(function, fault)
    function.precision = true_precision(function)
    upstream = both_signs(len(function.value))
    first, again = consistency.backward_twice(function, upstream[0])
    gradients = [first, function.backward(upstream[1])]
    rtol = RTOL if options.rtol is None else options.rtol
    margins = fit_margins(function, upstream, gradients, rtol, options.atol)
    search = FaultSearch(function, upstream, gradients, margins, options.exhaustive)
    if function.point.size and function.value.size:
        tolerance = Tolerance(rtol, margins.atol)
        fault = consistency.inconsistency(function, upstream[0], first, again, tolerance)
        fault = fault or search.run(options.forward)
        if fault:
            return reporting.failed(function, fault)
    notes = reporting.negligible_gradients(function, gradients, margins.atol)
    if search.loose:
        notes.append(
            f"kinks or jumps left more than 1 % of doubt in {len(search.loose)} of the "
            "Jacobian's entries"
        )
    return reporting.passed(function, notes)
