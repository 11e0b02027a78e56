"""The file `.metadata`: a pickle that lists the items, where each belongs and where it is."""

from dataclasses import dataclass, field
from typing import Any

from ..._arrays.boxes import Shape
from ..errors import NewerFormatError, UnreadableFileError, check_inside
from ..foreign_trees import Path
from .archives import sizes_of
from .files import Stretch
from .pickles import Call, read_pickle

METADATA_NAME = ".metadata"
MAX_METADATA_BYTES = 1 << 30


@dataclass
class Item:
    """An entry of the flattened state.

    Attributes:
        path: Where it was in the state. Its name does not tell, since keys may have dots.
        tensor: The fields of its `TensorStorageMetadata`; None for a pickled value.
        stretches: Where the chunk with each first corner is. A pickled value has None for one.
    """

    path: Path
    tensor: dict[str, Any] | None = None
    stretches: dict[Shape | None, Stretch] = field(default_factory=dict)


def parse_metadata(data: bytes) -> dict[str, Item]:
    """Return the items by name, in the order of the saved state, or raise ValueError.

    Classes are known by their fields, since libraries that build on DCP have their own.
    """
    match read_pickle(data):
        case Call(state={"state_dict_metadata": dict(kinds), "storage_data": dict()} as fields):
            _check_version(fields.get("version"))
        case _:
            raise ValueError("expected DCP's Metadata, with a list of items and of their files")
    paths = fields.get("planner_data")
    paths = paths if isinstance(paths, dict) else {}  # none without `flatten_state_dict`
    items = {name: Item(_path_of(paths.get(name, [name]))) for name in {**paths, **kinds}}
    for name, kind in kinds.items():
        match kind:
            case Call(state={"chunks": list()} as tensor):
                items[name].tensor = tensor
    for index, place in fields["storage_data"].items():
        match index:
            case Call(state={"fqn": str(name)}) if name in items:
                start = index.state.get("offset")
                corner = None if start is None else sizes_of(start)
                items[name].stretches[corner] = _stretch_of(place)
            case _:
                raise ValueError("it locates an item that it does not list")
    for file in {each.file for item in items.values() for each in item.stretches.values()}:
        check_inside(file)
    return items


def _check_version(version: object) -> None:
    if isinstance(version, str) and not version.startswith("1."):
        raise NewerFormatError(
            f"it has DCP's format {version[:20]}, and this release reads 1.x; upgrade utilspace"
        )


def _path_of(keys: Any) -> Path:
    match keys:
        case [str(), *_] if all(type(key) in (str, int) for key in keys):
            return tuple(keys)
    raise ValueError("expected strings and integers as the path of an item")


def _stretch_of(place: object) -> Stretch:
    match place:
        case Call(state={"transform_descriptors": [str(transform), *_]}):
            raise UnreadableFileError(
                f"expected DCP's plain items, found them encoded by {transform[:40]!r}; "
                "load it with DCP, and save it with save_tree"
            )
        case Call(state={"relative_path": str(file), "offset": offset, "length": length}):
            start, size = sizes_of([offset, length])
            return Stretch(file, range(start, start + size))
        case Call(state={"relative_path": str()}) | str():
            raise UnreadableFileError(
                "expected the files of DCP's FileSystemWriter, found those of another writer"
            )
    raise ValueError("expected a file, an offset and a length for each item")
