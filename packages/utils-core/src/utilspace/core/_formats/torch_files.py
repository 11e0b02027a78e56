"""Reading a file from `torch.save`. It is a pickle, so only torch's restricted loader opens it."""

import pickle
import re
import struct
from collections.abc import Callable
from typing import IO

from .._stores.lookup import is_url
from .._stores.protocol import Blob
from .._trees.aliases import Tree
from .errors import DamagedFileError, UnreadableFileError
from .npz.zip_directory import read_directory
from .npz.zip_reading import MemberStream
from .reader import naming_file

_OLD_SIGNATURE = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # a pickled magic number, before torch 1.6
# What torch's unpickler and its readers of storages raise on a file that they cannot follow.
_LOADER_ERRORS = (
    *(RuntimeError, ValueError, TypeError, LookupError),
    *(AssertionError, AttributeError, struct.error),
)


def is_old_format(blob: Blob, start: bytes) -> bool:
    """Tell whether a file is from before torch 1.6. Later ones are zip files."""
    return _OLD_SIGNATURE in start


def load(file: Blob) -> Tree:
    """Verify a file, and return its tree. Where they can be, the tensors are mapped."""
    _loader(file.name)
    file.keep([range(file.size)])  # it is read twice: by us for the checksums, and by torch
    file.stream.seek(0)
    return _load_zip(file) if file.stream.read(2) == b"PK" else _load_old_format(file)


def _load_zip(file: Blob) -> Tree:
    members = read_directory(file.stream)
    # Older releases of torch hand these to `torch.jit.load`, whatever `weights_only` says.
    if any(member.name.endswith("/constants.pkl") for member in members):
        raise UnreadableFileError("expected a file from torch.save, found a TorchScript program")
    for member in members:  # torch ignores the checksums
        if member.crc:  # all are 0 after `torch.serialization.set_crc32_options(False)`
            with naming_file(file.name, member.name):
                MemberStream(file, member).finish()
    return _unpickle(file, mmap=not (is_url(file.name) or any(m.deflated for m in members)))


def _load_old_format(file: Blob) -> Tree:
    """Load the format before torch 1.6, where a cut shows only in where the loader fails."""
    try:
        return _unpickle(file, mmap=False)
    except UnreadableFileError as error:
        if "unexpected EOF" in str(error.__context__) or not file.stream.read(1):
            raise DamagedFileError("it is cut short") from None
        raise


def _loader(name: str) -> Callable[[str | IO[bytes], bool], Tree]:
    try:
        from .._frameworks.torch.files import load
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(
            f"{name} is from torch.save, and reading it needs torch, which is not installed",
            name="torch",
        ) from None
    return load


def _unpickle(file: Blob, mmap: bool) -> Tree:
    file.stream.seek(0)
    try:
        return _loader(file.name)(file.name if mmap else file.stream, mmap)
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
