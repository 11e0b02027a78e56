"""Text files named on the command line, read as streams with progress on the terminal."""

import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING, cast

from .._files.text import read_line_blocks
from .progress import ProgressLine

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_GZIP_START = b"\x1f\x8b"
_QUIET_SECONDS = 1.0  # a shorter run shows no progress


class TextInputs(ExitStack):
    """Opens files that are read side by side. Leaving it closes them and wipes the progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self._lines_read = 0  # from the first file
        self._sized_file: tuple[io.BufferedIOBase, int] | None = None  # shows how far we are
        self.progress = ProgressLine(delay=_QUIET_SECONDS)
        self.callback(self.progress.wipe)

    def lines(self, path: str) -> Iterator[str]:
        """Open a plain or gzipped file, or standard input for `-`, and return its lines."""
        file: io.BufferedIOBase
        if path != "-":
            name = path
            file = self.enter_context(open(path, "rb"))  # noqa: SIM115
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size:
                self._sized_file = file, status.st_size
        elif sys.stdin is not None:
            name = "standard input"
            file = cast(io.BufferedIOBase, sys.stdin.buffer)
        else:
            raise ValueError("standard input is closed; name a file")
        blocks = _blocks(file, name)
        self.names.append(name)
        if len(self.names) == 1:
            blocks = self._counted(blocks)
        return chain.from_iterable(blocks)

    def _counted(self, blocks: Iterator[list[str]]) -> Iterator[list[str]]:
        for lines in blocks:
            self._lines_read += len(lines)
            share = None
            if self._sized_file:
                file, size = self._sized_file
                share = file.tell() / size
            self.progress.show(f"{self._lines_read:,} lines", share)
            yield lines


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek. `rest` is left open."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        return self._head.readinto(buffer) or self._rest.readinto1(buffer)


def _blocks(file: io.BufferedIOBase, name: str) -> Iterator[list[str]]:
    head = file.read(4)  # enough to tell gzip, and then the encoding
    stream: io.BufferedReader = io.BufferedReader(_Rewound(head, file))
    if not head.startswith(_GZIP_START):
        yield from read_line_blocks(stream, name)
        return
    try:
        yield from read_line_blocks(io.BufferedReader(gzip.GzipFile(fileobj=stream)), name)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{name}: the gzip data is damaged or cut short ({error})") from None
