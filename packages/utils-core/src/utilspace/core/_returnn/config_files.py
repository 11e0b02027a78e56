"""Running a config file that is written in Python."""

import __future__

import os
from typing import Any

from . import bridge


def custom_exec(
    source: str,
    source_filename: str | os.PathLike[str],
    user_ns: dict[str, Any],
    user_global_ns: dict[str, Any],
) -> None:
    """Run Python source, such as a config file. It can do anything, so it must be trusted.

    When RETURNN loads a config, the code runs as RETURNN's configs expect: annotations are not
    evaluated, and relative imports start at the package `returnn`.

    Args:
        source: The code.
        source_filename: The name that tracebacks show.
        user_ns: The local namespace, which receives what the code defines.
        user_global_ns: The global namespace. For functions to see the code's other names, pass
            the same dict as `user_ns`.

    Examples:
        >>> config = {"batch_size": 32}
        >>> custom_exec("lr = batch_size / 320", "train.config", config, config)
        >>> config["lr"]
        0.1
    """
    flags = 0
    if bridge.is_config_namespace(user_global_ns):
        flags = __future__.annotations.compiler_flag
        user_global_ns["__package__"] = "returnn"
    code = compile(source, os.fspath(source_filename), "exec", flags, dont_inherit=True)
    exec(code, user_global_ns, user_ns)
