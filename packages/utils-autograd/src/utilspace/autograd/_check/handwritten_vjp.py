"""Calls a hand-written backward pass, and holds it to its convention."""

from collections.abc import Callable, Collection, Sequence

from utilspace.core.backend import ABSENT, array_kind, pair_up

from .._types import Keys, Leaves, Tree
from .adapters.base import BackwardPassError
from .leaves import describe_path, is_float, is_foreign_data, require_checkable

CONVENTION = "vjp is called as vjp(*inputs, upstream)"


def call_vjp(vjp: Callable[..., Tree], inputs: tuple[Tree, ...], upstream: Tree) -> Tree:
    """Return what `vjp` returns. An error of it gets a note on the order of arguments."""
    try:
        return vjp(*inputs, upstream)
    except Exception as error:
        error.add_note(
            f"{CONVENTION}, here with {len(inputs) + 1} arguments; "
            "the last is shaped like the result of f"
        )
        raise


def gradients_by_path(
    gradients: Tree, inputs: tuple[Tree, ...], wrt: Sequence[int], checked: Collection[Keys]
) -> Leaves:
    """Match what a `vjp` returned to the checked leaves. It may leave out all the others."""
    needed = {path[:length] for path in checked for length in range(len(path) + 1)}
    found = {}
    for path, node, gradient in pair_up(inputs, _for_each_input(gradients, inputs, wrt)):
        if node is ABSENT and path[:-1] in needed:
            reason = f"vjp returned a gradient for {_describe(path)}, which is not there"
            raise BackwardPassError(reason, path[:-1])
        if gradient is None:
            continue
        if gradient is not ABSENT and is_foreign_data(node) and path[0] in wrt:
            require_checkable(node, path)  # it is no constant, and its gradient would go unchecked
        if path not in needed:
            continue
        if gradient is ABSENT:
            raise _missing(path)
        if path not in checked:  # a container of inputs has got a single gradient
            below = next(leaf for leaf in checked if leaf[: len(path)] == path)
            raise _missing(below[: len(path) + 1])
        if not (is_float(gradient) or array_kind(gradient) or isinstance(gradient, int)):
            reason = f"vjp must return an array, or None, not a {type(gradient).__name__}"
            raise BackwardPassError(reason, path)
        found[path] = gradient
    return found


def _for_each_input(gradients: Tree, inputs: tuple[Tree, ...], wrt: Sequence[int]) -> Tree:
    """Return the gradients by input. `vjp` may give only those in `wrt`, or one without a tuple."""
    is_sequence = isinstance(gradients, tuple | list)
    if is_sequence and len(gradients) == len(inputs) > 1:
        return gradients
    if len(wrt) == 1:
        wrapped = is_sequence and len(gradients) == 1
        unwrap = wrapped and not isinstance(inputs[wrt[0]], tuple | list)
        return {wrt[0]: gradients[0] if unwrap else gradients}
    if is_sequence and len(gradients) == len(wrt):
        return dict(zip(wrt, gradients, strict=True))
    return gradients


def _missing(path: Keys) -> BackwardPassError:
    where = "each input, in a tuple" if len(path) == 1 else describe_path(path[1:])
    return BackwardPassError(f"vjp must return a gradient, or None, for {where}", path)


def _describe(path: Keys) -> str:
    return f"input {path[0]}" if len(path) == 1 else describe_path(path[1:])
