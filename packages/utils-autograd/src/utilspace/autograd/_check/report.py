"""The result of a gradient check."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

_MOST_NAMES = 30  # on the line of one input


@dataclass(frozen=True, kw_only=True)
class GradientReport:
    """What `check_gradients` found: true on success, and otherwise the first fault.

    `str(report)` gives it in words. The fields that describe a fault are None where they do not
    apply: all of them on success, and the indices and values when, say, a gradient has the wrong
    shape. Two reports are equal if they describe the same fault, or none.

    In a fault of order 2 the function under test is the backward pass. Its inputs are those of
    `f` and then the upstream gradient, and its output is the tuple of the inputs' gradients.

    Attributes:
        reason: What is wrong, in a few words.
        order: The order of the derivative at fault, or on success the highest one checked.
        input: The position of the input among those passed to `check_gradients`.
        path: The path to the leaf within that input, or the name of a module's parameter;
            "<root>" if the input is itself the leaf.
        index: The element of that leaf.
        part: Which part of that element, if it is complex.
        output_path: The path to the leaf within the result of `f`.
        output_index: The element of that leaf.
        output_part: Which part of that element, if it is complex.
        analytic: The derivative of that output by that input, from the code under test. Without
            an output it is a gradient for a random upstream gradient; without an input, a value
            of `f` or its tangent.
        numerical: The same number, from finite differences or the reference.
        checked: On success, the input, the path and the number of elements of each checked leaf.
        notes: How the check departed from its usual course, and what it left out.

    Examples:
        >>> import numpy as np
        >>> report = check_gradients(np.square, np.array([0.0, 3.0]), vjp=lambda x, gy: x * gy)
        >>> bool(report), report.index, round(report.numerical, 6)
        (False, (1,), 6.0)
        >>> print(report)
        Gradient check FAILED: the backward pass disagrees with finite differences
          input:     0, index (1,)
          output:    index (1,)
          analytic:  3
          numerical: 6
    """

    __module__ = "utilspace.autograd"

    reason: str | None = None
    order: int = 1
    input: int | None = None
    path: str | None = None
    index: tuple[int, ...] | None = None
    part: Literal["real", "imaginary"] | None = None
    output_path: str | None = None
    output_index: tuple[int, ...] | None = None
    output_part: Literal["real", "imaginary"] | None = None
    analytic: float | None = None
    numerical: float | None = None
    checked: tuple[tuple[int, str, int], ...] = field(default=(), compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)

    def __bool__(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        title = "Gradient check" if self.order == 1 else "Second-order gradient check"
        if self:
            lines = [f"{title} passed"]
            details = _coverage(self.checked)
        else:
            lines = [f"{title} FAILED: {self.reason}"]
            details = [
                ("input:", _place(self.input, self.path, self.index, self.part)),
                ("output:", _place(None, self.output_path, self.output_index, self.output_part)),
                ("analytic:", _number(self.analytic)),
                ("numerical:", _number(self.numerical)),
            ]
        details += [("note:", note) for note in self.notes]
        lines += [f"  {label:11}{text}" for label, text in details if text]
        return "\n".join(lines)


def _coverage(checked: tuple[tuple[int, str, int], ...]) -> list[tuple[str, str]]:
    details = []
    for position, group in groupby(checked, lambda leaf: leaf[0]):
        leaves = list(group)
        text = _numbers(sum(count for _, _, count in leaves))
        names = [path for _, path, _ in leaves if path != "<root>"]
        if names:
            text += f" in {list_names(names)}"
        details.append((f"input {position}:", text))
    if len(details) > 1:
        details.append(("in all:", _numbers(sum(count for _, _, count in checked))))
    return details


def list_names(names: list[str]) -> str:
    """Join names for a report, and only count those beyond the first thirty."""
    text = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        text += f" and {len(names) - _MOST_NAMES} more"
    return text


def _numbers(count: int) -> str:
    return "1 number" if count == 1 else f"{count} numbers"


def _place(
    position: int | None, path: str | None, index: tuple[int, ...] | None, part: str | None
) -> str:
    words = []
    if position is not None:
        words.append(str(position))
    if path not in (None, "<root>"):
        words.append(f"path {path}")
    if index:
        words.append(f"index {index}")
    if part:
        words.append(f"{part} part")
    return ", ".join(words)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:z.7g}"
