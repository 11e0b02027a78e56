"""The index of a step: two lines of JSON, and a third with their checksum.

The first line says which save this is. The second says how its ranks fit together. Every version
keeps the checksum's line and the version's place, so that a flipped bit is never taken for a newer
format, nor the reverse.
"""

import os
import re
from typing import NamedTuple

from ..._stores.lookup import join
from ..._trees.plain import Json
from ..errors import check_limit, check_version, parse_or_refuse
from ..reader import naming_file
from . import encoding
from .encoding import MAX_BYTES, from_json, seal, to_json, unseal
from .ledger import Commit, Ledger
from .names import INDEX, new_token, step_numbers
from .sealed import read_sealed

VERSION = 2  # its outlines are those of version 3 of the tree file

_FORMAT = "utilspace-checkpoint"


class StepGoneError(FileNotFoundError):
    """A step that is not there, or that its writer has deleted or replaced during the read."""


class Head(NamedTuple):
    """The first line of an index.

    Attributes:
        step: Its number.
        token: That of the save.
        ranks: How many saved it.
        metrics: By name.
        best: The metric by which the writer kept a step, if any.
        mode: Whether it kept the "min" or the "max".
    """

    step: int
    token: str
    ranks: int
    metrics: dict[str, float]
    best: str | None
    mode: str


def encode_index(head: Head, contents: Json) -> bytes:
    """Return the bytes of an index."""
    first = {"format": _FORMAT, "version": VERSION, **head._asdict()}
    first["metrics"] = encoding.encode_metrics(head.metrics)
    data = seal(to_json(first), to_json(contents))
    check_limit("the size of the index", len(data), MAX_BYTES)
    return data


def renewed(data: bytes) -> bytes:
    """Return an index with the same meaning and other bytes."""
    try:
        first, *rest = unseal(data, "index")
        return seal(to_json(from_json(first) | {"nonce": new_token()}), *rest)
    except (ValueError, TypeError):  # it is damaged, and stays so
        return data + b"\n"


class Index:
    """The index of a step's folder. Its second line is parsed on demand.

    Attributes:
        fields: The first line as JSON data.
        head: What that says in any version.

    Raises:
        StepGoneError: If the folder has none.
        DamagedFileError: If it is damaged.
        NewerFormatError: If a later release wrote it.
    """

    def __init__(self, folder: str) -> None:
        with naming_file(folder):
            try:
                self._lines = read_sealed(join(folder, INDEX), "index")
            except (FileNotFoundError, NotADirectoryError):
                self._lines = _spare_lines(folder)
            self.head = parse_or_refuse(self._parse_head, "its index is damaged: {}")

    def contents(self) -> Json:
        """Return the second line."""
        return from_json(self._lines[1])

    def entry_in(self, ledger: Ledger) -> Commit | None:
        """Return what a ledger is to record of the step; None if it has revoked the save."""
        step, token, _, metrics, *_ = self.head
        return None if token in ledger.revoked else ledger.entry(step, token, metrics, self._lines)

    def _parse_head(self) -> Head:
        self.fields = fields = from_json(self._lines[0])
        if fields["format"] != _FORMAT:
            raise ValueError(f"expected the format {_FORMAT!r}, found {fields['format']!r}")
        check_version(fields["version"], VERSION)
        step, token = fields["step"], fields["token"]
        ranks = len(fields["sizes"]) if fields["version"] == 1 else fields["ranks"]
        encoding.check_counts([step, ranks, ranks - 1])
        check_limit("the number of ranks", ranks, encoding.MAX_RANKS)
        if not re.fullmatch("[0-9a-f]{16}", token):  # it is part of file names
            raise ValueError(f"expected a token of 16 hex digits, found {token!r}")
        metrics = encoding.decode_metrics(fields["metrics"])
        return Head(step, token, ranks, metrics, fields["best"], fields["mode"])


def _spare_lines(folder: str) -> list[bytes]:
    """Return the ledger's copy of an index that is missing."""
    run, name = os.path.split(folder.rstrip("/"))
    for step in step_numbers([name]):
        if spare := (Ledger.read(run) or Ledger()).steps.get(step, Commit()).spare:
            return list(map(to_json, spare))
    raise StepGoneError(f"{folder} holds no committed step") from None
