"""Where the dynamic linker looks for shared libraries."""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from .._files.paths import StrPath
from .system_files import system_file_lines

_LD_CONF = "/etc/ld.so.conf"


def make_dll_name(basename: str) -> str:
    """Return the file name of a shared library: `libX.so`, `libX.dylib` or `X.dll`."""
    pattern = {"darwin": "lib{}.dylib", "win32": "{}.dll"}.get(sys.platform, "lib{}.so")
    return pattern.format(basename)


def parse_ld_conf_file(fn: StrPath) -> list[str]:
    """Return the directories that a file like /etc/ld.so.conf lists, by `ldconfig`'s rules.

    The rest of a line after `#` is ignored. Glob patterns after `include` start at the folder of
    the current file. An included file that is unreadable, or is being read already, adds nothing.

    Raises:
        OSError: `fn` itself cannot be read.

    Examples:
        >>> with open("ld.conf", "w") as file:
        ...     print("/opt/cuda/lib64  # the toolkit", file=file)
        >>> parse_ld_conf_file("ld.conf")
        ['/opt/cuda/lib64']
    """
    return list(_configured(os.fspath(fn), within=frozenset()))


def get_ld_paths() -> list[str]:
    """Return the directories in which Linux looks for libraries, in order, existing or not.

    They are those of `LD_LIBRARY_PATH` (where an empty item means "."), those of
    /etc/ld.so.conf, then /lib, /usr/lib, /lib64 and /usr/lib64.
    """
    paths = []
    variable = os.environ.get("LD_LIBRARY_PATH")
    if variable:
        paths += [item or "." for item in variable.split(":")]
    with suppress(OSError):
        paths += parse_ld_conf_file(_LD_CONF)
    return [*paths, "/lib", "/usr/lib", "/lib64", "/usr/lib64"]


def find_lib(lib_name: str) -> str | None:
    """Return the first file in `get_ld_paths()` that `-l<lib_name>` would link to, or None.

    Only the exact name from `make_dll_name` matches, so `libblas.so.3` alone is not found.

    Examples:
        >>> find_lib("no-such-library") is None
        True
    """
    for folder in get_ld_paths():
        path = os.path.join(folder, make_dll_name(lib_name))
        if os.path.isfile(path):
            return path
    return None


def _configured(path: str, within: frozenset[str]) -> Iterator[str]:
    identity = os.path.realpath(path)
    if identity in within:
        return
    for line in system_file_lines(path):
        entry = line.removeprefix("\ufeff").partition("#")[0].strip()
        match entry.split():
            case ["include", *patterns]:
                for included in _matches(patterns, os.path.dirname(path)):
                    with suppress(OSError):
                        yield from _configured(included, within | {identity})
            case [first, *_] if first != "hwcap":  # an obsolete directive
                yield entry


def _matches(patterns: list[str], folder: str) -> Iterator[str]:
    for pattern in patterns:
        yield from sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))
