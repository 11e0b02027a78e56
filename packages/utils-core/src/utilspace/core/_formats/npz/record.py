"""The record: a member of versioned JSON, for what a plain npz file has no place for."""

import json
from dataclasses import dataclass, field

from ..._arrays.extra_dtypes import bits_dtype
from ..._arrays.traits import Traits, decode_traits, encode_traits
from ..errors import (
    DamagedFileError,
    NewerFormatError,
    check_limit,
    check_version,
    parse_or_refuse,
)
from ..reader import NO_OUTLINE, Outline
from . import limits

# No key can take this name, since every key's member ends in ".npy".
RECORD_NAME = "__utilspace__"
VERSION = 3


@dataclass
class Record:
    """What the record says. An archive with an empty record has no such member.

    Attributes:
        dtypes: The extra dtype of each key that has one.
        keys: The key of each member that could not be named after it.
        tree: In a tree file, one item: the outline of the tree.
        ties: For a tensor that shared its memory with an earlier one, the key of that one.
        traits: Those of each array that is not ordinary.
        notes: By path, what the outline leaves out about a node.
        headers: In a tree file, the keys by the text of their npy header, in C order. It spares
            a reader in a bucket one request for each array.
    """

    dtypes: dict[str, str] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    tree: list[Outline] = field(default_factory=list)
    ties: dict[str, str] = field(default_factory=dict)
    traits: dict[str, Traits] = field(default_factory=dict)
    notes: dict[str, Outline] = field(default_factory=dict)
    headers: dict[str, list[str]] = field(default_factory=dict)

    @property
    def outline(self) -> Outline:
        """The outline of the tree, or `NO_OUTLINE`."""
        return self.tree[0] if self.tree else NO_OUTLINE

    def encode(self) -> bytes:
        """Return the JSON text in UTF-8."""
        fields = {
            "version": VERSION,
            "dtypes": self.dtypes,
            "keys": self.keys,
            "tree": self.tree,
        }
        if self.ties:
            fields["ties"] = self.ties
        if self.traits:
            fields["traits"] = encode_traits(self.traits)
        if self.notes:
            fields["notes"] = self.notes
        if self.headers:
            fields["headers"] = self.headers
        text = json.dumps(fields, ensure_ascii=False, allow_nan=False)
        # JSON's own escapes would join two lone surrogates into one character.
        return text.encode("utf-8", "surrogatepass")

    @classmethod
    def decode(cls, data: bytes) -> "Record":
        """Undo `encode`, or refuse."""
        fields = parse_or_refuse(
            lambda: json.loads(data.decode("utf-8", "surrogatepass")),
            "its record is damaged or nested too deeply ({})",
        )
        match fields:
            case {"version": int(version)}:
                check_version(version, VERSION)
        match fields:
            case {
                "version": int(version),
                "dtypes": dict(dtypes),
                "keys": dict(keys),
                "tree": list(tree),
            }:
                ties = fields.get("ties", {})
                notes = fields.get("notes", {})
                has_notes = isinstance(notes, dict) and all(type(n) is dict for n in notes.values())
                if (
                    version >= 1
                    and has_notes
                    and all(map(_is_dict_of_strings, (dtypes, keys, ties)))
                ):
                    _check_known(dtypes)
                    traits = parse_or_refuse(
                        lambda: decode_traits(fields.get("traits", {})), "its record is damaged: {}"
                    )
                    return cls(dtypes, keys, tree, ties, traits, notes, fields.get("headers", {}))
        raise DamagedFileError("its record is damaged")


def check_record_size(size: int, error: type[ValueError] = ValueError) -> None:
    """Raise `error` if the record's member is too large."""
    what = "the size of the record (keys, and the strings and numbers outside arrays)"
    check_limit(what, size, limits.MAX_RECORD_BYTES, error)


def _is_dict_of_strings(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())


def _check_known(dtypes: dict[str, str]) -> None:
    for name in dtypes.values():
        if bits_dtype(name) is None:
            raise NewerFormatError(f"the dtype {name!r} is unknown; upgrade utilspace")
