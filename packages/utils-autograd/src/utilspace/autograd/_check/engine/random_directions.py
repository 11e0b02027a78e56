"""Confirms the gradients of many inputs at once, by derivatives along random directions."""

import math
from collections.abc import Iterator

import numpy as np

from ..._types import Floats
from ..flat_function import NEARBY, FlatFunction
from .margins import ATOL, Margins, size_of
from .noise import measure_noise
from .random_weights import random_weights

_DIRECTIONS = 2  # in one direction alone, two errors could cancel
_SMALL_GROUP = 4  # so few inputs are cheaper to measure one by one than to bisect
_USUAL_STEP = 1e-4  # beyond it, curvature soon outweighs rounding
_LONGEST_STEP = 1e-2  # for inputs of size 1 or less


def suspects(
    function: FlatFunction, upstream: Floats, gradients: list[Floats], margins: Margins
) -> Iterator[int]:
    """Yield the inputs whose gradients random probes cannot confirm.

    Rounding and kinks also cause a mismatch, so these are only suspects, found by bisection.

    Args:
        function: What to probe.
        upstream: Gradients of the outputs, one a row.
        gradients: The vector-Jacobian product of each row.
        margins: What each input's gradient is held to.
    """
    everything = slice(0, len(function.point))
    threshold = 24 * function.precision * math.sqrt(function.value @ function.value)
    screen = _Screen(function, upstream, gradients, margins, threshold)
    if screen.confirms(everything):
        return
    # Cancellation makes a function noisier than its dtype. No kink lies within steps this short.
    measured = 12 * float(np.linalg.norm(measure_noise(function, [1e-9])[0]))
    if measured > threshold:
        screen = _Screen(function, upstream, gradients, margins, measured)
    if screen.meets_kinks():
        screen.shorten()
    yield from _bisect(screen, everything)


def _bisect(screen: "_Screen", group: slice) -> Iterator[int]:
    if screen.confirms(group):
        return
    if group.stop - group.start <= _SMALL_GROUP:
        yield from range(group.start, group.stop)
        return
    middle = (group.start + group.stop) // 2
    yield from _bisect(screen, slice(group.start, middle))
    yield from _bisect(screen, slice(middle, group.stop))


class _Screen:
    """Moves each input by a step inverse to its tolerance.

    One gradient that is off by its tolerance then changes the outputs by ten times `threshold`,
    however many inputs move with it. The threshold sits just above the rounding error, which
    keeps the steps as short, and as clear of kinks, as they can be.

    The tolerance of a small gradient may call for a step too long to be of use. That is cut
    short, but always stays long enough to show an error of the size that may be left in doubt.
    """

    def __init__(
        self,
        function: FlatFunction,
        upstream: Floats,
        gradients: list[Floats],
        margins: Margins,
        threshold: float,
    ) -> None:
        self._function, self._upstream, self._gradients = function, upstream, gradients
        self._directions = random_weights(_DIRECTIONS, len(function.point))
        self._threshold = max(threshold, 1e-8 * margins.atol.min(), 1e-300)

        # A gradient is a column's sum with random signs, so it gives the size of a typical entry.
        per_entry = 1 / math.sqrt(len(function.value) - len(function.constant_outputs) or 1)
        relative = np.abs(gradients[0]) * (margins.rtol / 2 * per_entry)
        widest = (ATOL if margins.given is None else margins.given) + relative
        self._shortest = self._threshold / np.minimum(widest / 5, margins.doubt * per_entry / 2)
        self._steps = 5 * self._threshold / (margins.atol + relative)

        magnitudes = np.abs(function.point)
        self._too_long = np.empty(len(magnitudes), bool)
        for part in function.inputs.slices:
            scale = size_of(magnitudes[part]) or 1
            # An array without any gradient gets long steps, on which a missing small one shows.
            usual = _USUAL_STEP * max(1, scale) if gradients[0][part].any() else math.inf
            self._steps[part] = np.minimum(self._steps[part], min(usual, scale / 100))
            self._too_long[part] = ~(self._shortest[part] <= _LONGEST_STEP * max(1, scale))
        # A step that is lost in rounding, to float32 too, would confirm a gradient of zero.
        felt = magnitudes * 1e-14
        zeros = gradients[0] == 0
        felt[zeros] = max(1e-6, 1e4 * function.precision) * (1 + magnitudes[zeros] / 10)
        self._shortest = np.where(self._too_long, 0, np.maximum(self._shortest, felt))
        self._steps = np.maximum(self._steps, self._shortest)

    def confirms(self, group: slice) -> bool:
        """Tell whether the outputs follow the gradients of a group of inputs."""
        return not self._too_long[group].any() and all(
            math.hypot(*self._errors(group, direction[group])) <= self._threshold
            for direction in self._directions
        )

    def meets_kinks(self) -> bool:
        """Tell whether the mismatch is out of proportion to the steps, as at kinks and jumps."""
        everything = slice(0, len(self._steps))
        for direction in np.where(self._too_long, 0, self._directions):
            errors = self._errors(everything, direction)
            size = math.hypot(*errors)
            shrink = min(max(2, size / (100 * self._threshold)), 1e4)  # to stay above rounding
            scaled = shrink * self._errors(everything, direction / shrink)
            if not math.hypot(*(errors - scaled)) <= shrink * self._threshold + size / 20:
                return True
        return False

    def shorten(self) -> None:
        """Take the shortest steps that will do. Each kink that they cross costs a bisection."""
        self._steps = self._shortest

    def _errors(self, group: slice, direction: Floats) -> Floats:
        """Return how far the outputs move from what each gradient predicts."""
        steps, centre = self._steps[group], self._function.point[group]
        f = self._function.__call__ if steps.max() <= NEARBY else self._function.attempt
        ahead = centre + steps * direction
        move = ahead - centre  # as it was rounded
        change = f(self._with(group, ahead)) - f(self._with(group, centre - move))
        predicted = [2 * gradient[group].dot(move) for gradient in self._gradients]
        errors: Floats = self._upstream @ change - predicted
        return errors

    def _with(self, group: slice, values: Floats) -> Floats:
        point = self._function.point
        if len(values) == len(point):
            return values
        return np.concatenate([point[: group.start], values, point[group.stop :]])
