"""The report of `utilspace wer --show-errors`: aligned sentences and the commonest confusions."""

import heapq
import shutil
import sys
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

from .._metrics.text.corpus import Chunk
from .._metrics.text.wer import Wer
from .._text.tables import format_table

_LINE_WIDTH = 95  # after `REF: `
_COMMONEST = 10  # of each kind of error
_BUCKETS = 64
_KINDS = {"S": "substitution", "D": "deletion", "I": "insertion"}


class ErrorReport(ExitStack):
    """Collects the report in temporary files, which leaving it removes.

    So memory does not grow with the corpus, and nothing is printed of files that turn out not to
    fit together. Errors are spread over files by their hash, and counted one file at a time.
    """

    def __init__(self, metric: Wer, systems: list[str], ids: list[str] | None) -> None:
        super().__init__()
        self._metric = metric
        self._systems = systems
        self._ids = ids
        self._sentences = self._temporary_file()
        self._buckets = [self._temporary_file() for _ in range(_BUCKETS)]

    def add(self, chunk: Chunk) -> None:
        """Align the sentences of a chunk, and keep those with an error."""
        for offset, reference in enumerate(chunk.references[0]):
            for system, hypotheses in enumerate(chunk.systems):
                pairs = list(self._metric.align(hypotheses[offset], reference))
                if any(wanted != found for wanted, found in pairs):
                    self._add_sentence(system, chunk.start + offset, pairs)

    def print(self) -> None:
        """Print the sentences, then each system's confusions."""
        self._sentences.seek(0)
        shutil.copyfileobj(self._sentences, sys.stdout)
        commonest = self._commonest()
        for system, name in enumerate(self._systems):
            rows = [["count", "error", "reference", "hypothesis"]]
            for mark, kind in _KINDS.items():
                for count, wanted, found in commonest.get((system, mark), []):
                    rows.append([str(count), kind, wanted, found])
            if len(rows) > 1:
                print(f"commonest errors in {name}\n{format_table(rows, right=[0])}\n")

    def _temporary_file(self) -> IO[str]:
        return self.enter_context(
            tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace")
        )

    def _add_sentence(self, system: int, position: int, pairs: list[tuple[str, str]]) -> None:
        columns = []
        for wanted, found in pairs:
            mark = _mark(wanted, found)
            column = _visible(wanted), _visible(found), mark
            columns.append(column)
            if mark:
                record = f"{system} {' '.join(column)}\n"
                self._buckets[hash(record) % _BUCKETS].write(record)
        heading = f"line {position + 1}" if self._ids is None else self._ids[position]
        if len(self._systems) > 1:
            heading += f" in {self._systems[system]}"
        print(heading, *_layout(columns), "", sep="\n", file=self._sentences)

    def _commonest(self) -> dict[tuple[int, str], list[tuple[int, str, str]]]:
        commonest: dict[tuple[int, str], list[tuple[int, str, str]]] = {}
        for bucket in self._buckets:
            bucket.seek(0)
            for record, count in Counter(bucket).items():
                system, wanted, found, mark = record.removesuffix("\n").split(" ")
                commonest.setdefault((int(system), mark), []).append((count, wanted, found))
            for key, errors in commonest.items():
                commonest[key] = heapq.nsmallest(_COMMONEST, errors, key=_by_falling_count)
        return commonest


def _by_falling_count(error: tuple[int, str, str]) -> tuple[int, str, str]:
    count, wanted, found = error
    return -count, wanted, found


def _mark(wanted: str, found: str) -> str:
    if wanted == found:
        return ""
    if not found:
        return "D"
    if not wanted:
        return "I"
    return "S"


def _visible(unit: str) -> str:
    """Spell a space and what cannot be printed, so that every difference can be seen."""
    if unit == " ":
        return "\N{OPEN BOX}"
    return unit if unit.isprintable() else repr(unit)[1:-1]


def _layout(columns: list[tuple[str, str, str]]) -> Iterator[str]:
    """Yield the reference, the hypothesis and the marks under each other, wrapped."""
    block: list[tuple[str, str, str]] = []
    used = 0
    for wanted, found, mark in columns:
        width = max(_width(wanted), _width(found), 1)
        if block and used + width > _LINE_WIDTH:
            yield from _block_lines(block)
            block, used = [], 0
        block.append((_padded(wanted, width), _padded(found, width), mark.ljust(width)))
        used += width + 1
    yield from _block_lines(block)


def _block_lines(block: list[tuple[str, str, str]]) -> Iterator[str]:
    for label, cells in zip(("REF:", "HYP:", "    "), zip(*block, strict=True), strict=True):
        line = f"{label} {' '.join(cells)}".rstrip()
        if line:
            yield line


def _padded(unit: str, width: int) -> str:
    return unit + " " * (width - _width(unit)) if unit else "*" * width


def _width(text: str) -> int:
    """Return the columns that a terminal gives to a text."""
    if text.isascii():
        return len(text)
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in spacing)
