"""Writing the files of a step, and deleting them so that a kill at any moment does no harm."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from ..._files.atomic import atomic_write, sync_directory
from ..._files.hints import reserve_space
from ..errors import DamagedFileError, NewerFormatError
from .data_file import DataWriter
from .index import Contents, Head, Index, StepGoneError, encode_index
from .names import INDEX, data_name, list_files, marker_name
from .tiles import Piece

Values = tuple[str, tuple[int, ...], NDArray[Any]]
"""The key of an array, the first corner of a box in it, and the box's values."""


def write_data(
    folder: str, token: str, rank: int, boxes: Iterable[Values], nbytes: int
) -> tuple[list[tuple[str, Piece]], int]:
    """Write a rank's marker and then its data file; return the pieces and the file's size.

    `nbytes` is that of all boxes, which may be made only as they are written.
    """
    os.makedirs(folder, exist_ok=True)
    write_marker(folder, token, rank, b"")
    name = data_name(token, rank)
    path = os.path.join(folder, name)
    try:
        with open(path, "xb") as file:
            reserve_space(file.fileno(), nbytes)
            writer = DataWriter(file, name, rank)
            pieces = [(key, writer.write(values, start)) for key, start, values in boxes]
            writer.flush()
    except OSError as error:
        error.filename = error.filename or path
        raise
    return pieces, writer.size


def write_marker(folder: str, token: str, rank: int, content: bytes) -> None:
    """Create or fill the file that marks a rank's data as not committed."""
    with open(os.path.join(folder, marker_name(token, rank)), "wb") as file:
        file.write(content)


def commit(folder: str, head: Head, contents: Contents) -> None:
    """Put the index in place, once the data files are on the disk."""
    data = encode_index(head, contents)
    sync_directory(folder)
    sync_directory(os.path.dirname(folder))
    with atomic_write(os.path.join(folder, INDEX), "wb") as file:
        file.write(data)


def remove_unused(folder: str) -> None:
    """Delete what killed, failed or replaced saves left in a step's folder. None may be running."""
    files = list_files(folder)
    try:
        unused = set(files.data.values()) - {Index(folder).head.token}
    except NewerFormatError:
        return
    except (StepGoneError, DamagedFileError):
        unused = set(files.markers.values())
    _delete(folder, [name for name, token in files.data.items() if token in unused])
    _delete(folder, [*files.temporaries, *files.markers])
    if not files.has_index:
        with suppress(OSError):  # it holds other people's files, or is gone
            os.rmdir(folder)


def remove_step(folder: str) -> None:
    """Delete a committed step. Of a link to a step elsewhere, only the link goes."""
    if os.path.islink(folder):
        if list_files(folder).was_committed:
            os.unlink(folder)
        return
    remove_unused(folder)
    try:
        token = Index(folder).head.token
    except StepGoneError:
        return
    except DamagedFileError:
        _delete(folder, [*list_files(folder).data, INDEX])
    else:
        # One rename turns the step into leftovers, and needs no room on the disk.
        os.replace(os.path.join(folder, INDEX), os.path.join(folder, marker_name(token, 0)))
    remove_unused(folder)


def _delete(folder: str, names: Iterable[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, name))
