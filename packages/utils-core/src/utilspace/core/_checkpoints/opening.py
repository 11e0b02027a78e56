"""Opening any file or folder of arrays by its content, whatever its name."""

import os
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._arrays.extra_dtypes import StoredArray
from .._files.paths import StrPath
from .._formats import hdf5_reader, torch_files
from .._formats.dcp.reading import DcpReader
from .._formats.errors import DamagedFileError, TorchFileError, UnreadableFileError
from .._formats.foreign_steps import tool_by_names, tool_of
from .._formats.npz.reading import NpzReader
from .._formats.orbax.reading import OrbaxReader
from .._formats.other_kinds import unknown_file, unknown_folder
from .._formats.reader import Read, Reader, WholeArrayReader, naming_file, target_array
from .._formats.safetensors import reading as safetensors
from .._formats.safetensors.folders import IndexReader, find_weights, is_index_name
from .._formats.shards.folders import Ranks, again_if_replaced, find_step, open_step
from .._formats.writer import key_namer
from .._stores.lookup import store_of
from .._stores.protocol import Blob
from .._trees.aliases import Tree
from .plan import Plan


class Options(NamedTuple):
    """How to open a file.

    Attributes:
        mmap: Whether to map arrays, where the file allows it, instead of reading them.
        unpickle: Whether a file from `torch.save` is opened, with torch, or refused.
        ranks: Those of the reader, who gets its own tree of a step if as many have saved that.
    """

    mmap: bool = False
    unpickle: bool = False
    ranks: Ranks | None = None


class FileFormat(NamedTuple):
    """A kind of file.

    Attributes:
        detect: Takes a file and its first bytes, and tells whether it is one.
        open: Returns its reader, which from then on owns the file.
    """

    detect: Callable[[Blob, bytes], bool]
    open: Callable[[Blob, Options], Reader]


FolderFormat = Callable[[str, list[str], Options], Reader | None]
"""Takes a folder and the names in it, and returns its reader or None."""


def open_reader(path: StrPath, options: Options = Options()) -> Reader:  # noqa: B008
    """Open a file or a folder as the first format that takes it."""
    name = os.fsdecode(path)
    names = store_of(name).names_in(name)
    if names is None:
        return _open_file(name, options)
    for open_folder in FOLDER_FORMATS:
        if reader := open_folder(name, names, options):
            return reader
    raise unknown_folder(name, names)


def _open_file(name: str, options: Options) -> Reader:
    with naming_file(name), ExitStack() as on_error:
        blob = on_error.enter_context(store_of(name).open(name))
        start = blob.stream.read(32)
        for detect, open_format in FILE_FORMATS:
            if detect(blob, start):
                reader = open_format(blob, options)
                on_error.pop_all()
                return reader
        raise unknown_file(start)


def _open_step(folder: str, names: list[str], options: Options) -> Reader | None:
    def attempt() -> Reader | None:
        step = find_step(folder, names)
        return None if step is None else open_step(step, options.ranks)

    return again_if_replaced(attempt)


def _open_model_folder(folder: str, names: list[str], options: Options) -> Reader | None:
    weights = find_weights(folder, names)
    return None if weights is None else _open_file(weights, options)


def _open_foreign_step(folder: str, names: list[str], options: Options) -> Reader | None:
    reader = {"DCP": DcpReader, "Orbax": OrbaxReader}.get(tool_by_names(names) or "")
    return None if reader is None else reader(folder, names)


def _open_orbax_items(folder: str, names: list[str], options: Options) -> Reader | None:
    """Open a step of an early Orbax, which has nothing but the folders of its items."""
    return OrbaxReader(folder, names) if tool_of(folder, names) == "Orbax" else None


def _open_index(blob: Blob, options: Options) -> Reader:
    def open_shard(name: str) -> Reader:
        if is_index_name(name):
            raise DamagedFileError(f"expected a file of arrays as a shard, found {name}")
        return _open_file(name, options)

    return IndexReader(blob, open_shard)


def _open_zip(blob: Blob, options: Options) -> Reader:
    try:
        return NpzReader(blob, options.mmap)
    except TorchFileError:  # only its directory tells the two apart
        return _open_torch_file(blob, options)


def _open_torch_file(blob: Blob, options: Options) -> Reader:
    if not options.unpickle:
        raise TorchFileError(TorchFileError.ADVICE)
    with blob:
        tree = torch_files.load(blob)
    try:
        return _TreeReader(blob.name, tree)
    except (TypeError, ValueError) as error:
        raise UnreadableFileError(f"at {str(error).removeprefix('cannot save ')}") from None


def _open_safetensors(blob: Blob, options: Options) -> Reader:
    return safetensors.SafetensorsReader(blob, options.mmap)


FOLDER_FORMATS: list[FolderFormat] = [
    _open_step,
    _open_foreign_step,
    _open_model_folder,
    _open_orbax_items,
]

# The surer signs come first: the length of a safetensors header can spell "PK".
FILE_FORMATS = [
    FileFormat(lambda blob, start: is_index_name(blob.name) and start[:2] != b"PK", _open_index),
    FileFormat(safetensors.is_safetensors, _open_safetensors),
    FileFormat(lambda blob, start: start.startswith(b"PK"), _open_zip),
    FileFormat(torch_files.is_old_format, _open_torch_file),
    FileFormat(hdf5_reader.is_hdf5, lambda blob, options: hdf5_reader.Hdf5Reader(blob)),
    FileFormat(lambda blob, start: zipfile.is_zipfile(blob.stream), _open_zip),  # by its end
    FileFormat(lambda blob, start: start[8:9] == b"{", _open_safetensors),  # with a false length
]


class _TreeReader(WholeArrayReader):
    """A tree in memory, seen as the file that `save_tree` would make of it."""

    def __init__(self, name: str, tree: Tree) -> None:
        # With dots, the keys of a flat state dict are those that an index of shards names.
        plan = Plan(tree, key_namer(".safetensors"))
        self._sources = plan.sources()
        specs = {key: source.spec for key, source in self._sources.items()}
        super().__init__(name, specs, plan.outline, plan.ties, plan.traits)
        self.is_remote = False

    def close(self) -> None:
        self._sources = {}

    def start_verifying(self, read: Read) -> Callable[[], None]:
        return lambda: None  # the whole file was verified when it was opened

    def start_whole(self, key: str, into: NDArray[Any] | None) -> Callable[[], StoredArray]:
        source = self._sources[key]
        target = target_array(source.spec, into)

        def job() -> StoredArray:
            source.copy_into(target)
            return StoredArray(target, source.spec.extra_dtype)

        return job
