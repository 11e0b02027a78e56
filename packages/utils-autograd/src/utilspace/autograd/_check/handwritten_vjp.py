"""Calls a hand-written backward pass, and holds it to its convention."""

from collections.abc import Callable, Iterable
from typing import Any

from utilspace.core.backend import array_kind, format_path, leaves_with_paths

from .._types import Keys, Leaves, Tree
from .adapters.base import GradientShapeError, float_leaves, is_float

CONVENTION = "vjp is called as vjp(*inputs, upstream)"


def call_vjp(vjp: Callable[..., Any], inputs: tuple[Tree, ...], upstream: Tree) -> Leaves:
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
    return _by_path(gradients, inputs)


def _is_wrapped(gradient: Tree, tree: Tree) -> bool:
    """Tell `(gradient,)`, as JAX would have it, from the gradient of a sequence."""
    return (
        isinstance(gradient, tuple | list)
        and len(gradient) == 1
        and not isinstance(tree, tuple | list)
    )


def _by_path(gradients: Tree, inputs: tuple[Tree, ...]) -> Leaves:
    """Match gradients to inputs by path. None may stand for a whole subtree of zeros."""
    given = dict(leaves_with_paths(gradients))
    given_nodes = _nodes(given)
    floats = float_leaves(inputs)
    found = {}
    for path in floats:
        if any(given.get(node, True) is None for node in _nodes([path])):
            continue
        if path not in given_nodes:
            missing = min(_nodes([path]) - given_nodes - {()}, key=len)
            where = format_path(missing[1:])
            if len(missing) == 1:
                where = "each input, in a tuple"
            raise GradientShapeError(f"vjp must return a gradient, or None, for {where}", missing)
        if path not in given:
            raise GradientShapeError("vjp must return an array, or None, not a container", path)
        gradient = given[path]
        if not (is_float(gradient) or array_kind(gradient) or isinstance(gradient, int)):
            reason = f"vjp must return an array, or None, not a {type(gradient).__name__}"
            raise GradientShapeError(reason, path)
        found[path] = gradient

    known = _nodes(path for path, _ in leaves_with_paths(inputs))
    with_floats = _nodes(floats)
    for path, gradient in given.items():
        if path not in known and path[:-1] in with_floats and gradient is not None:
            reason = f"vjp returned a gradient for {_describe(path)}, which is not there"
            raise GradientShapeError(reason, path[:-1])
    return found


def _nodes(paths: Iterable[Keys]) -> set[Keys]:
    """Return these paths, and those of all the containers on the way."""
    return {path[:length] for path in paths for length in range(len(path) + 1)}


def _describe(path: Keys) -> str:
    if len(path) == 1:
        return f"input {path[0]}"
    return format_path(path[1:])
