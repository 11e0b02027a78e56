"""Messages from library code, which cannot know whether logging has been set up."""

import functools
import logging
import warnings
from typing import Any

from .logs import logging_configured

LOG_FILTER_TYPE_ENV_VAR = "LOG_FILTER_TYPE"
"""The variable from which `prepare_cli_environment` takes its `LogFilterType`."""


def log_or_print(logger: logging.Logger, msg: str, level: int = logging.INFO) -> None:
    """Log a message if `logging_configured()`; otherwise print it, on every rank."""
    if logging_configured():
        logger.log(level, msg, stacklevel=2)
    else:
        print(msg)


def warn_once(msg: str, *args: Any, **kwargs: Any) -> None:
    """Call `warnings.warn`, unless this function has already done so with the same arguments.

    `stacklevel` is 2 by default, which names the caller's line. The 10,000 most recently seen
    warnings are remembered.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     for step in range(3):
        ...         warn_once("cannot count the FLOPs", RuntimeWarning)
        >>> len(caught)
        1
    """
    _warn(msg, *args, **kwargs)


@functools.lru_cache(maxsize=10_000)
def _warn(
    msg: str, category: type[Warning] | None = None, stacklevel: int = 2, source: object = None
) -> None:
    warnings.warn(msg, category, stacklevel + 1, source)
