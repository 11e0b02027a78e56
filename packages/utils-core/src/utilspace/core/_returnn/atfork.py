"""Switching off the handlers that C libraries register with `pthread_atfork`."""

import os
import platform
import shlex
import stat
import sys
import tempfile
import zlib
from subprocess import CalledProcessError

from .._files.atomic import atomic_write
from .._system.commands import run_command, which
from .._system.directories import get_cache_dir
from .._system.library_paths import make_dll_name
from .._system.processes import exec_same_command

_PATCHED = "__RETURNN_ATFORK_PATCHED"
_TRIED = "__RETURNN_TRY_ATFORK_PATCHED"

# With glibc, pthread_atfork is linked into each caller, where it calls __register_atfork.
_SOURCE = f"""
#include <stdlib.h>
typedef void (*handler)(void);
int pthread_atfork(handler prepare, handler parent, handler child) {{ return 0; }}
int __register_atfork(handler prepare, handler parent, handler child, void *dso) {{ return 0; }}
__attribute__((constructor)) static void announce(void) {{ setenv("{_PATCHED}", "1", 1); }}
""".encode()


def get_patch_atfork_lib() -> str:
    """Return the path of a library that, when preloaded, keeps fork handlers from running.

    It is compiled on first use, by `CC` or else `cc`, `clang` or `gcc`, into a private directory
    below `get_cache_dir()`. See `maybe_restart_returnn_with_atfork_patch` before using it.

    Raises:
        RuntimeError: There is no C compiler, or it failed.
        PermissionError: Another user could replace the library in that directory.
    """
    # One cache may serve machines of several kinds, and several releases of this source.
    system = "-".join(filter(None, (platform.machine(), *platform.libc_ver())))
    name = make_dll_name(f"patch_atfork-{system}-{zlib.crc32(_SOURCE):08x}")
    library = os.path.join(_private_directory(), name)
    if not os.path.exists(library):
        _compile(library)
    return library


def maybe_restart_returnn_with_atfork_patch() -> None:
    """Restart the running program with fork handlers switched off, unless that has been done.

    This is a last resort for a library whose handler hangs in `fork`. On Linux `subprocess` runs
    no handlers unless given a `preexec_fn`, and `multiprocessing` runs none with the "spawn"
    method: prefer those. A forked child may break if handlers that it needs are skipped.

    Call it first thing, since all before it runs twice. The same command line is exec'd, with
    `get_patch_atfork_lib()` added to `LD_PRELOAD` (`DYLD_INSERT_LIBRARIES` on macOS); the second
    time round, the call returns after a note on stdout.

    Raises:
        RuntimeError: The library cannot be compiled.
    """
    if os.environ.get(_PATCHED) == "1":
        print("Fork handlers are switched off.")
        return
    if os.environ.get(_TRIED) == "1":
        print("The patch for fork handlers was not loaded; going on without it.")
        return
    env = {**os.environ, _TRIED: "1"}
    library = get_patch_atfork_lib()
    if sys.platform == "darwin":
        _append(env, "DYLD_INSERT_LIBRARIES", library)
    elif " " in library:  # LD_PRELOAD is split at spaces, and has no way to escape them
        _append(env, "LD_LIBRARY_PATH", os.path.dirname(library))
        _append(env, "LD_PRELOAD", os.path.basename(library))
    else:
        _append(env, "LD_PRELOAD", library)
    exec_same_command(env)


def _append(env: dict[str, str], variable: str, item: str) -> None:
    env[variable] = f"{env[variable]}:{item}" if env.get(variable) else item


def _private_directory() -> str:
    """Return a directory that only this user can write to; the cache may be in a shared /tmp."""
    user, cache = os.geteuid(), os.path.abspath(get_cache_dir())
    folder = os.path.join(cache, f"utilspace-atfork-{user}")
    os.makedirs(cache, mode=0o755, exist_ok=True)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.lstat(folder)
    private = stat.S_ISDIR(status.st_mode) and status.st_uid == user and not status.st_mode & 0o022
    if not private or os.stat(cache).st_uid not in (user, 0):
        raise PermissionError(
            f"other users can change {folder}, so no library is loaded from there: "
            "set RETURNN_CACHE_DIR to a directory of your own"
        )
    return folder


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CC", ""))
    candidates = [chosen] if chosen else [["cc"], ["clang"], ["gcc"]]
    for command in candidates:
        if which(command[0]):
            return command
    tried = ", ".join(command[0] for command in candidates)
    raise RuntimeError(f"found no C compiler (tried {tried}): install one, or set CC")


def _compile(library: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        built = os.path.join(scratch, os.path.basename(library))
        command = [*_compiler(), "-shared", "-fPIC", "-o", built, "-x", "c", "-"]
        try:
            run_command(command, input=_SOURCE, capture_output=True)
        except CalledProcessError as error:
            raise RuntimeError(f"{shlex.join(command)} failed:\n{error.stderr}") from None
        with open(built, "rb") as source, atomic_write(library, "wb") as target:
            target.write(source.read())
