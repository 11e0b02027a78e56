"""Deep copies of configs: data, and the code that was defined along with it.

`copy.deepcopy` has no hook that sees every object, and `pickle` has one. So a copy is a round
trip through a pickle in memory, in which everything that is to stay the same is a persistent id.
Nothing is looked up by name, and nothing is imported.
"""

import copyreg
import io
import pickle
import sys
import types
import weakref
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from ..sentinels import Entity
from . import rebinding
from .importables import classmethod_owner, is_function, is_importable, module_name_of
from .rebinding import Shared

T = TypeVar("T")

_ATOMS = frozenset({str, bytes, int, float, complex, types.CodeType, weakref.ref})


def deepcopy(x: T, stop_types: Iterable[type] | None = None) -> T:
    """Return a deep copy that, unlike `copy.deepcopy`, copes with modules and copies closures.

    Shared references and cycles are kept. Modules, the dicts of imported modules and importable
    functions are not copied. A function made by `custom_exec` is copied with its namespace and
    reads its globals from the copy, so a copied config can be changed freely. For the same reason
    a class and its methods are copied if the namespace that defined them is. Other classes, and
    those with a metaclass of their own such as enums, stay the same.

    Objects are taken apart as `pickle` does it, so `__getstate__` and `__reduce__` count and
    `__deepcopy__` does not.

    Args:
        x: What to copy.
        stop_types: Instances of these types stay the same objects, at any depth.

    Raises:
        TypeError: If `x` holds something that cannot be copied, such as a lock or an open file,
            and its type is not in `stop_types`.

    Examples:
        >>> config = {}
        >>> custom_exec("lr = 1; get_lr = lambda: lr", "train.config", config, config)
        >>> variant = deepcopy(config)
        >>> variant["lr"] = 2
        >>> config["get_lr"](), variant["get_lr"]()
        (1, 2)
    """
    stop = tuple(stop_types or ())
    copier = _Copier(stop, rebound=())
    copier.add(x)
    # Only now is it known which namespaces are copied, and so which classes must be.
    namespaces = copier.namespaces
    if any(rebinding.reads_from(cls, namespaces) for cls in copier.classes):
        copier = _Copier(stop, rebound=namespaces)
        for root in *namespaces.values(), x:  # in this order, a class is whole before its instances
            copier.add(root)
    copy: T = copier.build()[-1]
    return copy


class _Copier(pickle.Pickler):
    """Takes objects apart, into pickles and the things that those refer to by id."""

    def __init__(self, stop: tuple[type, ...], rebound: Collection[int]) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=4)  # 5 would keep read-only arrays read-only
        self._stop = (*stop, types.ModuleType, Entity)
        self._rebound = rebound
        self._array_type = getattr(sys.modules.get("numpy"), "ndarray", None)
        self._root_count = 0
        # Each of these holds on to the original, so that its id is not used again.
        self._ready: dict[int, tuple[object, object]] = {}
        self._recipe_parts: dict[int, object] = {}
        self.namespaces: dict[int, dict[str, Any]] = {}
        self.classes: list[type] = []

    def add(self, root: object) -> None:
        try:
            self.dump(root)
        except TypeError as error:
            error.add_note("To share an object instead of copying it, list its type in stop_types.")
            raise
        self._root_count += 1

    def build(self) -> list[Any]:
        """Return a copy of each object that was added."""
        self._stream.seek(0)
        builder = _Builder(self._stream, self._ready)
        return [builder.load() for _ in range(self._root_count)]

    def persistent_id(self, obj: Any) -> int | None:
        if id(obj) not in self._ready:
            if type(obj) is Shared:
                result = obj.value
            elif self._stays(obj):
                result = obj
            elif type(obj) is self._array_type and not obj.dtype.hasobject:
                result = obj.copy(order="K")  # pickling would change the byte order
            else:
                return None
            self._ready[id(obj)] = obj, result
        return id(obj)

    def _stays(self, obj: Any) -> bool:
        if type(obj) in _ATOMS:
            return True
        if isinstance(obj, self._stop) and id(obj) not in self._recipe_parts:
            return True
        if type(obj) is dict:
            if module_name_of(obj) is not None:
                return True
            if "__builtins__" in obj:  # `exec` adds this to each namespace
                self.namespaces[id(obj)] = obj
        elif isinstance(obj, type):
            self.classes.append(obj)
            return not rebinding.reads_from(obj, self._rebound)
        elif is_function(obj):
            return is_importable(obj) or classmethod_owner(obj) is not None
        return False

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.FunctionType):
            # A module that was loaded by hand is not in `sys.modules`, but its globals have a spec.
            namespace = obj.__globals__
            if namespace.get("__spec__") and id(namespace) not in self.namespaces:
                self._ready[id(namespace)] = namespace, namespace
        reducer = rebinding.reducer_for(obj) or copyreg.dispatch_table.get(type(obj))
        recipe = reducer(obj) if reducer else obj.__reduce_ex__(4)
        if isinstance(recipe, str):  # a singleton, which pickle would try to import
            recipe = _identity, (Shared(obj),)
        # An object's arguments and state are to be copied even if tuple or dict is a stop type.
        for part in recipe[1:3]:
            if type(part) in (tuple, dict):
                self._recipe_parts[id(part)] = part
        return recipe


class _Builder(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, ready: dict[int, tuple[object, object]]) -> None:
        super().__init__(stream)
        self._ready = ready

    def persistent_load(self, pid: int) -> object:
        return self._ready[pid][1]


def _identity(obj: T) -> T:
    return obj
