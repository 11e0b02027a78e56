"""An item that holds a pytree. Its `_METADATA` has the path and the type of each leaf."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import StoredArray
from ..._stores.lookup import join, store_of
from ..._trees.aliases import Tree
from ..errors import DamagedFileError, check_limit, parse_or_refuse
from ..foreign_trees import Path, Refused, nest
from ..reader import naming_file
from .arrays import ArrayStore, ZarrArray

METADATA_NAME = "_METADATA"
MAX_JSON_BYTES = 256 << 20

_SEQUENCE_KEY = 1
_EMPTY: dict[str, Callable[[], Tree]] = {
    "None": lambda: None,
    "NamedTuple": lambda: None,  # as optax's EmptyState is without `support_rich_types`
    "Dict": dict,
    "List": list,
    "Tuple": tuple,
}


def read_json(folder: str, name: str) -> Any:
    """Return the content of a JSON file that must be there."""
    try:
        data = store_of(folder).get(join(folder, name), MAX_JSON_BYTES + 1)
    except FileNotFoundError:
        raise DamagedFileError(f"its {name} is missing") from None
    check_limit(f"the size of {name}", len(data), MAX_JSON_BYTES, DamagedFileError)
    return parse_or_refuse(lambda: json.loads(data), f"its {name} is damaged: {{}}")


def read_pytree(folder: str, names: list[str]) -> Tree:
    """Return an item's tree. Its numbers and strings are read, and its arrays are not."""
    with naming_file(folder):
        metadata = read_json(folder, METADATA_NAME)
        problem = f"its {METADATA_NAME} is damaged: {{}}"
        entries = parse_or_refuse(lambda: _entries(metadata), problem)
        item = _Item(folder, names, metadata)
        leaves = [(path, item.leaf(name, kind)) for name, path, kind in entries]
        return parse_or_refuse(lambda: nest(leaves), problem)


class _Item:
    def __init__(self, folder: str, names: list[str], metadata: dict[str, Any]) -> None:
        self._folder = folder
        self._arrays = ArrayStore(
            folder,
            is_ocdbt=bool(metadata.get("use_ocdbt")) or "manifest.ocdbt" in names,
            is_zarr3=bool(metadata.get("use_zarr3")),
            has_all_chunks=bool(metadata.get("store_array_data_equal_to_fill_value")),
        )

    def leaf(self, name: str, kind: str | None) -> Tree:
        if kind is None:
            return Refused("a value in the msgpack file of an early release of Orbax")
        if kind in _EMPTY:
            return _EMPTY[kind]()
        if kind in ("jax.Array", "np.ndarray"):
            return ZarrArray(self._arrays, name, self._key_kinds.get(name))
        with naming_file(self._folder, name):
            if kind == "scalar":
                return self._number(name)
            if kind == "string":
                return self._string(name)
        return Refused(f"a value of Orbax's type {kind[:200]!r}")

    def _number(self, name: str) -> Tree:
        array = ZarrArray(self._arrays, name)
        spec = parse_or_refuse(array.describe, "its metadata is damaged: {}")
        if spec.shape:
            raise DamagedFileError(f"expected a number, found the shape {spec.shape}")
        value = spec.allocate()
        array.read(Box.whole(()), value)
        return StoredArray(value, spec.extra_dtype).to_numpy(widen=True).item()

    def _string(self, name: str) -> str:
        if not isinstance(self._strings, dict) or not isinstance(self._strings.get(name), str):
            raise DamagedFileError("_strings.json lacks it")
        return str(self._strings[name])

    @cached_property
    def _strings(self) -> Any:
        return read_json(self._folder, "_strings.json")

    @cached_property
    def _key_kinds(self) -> dict[str, str]:
        """The implementation of each array of PRNG keys. Every process notes the same."""
        folder, kinds = join(self._folder, "array_metadatas"), {}
        for name in sorted(store_of(folder).list(folder))[:1]:
            match read_json(folder, name):
                case {"array_metadatas": list(arrays)}:
                    kinds = dict(filter(None, map(_key_kind, arrays)))
                case _:
                    raise DamagedFileError(f"its array_metadatas/{name} is damaged")
        return kinds


def _key_kind(entry: object) -> tuple[str, str] | None:
    match entry:
        case {"array_metadata": {"param_name": str(name), "ext_metadata": dict(extra)}}:
            # Some releases of JAX spell it as PRNGSpec('rbg').
            if kind := re.search(r"(\w+)\W*$", str(extra.get("random_key_impl", ""))):
                return name, kind[1]
    return None


def _entries(metadata: Any) -> list[tuple[str, Path, str | None]]:
    """Return each leaf's name, path and type; no type if its value is kept elsewhere."""
    match metadata:
        case {"tree_metadata": dict(leaves)}:
            entries = [_entry(leaf) for leaf in leaves.values()]
        case _:
            raise ValueError("expected a tree_metadata")
    stored = [name for name, _, kind in entries if kind not in _EMPTY]
    if len(set(stored)) < len(stored):
        raise ValueError("two leaves have one name, so one has overwritten the other")
    return entries


def _entry(leaf: object) -> tuple[str, Path, str | None]:
    match leaf:
        case {"key_metadata": list(keys), "value_metadata": {"value_type": str(kind)} as value}:
            path = tuple(map(_key, keys))
            is_elsewhere = value.get("skip_deserialize") and kind not in _EMPTY
            return ".".join(map(str, path)), path, None if is_elsewhere else kind
    raise ValueError("expected keys and a type for each leaf")


def _key(key: object) -> str | int:
    match key:
        case {"key": str() | int() as text, "key_type": int(kind)}:
            return int(text) if kind == _SEQUENCE_KEY else str(text)
    raise ValueError("expected a text and a numbered type for each key")
