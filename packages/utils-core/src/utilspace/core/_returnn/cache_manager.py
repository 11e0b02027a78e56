"""Node-local copies of files, through a cluster's own `cf` program."""

import functools
import os
from subprocess import CalledProcessError
from typing import Any

from .._files.paths import StrPath
from .._files.permissions import narrow
from .._system.commands import sys_exec_out
from .._system.schedulers import is_running_on_cluster
from . import bridge

_cache: Any = None


def cf(filename: StrPath) -> str:
    """Return the path of a node-local copy of a file, or the given path if there is none.

    The copy is made by `cf`, a program that some clusters provide, once for each name. It is only
    asked if `is_running_on_cluster()` and `DEBUG` is unset, empty or "0". If it is missing or
    fails, a running RETURNN's file cache makes the copy; without one, a note goes to stdout.
    Elsewhere, copy to `get_temp_dir()` yourself.

    A RETURNN that has not switched to utilspace counts as running once it has a global config or an
    open log.
    """
    name = os.fspath(filename)
    if not is_running_on_cluster():
        return name
    if os.environ.get("DEBUG", "") not in ("", "0"):
        _note_debugging()
        return name
    return _local_copy(name, os.path.abspath(name))


def _file_cache() -> Any:
    """Return one cache for the whole process, since it protects its copies only while it lives."""
    global _cache
    if _cache is None:
        _cache = bridge.file_cache()
    return _cache


@functools.cache
def _note_debugging() -> None:
    print("cf: DEBUG is set, so files are read where they are.")


@functools.cache
def _local_copy(name: str, location: str) -> str:
    """Ask `cf` for a copy. `location` is in the cache key, since `name` may be relative."""
    try:
        copy = sys_exec_out("cf", name, errors="surrogateescape").strip()
        if os.path.exists(copy):
            return copy
        reason = f"it answered {copy!r}, which does not exist"
    except (CalledProcessError, OSError) as error:
        reason = str(error)
    try:
        cache = _file_cache()
        if cache is not None:
            copy = str(cache.get_file(location))
            narrow(copy, location)
            return copy
    except OSError as error:
        reason = str(error)
    print(f"cf made no copy, so {location} is read where it is: {reason}")
    return name
