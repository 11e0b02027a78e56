"""Turns what the engine found, by positions in vectors, into a report by paths and indices."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from utilspace.core.backend import format_path

from .._types import Floats, Keys
from .adapters.base import BackwardPassError
from .engine.faults import Fault
from .flat_function import FlatFunction
from .leaves import describe_input, describe_path
from .report import GradientReport, list_names


def passed(function: FlatFunction, notes: Iterable[str]) -> GradientReport:
    """Report which numbers were checked, and which outputs were not."""
    layout, checked = function.inputs, []
    varied = np.ones(len(function.point), bool)
    varied[function.constant_inputs] = False
    for path, part, is_complex in zip(layout.paths, layout.slices, layout.complex, strict=True):
        count = int(np.count_nonzero(varied[part])) // (2 if is_complex else 1)
        checked.append((_position(path), describe_path(path[1:]), count))
    notes = list(notes)
    if function.skipped:
        names = list_names([format_path(path) for path in function.skipped])
        notes.append(f"skipped as not differentiable: output {names}")
    return GradientReport(checked=tuple(checked), notes=tuple(notes))


def failed(function: FlatFunction, fault: Fault) -> GradientReport:
    """Report where a fault lies."""
    fields: dict[str, Any] = {"analytic": fault.analytic, "numerical": fault.numerical}
    if fault.column is not None:
        place = function.inputs.locate(fault.column)
        fields.update(_input_fields(place.path), index=place.element, part=place.part)
    if fault.row is not None:
        place = function.outputs.locate(fault.row)
        fields.update(output_index=place.element, output_part=place.part)
        fields["output_path"] = format_path(place.path)
    return GradientReport(reason=fault.reason, order=function.problem.order, **fields)


def broke_contract(error: BackwardPassError, order: int) -> GradientReport:
    """Report a backward pass whose result could not even be compared."""
    return GradientReport(reason=str(error), order=order, **_input_fields(error.path))


def negligible_gradients(
    function: FlatFunction, gradients: list[Floats], atol: Floats | float
) -> list[str]:
    """Return a note on the inputs whose gradient is about zero, where a pass proves little.

    Raises:
        ValueError: If that is because `f` ignores them, and reads the originals.
    """
    negligible = np.abs(gradients).max(axis=0, initial=0) <= atol
    layout, paths = function.inputs, []
    for path, part in zip(layout.paths, layout.slices, strict=True):
        if part.stop > part.start and negligible[part].all():
            paths.append(path)
    if not paths:
        return []
    problem = function.problem
    if problem.order == 1:
        problem.adapter.refuse_ignored(problem.f, problem.inputs, paths)
    names = list_names([describe_input(path) for path in paths])
    return [f"the gradient is negligible or zero for {names}"]


def _input_fields(path: Keys) -> dict[str, Any]:
    return {"input": path[0], "path": describe_path(path[1:])} if path else {}


def _position(path: Keys) -> int:
    position: Any = path[0]
    return int(position)
