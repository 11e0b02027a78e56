"""Starting every exec'd program through a wrapper, such as a newer dynamic loader."""

import errno
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from .._files.paths import StrPath
from .._system.commands import find_program
from .._system.host import get_ubuntu_major_version
from .._text.secrets import hide_in_arguments

_Env = Mapping[Any, Any] | None


class _PrefixedExec:
    """Stands in for the three functions of `os` in which all its `exec*` functions end."""

    def __init__(self) -> None:
        self.prefix: list[str] = []
        self.execv, self.execve = os.execv, os.execve

    def install(self, prefix: list[str]) -> None:
        self.prefix = prefix
        vars(os).update(execv=self.by_path, execve=self.by_path, _execvpe=self.by_name)

    def by_name(self, file: StrPath, args: Sequence[StrPath], env: _Env = None) -> NoReturn:
        self.by_path(_find(os.fsdecode(file), env), args, env)

    def by_path(self, path: StrPath, argv: Sequence[StrPath], env: _Env = None) -> NoReturn:
        program, command = os.fsdecode(path), [os.fsdecode(arg) for arg in argv]
        if command[: len(self.prefix)] != self.prefix:
            if not os.path.dirname(program):
                # The wrapper may search PATH for a bare name, which execv would not.
                program = os.path.join(os.curdir, program)
            command = [*self.prefix, program, *command[1:]]
            program = _find(self.prefix[0])
        print("$", shlex.join(hide_in_arguments(command)), file=sys.stderr, flush=True)
        if env is None:
            self.execv(program, command)
        self.execve(program, command, env)


_exec = _PrefixedExec()


def overwrite_os_exec(prefix_args: Sequence[StrPath]) -> None:
    """Make every later `os.exec*` call run its program through a wrapper command.

    The call runs `prefix_args`, the program's path and its arguments, and shows that on stderr.
    A command that starts with the prefix already is run as it is, and `subprocess` is not
    affected. This served to run programs on a newer C library than the system's; a container
    or a conda environment does that better.

    What is shown has `****` in place of credentials.

    Args:
        prefix_args: The wrapper and its arguments. They replace those of an earlier call.

    Raises:
        TypeError: `prefix_args` is one string instead of a list.
    """
    _exec.install(_as_command(prefix_args))


def auto_prefix_os_exec_prefix_ubuntu(
    prefix_args: Sequence[StrPath], ubuntu_min_version: int = 16
) -> None:
    """Call `overwrite_os_exec` on an Ubuntu older than the given release; elsewhere do nothing.

    With the default that means releases from before 2016, so most calls can be deleted.

    Raises:
        FileNotFoundError: The wrapper, `prefix_args[0]`, is needed and does not exist.
    """
    version = get_ubuntu_major_version()
    if version is None or version >= ubuntu_min_version:
        return
    prefix = _as_command(prefix_args)
    shown = hide_in_arguments(prefix)
    print(f"Ubuntu {version} is older than {ubuntu_min_version}: exec gets the prefix {shown}.")
    if prefix and not os.path.exists(prefix[0]):
        _find(prefix[0])
    overwrite_os_exec(prefix)


def _as_command(args: Sequence[StrPath]) -> list[str]:
    if isinstance(args, str | bytes | os.PathLike):
        raise TypeError(f"prefix_args must be a list of arguments, such as [{args!r}]")
    return [os.fsdecode(arg) for arg in args]


def _find(name: str, env: _Env = None) -> str:
    path = find_program(name, os.get_exec_path(env))
    if not path:
        raise FileNotFoundError(errno.ENOENT, "No such program", name)
    return path
