"""Logging that knows which rank it runs on."""

import enum
import functools
import itertools
import logging
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .launchers import guess_local_rank
from .lookup import peek_rank

_LINE = (
    "%(asctime)s.%(msecs)03d\t%(hostname)s:%(local_rank)s\t"
    "%(name)s:%(lineno)d\t%(levelname)s\t%(message)s"
)

_extra_fields: dict[str, object] = {}
_is_set_up = False


class LogFilterType(enum.StrEnum):
    """Which ranks log at INFO and below. Every rank logs what is above INFO.

    The members are strings, and a plain string is accepted wherever a member is.

    Attributes:
        rank0_only: The first process of the job.
        local_rank0_only: The first process of each node.
        all_ranks: Every process.

    Examples:
        >>> LogFilterType.all_ranks
        'all_ranks'
    """

    __module__ = "utilspace.core"
    __repr__ = str.__repr__  # so that a printed config reads the same with members and strings

    rank0_only = "rank0_only"
    local_rank0_only = "local_rank0_only"
    all_ranks = "all_ranks"


def setup_logging(
    log_filter_type: LogFilterType | str = LogFilterType.rank0_only, force: bool = False
) -> None:
    """Send log records and warnings to standard output, keeping most ranks quiet.

    One handler on the current `sys.stdout` replaces those of the root logger, whose level
    becomes INFO. Its lines have five fields between tabs: the time, `hostname:local_rank`,
    `logger:line`, the level and the message. The loggers `urllib3` and `google` are limited
    to ERROR and WARNING.

    Each later record has the attributes `hostname`, `local_rank` and `global_rank`. Ranks are
    looked up for each record, so this may be called before or after a process group is set up.
    A rank variable that is not an integer counts as unset.

    Args:
        log_filter_type: Which ranks log at INFO and below.
        force: Set up again. Without it, only the first call has an effect.

    Raises:
        ValueError: If the filter type is unknown.
    """
    global _is_set_up
    filter_type = as_filter_type(log_filter_type, "log_filter_type")
    if _is_set_up and not force:
        return
    for name in _process_fields():
        _extra_fields.pop(name, None)
    factory = logging.getLogRecordFactory()
    if not isinstance(factory, _RecordFactory):
        logging.setLogRecordFactory(_RecordFactory(factory))

    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(_LINE, "%Y-%m-%d %H:%M:%S"))
    handler.addFilter(functools.partial(_is_shown, filter_type))
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.captureWarnings(True)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    logging.getLogger("google").setLevel(logging.WARNING)
    _is_set_up = True


def logging_configured() -> bool:
    """Return whether logging is set up, by `setup_logging` or by anyone's root handler."""
    return _is_set_up or bool(logging.getLogger().handlers)


def log_extra_field(field_name: str, field_value: object) -> None:
    """Give each new log record an attribute, once `setup_logging` has run.

    The field shows only where a formatter asks for it, as in `%(run_id)s`. Setting `hostname`,
    `local_rank` or `global_rank` after `setup_logging` overrides it, for the rank filter too.

    Args:
        field_name: The attribute's name.
        field_value: Its value. None takes the field, or the override, away.

    Raises:
        ValueError: For `msg`, `args`, `exc_info` and `levelno`, which would spoil every record.
    """
    if field_value is None:
        _extra_fields.pop(field_name, None)
    elif field_name in ("msg", "args", "exc_info", "levelno"):
        raise ValueError(f"log records have their own attribute {field_name!r}; use another name")
    else:
        _extra_fields[field_name] = field_value


def log_once(
    logger: logging.Logger | logging.LoggerAdapter[Any],
    msg: str,
    *args: object,
    level: int = logging.INFO,
    **kwargs: Any,
) -> None:
    """Log a message, unless this function has already done so.

    A repeat has the same logger, level and `msg`, and `args` with the same `repr`. A call whose
    level is switched off does not count. The 10,000 most recently seen messages are remembered.

    Args:
        logger: Where to log.
        msg: The message, with `%` placeholders for `args`.
        *args: The values for the placeholders.
        level: The level to log at.
        **kwargs: Passed to `logger.log`, such as `exc_info` and `extra`.

    Examples:
        >>> import logging, sys
        >>> logger = logging.Logger("data")
        >>> logger.addHandler(logging.StreamHandler(sys.stdout))
        >>> for shard in [3, 3, 4]:
        ...     log_once(logger, "shard %d is empty", shard)
        shard 3 is empty
        shard 4 is empty
    """
    if not logger.isEnabledFor(level):
        return
    earlier_calls = next(_call_counter(logger, level, str(msg), repr(args)))
    if earlier_calls == 0:
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1  # name the caller's line
        logger.log(level, msg, *args, **kwargs)


def as_filter_type(value: str, source: str) -> LogFilterType:
    """Return the member for `value`, or say what `source` may be."""
    try:
        return LogFilterType(value)
    except ValueError:
        choices = ", ".join(LogFilterType)
        raise ValueError(f"expected {source} to be one of {choices}, found {value!r}") from None


@functools.lru_cache(maxsize=10_000)
def _call_counter(*message: object) -> Iterator[int]:
    """Return the counter of this message. Its `next` is atomic, so threads need no lock."""
    return itertools.count()


class _RecordFactory:
    """Adds our fields to the records of the factory that was there before."""

    def __init__(self, inner: Callable[..., logging.LogRecord]) -> None:
        self._inner = inner

    def __call__(self, *args: object, **kwargs: object) -> logging.LogRecord:
        record = self._inner(*args, **kwargs)
        vars(record).update(_process_fields() | _extra_fields)
        return record


def _process_fields() -> dict[str, object]:
    return {
        "hostname": socket.gethostname(),
        "local_rank": guess_local_rank(),
        "global_rank": peek_rank(),
    }


def _is_shown(filter_type: LogFilterType, record: logging.LogRecord) -> bool:
    fields = vars(record)
    if not fields.keys() >= {"hostname", "local_rank", "global_rank"}:
        fields.update(_process_fields() | _extra_fields | fields)  # our factory was bypassed
    if record.levelno > logging.INFO or filter_type is LogFilterType.all_ranks:
        return True
    rank = fields["global_rank" if filter_type is LogFilterType.rank0_only else "local_rank"]
    return rank in (0, "0")  # an override may come straight from the environment
