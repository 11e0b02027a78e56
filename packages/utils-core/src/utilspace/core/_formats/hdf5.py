"""Small reads and writes of HDF5 files. They need h5py, from the `hdf5` extra."""

from collections.abc import Iterable
from typing import Any

from .._files.paths import StrPath
from .._python.extras import import_extra


def hdf5_dimension(filename: StrPath, dimension: str) -> Any:
    """Return one attribute from an HDF5 file.

    Args:
        filename: The file, which is opened read-only.
        dimension: "n" is attribute `n` of the root, and "a/b/n" that of the object `a/b`.

    Raises:
        KeyError: If the object or the attribute is missing.
        ModuleNotFoundError: Without h5py (the `hdf5` extra).
    """
    owner, _, name = dimension.rpartition("/")
    with _open(filename, "hdf5_dimension") as file:
        attributes = _find(file, owner).attrs
        if not name or name not in attributes:
            raise KeyError(
                f"{file.filename} has no attribute {dimension!r}; "
                f"those of {owner or '/'!r} are {list(attributes)}"
            )
        return attributes[name]


def hdf5_group(filename: StrPath, dimension: str) -> dict[str, Any]:
    """Return all attributes, not the members, of the group or dataset at the path `dimension`.

    Raises:
        KeyError: If there is no such object.
        ModuleNotFoundError: Without h5py (the `hdf5` extra).
    """
    with _open(filename, "hdf5_group") as file:
        return dict(_find(file, dimension).attrs)


def hdf5_shape(filename: StrPath, dimension: str) -> tuple[int, ...]:
    """Return the shape of the dataset at the path `dimension`, without reading its data.

    Raises:
        KeyError: If there is no such dataset.
        ModuleNotFoundError: Without h5py (the `hdf5` extra).
    """
    with _open(filename, "hdf5_shape") as file:
        dataset = _find(file, dimension)
        if not hasattr(dataset, "shape"):
            raise KeyError(f"{dimension!r} in {file.filename} is not a dataset")
        shape: tuple[int, ...] = dataset.shape
        return shape


def _open(filename: StrPath, purpose: str) -> Any:
    return import_extra("h5py", purpose).File(filename, "r")


def _find(file: Any, path: str) -> Any:
    try:
        return file[path or "/"]
    except KeyError:
        raise KeyError(f"{file.filename} has no object {path!r}") from None


def hdf5_strings(handle: Any, name: str, data: Iterable[str | bytes]) -> None:
    """Store strings as a one-dimensional dataset, replacing any dataset of that name.

    Bytes and ASCII text are stored at the width of the longest. Other text, and a NumPy array
    of Unicode strings or of objects, becomes variable-length UTF-8. An error leaves the old
    dataset in place.

    Args:
        handle: An `h5py.File` or group, open for writing.
        name: The dataset's path. Missing groups are created.
        data: The strings.

    Raises:
        TypeError: If `data` is a single string, or holds anything but strings.
        ValueError: If a string has a NUL that HDF5 would lose, or `name` is a group.
        ModuleNotFoundError: Without h5py (the `hdf5` extra).
    """
    import numpy as np

    h5py = import_extra("h5py", "hdf5_strings")
    strings = _checked_strings(data)
    if isinstance(handle.get(name), h5py.Group):
        raise ValueError(f"{name!r} is a group, and only a dataset is replaced")
    is_text_array = isinstance(data, np.ndarray) and data.dtype.kind in "UO"
    encoded = [_encode(string) for string in strings]
    if is_text_array or any(isinstance(s, str) and not s.isascii() for s in strings):
        dtype = h5py.string_dtype("utf-8")
    else:
        dtype = f"S{max(map(len, encoded), default=0) or 1}"  # HDF5 has no strings of width 0
    dataset = handle.create_dataset(None, data=np.array(encoded, dtype))  # anonymous until linked
    if name in handle:
        del handle[name]
    handle[name] = dataset


def _encode(string: str | bytes) -> bytes:
    if isinstance(string, str):
        return string.encode()
    return bytes(string)


def _checked_strings(data: Iterable[str | bytes]) -> list[str | bytes]:
    if isinstance(data, str | bytes):
        raise TypeError(f"expected a list of strings as data, found a single {type(data).__name__}")
    strings = list(data)
    for position, item in enumerate(strings):
        if not isinstance(item, str | bytes):
            raise TypeError(f"expected str or bytes as data[{position}], found {item!r}")
        if _encode(item).endswith(b"\0"):
            raise ValueError(f"data[{position}] ends in NUL, which HDF5 would take for padding")
    return strings
