"""Writing the files of a step, and deleting them so that a kill at any moment does no harm."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from ..._stores.lookup import join, store_of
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
    store, name = store_of(folder), data_name(token, rank)
    write_marker(folder, token, rank, b"")
    with store.create(join(folder, name), nbytes) as file:
        writer = DataWriter(file, name, rank)
        pieces = [(key, writer.write(values, start)) for key, start, values in boxes]
        writer.flush()
    return pieces, writer.size


def write_marker(folder: str, token: str, rank: int, content: bytes) -> None:
    """Create or fill the file that marks a rank's data as not committed."""
    store_of(folder).put(join(folder, marker_name(token, rank)), content)


def commit(folder: str, head: Head, contents: Contents) -> None:
    """Put the index in place, once the data files are on the disk."""
    data = encode_index(head, contents)
    with store_of(folder).replace(join(folder, INDEX)) as file:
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
        store_of(folder).prune(folder)


def remove_step(folder: str) -> None:
    """Delete a committed step. Of a link to a step elsewhere, only the link goes."""
    if store_of(folder).is_link(folder):
        if list_files(folder).was_committed:
            store_of(folder).prune(folder)
        return
    remove_unused(folder)
    try:
        token = Index(folder).head.token
    except StepGoneError:
        return
    except DamagedFileError:
        _delete(folder, [*list_files(folder).data, INDEX])
    else:
        write_marker(folder, token, 0, b"")  # so that the data counts as leftovers
        _delete(folder, [INDEX])
    remove_unused(folder)


def _delete(folder: str, names: Iterable[str]) -> None:
    store_of(folder).delete(folder, names)
