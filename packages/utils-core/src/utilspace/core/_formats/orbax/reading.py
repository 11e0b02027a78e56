"""The reader of an Orbax checkpoint: one pytree, or a step with a folder for each item."""

import os

from ..._stores.lookup import is_url, join, store_of
from ..._trees.aliases import Tree
from ..errors import DamagedFileError, UnreadableFileError
from ..foreign_trees import ForeignReader, Refused
from ..reader import naming_file
from .items import METADATA_NAME, read_json, read_pytree

_STEP_METADATA = "_CHECKPOINT_METADATA"
_PYTREE_FILES = {METADATA_NAME, "manifest.ocdbt", "checkpoint"}
_JSON_NAMES = ("metadata", "data.json")  # of `JsonSave`, and of the v1 API


class OrbaxReader(ForeignReader):
    """An open Orbax checkpoint, whose tree is what Orbax's `restore` or `load` gives."""

    def __init__(self, folder: str, names: list[str]) -> None:
        with naming_file(folder):
            if is_url(folder):
                raise UnreadableFileError(
                    "expected an Orbax checkpoint on a file system, found one in a bucket; "
                    "copy it to a disk, or mount the bucket"
                )
            if ".orbax-checkpoint-tmp" in os.path.basename(os.path.abspath(folder)):
                raise DamagedFileError("Orbax did not finish saving it")
            super().__init__(folder, _read_step(folder, names))

    def close(self) -> None:
        """Do nothing: tensorstore keeps no file open."""


def _read_step(folder: str, names: list[str]) -> Tree:
    handlers = _handlers(folder, names)
    store = store_of(folder)
    found = [name for name in sorted(names) if store.is_folder(join(folder, name))]
    if isinstance(handlers, str) or not _PYTREE_FILES.isdisjoint(set(names) - set(found)):
        return _read_item(folder, handlers if isinstance(handlers, str) else "")
    for name in handlers.keys() - found:
        raise DamagedFileError(f"its item {name[:200]!r} is missing")
    # A manager keeps the scores by which it ranks steps in an item of this name.
    items = [name for name in found if name in (handlers or found) and name != "metrics"]
    tree = {name: _read_item(join(folder, name), str(handlers.get(name, ""))) for name in items}
    if not tree:
        raise DamagedFileError("it has no item")
    if items == ["default"] or (items in (["state"], ["pytree"]) and ".v1." in str(handlers)):
        return tree[items[0]]  # the name is Orbax's, for a tree that was saved without one
    return tree


def _handlers(folder: str, names: list[str]) -> str | dict[str, object]:
    """Return the class that wrote the checkpoint, or that of each item, as far as it is noted."""
    match read_json(folder, _STEP_METADATA) if _STEP_METADATA in names else None:
        case {"item_handlers": str() | dict() as handlers}:
            return handlers
    return {}


def _read_item(folder: str, handler: str) -> Tree:
    names, kind = store_of(folder).list(folder), handler.rpartition(".")[2]
    if METADATA_NAME in names or kind.startswith(("PyTree", "Standard")):
        tree = read_pytree(folder, names)
        is_one_array = (
            kind == "ArrayCheckpointHandler" and isinstance(tree, dict) and len(tree) == 1
        )
        return next(iter(tree.values())) if is_one_array else tree
    for name in _JSON_NAMES:
        if name in names:
            with naming_file(folder):
                return read_json(folder, name)
    if kind.startswith("Json") and not any(name.endswith(".json") for name in names):
        raise DamagedFileError(f"the JSON file of its item {os.path.basename(folder)!r} is missing")
    if not kind and not _PYTREE_FILES.isdisjoint(names):
        return Refused("a pytree without _METADATA, as early releases of Orbax wrote")
    return Refused(f"an item of Orbax's {kind[:200] or 'other handlers'}")
