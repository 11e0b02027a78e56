"""The user's scratch directories, and making files and folders exist."""

import os

from .._files.paths import StrPath

TEMP_VARIABLES = ("TMPDIR", "TEMP", "TMP")


def get_login_username() -> str:
    """Return the name of the user who runs this process, by the password database.

    `$USER` is not trusted, and no terminal is needed, as it is for `os.getlogin`. A user without
    an entry, which is usual in containers, gets the uid as a name.
    """
    try:
        import pwd
    except ImportError:  # Windows
        import getpass

        return getpass.getuser()
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def get_temp_dir(*, with_username: bool = True) -> str:
    """Return a directory for temporary files, without creating it.

    It is the first of `TMPDIR`, `TEMP` and `TMP` that is not empty, else /var/tmp, else /tmp.
    /var/tmp comes first because /tmp is often small and held in memory.

    Args:
        with_username: Return the subdirectory named by `get_login_username`.

    Examples:
        >>> with override_env_var("TMPDIR", "/scratch"):
        ...     get_temp_dir(with_username=False)
        '/scratch'
    """
    shared = _shared_temp_dir()
    return os.path.join(shared, get_login_username()) if with_username else shared


def _shared_temp_dir() -> str:
    for variable in TEMP_VARIABLES:
        if os.environ.get(variable):
            return os.environ[variable]
    return "/var/tmp" if os.path.exists("/var/tmp") else "/tmp"


def get_cache_dir() -> str:
    """Return `RETURNN_CACHE_DIR`, or `get_temp_dir()` if it is unset or empty; create nothing."""
    return os.environ.get("RETURNN_CACHE_DIR") or get_temp_dir()


def maybe_make_dirs(dirname: StrPath) -> None:
    """Create a directory and its parents, unless it exists or another process creates it first.

    This is `os.makedirs(dirname, exist_ok=True)`.

    Raises:
        OSError: It cannot be created, or the name belongs to a file.
    """
    os.makedirs(dirname, exist_ok=True)


def touch_file(filename: StrPath, *, mode: int = 0o666) -> None:
    """Set the times of a file or directory to now, or create an empty file.

    Args:
        filename: What exists keeps its content and permissions.
        mode: The permissions of a new file, before the umask is applied.

    Raises:
        FileNotFoundError: The parent directory does not exist.
    """
    try:
        os.utime(filename)
    except FileNotFoundError:
        os.close(os.open(filename, os.O_WRONLY | os.O_CREAT, mode))
