"""An HDF5 file as a tree: groups are dicts, and an attribute's key is "@name"."""

import base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.extra_dtypes import StoredArray
from .._arrays.specs import ArraySpec
from .._python.extras import import_extra
from .._stores.lookup import is_url
from .._stores.protocol import Blob
from .._trees.walk import MAX_DEPTH
from .errors import DamagedFileError, UnreadableFileError
from .reader import Outline, WholeArrayReader

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_hdf5(blob: Blob, start: bytes) -> bool:
    """Look for the signature, which is at 0 or after a user block of 512 times a power of two."""
    offset = 0
    while offset < blob.size:
        blob.stream.seek(offset)
        if blob.stream.read(len(_SIGNATURE)) == _SIGNATURE:
            return True
        offset = max(2 * offset, 512)
    return False


class Hdf5Reader(WholeArrayReader):
    """An open HDF5 file. Links and references are shown as text, and never followed."""

    def __init__(self, blob: Blob) -> None:
        self._blob, name = blob, blob.name
        self._h5py = import_extra("h5py", "Reading an HDF5 file")
        self._arrays: dict[str, Any] = {}  # datasets, and the values of attributes
        self._group_names: dict[object, str] = {}
        with _translating_errors(DamagedFileError):
            self._file = self._h5py.File(blob.stream if is_url(name) else name, "r")
            try:
                outline = self._outline_group(self._file, 1)
                specs = {key: _spec(array) for key, array in self._arrays.items()}
            except BaseException:
                self._file.close()
                raise
        super().__init__(name, specs, outline)

    def close(self) -> None:
        """Close the file."""
        self._file.close()
        self._blob.close()

    def start_whole(self, key: str, into: NDArray[Any] | None) -> Callable[[], StoredArray]:
        """Read an array now: h5py runs on one thread at a time anyway."""
        spec = self.specs[key]
        # HDF5 reports damaged data and a missing compression plug-in alike.
        with _translating_errors(UnreadableFileError):
            array = self._resolve(self._arrays[key][...])
        if into is not None:
            target = spec.view(into)
            target[...] = array
            array = target
        elif not spec.dtype.hasobject:
            array = array.view(spec.dtype)
        return lambda: StoredArray(array)

    def _outline_group(self, group: Any, depth: int) -> Outline:
        h5py = self._h5py
        if depth >= MAX_DEPTH:
            raise DamagedFileError(f"its groups reach the limit of {MAX_DEPTH} levels")
        if group.id in self._group_names:  # hard links can form cycles
            return f"-> {self._group_names[group.id]}"
        self._group_names[group.id] = group.name
        children = self._outline_attributes(group, "")
        for name in group:
            link = group.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                children[name] = f"-> {link.filename}:{link.path}"
            elif isinstance(link, h5py.SoftLink):
                children[name] = f"-> {link.path}"
            elif isinstance(group[name], h5py.Group):
                children[name] = self._outline_group(group[name], depth + 1)
            else:
                node = group[name]
                children[name] = self._outline_dataset(node)
                children |= self._outline_attributes(node, name)
        return {"dict": list(children.values()), "keys": list(children)}

    def _outline_attributes(self, node: Any, prefix: str) -> dict[str, Outline]:
        return {
            f"{prefix}@{name}": self._outline_value(f"{node.name}@{name}", value)
            for name, value in node.attrs.items()
        }

    def _outline_dataset(self, node: Any) -> Outline:
        if not isinstance(node, self._h5py.Dataset):
            return str(node.dtype)  # a named datatype
        if node.shape:
            return {"array": self._add(node.name, node)}
        return self._outline_value(node.name, node[()])

    def _outline_value(self, name: str, value: object) -> Outline:
        if isinstance(value, np.ndarray):
            return {"array": self._add(name, value)}
        if isinstance(value, np.generic):
            return {"scalar": self._add(name, np.asarray(value))}
        if isinstance(value, bytes):
            return {"bytes": base64.b64encode(value).decode()}
        return self._resolve(value)

    def _add(self, key: str, array: object) -> str:
        while key in self._arrays:  # a dataset may be named like an attribute
            key += "~"
        self._arrays[key] = array
        return key

    def _resolve(self, value: Any) -> Any:
        """Replace references, however deep in an array, by the text "-> path"."""
        if isinstance(value, self._h5py.Reference):
            if not value:
                return "-> None"
            return f"-> {self._file[value].name}"
        if isinstance(value, self._h5py.Empty):
            return None
        if not isinstance(value, np.ndarray) or not value.dtype.hasobject:
            return value
        resolved = value.copy()
        if value.dtype.names is None:
            for index, item in np.ndenumerate(value):
                resolved[index] = self._resolve(item)
        else:
            for field in value.dtype.names:
                resolved[field] = self._resolve(value[field])
        return resolved


def _spec(array: Any) -> ArraySpec:
    # An element of a dataset may itself be an array of a fixed shape.
    shape = array.shape + array.dtype.shape
    # h5py notes encodings and enums on a dtype, which no other format can keep.
    return ArraySpec(shape, np.lib.format.drop_metadata(array.dtype.base))


@contextmanager
def _translating_errors(refusal: type[UnreadableFileError]) -> Iterator[None]:
    """Turn h5py's own errors into a refusal, and let those of the operating system pass."""
    try:
        yield
    except UnreadableFileError:
        raise
    except OSError as error:
        if error.errno or type(error) is not OSError:
            raise
        raise refusal(str(error)) from None
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise UnreadableFileError(str(error)) from None
