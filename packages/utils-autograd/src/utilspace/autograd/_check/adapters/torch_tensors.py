"""The adapter for torch."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ..._types import Array, Floats, Leaves
from .base import Adapter, Forward, Pullback, shape_errors


class TorchAdapter(Adapter):
    """torch tensors, through `torch.autograd.grad`, which writes to no `.grad`."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._originals: list[Array] = []

    @contextmanager
    def session(self, leaves: Sequence[Array]) -> Iterator[None]:
        self._originals = [leaf for leaf in leaves if leaf.requires_grad]
        with self._torch.inference_mode(False), self._torch.enable_grad():
            yield

    def new(self, values: Floats, like: Array) -> Array:
        return self._torch.as_tensor(values, device=getattr(like, "device", None))

    def substitute(self, values: Floats, leaf: Array) -> Array:
        return self.new(values, leaf).requires_grad_().clone()  # a leaf refuses in-place changes

    def linearize(
        self, f: Forward, tensors: Sequence[Array], *, nested: bool = False
    ) -> tuple[Leaves, Pullback]:
        results = f([x.clone() for x in tensors])
        outputs = list(results.values())

        def pullback(upstream: Sequence[Array]) -> list[Array]:
            live = [i for i, y in enumerate(outputs) if getattr(y, "requires_grad", False)]
            if not live:
                return [None] * len(tensors)
            grad = partial(
                self._torch.autograd.grad,
                [outputs[i] for i in live],
                grad_outputs=[upstream[i] for i in live],
                retain_graph=True,  # part of it may be the caller's
                create_graph=nested,
                allow_unused=True,
            )
            with shape_errors("returned an invalid gradient"):
                gradients = list(grad(tensors))
            if (
                self._originals
                and all(g is None for g in gradients)
                and any(g is not None for g in grad(self._originals))
            ):
                raise ValueError(
                    "f reads the original tensor and ignores its argument, so there is nothing "
                    "to check; hand a module its parameters with torch.func.functional_call"
                )
            return gradients

        return results, pullback
