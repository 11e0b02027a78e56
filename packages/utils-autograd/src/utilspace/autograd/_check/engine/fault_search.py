"""Finds an entry of the Jacobian on which a derivative and finite differences disagree."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from ..._types import Floats
from ..flat_function import FlatFunction
from . import consistency
from .columns import Columns, Indices
from .faults import NOT_LINEAR, Fault
from .finite_differences import FiniteDifferences
from .hidden_rounding import refuse_false_fault, refuse_false_pass
from .margins import DOUBT, Margins, fit_margins
from .noise import true_precision
from .random_directions import suspects
from .random_weights import both_signs
from .step_sizes import EPSILON

_BLOCK_ENTRIES = 2**20  # how much of the Jacobian is held at once


class FaultSearch:
    """Checks one function against finite differences.

    Args:
        function: What to check.
        upstream: Two random gradients of its outputs.
        gradients: Their vector-Jacobian products.
        margins: What the entries of the Jacobian are held to.
        exhaustive: Whether to measure every entry, without screening.

    Attributes:
        loose: The entries, as (row, column), that passed only since they lie on a kink or a jump.
    """

    def __init__(
        self,
        function: FlatFunction,
        upstream: Floats,
        gradients: list[Floats],
        margins: Margins,
        exhaustive: bool,
    ) -> None:
        self._function, self._upstream, self._gradients = function, upstream, gradients
        self._margins, self._exhaustive = margins, exhaustive
        self.loose: set[tuple[int, int]] = set()

    def run(self, forward: bool) -> Fault | None:
        """Return the first fault of the backward pass, and then of forward mode if asked to.

        Raises:
            TooCoarseError: If `f` rounds so coarsely that no verdict would be sound.
        """
        outputs = self._function.varying_outputs()
        if len(outputs) > 1:
            return self._run_by_output(outputs, forward)
        return self._reverse_mode() or (self._forward_mode() if forward else None)

    def _run_by_output(self, outputs: list[int], forward: bool) -> Fault | None:
        """Search each output array with margins of its own, lest a large one hide a small one."""
        function, margins = self._function, self._margins
        total, sizes = np.zeros_like(function.point), np.zeros_like(function.point)
        for output in outputs:
            with function.only(output):
                function.precision = true_precision(function)
                gradients = [function.backward(upstream) for upstream in self._upstream]
                own = fit_margins(function, self._upstream, gradients, margins.rtol, margins.given)
                search = FaultSearch(function, self._upstream, gradients, own, self._exhaustive)
                fault = search.run(forward)
            if fault:
                return fault
            self.loose |= search.loose
            total, sizes = total + gradients[0], sizes + np.abs(gradients[0])
        whole = self._gradients[0]
        adds_up = margins.adds_up(whole, total, sizes, slice(None))
        if adds_up.all():
            return None
        column = int(adds_up.argmin())
        return Fault(NOT_LINEAR, column, None, float(whole[column]), float(total[column]))

    def _reverse_mode(self) -> Fault | None:
        fault = self._search_columns()
        if fault is None:
            refuse_false_pass(self._function, self._upstream, self._gradients, self._margins)
        elif fault.column is not None:
            refuse_false_fault(self._function, self._upstream[0], fault.column)
        return fault

    def _forward_mode(self) -> Fault | None:
        """Check Jacobian-vector products, once the backward pass has been found right."""
        function = self._function
        for tangent in both_signs(len(function.point)):
            fault = self._search_forward(tangent, slice(0, len(tangent)), function.forward(tangent))
            if fault:
                return fault
        return None

    @cached_property
    def _differences(self) -> FiniteDifferences:
        return FiniteDifferences(self._function, self._margins.doubt / DOUBT)

    def _columns(self, indices: Indices) -> Columns:
        return Columns(self._function, self._differences, indices, self._margins, self.loose)

    def _search_columns(self) -> Fault | None:
        function = self._function
        # Screening takes steps so short that float32 inputs would not move.
        if self._exhaustive or function.input_precision > EPSILON:
            candidates = iter(range(len(function.point)))
        else:
            candidates = suspects(function, self._upstream, self._gradients, self._margins)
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
            for upstream, gradient in zip(self._upstream, self._gradients, strict=True):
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
        rtol = (group.stop - group.start) * self._margins.rtol
        allowed = self._margins.atol[group].sum() + rtol * np.abs(parts).sum(axis=0)
        adds_up = np.abs(product - parts[0] - parts[1]) <= allowed
        if adds_up.all():
            return None
        return Fault("forward mode is not linear in the tangent", row=int(adds_up.argmin()))

    def _confirmed(self, tangent: Floats, group: slice, product: Floats) -> bool:
        """Tell whether forward and reverse mode agree on `upstream @ Jacobian @ tangent`."""
        terms = np.linalg.norm(product) + np.linalg.norm(self._gradients[0][group])
        allowed = self._margins.atol[group].min() / 2 + 100 * EPSILON * terms
        return all(
            abs(upstream @ product - gradient[group] @ tangent[group]) <= allowed
            for upstream, gradient in zip(self._upstream, self._gradients, strict=True)
        )
