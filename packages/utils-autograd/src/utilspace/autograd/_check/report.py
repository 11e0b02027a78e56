"""The result of a gradient check."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class GradientReport:
    """What `check_gradients` found: true on success, and otherwise the first fault.

    `str(report)` gives it in words. A field is None where it does not apply: all of them on
    success, and the indices and values when, say, a gradient has the wrong shape.

    In a fault of order 2 the function under test is the backward pass. Its inputs are those of
    `f` and then the upstream gradient, and its output is the tuple of the inputs' gradients.

    Attributes:
        reason: What is wrong, in a few words.
        order: The order of the derivative at fault, or on success the highest one checked.
        input: The position of the input among those passed to `check_gradients`.
        path: The path to the leaf within that input; "<root>" if the input is itself the leaf.
        index: The element of that leaf.
        output_path: The path to the leaf within the result of `f`.
        output_index: The element of that leaf.
        analytic: The derivative of that output by that input, from the backward pass.
        numerical: The same derivative, from finite differences.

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
    output_path: str | None = None
    output_index: tuple[int, ...] | None = None
    analytic: float | None = None
    numerical: float | None = None

    def __bool__(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        title = "Gradient check"
        if self.order != 1:
            title = "Second-order gradient check"
        if self:
            return f"{title} passed"
        details = {
            "input:": _place(self.input, self.path, self.index),
            "output:": _place(None, self.output_path, self.output_index),
            "analytic:": _number(self.analytic),
            "numerical:": _number(self.numerical),
        }
        lines = (f"  {label:11}{text}" for label, text in details.items() if text)
        return "\n".join([f"{title} FAILED: {self.reason}", *lines])


def _place(position: int | None, path: str | None, index: tuple[int, ...] | None) -> str:
    parts = []
    if position is not None:
        parts.append(str(position))
    if path not in (None, "<root>"):
        parts.append(f"path {path}")
    if index:
        parts.append(f"index {index}")
    return ", ".join(parts)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:z.7g}"
