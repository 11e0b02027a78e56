"""The one member that is ours: what a plain npz file has no place for, as versioned JSON."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays.extra_dtypes import bits_dtype
from . import limits

# No key can take this name, since every key's member ends in ".npy".
RECORD_NAME = "__utilspace__"
_VERSION = 1


@dataclass
class Record:
    """What the record says. An archive that has nothing to say has no record."""

    dtypes: dict[str, str] = field(default_factory=dict)
    """The extra dtype of each key that has one."""
    keys: dict[str, str] = field(default_factory=dict)
    """The key of each member that could not be named after it."""
    tree: list[Any] = field(default_factory=list)
    """In a tree file, one item: the outline of the tree."""

    def to_array(self) -> NDArray[np.uint8]:
        """Return the UTF-8 bytes of the JSON text, as an array so that `numpy.load` gives one."""
        text = json.dumps({"version": _VERSION, **vars(self)}, ensure_ascii=False, allow_nan=False)
        # JSON's own escapes would join two lone surrogates into one character.
        return np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> "Record":
        """Undo `to_array`, or raise ValueError."""
        try:
            fields = json.loads(array.tobytes().decode("utf-8", "surrogatepass"))
        except (RecursionError, MemoryError):
            raise ValueError("its record is nested too deeply or holds too much") from None
        match fields:
            case {"version": int(version)} if version > _VERSION:
                raise ValueError(
                    f"it has format version {version}, and this release reads up to {_VERSION}; "
                    "upgrade utils-core"
                )
            case {"version": 1, "dtypes": dict(dtypes), "keys": dict(keys), "tree": list(tree)} if (
                all(isinstance(name, str) for name in (*dtypes.values(), *keys.values()))
            ):
                if unknown := [name for name in dtypes.values() if bits_dtype(name) is None]:
                    raise ValueError(f"the dtype {unknown[0]!r} is unknown; upgrade utils-core")
                return cls(dtypes, keys, tree)
        raise ValueError("its record is damaged")


def check_record_size(size: int) -> None:
    """Raise ValueError if the record's member is too large."""
    what = "the size of the record (keys, and the strings and numbers outside arrays)"
    limits.check_limit(what, size, limits.MAX_RECORD_BYTES)
