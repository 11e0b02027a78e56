"""Finds the torch inputs that a function reads through a closure, bypassing their stand-ins."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..._types import Array, Leaves
from ..leaves import describe_input, is_dense, is_float
from .base import Forward, widened

CLOSURE_REMEDY = (
    "pass the module itself as an input, as in check_gradients(lambda m, x: m(x), model, x), "
    "or hand it its parameters with torch.func.functional_call"
)


def read_through_closure(f: Forward, inputs: Leaves, stand_ins: Sequence[Array]) -> Leaves:
    """Return the inputs whose gradients would go unchecked if only their stand-ins varied.

    An input that `f` uses both as an argument and as a constant is not among them.

    Raises:
        ValueError: If an input reaches the result only through an alias, or through tensors
            computed beforehand.
    """
    results = f(stand_ins)
    graph = graph_edges(results.values())
    unused, in_graph = set(), set()
    for (path, leaf), stand_in in zip(inputs.items(), stand_ins, strict=True):
        if _edge(stand_in) not in graph:
            unused.add(path)
        if leaf.requires_grad and _edge(leaf) in graph:
            in_graph.add(path)

    suspects = {}
    for path, leaf in inputs.items():
        if (path in unused or path in in_graph) and _can_hold_nan(leaf):
            suspects[path] = leaf
    found = {}
    if suspects and _depends_on(suspects.values(), f, stand_ins, results):  # test all at once first
        for path, leaf in suspects.items():
            if _depends_on([leaf], f, stand_ins, results):
                found[path] = leaf

    # `state_dict()` and views give other tensors than the parameters, in the same memory.
    parameters = {_memory(node.variable) for node, _ in graph if hasattr(node, "variable")}
    for path, leaf in inputs.items():
        if path not in unused or path in found:
            continue
        if path in in_graph or (leaf.numel() and _memory(leaf) in parameters):
            raise ValueError(
                f"f ignores its argument for {describe_input(path)}, and reads an alias of it or "
                f"a tensor computed from it beforehand; {CLOSURE_REMEDY}"
            )
    return found


@contextmanager
def restored(tensor: Array) -> Iterator[None]:
    """Restore a tensor's `data` and `requires_grad` when the block ends."""
    data, requires_grad = tensor.data, tensor.requires_grad
    try:
        yield
    finally:
        tensor.data = data
        if not requires_grad:
            tensor.requires_grad_(False)


def _depends_on(
    originals: Iterable[Array], f: Forward, stand_ins: Sequence[Array], results: Leaves
) -> bool:
    """Tell whether `f` reads the originals, by filling them with NaN, which survives even `* 0`."""
    before = [widened(result) for result in results.values()]
    with ExitStack() as stack:
        for tensor in originals:
            stack.enter_context(restored(tensor))
            tensor.data = tensor.data.new_full(tensor.shape, np.nan)
        try:
            after = [widened(result) for result in f(stand_ins).values()]
            pairs = zip(before, after, strict=True)
            return not all(np.allclose(a, b, equal_nan=True) for a, b in pairs)
        except Exception:
            return True


def _memory(tensor: Array) -> int | None:
    if type(tensor.data) is not sys.modules["torch"].Tensor or not is_dense(tensor):
        return None
    return int(tensor.untyped_storage().data_ptr())


def _can_hold_nan(tensor: Array) -> bool:
    return is_float(tensor) and not tensor.is_inference()  # an inference tensor's data is fixed


def _edge(tensor: Array) -> tuple[object, int]:
    edge = sys.modules["torch"].autograd.graph.get_gradient_edge(tensor)
    return edge.node, edge.output_nr


def graph_edges(outputs: Iterable[Array]) -> set[tuple[Any, int]]:
    """Return every edge of the autograd graph that leads to these tensors."""
    pending: list[Array] = [_edge(y) for y in outputs if getattr(y, "requires_grad", False)]
    edges = set()
    while pending:
        node, number = pending.pop()
        if node is not None and (node, number) not in edges:
            edges.add((node, number))
            pending.extend(node.next_functions)
    return edges
