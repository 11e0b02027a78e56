"""Values that stand only for themselves."""

import operator
import sys
from types import ModuleType
from typing import Any, Self, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class NotSpecified:
    """The default for an argument where None is a meaningful value.

    The class itself is the marker: test it with `value is NotSpecified`.
    """

    __module__ = "utilspace.core"

    def __str__(self) -> str:
        return "NotSpecified"

    def __repr__(self) -> str:
        return "<NotSpecified>"

    @classmethod
    def resolve(cls, value: "T | type[NotSpecified]", default: U) -> T | U:
        """Return `default` if `value` is `NotSpecified`, and otherwise `value`.

        Examples:
            >>> NotSpecified.resolve(NotSpecified, 3), NotSpecified.resolve(None, 3)
            (3, None)
        """
        if value is NotSpecified:
            return default
        return value  # type: ignore[return-value]


class OptionalNotImplementedError(NotImplementedError):
    """Raised by a method that subclasses may, but need not, implement."""

    __module__ = "utilspace.core"


class Entity:
    """A named constant that is equal only to itself. A copy of it is the same object.

    Args:
        name: Shown by `str` and `repr`, and used for nothing else.
        global_base: The module or class at which `global_name` starts. Without it, the
            caller's module is used.
        global_name: The attribute, maybe dotted, under which the entity is about to be stored.
            Only an entity that has one can be pickled, and it unpickles as the same object.

    Examples:
        >>> Entity("batch"), Entity("batch") == Entity("batch")
        (<batch Entity>, False)
    """

    __module__ = "utilspace.core"

    def __init__(
        self, name: str | None = None, *, global_base: object = None, global_name: str | None = None
    ) -> None:
        if global_name and global_base is None:
            global_base = _creating_module(self)
        self.name = name
        self.global_base = global_base
        self.global_name = global_name

    def __str__(self) -> str:
        return self.name or self.global_name or "<unnamed Entity>"

    def __repr__(self) -> str:
        return f"<{self.name or self.global_name or 'unnamed'} Entity>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle
        import pkgutil

        base, path = self.global_base, self.global_name
        if not path:
            raise pickle.PicklingError(f"cannot pickle {self!r}: it has no global_name")
        look_up = operator.attrgetter(path)
        try:
            found = look_up(base)
        except AttributeError:
            found = None
        if found is not self:
            raise pickle.PicklingError(f"cannot pickle {self!r}: it is not at {path!r} in {base!r}")
        if isinstance(base, ModuleType):  # which pickle refuses
            return pkgutil.resolve_name, (f"{base.__name__}:{path}",)
        return look_up, (base,)


def _creating_module(entity: Entity) -> ModuleType | None:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name == "__init__":  # step out of subclasses
        if frame.f_locals.get("self") is not entity:
            break
        frame = frame.f_back
    return sys.modules.get(frame.f_globals.get("__name__", ""))
