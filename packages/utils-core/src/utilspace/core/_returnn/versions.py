"""Which versions of which code an experiment runs on."""

import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from subprocess import CalledProcessError
from typing import Self

from .._python.extras import core_version
from .._system.git import git_describe_head_version
from . import bridge


def describe_returnn_version() -> str:
    """Return the version of RETURNN if the program has imported it, else that of utils-core.

    For a RETURNN that is merely installed, use `importlib.metadata.version("returnn")`.
    """
    return bridge.version() or core_version()


def describe_tensorflow_version() -> str:
    """Import TensorFlow and return `<version> (<git version>) (<origin> in <directory>)`.

    The origin is as for `describe_torch_version`. If the import fails, the result is
    "<TensorFlow ImportError>".
    """
    try:
        tensorflow = import_module("tensorflow")
    except Exception:  # a broken installation may raise anything
        return "<TensorFlow ImportError>"
    return _describe(tensorflow, getattr(tensorflow, "__git_version__", None))


def describe_torch_version() -> str:
    """Import PyTorch and return `<version> (<git version>) (<origin> in <directory>)`.

    The origin is `git:` and the state of the checkout, `<site-package>`, or `<not-under-git>`.
    If the import fails, the result is "<PyTorch ImportError: message>".
    """
    try:
        torch = import_module("torch")
    except Exception as error:
        return f"<PyTorch ImportError: {error}>"
    return _describe(torch, getattr(getattr(torch, "version", None), "git_version", None))


def get_tensorflow_version_tuple() -> tuple[int, ...]:
    """Import TensorFlow and return the numbers of its release: (2, 16, 1) for "2.16.1rc0".

    Raises:
        ImportError: TensorFlow is not installed.
        ValueError: Its version does not start with a number.
    """
    version = import_module("tensorflow").__version__
    release = re.match(r"\d+(\.\d+)*", version)
    if not release:
        raise ValueError(f"expected TensorFlow's version to start with a number, found {version!r}")
    return tuple(map(int, release[0].split(".")))


class ReportImportedDevModules:
    """A context manager that prints the git checkouts from which its block imported code.

    It lists the new entries of `sys.path`, and the commit of each new top-level module that lies
    at most two folders deep in a checkout. After an exception it prints nothing. Inside RETURNN the
    report goes to its log: the findings at verbosity 3, the rest at 4.

    Args:
        description: Names the block in the report.

    Examples:
        >>> with ReportImportedDevModules(description="the config"):
        ...     import os
        Imports of the config:
        Nothing changed: no new path entry, and no new module under git.
    """

    __module__ = "utilspace.core"

    def __init__(self, *, description: str) -> None:
        self.description = description

    def __enter__(self) -> Self:
        self._paths = list(sys.path)
        self._modules = set(sys.modules)
        return self

    def __exit__(self, exc_type: type[BaseException] | None, *_: object) -> None:
        if exc_type is not None:
            return
        lines = [f"New sys.path entry: {path}" for path in sys.path if path not in self._paths]
        for name, module in sys.modules.copy().items():
            if name not in self._modules and "." not in name:
                folder = _folder(module)
                if folder and _has_git(folder, levels=3):
                    lines.append(f"New module: {name} ({_git_state(folder)} in {folder})")
        details = bridge.log_stream(4)
        print(f"Imports of {self.description}:", file=details)
        for line in lines:
            print(line, file=bridge.log_stream(3))
        if not lines:
            print("Nothing changed: no new path entry, and no new module under git.", file=details)


def _describe(package: object, git_version: object) -> str:
    folder = _folder(package)
    if folder and _has_git(os.path.dirname(folder), levels=1):
        origin = f"git:{_git_state(folder)}"
    elif folder and "site-packages" in folder.split(os.sep):
        origin = "<site-package>"
    else:
        origin = "<not-under-git>"
    version = getattr(package, "__version__", "<unknown version>")
    return (
        f"{version} ({git_version or '<unknown git version>'}) "
        f"({origin} in {folder or '<unknown directory>'})"
    )


def _folder(module: object) -> str | None:
    # Through __dict__, since a lazy module may answer getattr by importing something.
    attributes = getattr(module, "__dict__", None)
    if not isinstance(attributes, Mapping):  # sys.modules may hold a proxy, or any other object
        return None
    file = attributes.get("__file__")
    if file:
        return os.path.dirname(os.path.abspath(str(file)))
    return next(iter(attributes.get("__path__") or ()), None)  # a namespace package has no file


def _has_git(folder: str, levels: int) -> bool:
    for _ in range(levels):
        if os.path.exists(os.path.join(folder, ".git")):  # a file, in a worktree or submodule
            return True
        folder = os.path.dirname(folder)
    return False


def _git_state(folder: str) -> str:
    try:
        return git_describe_head_version(folder)
    except (CalledProcessError, OSError) as error:
        reason = str(getattr(error, "stderr", None) or error).strip().partition("\n")[0]
        return f"<git error: {reason}>"
