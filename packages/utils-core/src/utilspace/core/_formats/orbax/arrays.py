"""The arrays of an Orbax item: zarr arrays, in folders or in one OCDBT database."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import KEY_PREFIX
from ..._arrays.specs import ArraySpec, check_possible
from ..._python.extras import import_extra
from ..errors import DamagedFileError, UnreadValueError
from ..foreign_trees import ForeignArray

_INDEX_CACHE_BYTES = 32 << 20  # without it, each array would read the database's index again


class ArrayStore:
    """Where the arrays of one item are.

    Args:
        folder: The item's, on a file system.
        is_ocdbt: Whether they are in a database.
        is_zarr3: Whether they are of zarr's version 3.
        has_all_chunks: Whether chunks of zeros were sure to be written too.
    """

    def __init__(self, folder: str, is_ocdbt: bool, is_zarr3: bool, has_all_chunks: bool) -> None:
        self.library = import_extra("tensorstore", f"reading the Orbax checkpoint {folder}")
        pools = {"cache_pool#index": {"total_bytes_limit": _INDEX_CACHE_BYTES}}
        self._context = self.library.Context(pools)
        keys: dict[str, object] = {"driver": "file", "path": f"{os.path.abspath(folder)}/"}
        if is_ocdbt:
            keys = {"driver": "ocdbt", "base": keys, "cache_pool": "cache_pool#index"}
        self._spec = {
            "driver": "zarr3" if is_zarr3 else "zarr",
            "kvstore": keys,
            # Earlier, zarr3 left out chunks of zeros. Only a database, whose index has checksums,
            # can tell those from lost ones.
            "fill_missing_data_reads": is_zarr3 and is_ocdbt and not has_all_chunks,
        }

    def array(self, name: str) -> Any:
        """Return an array as a `TensorStore`."""
        with _refusing():
            spec = self._spec | {"path": name}
            return self.library.open(spec, read=True, open=True, context=self._context).result()


class ZarrArray(ForeignArray):
    """An array of an item.

    Args:
        store: That of the item.
        name: Its path, joined by dots.
        key_kind: If it is the data of PRNG keys, their implementation.
    """

    def __init__(self, store: ArrayStore, name: str, key_kind: str | None = None) -> None:
        self._store = store
        self._name = name
        self._key_kind = key_kind

    def describe(self) -> ArraySpec:
        """Open it."""
        self._array = self._store.array(self._name)
        dtype = self._array.dtype.numpy_dtype
        if dtype.kind in "OSU":
            raise UnreadValueError(f"expected an array of numbers, found {self._array.dtype.name}")
        spec = ArraySpec.of_dtype(tuple(self._array.shape), dtype)
        check_possible(spec)
        if self._key_kind is None or spec.dtype_name != "uint32" or not spec.shape:
            return spec
        return replace(spec, extra_dtype=KEY_PREFIX + self._key_kind)

    def read(self, box: Box, target: NDArray[Any]) -> None:
        """Decompress the chunks that touch a box."""
        values = target.view(self._array.dtype.numpy_dtype)
        with _refusing():
            part = self._array[box.region].translate_to[0]
            self._store.library.array(values, copy=False, write=True).write(part).result()

    def was_sharded(self) -> bool:
        """Tell whether it has several chunks, since each shard is at least one."""
        chunk = self._array.chunk_layout.write_chunk.shape or ()
        return any(own < whole for own, whole in zip(chunk, self._array.shape, strict=True))


@contextmanager
def _refusing() -> Iterator[None]:
    """Tell damage from a failing disk. tensorstore raises `ValueError` for both."""
    try:
        yield
    except ValueError as error:
        status = re.match(r"([A-Z_]+): (.*?)(?: \[\w[\w ]*='|$)", str(error), re.DOTALL)
        if status is None:
            raise  # a signal handler's
        code = re.search(r"\[os_error_code='(\d+)'\]", str(error))
        if code and int(code[1]) not in (errno.ENOENT, errno.ENOTDIR):
            raise OSError(int(code[1]), status[2]) from None
        problem = "missing" if status[1] == "NOT_FOUND" else "damaged"
        raise DamagedFileError(f"a part of it is {problem}: {status[2]}") from None
