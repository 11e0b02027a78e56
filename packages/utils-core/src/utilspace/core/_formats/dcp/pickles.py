"""Reading a pickle as data: what it would import or call is only written down."""

import io
import pickle
import struct
from collections.abc import Iterable
from typing import Any, ClassVar, Self

# The first three look objects up in `copyreg`. The last allocates whatever size it is told.
_LEFT_OUT = pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.BYTEARRAY8


class Call:
    """An object that the pickle asks for. Each global that it names is a subclass.

    Attributes:
        name: The class or function, with its module.
        args: What it would be called with.
        state: What its `__setstate__` would get.
        entries: The keys and values that would be set in it.
        items: What would be appended to it.
    """

    name: ClassVar[str] = "a stored reference"
    args: tuple[Any, ...]
    state: Any = None
    entries: list[tuple[Any, Any]] | tuple[()] = ()
    items: list[Any] | tuple[()] = ()

    def __new__(cls, *args: object, **options: object) -> Self:
        """Note the arguments."""
        call = super().__new__(cls)
        call.args = args
        return call

    def __call__(self, *args: object) -> Self:
        """Stay what it is, so that the name is still that of the first unknown thing."""
        return self

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.entries = self.entries or []
        self.entries.append((key, value))

    def extend(self, items: Iterable[object]) -> None:
        """Note items."""
        self.items = self.items or []
        self.items.extend(items)

    def append(self, item: object) -> None:
        """Note an item."""
        self.extend([item])


class Reference(Call):
    """What the pickle keeps outside itself: in a file of torch, a tensor's storage."""


def global_name(node: object) -> str | None:
    """Return the name of a global that is only named, as a dtype is; None for anything else."""
    return node.name if isinstance(node, type) and issubclass(node, Call) else None


def read_pickle(data: bytes) -> Any:
    """Return a pickle's built-in values, with a `Call` for every other, or raise ValueError."""
    try:
        return _Unpickler(data).load()
    except (EOFError, struct.error):
        raise ValueError("its pickle is cut short") from None
    except (pickle.UnpicklingError, AttributeError, KeyError, AssertionError) as error:
        raise ValueError(f"its pickle cannot be followed ({error!r})") from None


# Python's own unpickler, since the one in C allocates gigabytes for one false index into its memo.
class _Unpickler(pickle._Unpickler):
    dispatch: ClassVar = {
        code: load for code, load in pickle._Unpickler.dispatch.items() if code not in _LEFT_OUT
    }

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self._globals: dict[str, type[Call]] = {}

    def find_class(self, module: str, name: str) -> type[Call]:
        name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if name not in self._globals:
            self._globals[name] = type("Call", (Call,), {"name": name})
        return self._globals[name]

    def persistent_load(self, reference: object) -> Reference:
        return Reference(reference)
