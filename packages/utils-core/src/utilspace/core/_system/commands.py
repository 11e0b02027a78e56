"""Finding and running other programs. Every subprocess of core starts here."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Container, Mapping, Sequence
from typing import Any

from .._files.paths import StrPath
from .._text.secrets import hide_in_arguments, hide_secrets


def run_command(
    command: str | Sequence[StrPath], *, valid: Container[int] | None = (0,), **options: Any
) -> subprocess.CompletedProcess[Any]:
    """Call `subprocess.run`; an exit code outside `valid` is a `CalledProcessError`."""
    try:
        done = subprocess.run(command, **options)
    except subprocess.TimeoutExpired as error:
        raise subprocess.TimeoutExpired(
            _shown(command), error.timeout, error.output, error.stderr
        ) from None
    if valid is not None and done.returncode not in valid:
        raise subprocess.CalledProcessError(
            done.returncode, _shown(command), _readable(done.stdout), _readable(done.stderr)
        )
    return done


def run_hiding_secrets(argv: Sequence[str], **options: Any) -> None:
    """Do as `run_command` for a program that may repeat the credentials in its arguments."""
    if _shown(argv) == argv:
        run_command(argv, **options)
        return
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", **options
    ) as process:
        for line in process.stdout or ():
            print(hide_secrets(line), end="", flush=True)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, _shown(argv))


def query(argv: Sequence[StrPath], *, timeout: float, env: Mapping[str, str] | None = None) -> str:
    """Return the output of a program that may hang, without letting it use the terminal.

    Raises:
        OSError: It could not be started.
        subprocess.CalledProcessError: It failed; `output` and `stderr` hold its text.
        subprocess.TimeoutExpired: It took too long, and was killed with all that it started.
    """
    process = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        encoding="utf-8",
        errors="surrogateescape",
        start_new_session=True,
    )
    try:
        output, errors = process.communicate(timeout=timeout)
    except BaseException:
        _kill_group(process)
        raise
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, argv, output, errors)
    return output


def try_query(
    argv: Sequence[StrPath], *, timeout: float, env: Mapping[str, str] | None = None
) -> str | None:
    """Return what `query` does, or None if the program is missing, fails or hangs."""
    try:
        return query(argv, timeout=timeout, env=env)
    except (OSError, subprocess.SubprocessError):
        return None


def sys_cmd_out_lines(s: str) -> list[str]:
    """Run a shell command and return the lines of its output, each stripped.

    The shell interprets `s`, so never build it from untrusted text; `sys_exec_out` takes the
    arguments as they are. The command runs with `LC_ALL=C.UTF-8`, so that its messages are not
    translated. It shares this process's stdin and stderr.

    Raises:
        subprocess.CalledProcessError: The command failed; `output` has the text so far.

    Examples:
        >>> sys_cmd_out_lines("echo one && echo two")
        ['one', 'two']
    """
    env = {**os.environ, "LC_ALL": "C.UTF-8", "LANGUAGE": ""}
    # Not splitlines(): a form feed or a lone CR does not end a line.
    lines = sys_exec_out(s, shell=True, env=env, stdin=None).split("\n")
    if not lines[-1]:
        lines.pop()
    return [line.strip() for line in lines]


def sys_exec_out(*args: StrPath, **kwargs: Any) -> str:
    """Run a program and return its whole output, decoded as UTF-8.

    Args:
        *args: The program and its arguments, or one command line with `shell=True`.
        **kwargs: Options of `subprocess.run`. Input is empty unless `stdin` or `input` is given.

    Raises:
        subprocess.CalledProcessError: The exit code is not 0. Its `cmd` has `****` in place of
            credentials: the user and query of a URL, or the value of an option such as `--token`.
        FileNotFoundError: There is no such program, or no such `cwd`.

    Examples:
        >>> import sys
        >>> sys_exec_out(sys.executable, "-c", "print('$HOME', end='')")
        '$HOME'
    """
    if kwargs.get("input") is None:
        kwargs.setdefault("stdin", subprocess.DEVNULL)
    if any(kwargs.get(option) for option in ("text", "universal_newlines", "errors")):
        kwargs["encoding"] = kwargs.get("encoding") or "utf-8"
    output = run_command(_command(args, kwargs), stdout=subprocess.PIPE, **kwargs).stdout
    return output if isinstance(output, str) else str(output, "utf-8")


def sys_exec_ret_code(*args: StrPath, valid: Container[int] | None = (0, 1), **kwargs: Any) -> int:
    """Run a program on this process's streams and return its exit code.

    Args:
        *args: The program and its arguments, or one command line with `shell=True`.
        valid: The exit codes that count as an answer. None allows any.
        **kwargs: Options of `subprocess.run`.

    Raises:
        subprocess.CalledProcessError: The exit code is not a valid one.

    Examples:
        >>> import sys
        >>> sys_exec_ret_code(sys.executable, "-c", "raise SystemExit(5)", valid=(0, 5))
        5
    """
    return run_command(_command(args, kwargs), valid=valid, **kwargs).returncode


def which(program: StrPath) -> str | None:
    """Return the first executable file of that name on `PATH`, or None.

    A path such as `bin/tool` is not searched for: it comes back unchanged if it can run. Without
    `PATH`, `os.defpath` is searched. New code can use `shutil.which`.

    Examples:
        >>> which("no-such-program") is None
        True
    """
    return find_program(program, os.get_exec_path())


def find_program(program: StrPath, folders: Sequence[str]) -> str | None:
    """Return the first executable regular file of that name in the folders, or None."""
    for folder in folders:
        path = shutil.which(os.fspath(program), path=folder or os.curdir)
        if path and os.path.isfile(path):
            return path
    return None


def _command(args: Sequence[StrPath], options: Mapping[str, object]) -> str | Sequence[StrPath]:
    if not args:
        raise TypeError("expected a program and its arguments, found no positional argument")
    return os.fspath(args[0]) if options.get("shell") and len(args) == 1 else args


def _shown(command: str | Sequence[StrPath]) -> str | Sequence[StrPath]:
    """Return a command as an error may hold it: itself, unless it has credentials to hide."""
    if isinstance(command, str):
        return hide_secrets(command)
    arguments = [os.fsdecode(argument) for argument in command]
    hidden = hide_in_arguments(arguments)
    return command if hidden == arguments else hidden


def _readable(output: str | bytes | None) -> str | None:
    return output.decode("utf-8", "replace") if isinstance(output, bytes) else output


def _kill_group(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":  # pragma: no cover
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    # A process stuck inside a driver outlives even SIGKILL, so the wait has to be bounded.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=2)
