"""Checkpoints: a whole tree in one npz file."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from .._arrays.extra_dtypes import StoredArray
from .._files.paths import StrPath
from .._formats.npz.archives import Archive, open_archive, write_sources
from .._formats.npz.record import RECORD_NAME, Record
from .._formats.npz.sources import Source, make_source
from .._trees.walk import KeyPath, format_path, map_leaves
from .matching import pair_up, rebuild_like, shape_fault, structure_fault
from .outline import make_outline, read_outline

_FAULTS_SHOWN = 10
_MAX_KEY_LENGTH = 200
# What would leave the folder when the file is unzipped, or confuse `numpy.load`.
_AWKWARD = re.compile(rf"^/|\.\.|\\|\.npy$|^{RECORD_NAME}|[\0\ud800-\udfff]")


def save_tree(path: StrPath, tree: Any, *, compress: bool = False) -> None:
    """Save a tree of arrays and plain values to one file, whole or not at all.

    The file is an npz archive with checksums and no pickle. `numpy.load` can open it, and the
    `load_tree` of any backend reads it. Arrays are written a megabyte at a time, so the tree
    must not change meanwhile.

    Args:
        path: The file, used as given.
        tree: Any nesting that `tree_map` enters. Leaves are NumPy, torch or JAX arrays on any
            device, NumPy scalars, Python numbers, strings, bytes or None.
        compress: Whether to deflate the arrays. Weights shrink by less than a tenth; masks and
            token ids by much more.

    Raises:
        TypeError: If a leaf or a key is of any other type; the message gives its path.
        ValueError: If an array has no values, or the tree is 200 levels deep.
        OSError: If the file cannot be written. After any error the old file is still there.

    Examples:
        >>> import numpy as np
        >>> save_tree("state.npz", {"layers": [{"w": np.ones(2)}], "step": 7})
        >>> load_tree("state.npz")
        {'layers': [{'w': array([1., 1.])}], 'step': 7}
        >>> with np.load("state.npz") as file:
        ...     file["layers/0/w"]
        array([1., 1.])
    """
    sources: dict[str, Source] = {}

    def store(keys: KeyPath, array: Any) -> str:
        # The outline says what goes where; the key is only for people who open the archive.
        key = _AWKWARD.sub("_", "/".join(map(str, keys))[-_MAX_KEY_LENGTH:]) or "_"
        while key in sources:
            key += f"~{len(sources)}"
        sources[key] = make_source(array, format_path(keys))
        return key

    write_sources(path, sources, Record(tree=[make_outline(tree, store)]), compress)


def load_tree(path: StrPath, *, like: Any = None) -> Any:
    """Load a file from any backend's `save_tree`, with its arrays as writable NumPy arrays.

    Plain values, lists, tuples, dicts, OrderedDicts and Counters keep their type. Other mappings,
    namedtuples, dataclasses and registered pytrees become dicts, unless `like` has them.
    bfloat16 and float8 use `ml_dtypes` where that is installed and become float32, exactly, where
    it is not. A JAX PRNG key gives its uint32 data. Any other npz file loads as a flat dict.

    Args:
        path: The file.
        like: A tree with the same paths and shapes, whose container types the result gets.
            Its values and dtypes are not used, and it is left as it is.

    Raises:
        ValueError: If a leaf is missing, extra or misshapen; the message gives its path. Also if
            the file is damaged, past a limit or of a newer format.

    Examples:
        >>> import collections, numpy as np
        >>> Layer = collections.namedtuple("Layer", "w b")
        >>> save_tree("layer.npz", Layer(np.ones(2), 0.5))
        >>> load_tree("layer.npz", like=Layer(np.zeros(2), 0.0))
        Layer(w=array([1., 1.]), b=0.5)
        >>> load_tree("layer.npz", like=Layer(np.zeros(3), 0.0))
        Traceback (most recent call last):
        ValueError: layer.npz does not fit: w has shape (2,) in the file, but (3,) in `like`
    """
    return read_tree(path, lambda stored, _: stored.to_numpy(), like=like)


def read_tree(
    path: StrPath, convert: Callable[[StoredArray, Any], Any], *, like: Any = None
) -> Any:
    """Do what `load_tree` does, with a backend's own way of making arrays.

    Args:
        path: The file.
        convert: Takes each array as it arrives and its leaf in `like`, or None.
        like: As for `load_tree`.

    Examples:
        >>> import numpy as np
        >>> from utilspace.core import save_tree
        >>> save_tree("state.npz", {"w": np.ones(2), "step": 7})
        >>> read_tree("state.npz", lambda stored, like: stored.data.tolist())
        {'w': [1.0, 1.0], 'step': 7}
    """
    with open_archive(path) as archive:
        skeleton, slots = read_skeleton(archive)
        partners = {} if like is None else _find_partners(archive.name, skeleton, like)

        def finish(key: str, stored: StoredArray) -> Any:
            slot = slots[key]
            keys, partner = partners.get(slot, ((), None))
            if slot in partners and (fault := shape_fault(keys, stored, partner)):
                raise _misfit(archive.name, [fault])
            return convert(stored, partner) if slot.kind == "array" else slot.plain_value(stored)

        values = archive.read(finish)

    def fill(leaf: Any) -> Any:
        return values.pop(leaf.key) if isinstance(leaf, Slot) else leaf

    return map_leaves(fill, skeleton) if like is None else rebuild_like(like, skeleton, fill)


class Slot:
    """The place of an archive's member in a tree; `kind` is "array", "scalar" or "blob"."""

    def __init__(self, kind: str, key: str) -> None:
        self.kind = kind
        self.key = key

    def plain_value(self, stored: StoredArray) -> Any:
        """Return the NumPy scalar or the bytes that the member was made from."""
        return stored.to_numpy()[()] if self.kind == "scalar" else stored.data.tobytes()


def read_skeleton(archive: Archive) -> tuple[Any, dict[str, Slot]]:
    """Return an archive's tree with a slot in place of each member, and the slots by key."""
    slots: dict[str, Slot] = {}

    def fetch(kind: str, key: str) -> Slot:
        if key not in archive.members or key in slots:
            raise ValueError(f"its tree needs one more member named {key!r}")
        slots[key] = Slot(kind, key)
        return slots[key]

    if not archive.record.tree:
        return {key: fetch("array", key) for key in archive.members}, slots
    with archive.refusing():
        skeleton = read_outline(archive.record.tree[0], fetch)
        if unused := [key for key in archive.members if key not in slots]:
            raise ValueError(f"its member {unused[0]!r} has no place in its tree")
    return skeleton, slots


def _find_partners(name: str, skeleton: Any, like: Any) -> dict[Slot, tuple[KeyPath, Any]]:
    """Return each array's path and its leaf in `like`, once the two structures agree."""
    partners, faults = {}, []
    for keys, stored, partner in pair_up(skeleton, like):
        if isinstance(stored, Slot) and stored.kind == "blob":
            stored = b""
        elif isinstance(stored, Slot):
            partners[stored] = keys, partner
        if fault := structure_fault(keys, stored, partner, is_array=isinstance(stored, Slot)):
            faults.append(fault)
    if faults:
        raise _misfit(name, faults)
    return partners


def _misfit(name: str, faults: Sequence[str]) -> ValueError:
    more = [f"and {len(faults) - _FAULTS_SHOWN:,} more"] if len(faults) > _FAULTS_SHOWN else []
    return ValueError(f"{name} does not fit: " + "; ".join([*faults[:_FAULTS_SHOWN], *more]))
