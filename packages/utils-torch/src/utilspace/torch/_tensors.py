"""Finding tensors in containers, comparing their storage, and marking their sizes."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from utilspace.core.backend import split_branch


def apply_to_tensors(fn: Callable[[Tensor], object], container: object) -> None:
    """Call a function on each tensor in a container, depth first and once per occurrence.

    It enters what `tree_map` enters, and also sets, the keys of mappings (each before its
    value) and iterators, consuming them. Everything else is skipped.

    Examples:
        >>> import torch
        >>> batch = {"x": [torch.ones(2), "text"], "y": (torch.ones(1),)}
        >>> apply_to_tensors(torch.Tensor.zero_, batch)
        >>> batch
        {'x': [tensor([0., 0.]), 'text'], 'y': (tensor([0.]),)}
    """
    if isinstance(container, Tensor):
        fn(container)
    else:
        for child in _children(container):
            apply_to_tensors(fn, child)


def _children(node: object) -> Iterable[object]:
    if isinstance(node, Mapping):
        return node.items()
    branch = split_branch(node)
    if branch is not None:
        return branch.children
    if isinstance(node, set | frozenset | Iterator):
        return node
    return ()


def same_storage(x: Tensor, y: Tensor) -> bool:
    """Return whether two tensors are backed by the same memory, even disjoint parts of it.

    Separate storages count too if their addresses overlap, as after a detour through NumPy.
    A tensor without memory (empty, or on the meta device) is related to nothing but its views.
    A sparse tensor is judged by its values, and a wrapper such as `DTensor` by the tensors
    inside it. The time taken does not depend on the sizes.

    Examples:
        >>> import torch
        >>> a = torch.arange(6)
        >>> same_storage(a[:2], a[4:]), same_storage(a, a.clone())
        (True, False)
    """
    try:
        a, b = x.untyped_storage(), y.untyped_storage()
        if a is b:  # torch keeps one Python object per storage
            return True
        start_a, start_b = a.data_ptr(), b.data_ptr()
    except RuntimeError:  # also NotImplementedError: there is no buffer of its own
        parts_x, parts_y = _parts(x), _parts(y)
        if parts_x is None and parts_y is None:
            return x is y
        return any(same_storage(p, q) for p in parts_x or [x] for q in parts_y or [y])
    if start_a > start_b:
        a, b, start_a, start_b = b, a, start_b, start_a
    if start_a == 0:  # meta storages have a size, but no address
        return False
    return start_b < start_a + a.nbytes() and b.nbytes() > 0 and a.device == b.device


def _parts(tensor: Tensor) -> list[Tensor] | None:
    """Return the tensors that hold the values of a sparse or wrapper tensor."""
    if hasattr(tensor, "__tensor_flatten__"):
        names, _ = tensor.__tensor_flatten__()
        inner = [getattr(tensor, name) for name in names]
        return [part for part in inner if isinstance(part, Tensor)]
    if tensor.is_sparse:
        return [tensor._values()]  # `values` would refuse one that is not coalesced
    if str(tensor.layout).startswith("torch.sparse"):
        return [tensor.values()]
    return None


def mark_dynamic(x: Tensor, dim: int | Sequence[int], strict: bool = True) -> None:
    """Tell `torch.compile` that sizes of a tensor will vary, so that it compiles only once.

    Inside compiled code this breaks the graph, and the mark holds for what follows. So with
    `fullgraph=True`, mark the inputs before the call.

    Args:
        x: The tensor.
        dim: One dimension or several. Negative ones count from the end.
        strict: Whether code that needs a fixed size there is an error. Otherwise the mark is
            only a hint.

    Raises:
        IndexError: If `x` has no such dimension.

    Examples:
        >>> import torch
        >>> mark_dynamic(torch.ones(8, 128), (0, -1))
    """
    # As a decorator, `disable` would load the compiler on import, which takes over a second.
    torch.compiler.disable(_mark)(x, dim, strict)  # type: ignore[no-untyped-call, unused-ignore]


def _mark(x: Tensor, dim: int | Sequence[int], strict: bool) -> None:
    indices = list(map(operator.index, dim if isinstance(dim, Iterable) else [dim]))
    if not all(-x.ndim <= index < x.ndim for index in indices):
        raise IndexError(f"expected a dimension of the shape {tuple(x.shape)}, found dim={dim}")
    for index in indices:
        index %= x.ndim  # torch ignores a negative one
        if strict:
            torch._dynamo.mark_dynamic(x, index)
        else:
            torch._dynamo.maybe_mark_dynamic(x, index)
