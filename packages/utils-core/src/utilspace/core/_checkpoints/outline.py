"""A tree's outline: the tree as JSON data, with the key of a member in place of each array."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .._frameworks.bare_keys import bare_keys
from .._frameworks.lookup import adapter_of, array_kind
from .._frameworks.protocol import Array, Composite
from .._frameworks.restorer import Restorer
from .._trees.aliases import KeyPath, Tree
from .._trees.attributes import state_attributes
from .._trees.branches import Branch, split_container
from .._trees.live import is_live, restorer_for
from .._trees.plain import Encoder, Json, Window, check_depth
from .._trees.walk import format_path
from .handles import KINDS, ArrayHandle
from .names import (
    Attribute,
    enum_of,
    is_function,
    name_of,
    stands_for_its_value,
    stored_key,
    with_stored_keys,
)
from .notes import Notes, enum_name, type_name
from .per_rank import ByRank, PerRank

KeyOf = Callable[[KeyPath, Array, bool], str]
"""Takes an array's path, the array and whether it is in a `PerRank`, and returns its key."""

_MAX_INLINE_BYTES = 1024
_SIMPLE = frozenset({type(None), bool, int, float, str})


class Outliner(Encoder):
    """Adds to the codec of plain values all else that a checkpoint holds.

    Args:
        key_of: Names each array, or each `ArrayHandle` in place of one.
        for_run: Whether all that a resume needs is kept. Otherwise a `PerRank` is a container like
            any other.
        for_export: Whether `key_of` gets the paths of a lone module as the bare model has them.

    Attributes:
        own: The outline of the value in each `PerRank`, by its path.
        notes: On the nodes outside those.
        own_notes: On the nodes inside.
        restorers: Those of the live objects.
        optimizers: The note on each optimizer's state, and its parameters.
    """

    def __init__(self, key_of: KeyOf, for_run: bool, for_export: bool = False) -> None:
        super().__init__(lambda path, node: None, "save")
        self.own: dict[str, Json] = {}
        self.notes, self.own_notes = Notes(), Notes()
        self.restorers: list[Restorer] = []
        self.optimizers: list[tuple[Json, Sequence[Array]]] = []
        self._key_of = key_of
        self._for_run = for_run
        self._for_export = for_export
        self._bare: dict[Hashable, str] = {}
        self._restorer: Restorer | None = None
        self._in_per_rank = False
        self._open: set[int] = set()
        self._seen: dict[int, tuple[object, KeyPath]] = {}

    def encode(self, node: Tree, path: KeyPath = ()) -> Json:
        """Outline the node at `path`."""
        if self._for_export and not path:  # last for the state, if the tree is a live object
            self._bare = bare_keys(node)
        if type(node) in _SIMPLE:
            return super().encode(node, path)
        if kind := array_kind(node):
            check_depth(len(path))
            parts = adapter_of(node).split(node)
            if parts is None:
                return {self._tag(node, kind): self._store(path, node)}
            node = parts
        if is_live(node):
            return self._encode_live(node, path)
        if stands_for_its_value(node):
            self._note_for_run(path, enum=type_name(node))
            return self.encode(node.value, path)
        if isinstance(node, set | bytearray) and self._restorer is None:
            self._note_for_run(path, alias=self._earlier_path(node, path))
        if isinstance(node, bytearray):
            self._note_for_run(path, type=type_name(node))
            node = bytes(node)
        if enum_of(node) is not None and self._restorer is None:
            self._note_for_run(path, enum=enum_name(node))
            node = (frozenset if isinstance(node, frozenset) else set)(map(stored_key, node))
        return super().encode(list(node) if isinstance(node, ByRank) else node, path)

    def _encode_live(self, live: object, path: KeyPath) -> Json:
        if id(live) in self._open:
            raise ValueError(f"cannot save {format_path(path)}: it contains itself")
        self._open.add(id(live))
        outer, self._restorer = self._restorer, restorer_for(live)
        self.restorers.append(self._restorer)
        try:
            state = self._restorer.own_state() if self._for_run else self._restorer.state()
        except Exception as error:
            error.add_note(f"{format_path(path)} failed to give its state.")
            raise
        outline = self.encode(state, path)
        self._restorer = outer
        self._open.remove(id(live))
        self._note(path, type=type(live).__name__, alias=self._earlier_path(live, path))
        return outline

    def _encode_container(
        self, node: Tree, branch: Branch, items: list[Json], path: KeyPath
    ) -> Json:
        if self._for_run and not isinstance(node, tuple):
            self._note(path, alias=self._earlier_path(node, path))
        if self._restorer is None:
            # Enums as keys stay refused in a state, whose fresh copy may have none to give back.
            stored = with_stored_keys(branch)
            self._note_for_run(path, enum=enum_name(branch.keys))
        else:
            stored = branch
            is_optimizers = isinstance(node, dict) and "param_groups" in node
            if is_optimizers and (parameters := self._restorer.parameters_of(node)):
                self.optimizers.append((self._notes.on(path), parameters))
        if self._for_run and (name := type_name(node)):
            self._note(path, type=name)
            stored, items = self._with_attributes(node, branch, stored, items, path)
        if isinstance(node, deque | Window) and node.maxlen is not None:
            return {"tuple": items, "maxlen": node.maxlen}
        return super()._encode_container(node, stored, items, path)

    def _with_attributes(
        self, node: Tree, branch: Branch, stored: Branch, items: list[Json], path: KeyPath
    ) -> tuple[Branch, list[Json]]:
        found = state_attributes(node, branch).items()
        attributes = {Attribute(f"@{name}"): x for name, x in found if not is_function(x)}
        if not attributes:
            return stored, items
        if isinstance(branch.keys, range):
            raise TypeError(
                f"cannot save {format_path(path)}: a sequence's attribute "
                f"{next(iter(attributes)).name!r} would be lost; use a dataclass"
            )
        more = [self.encode(value, (*path, key)) for key, value in attributes.items()]
        return Branch([*stored.keys, *attributes], (), stored.rebuild), items + more

    def _encode_key(self, key: Hashable, path: KeyPath, depth: int) -> Json:
        if isinstance(key, Attribute):
            return {"attribute": key.name}
        return super()._encode_key(key, path, depth)

    def _encode_special(self, path: KeyPath, node: Any) -> Json | None:
        if type(node) in _SIMPLE:
            return None
        if isinstance(node, PerRank) and self._for_run and not self._in_per_rank:
            self._in_per_rank = True
            self.own[format_path(path)] = self.encode(node.value, path)
            self._in_per_rank = False
            return {"per_rank": format_path(path)}
        if isinstance(node, Composite):
            return {"sparse" if node.is_sparse else "subclass": self.encode(dict(node), path)}
        if isinstance(node, ArrayHandle):
            return {node.kind: self._store(path, node)}
        if isinstance(node, bytes) and len(node) > _MAX_INLINE_BYTES:
            return {"blob": self._store(path, np.frombuffer(node, np.uint8))}
        if split_container(node) is None:  # an Equinox module is callable, and has a `__name__`
            name = name_of(node)
            if name is not None:
                return {name.kind: str(name)}
        return None

    def _tag(self, array: Array, kind: str) -> str:
        if isinstance(array, np.generic):
            return "scalar"
        # Elsewhere the backend that loads decides, so each saves a tree as the same bytes.
        return KINDS.get(kind, "array") if self._for_run or self._restorer else "array"

    def _store(self, path: KeyPath, array: Array) -> str:
        if path and path[0] in self._bare:
            path = self._bare[path[0]], *path[1:]
        return self._key_of(path, array, self._in_per_rank)

    def _earlier_path(self, node: object, path: KeyPath) -> str | None:
        """Return where else the tree has this very object."""
        _, first = self._seen.setdefault(id(node), (node, path))
        return None if first is path else format_path(first)

    @property
    def _notes(self) -> Notes:
        return self.own_notes if self._in_per_rank else self.notes

    def _note(self, path: KeyPath, **facts: str | None) -> None:
        if any(facts.values()):
            self._notes.on(path).update({name: fact for name, fact in facts.items() if fact})

    def _note_for_run(self, path: KeyPath, **facts: str | None) -> None:
        if self._for_run:
            self._note(path, **facts)
