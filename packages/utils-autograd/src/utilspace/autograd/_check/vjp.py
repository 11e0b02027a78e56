"""Calls a hand-written backward pass, and holds it to its convention."""

from collections.abc import Callable
from typing import Any

from utilspace.core.backend import array_kind, format_path, split_branch

from .adapters import GradientShapeError, is_float
from .flat import Keys, Leaves, float_leaves

CONVENTION = "vjp is called as vjp(*inputs, upstream)"


def call_vjp(vjp: Callable[..., Any], inputs: tuple[Any, ...], upstream: Any) -> Leaves:
    """Return the gradients that `vjp` gives, by the paths of their inputs."""
    try:
        gradients = vjp(*inputs, upstream)
    except Exception as error:
        error.add_note(
            f"{CONVENTION}, here with {len(inputs) + 1} arguments; "
            "the last is shaped like the result of f"
        )
        raise
    if len(inputs) == 1 and not _is_wrapped(gradients, inputs[0]):
        gradients = (gradients,)
    return _by_path(gradients, inputs, ())


def _is_wrapped(gradient: Any, tree: Any) -> bool:
    """Tell `(gradient,)`, as JAX would have it, from the gradient of a sequence."""
    return (
        isinstance(gradient, tuple | list)
        and len(gradient) == 1
        and not isinstance(tree, tuple | list)
    )


def _by_path(gradients: Any, tree: Any, path: Keys) -> Leaves:
    """Walk gradients along the tree that they belong to. Those of non-floats may be left out."""
    if gradients is None or not float_leaves(tree):
        return {}
    branch = split_branch(tree)
    if branch is None:
        if is_float(gradients) or array_kind(gradients) or isinstance(gradients, int):
            return {path: gradients}
        reason = f"vjp must return an array, or None, not a {type(gradients).__name__}"
        raise GradientShapeError(reason, path)
    given = split_branch(gradients)
    children = dict(zip(given.keys, given.children, strict=True)) if given else {}
    found = {}
    for key, child in zip(branch.keys, branch.children, strict=True):
        if key not in children and float_leaves(child):
            where = format_path((*path, key)[1:]) if path else "each input, in a tuple"
            reason = f"vjp must return a gradient, or None, for {where}"
            raise GradientShapeError(reason, (*path, key))
        found.update(_by_path(children.pop(key, None), child, (*path, key)))
    for key in children:
        where = format_path((*path, key)[1:]) if path else f"input {key}"
        raise GradientShapeError(f"vjp returned a gradient for {where}, which is not there", path)
    return found
