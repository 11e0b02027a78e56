"""Reading a file from `torch.save`. It is a pickle, so only torch's restricted loader opens it."""

import pickle
import re
import struct
from contextlib import closing
from importlib import import_module
from types import ModuleType
from typing import IO, Any

from numpy.typing import NDArray

from .._arrays.extra_dtypes import StoredArray
from .._formats.errors import DamagedFileError, UnreadableFileError
from .._formats.npz.zip_directory import read_directory
from .._formats.npz.zip_reading import MemberStream
from .._formats.reader import Reader, ReadJob, naming_file, target_array
from .._formats.shared_file import SharedFile
from .._formats.writer import key_namer
from .._trees.aliases import Tree
from .plan import plan_save

# What torch's unpickler and its readers of storages raise on a file that they cannot follow.
_LOADER_ERRORS = (
    *(RuntimeError, ValueError, TypeError, LookupError),
    *(AssertionError, AttributeError, struct.error),
)


def open_torch_file(name: str) -> Reader:
    """Open a file from `torch.save`. Its tensors are mapped, and copied as they are read."""
    with naming_file(name):
        tree = _load(name)
        try:
            return _TreeReader(name, tree)
        except (TypeError, ValueError) as error:
            reason = str(error).removeprefix("cannot save ")
            raise UnreadableFileError(f"at {reason}") from None


class _TreeReader(Reader):
    """A tree in memory, seen as the file that `save_tree` would make of it."""

    def __init__(self, name: str, tree: Tree) -> None:
        # With dots, the keys of a flat state dict are those that an index of shards names.
        plan = plan_save(tree, key_namer(".safetensors"))
        self._sources = plan.sources()
        specs = {key: source.spec for key, source in self._sources.items()}
        super().__init__(name, specs, plan.outline, plan.ties, plan.traits)

    def close(self) -> None:
        self._sources = {}

    def verify(self, regions: object) -> None:
        """Do nothing: the whole file was verified when it was opened."""

    def start_reading(self, key: str, into: NDArray[Any] | None) -> ReadJob:
        source = self._sources[key]
        target = target_array(source.spec, into)

        def job() -> StoredArray:
            source.copy_into(target)
            return StoredArray(target, source.spec.extra_dtype)

        return job


def _load(name: str) -> Tree:
    torch = _import_torch(name)
    with closing(SharedFile(name)) as file:
        if file.stream.read(2) == b"PK":
            return _load_zip(torch, file)
        file.stream.seek(0)
        return _load_old_format(torch, file.stream)


def _load_zip(torch: ModuleType, file: SharedFile) -> Tree:
    members = read_directory(file.stream)
    # Older releases of torch hand these to `torch.jit.load`, whatever `weights_only` says.
    if any(member.name.endswith("/constants.pkl") for member in members):
        raise UnreadableFileError("expected a file from torch.save, found a TorchScript program")
    for member in members:  # torch ignores the checksums
        if member.crc:  # all are 0 after `torch.serialization.set_crc32_options(False)`
            with naming_file(file.name, member.name):
                MemberStream(file, member).finish()
    return _unpickle(torch, file.name, mmap=not any(member.deflated for member in members))


def _load_old_format(torch: ModuleType, file: IO[bytes]) -> Tree:
    """Load the format before torch 1.6, where a cut shows only in where the loader fails."""
    try:
        return _unpickle(torch, file, mmap=False)
    except UnreadableFileError as error:
        if "unexpected EOF" in str(error.__context__) or not file.read(1):
            raise DamagedFileError("it is cut short") from None
        raise


def _import_torch(name: str) -> ModuleType:
    try:
        return import_module("torch")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(
            f"{name} is from torch.save, and reading it needs torch, which is not installed",
            name="torch",
        ) from None


def _unpickle(torch: ModuleType, file: str | IO[bytes], mmap: bool) -> Tree:
    try:
        return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
    except pickle.UnpicklingError as error:
        raise UnreadableFileError(_explain(error)) from None
    except EOFError:
        raise DamagedFileError("it is cut short") from None
    except _LOADER_ERRORS as error:
        if "allocate memory" in str(error):  # torch has no MemoryError
            raise
        first_line = str(error).partition("\n")[0]
        raise UnreadableFileError(f"torch.load fails: {first_line}") from None


def _explain(error: pickle.UnpicklingError) -> str:
    """Shorten torch's refusal, which advises a way to load that we do not offer."""
    named = re.search(r"GLOBAL (\S+)", str(error))
    found = "a pickle that needs more"
    if named:
        found = named[1]
    elif f"Unsupported operand {pickle.FRAME[0]}" in str(error):
        found = "a pickle of protocol 4 or later"
    return (
        f"expected only what torch.load reads with weights_only=True, found {found}. If you trust "
        "the file, load it with torch and save it with save_tree"
    )
