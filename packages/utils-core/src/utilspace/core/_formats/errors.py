"""Why a file is refused."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PureWindowsPath
from typing import TypeVar
from zipfile import BadZipFile

from .._frameworks.protocol import ShardedArrayError

T = TypeVar("T")

# What the parsers of Python literals, JSON, dtypes and zip directories raise on bad input.
_PARSE_ERRORS = (
    *(ValueError, SyntaxError, TypeError, LookupError, OverflowError, RecursionError),
    *(BadZipFile, NotImplementedError, Warning),
)


class UnreadableFileError(BadZipFile, ValueError):
    """A file that is refused for what it holds. NumPy raises either base class for that."""


class DamagedFileError(UnreadableFileError):
    """A file of arrays is cut short, fails a checksum, contradicts itself or is past a limit.

    It is a `ValueError` and a `zipfile.BadZipFile`. A sound file that cannot be read, because it
    is of a newer format or holds pickles, raises those two but not this. An `OSError`, a
    `MemoryError` and whatever a signal handler raises pass through as they are.

    Examples:
        >>> import os
        >>> from utilspace.core import load_tree, save_tree
        >>> save_tree("state.npz", {"step": 7})
        >>> os.truncate("state.npz", 100)
        >>> try:
        ...     load_tree("state.npz")
        ... except DamagedFileError as error:
        ...     print(error)
        cannot load state.npz: it is cut short, or no npz file: the zip end record is missing
    """

    __module__ = "utilspace.core"


class NewerFormatError(UnreadableFileError):
    """A sound file that only a later release can read."""


class PickledArrayError(UnreadableFileError):
    """An array of Python objects, which only unpickling could read."""


class PackedArrayError(UnreadableFileError):
    """An array with several values in a byte, for which NumPy has no dtype."""


class UnreadValueError(UnreadableFileError):
    """A value in another tool's checkpoint, of a kind that we do not read."""


class TorchFileError(UnreadableFileError):
    """A file from `torch.save`, met where only files without pickles are read."""

    ADVICE = (
        "expected a file without pickles, found a pickle from torch.save; "
        "`utilspace.torch.load_tree` reads it, and `utilspace convert` converts it"
    )


@contextmanager
def saving(what: str) -> Iterator[None]:
    """Say in a TypeError or ValueError what cannot be saved."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        kind = type(error) if isinstance(error, ShardedArrayError) else kind
        raise kind(f"cannot save {what}: {error}") from None


def check_limit(what: str, found: int, limit: int, error: type[ValueError] = ValueError) -> None:
    """Raise `error` if a count is past its limit."""
    if found > limit:
        raise error(f"{what} is {found:,}, past the limit of {limit:,}")


def check_inside(name: str) -> None:
    """Raise `DamagedFileError` if a file that an index names is not inside the index's folder."""
    # Windows' rules are the stricter: they also take a backslash and a drive for what they are.
    relative = PureWindowsPath(name)
    if relative.anchor or ".." in relative.parts or "\0" in name:
        raise DamagedFileError(f"expected files inside its folder, found {name!r}")


def check_version(found: int, newest: int) -> None:
    """Raise `NewerFormatError` if a file's format version is beyond the newest known one."""
    if found > newest:
        raise NewerFormatError(
            f"it has format version {found}, and this release reads up to {newest}; "
            "upgrade utilspace"
        )


def parse_or_refuse(parse: Callable[[], T], message: str) -> T:
    """Return `parse()`, or raise `DamagedFileError`; "{}" in `message` stands for the cause.

    A signal handler can raise a ValueError in the middle of a parser too. So a parser that fails
    is run again, and only a second failure counts as damage.
    """
    try:
        return parse()
    except UnreadableFileError:
        raise
    except _PARSE_ERRORS:
        try:
            parse()
        except _PARSE_ERRORS as error:
            raise DamagedFileError(message.replace("{}", str(error))) from None
        raise
