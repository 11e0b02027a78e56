"""Recording which submodules are wrapped, so that an export can give the bare model's keys."""

from torch import nn

from ..bare_keys import CHILD, IS_WRAPPED
from ..restorer import State

_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)


def mark_wrappers(module: nn.Module, state: State) -> State:
    """Note in a state dict's `_metadata` whether each submodule called "module" is a wrapper's."""
    by_module = getattr(state, "_metadata", {})
    marked = {name for name in by_module if name.rpartition(".")[2] == CHILD}
    if marked:
        for name, parent in module.named_modules(remove_duplicate=False):
            child = f"{name}.{CHILD}".removeprefix(".")
            if child in marked:
                by_module[child] = {**by_module[child], IS_WRAPPED: isinstance(parent, _WRAPPERS)}
    return state
