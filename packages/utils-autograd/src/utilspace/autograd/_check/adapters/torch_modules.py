"""Lets a torch module run on other tensors than its own, and puts it back as it was."""

import sys
from collections.abc import Callable, MutableMapping
from typing import Any

from utilspace.core.backend import array_kind

from ..._types import Array
from ..leaves import ParameterName


def is_module(leaf: object) -> bool:
    """Tell whether something is a `torch.nn.Module`."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(leaf, torch.nn.Module)


def named_parameters(module: Any) -> dict[ParameterName, Array]:
    """Return the parameters of a module, tied ones once."""
    return {ParameterName(name): tensor for name, tensor in module.named_parameters()}


class ModuleState:
    """The parameters, buffers and other attributes of a module and its submodules.

    `torch.func.functional_call` would put the originals back after the forward pass, too early
    for activation checkpointing, and would leave other attributes as that pass changed them.
    """

    def __init__(self, module: Any) -> None:
        self._saved = [
            (table, dict(table.items())) for part in module.modules() for table in _tables(part)
        ]

    def reset(self, replace: Callable[[Array], Array] = lambda tensor: tensor) -> None:
        """Put back the attributes found at first, each tensor as `replace` maps it."""
        for table, entries in self._saved:
            for name in table.keys() - entries.keys():
                del table[name]
            for name, value in entries.items():
                if array_kind(value) == "torch":
                    value = replace(value)
                table[name] = value


def _tables(module: Any) -> list[MutableMapping[str, Any]]:
    """Return the dicts that hold a module's attributes.

    Two are private to torch, but `setattr` would refuse a plain tensor in place of a parameter.
    """
    try:
        return [vars(module), module._parameters, module._buffers]
    except AttributeError as error:
        raise TypeError(
            f"cannot reach the parameters of a {type(module).__name__} in this version of torch; "
            "pass them as an input, and use torch.func.functional_call"
        ) from error
