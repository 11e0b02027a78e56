"""Modules that load each export on first use."""

from __future__ import annotations

import sys
from importlib import import_module
from types import FunctionType

TYPE_CHECKING = False  # importing `typing` would take longer than everything else
if TYPE_CHECKING:
    from collections.abc import Callable
else:
    from _collections_abc import Callable  # loaded at start-up, unlike `collections`


def lazy_exports(
    module: str, file: str
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for a module whose stub lists its exports.

    The `.pyi` file beside the module is the only export list: type checkers read it as
    ordinary imports, and this function carries out each `from m import x as x` when `x` is
    first asked for.

    Args:
        module: The module's `__name__`.
        file: The module's `__file__`.
    """
    namespace = vars(sys.modules[module])
    # Through the loader, since the package may be inside a zip file.
    stub = namespace["__spec__"].loader.get_data(file.rpartition(".")[0] + ".pyi")
    homes = _homes(stub.decode())

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name], namespace["__spec__"].parent), name)
        if homes[name].startswith(".") and isinstance(value, FunctionType):
            value.__module__ = module  # so that a pickle of it names no private module
        namespace[name] = value
        return value

    return load, lambda: sorted({*namespace, *homes}), sorted(homes)


def _homes(stub: str) -> dict[str, str]:
    """Map each name that a stub re-exports to its module. `ast` is too slow to import here."""
    homes = {}
    home = ""
    for line in stub.splitlines():
        if not line.startswith(("from ", " ")):
            continue
        words = line.replace(",", " ").split()
        if line.startswith("from "):
            home = words[1]
        for position, word in enumerate(words):
            if word == "as":
                homes[words[position + 1]] = home
    return homes
