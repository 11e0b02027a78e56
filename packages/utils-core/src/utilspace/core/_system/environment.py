"""Reading, setting and expanding environment variables."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .._files.paths import StrPath
from .._text.secrets import HIDDEN, hide_secrets, is_secret_name
from .directories import TEMP_VARIABLES, get_login_username, get_temp_dir

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_VARIABLE = re.compile(rf"\$(?:({_NAME})|\{{({_NAME})\}})")
_DOLLAR = re.compile(rf"{_VARIABLE.pattern}|\$\$?")
_SWITCH_OR_COUNT = re.compile(r"(?i)\d{0,4}|true|false|yes|no|on|off")

_Words = str | Sequence[str | Callable[[], str]]


def count_in_env(name: str) -> int:
    """Return the positive integer in a variable (the first, of a list), or 0 if there is none."""
    text = os.environ.get(name, "").partition(",")[0].strip()
    return int(text) if text.isdecimal() else 0


def set_env_var(name: str, value: str, override: bool = False, secret: bool = False) -> None:
    """Set an environment variable unless it is set already, and report what happened.

    A conflict with an earlier value is logged as a warning, anything else at INFO. While
    logging has no handler, the line is printed to stdout instead. Any text could be a credential,
    so a value is shown only if it is a switch, such as "true", or a number of up to four digits.

    Args:
        name: The variable. An empty one counts as set.
        value: Its new value.
        override: Replace an earlier value.
        secret: Show no value at all, as for a name such as `API_KEY` or `HF_TOKEN`.
    """
    import logging

    old = os.environ.get(name)
    if old is None or override:
        os.environ[name] = value
    secret = secret or is_secret_name(name)
    before, after = (
        repr(text) if not secret and _SWITCH_OR_COUNT.fullmatch(text) else HIDDEN
        for text in (old or "", value)
    )
    if old is None:
        level, text = logging.INFO, f"Set {name} to {after}"
    elif old == value:
        level, text = logging.INFO, f"{name} is already {after}"
    elif override:
        level, text = logging.WARNING, f"Changed {name} from {before} to {after}"
    else:
        level, text = logging.WARNING, f"Left {name} at {before} instead of setting it to {after}"
    log = logging.getLogger("utilspace.core")
    if log.hasHandlers():
        log.log(level, text, stacklevel=2)
    else:
        print(text)


@contextmanager
def override_env_var(var_name: str, value: str) -> Iterator[None]:
    """Give an environment variable a value for the length of a `with` block.

    The earlier value, or its absence, comes back on any exit. All threads see the change.

    Examples:
        >>> import os
        >>> with override_env_var("SOME_SETTING", "on"):
        ...     os.environ["SOME_SETTING"]
        'on'
        >>> "SOME_SETTING" in os.environ
        False
    """
    old = os.environ.get(var_name)
    os.environ[var_name] = value
    try:
        yield
    finally:
        if old is None:
            os.environ.pop(var_name, None)
        else:
            os.environ[var_name] = old


def cleanup_env_var_path(env_var: str, path_prefix: StrPath) -> None:
    """Remove a directory, and all below it, from a search path such as `LD_LIBRARY_PATH`.

    Each removal is noted on stdout. Paths are compared by their names, without following
    links. An unset variable stays unset.

    Raises:
        ValueError: `path_prefix` is empty.

    Examples:
        >>> import os
        >>> with override_env_var("LIBS", os.pathsep.join(["/opt/a/lib", "/opt/ab"])):
        ...     cleanup_env_var_path("LIBS", "/opt/a")
        ...     os.environ["LIBS"]
        Removing /opt/a/lib from LIBS.
        '/opt/ab'
    """
    if not os.fspath(path_prefix):
        raise ValueError(f"expected path_prefix, a directory to remove from {env_var}, found ''")
    if env_var not in os.environ:
        return
    kept = []
    for entry in os.environ[env_var].split(os.pathsep):
        if _as_folder(entry).startswith(_as_folder(path_prefix)):
            print(f"Removing {entry} from {env_var}.")
        else:
            kept.append(entry)
    os.environ[env_var] = os.pathsep.join(kept)


def eval_shell_env(token: str) -> str:
    """Return the value of a token that is `$NAME` or `${NAME}`, and any other token as it is.

    An unset variable gives "". For variables inside a longer text, see `expand_env_vars`.

    Examples:
        >>> with override_env_var("RUN", "r7"):
        ...     eval_shell_env("${RUN}"), eval_shell_env("out-$RUN")
        ('r7', 'out-$RUN')
    """
    name = _variable_in(token)
    return os.environ.get(name, "") if name else token


def eval_shell_str(s: _Words | Callable[[], _Words]) -> list[str]:
    """Split a command line into arguments, and replace those that are variables.

    An argument `$NAME` or `${NAME}` gives way to the arguments that its value has, evaluated in
    turn: none if it is unset. Variables inside an argument stay. No shell is run.

    Args:
        s: A string, which is split as a shell would; a list or tuple of arguments, each a string
            or a function that returns one; or a function that returns either.

    Raises:
        TypeError: `s` or an argument is of another type.
        ValueError: A quote is not closed, or a variable refers to itself.

    Examples:
        >>> with override_env_var("FLAGS", "-O2 -I 'my dir'"):
        ...     eval_shell_str("cc $FLAGS --out=$FLAGS")
        ['cc', '-O2', '-I', 'my dir', '--out=$FLAGS']
    """
    if callable(s):
        s = s()
    if not isinstance(s, str | list | tuple):
        raise TypeError(f"expected a string, a list or a tuple, found {type(s).__name__}")
    return list(_arguments(s, within=()))


def expand_env_vars(s: str) -> str:
    """Replace each `$NAME` and `${NAME}` by its value, and `$$` by `$`.

    Unlike with `os.path.expandvars`, a misspelt name is an error. `TMPDIR`, `TEMP`, `TMP` and
    `USER` always have a value: if unset, that of `get_temp_dir` or `get_login_username`.

    Raises:
        ValueError: A variable is unset, or a `$` starts no name.

    Examples:
        >>> with override_env_var("RUN", "r7"):
        ...     expand_env_vars("${RUN}_out costs 5$$")
        'r7_out costs 5$'
    """
    return _DOLLAR.sub(_value, s)


def _variable_in(token: str) -> str | None:
    """Return the name that a whole token refers to. One such as `my-var` counts if it is set."""
    found = _VARIABLE.fullmatch(token)
    if found:
        return found[1] or found[2]
    if token.startswith("$") and token[1:] in os.environ:
        return token[1:]
    return None


def _arguments(words: _Words, within: tuple[str, ...]) -> Iterator[str]:
    """Yield the expanded arguments. `within` holds the variables that are being expanded."""
    if isinstance(words, str):
        words = _split(words, within)
    for word in words:
        if callable(word):
            word = word()
        if not isinstance(word, str):
            raise TypeError(f"expected each argument to be a string, found {word!r}")
        if not _variable_in(word):
            yield word
        elif word in within:
            raise ValueError(f"a variable refers to itself: {' -> '.join((*within, word))}")
        else:
            yield from _arguments(eval_shell_env(word), (*within, word))


def _split(text: str, within: tuple[str, ...]) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        subject = f"the value of {within[-1]}" if within else repr(hide_secrets(text))
        raise ValueError(f"cannot split {subject}: {error}") from None


def _value(found: re.Match[str]) -> str:
    name = found[1] or found[2]
    if found[0] == "$$":
        return "$"
    if not name:
        raise ValueError(
            f"stray $ at position {found.start()} of {hide_secrets(found.string)!r}: "
            "expected $NAME, ${NAME} or $$"
        )
    if name in os.environ:
        return os.environ[name]
    if name in TEMP_VARIABLES:
        return get_temp_dir(with_username=False)
    if name == "USER":
        return get_login_username()
    text = hide_secrets(found.string)
    raise ValueError(f"the environment variable {name}, used in {text!r}, is not set")


def _as_folder(path: StrPath) -> str:
    return os.path.join(os.path.normpath(path), "")
