"""Hooking into the start of `DataLoader` workers, for loaders that the user built.

torch has no public hook for that, so this file relies on its private names, and checks them.
"""

import importlib
import inspect
import operator
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

_LOADER_PACKAGES = ("torch.utils.data.", "torchdata.")
_SIGNAL_HANDLING = "torch.utils.data._utils.signal_handling"
_SET_HANDLERS = "_set_worker_signal_handlers"

# The functions in `torch.utils.data` that the hooks rely on, and the names that each must use.
_EXPECTED_USES = {
    "dataloader._MultiProcessingDataLoaderIter.__init__": {"Process", "start"},
    "_utils.worker._worker_loop": {"signal_handling", _SET_HANDLERS},
}


def is_starting_loader() -> bool:
    """Tell whether the caller is the constructor of a loader's iterator, which starts workers."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_LOADER_PACKAGES) and frame.f_code.co_name == "__init__":
            return True
    return False


def wrap_signal_setup(wrapper: Callable[[], AbstractContextManager[None]]) -> None:
    """Make this worker set torch's signal handlers inside `with wrapper():`."""
    with suppress(ImportError, AttributeError):  # the training process has warned of that
        module = importlib.import_module(_SIGNAL_HANDLING)
        set_handlers = getattr(module, _SET_HANDLERS)

        def wrapped() -> None:
            with wrapper():
                set_handlers()

        setattr(module, _SET_HANDLERS, wrapped)


def warn_if_unsupported() -> None:
    """Warn if this torch starts its workers in a way that the two functions above would miss."""
    changed = [name for name, uses in _EXPECTED_USES.items() if not uses <= _names_used_by(name)]
    if changed:
        warnings.warn(
            f"this torch has changed {' and '.join(changed)} in torch.utils.data, so the workers "
            "of a DataLoader may die of the signals that Preemption catches. Use "
            "utilspace.torch.step_loader or num_workers=0, or upgrade utils-core",
            RuntimeWarning,
            stacklevel=1,
        )


def _names_used_by(name: str) -> set[str]:
    try:
        function = operator.attrgetter(f"utils.data.{name}")(sys.modules["torch"])
        return set(inspect.unwrap(function).__code__.co_names)
    except AttributeError:
        return set()
