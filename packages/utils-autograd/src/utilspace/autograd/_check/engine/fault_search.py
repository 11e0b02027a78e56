"""Finds an entry of the Jacobian on which a derivative and finite differences disagree."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from ..._types import Floats
from ..flat_function import FlatFunction
from . import consistency
from .columns import Columns, Indices
from .faults import Fault, Tolerance
from .finite_differences import FiniteDifferences
from .hidden_rounding import refuse_false_fault, refuse_false_pass
from .random_directions import suspects
from .random_weights import both_signs
from .step_sizes import EPSILON

_BLOCK_ENTRIES = 2**20  # how much of the Jacobian is held at once


class FaultSearch:
    """Checks one function against finite differences. Each method returns the first fault or None.

    Attributes:
        gradients: The vector-Jacobian products of two random upstream gradients.
        loose: The entries, as (row, column), that passed only within wide bounds.
    """

    def __init__(self, function: FlatFunction, tolerance: Tolerance, exhaustive: bool) -> None:
        self._function, self._tolerance, self._exhaustive = function, tolerance, exhaustive
        self._upstream = both_signs(len(function.value))
        self.gradients: list[Floats] = []
        self.loose: set[tuple[int, int]] = set()

    def reverse_mode(self) -> Fault | None:
        """Check the backward pass.

        Raises:
            TooCoarseError: If `f` rounds so coarsely inside that no verdict would be sound.
        """
        function, (first, second) = self._function, self._upstream
        fault = consistency.not_finite(function)
        if fault:
            return fault
        gradient = function.backward(first)
        unrepeatable = consistency.unrepeatable_backward(function, first, gradient, self._tolerance)
        if unrepeatable:
            return unrepeatable
        self.gradients = [gradient, function.backward(second)]
        if not (function.point.size and function.value.size):
            return None
        fault = consistency.upstream_layout_matters(function, first, gradient, self._tolerance)
        fault = fault or consistency.other_primal(function, self._tolerance)
        if fault:
            return fault

        fault = self._search_columns()
        if fault is None:
            refuse_false_pass(function, self._upstream, self.gradients, self._tolerance)
        elif fault.column is not None:
            refuse_false_fault(function, first, fault.column)
        return fault

    def forward_mode(self) -> Fault | None:
        """Check Jacobian-vector products, once the backward pass has been found right."""
        function = self._function
        if not (function.point.size and function.value.size):
            return None
        for tangent in both_signs(len(function.point)):
            fault = self._search_forward(tangent, slice(0, len(tangent)), function.forward(tangent))
            if fault:
                return fault
        return None

    @cached_property
    def _differences(self) -> FiniteDifferences:
        return FiniteDifferences(self._function)

    def _columns(self, indices: Indices) -> Columns:
        steepest = float(np.abs(np.nan_to_num(self.gradients, posinf=0, neginf=0)).max()) / 2
        return Columns(
            self._function, self._differences, indices, self._tolerance, self.loose, steepest
        )

    def _search_columns(self) -> Fault | None:
        function = self._function
        # Screening takes steps so short that float32 inputs would not move.
        if self._exhaustive or function.input_precision > EPSILON:
            candidates = iter(range(len(function.point)))
        else:
            candidates = suspects(function, self._upstream, self.gradients, self._tolerance)
        for number, batch in enumerate(self._batches(candidates)):
            if number == 0:
                fault = consistency.nondeterminism(function)
                if fault:
                    return fault
            columns = self._columns(batch)
            if self._exhaustive:
                fault = columns.check_every_row(self._upstream[0])
                if fault:
                    return fault
            for upstream, gradient in zip(self._upstream, self.gradients, strict=True):
                fault = columns.search(upstream, gradient[batch])
                if fault:
                    return fault
        return None

    def _batches(self, columns: Iterator[int]) -> Iterator[Indices]:
        """Group columns to share backward passes. Batches start small, to find a fault early."""
        largest = max(1, _BLOCK_ENTRIES // len(self._function.value))
        size = largest if self._exhaustive else 4
        while batch := list(islice(columns, min(size, largest))):
            yield np.array(batch)
            size *= 4

    def _search_forward(self, tangent: Floats, group: slice, product: Floats) -> Fault | None:
        """Bisect the inputs whose `product` the backward pass does not confirm.

        Finite differences have the last word, since on a kink the two modes may both be right.
        """
        if not self._exhaustive and self._confirmed(tangent, group, product):
            return None
        if group.stop - group.start == 1:
            column = self._columns(np.array([group.start]))
            return column.check_tangent(product / tangent[group.start])

        middle = (group.start + group.stop) // 2
        parts = []
        for half in slice(group.start, middle), slice(middle, group.stop):
            masked = np.zeros_like(tangent)
            masked[half] = tangent[half]
            parts.append(self._function.forward(masked))
            fault = self._search_forward(tangent, half, parts[-1])
            if fault:
                return fault
        allowed = (group.stop - group.start) * self._tolerance.around(np.abs(parts).sum(axis=0))
        adds_up = np.abs(product - parts[0] - parts[1]) <= allowed
        if adds_up.all():
            return None
        return Fault("forward mode is not linear in the tangent", row=int(adds_up.argmin()))

    def _confirmed(self, tangent: Floats, group: slice, product: Floats) -> bool:
        """Tell whether forward and reverse mode agree on `upstream @ Jacobian @ tangent`."""
        allowed = self._tolerance.atol / 2 + 100 * EPSILON * np.linalg.norm(product)
        return all(
            abs(upstream @ product - gradient[group] @ tangent[group]) <= allowed
            for upstream, gradient in zip(self._upstream, self.gradients, strict=True)
        )
