"""From bytes to text and lines, for every reader of users' files.

The locale plays no part: the encoding is the UTF-8, UTF-16 or UTF-32 that `json.detect_encoding`
finds. Lines break at LF, with or without a CR before it; a lone CR is an ordinary character.
"""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from .paths import StrPath

_BLOCK_SIZE = 1 << 16  # characters


def read_text(path: StrPath) -> str:
    """Return the text of a file, with LF in place of CRLF."""
    with open(os.fspath(path), "rb") as stream, _decoded(stream, os.fsdecode(path)) as text:
        return text.read().replace("\r\n", "\n")


def read_line_blocks(stream: io.BufferedReader, name: str) -> Iterator[list[str]]:
    """Yield the lines of a stream in lists, without their line ends, and close it."""
    with _decoded(stream, name) as text:
        while block := text.read(_BLOCK_SIZE):
            block += text.readline()
            yield block.replace("\r\n", "\n").removesuffix("\n").split("\n")


@contextmanager
def _decoded(stream: io.BufferedReader, name: str) -> Iterator[io.TextIOWrapper]:
    """Read a stream as text. Undecodable bytes raise a ValueError that calls it `name`."""
    try:
        with io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), newline="\n") as text:
            yield text
    except UnicodeDecodeError as error:
        found = " ".join(f"0x{byte:02x}" for byte in error.object[error.start : error.end])
        raise ValueError(
            f"{name}: {found} is not valid {error.encoding.upper()} ({error.reason}). The file "
            "may be in Latin-1 or another encoding, cut short, or not text; save it as UTF-8"
        ) from None
