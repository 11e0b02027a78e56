"""Installing packages into the running Python."""

import importlib
import os
import re
import shlex
import site
import sys

from .._files.paths import StrPath
from .._python.extras import installed_version
from .._text.secrets import hide_in_arguments, hide_secrets
from .commands import run_hiding_secrets, which


def which_pip() -> str | None:
    """Return the `pip` beside the running interpreter, else the first on `PATH`, else None.

    One from `PATH` may belong to another Python; `[sys.executable, "-m", "pip"]` never does.
    """
    folder, name = os.path.split(sys.executable or "")
    beside = os.path.join(folder, "pip" + name.removeprefix("python"))
    return beside if name.startswith("python") and os.path.isfile(beside) else which("pip")


def pip_install(*pkg_names: StrPath) -> None:
    """Install packages with the running interpreter's pip, after noting the command on stdout.

    They go into the virtual environment (a `venv` or `virtualenv`) or, outside one, into the
    user's site directory, and can be imported at once. Declaring dependencies beforehand is
    better wherever it can be done. The user and query of a URL are shown as `****`: in the note,
    in an error, and in pip's own output, all of which then goes to stdout.

    Args:
        *pkg_names: Arguments of `pip install`. It runs in the root directory, where no local
            folder can be taken for a package, so files need absolute paths.

    Raises:
        subprocess.CalledProcessError: pip failed or is not installed.
    """
    for_user = sys.prefix == sys.base_prefix
    argv = [sys.executable, "-m", "pip", "install"]
    if for_user:
        argv.append("--user")
    argv += [os.fspath(name) for name in pkg_names]
    print("$", shlex.join(hide_in_arguments(argv)), flush=True)
    run_hiding_secrets(argv, cwd=os.path.abspath(os.sep))
    if for_user and site.ENABLE_USER_SITE and site.getusersitepackages() not in sys.path:
        site.addsitedir(site.getusersitepackages())  # it did not exist when Python started
    importlib.invalidate_caches()


def pip_check_is_installed(pkg_name: str) -> bool:
    """Tell whether a distribution is installed, without running pip.

    Args:
        pkg_name: `name`, or `name==version` for exactly that version. Case does not matter in
            the name, nor the choice between `-`, `_` and `.`.

    Raises:
        ValueError: `pkg_name` has another form, such as a range of versions.

    Examples:
        >>> pip_check_is_installed("NumPy"), pip_check_is_installed("numpy==0.1")
        (True, False)
    """
    wanted = re.fullmatch(r"([\w.-]+)(?:\s*==\s*([\w.+!-]+))?", pkg_name.strip())
    if not wanted:
        raise ValueError(f"expected 'name' or 'name==version', found {hide_secrets(pkg_name)!r}")
    importlib.invalidate_caches()
    version = installed_version(wanted[1])
    return version is not None and wanted[2] in (None, version)
