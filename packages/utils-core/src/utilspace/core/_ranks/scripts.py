"""What a script sets up first: logging, uncaught errors, warnings and environment variables."""

import logging
import os
import sys
import warnings
from types import TracebackType

from .._system.environment import set_env_var
from .logs import LogFilterType, as_filter_type, setup_logging
from .messages import LOG_FILTER_TYPE_ENV_VAR

# The category, then patterns for the start of the message and for the module that warns.
_NOISE = [
    (UserWarning, r"torch\.distributed\..*_base is a private function and will be deprecated", ""),
    (UserWarning, "TypedStorage is deprecated", ""),
    (UserWarning, "Please use DTensor instead", ""),
    (UserWarning, "TORCH_NCCL_AVOID_RECORD_STREAMS=1 has no effect", ""),
    (UserWarning, "Synchronization debug mode is a prototype feature", r"torch\.cuda\Z"),
    (FutureWarning, r"You are using `torch\.load` with `weights_only=False`", ""),
    (FutureWarning, "", r"flash_attn\.ops\.triton\.layer_norm\Z"),
    (Warning, "failed to load", r"torchvision\.io\.image\Z"),
]


def prepare_cli_environment(log_filter_type: LogFilterType | str | None = None) -> None:
    """Set a script up; call it before anything else.

    It runs `setup_logging`, `install_excepthook`, `filter_warnings` and `set_env_variables`.

    Args:
        log_filter_type: Which ranks log at INFO and below. By default the variable
            `LOG_FILTER_TYPE` decides, and without it only rank 0 does.

    Raises:
        ValueError: If the filter type is unknown.
    """
    if log_filter_type is None:
        chosen = os.environ.get(LOG_FILTER_TYPE_ENV_VAR) or LogFilterType.rank0_only
        log_filter_type = as_filter_type(chosen, LOG_FILTER_TYPE_ENV_VAR)
    setup_logging(log_filter_type)
    install_excepthook()
    filter_warnings()
    set_env_variables()


def excepthook(
    exctype: type[BaseException], value: BaseException, traceback: TracebackType | None
) -> None:
    """Log an uncaught exception at CRITICAL, with its traceback.

    Python's own hook gets a `KeyboardInterrupt`, and everything while logging is disabled.
    `install_excepthook` puts this function in place.
    """
    root = logging.getLogger()  # the one logger that `dictConfig` never disables
    if issubclass(exctype, KeyboardInterrupt) or not root.isEnabledFor(logging.CRITICAL):
        sys.__excepthook__(exctype, value, traceback)
    else:
        exc_info = exctype, value, traceback
        root.critical("Uncaught %s: %s", exctype.__name__, value, exc_info=exc_info)


def install_excepthook() -> None:
    """Make `excepthook` the handler of uncaught exceptions."""
    sys.excepthook = excepthook


def filter_warnings() -> None:
    """Ignore a few noisy warnings of torch, torchvision and flash-attn, and no others.

    They concern private `torch.distributed` collectives, `TypedStorage`, `ShardedTensor`,
    `TORCH_NCCL_AVOID_RECORD_STREAMS`, the sync debug mode, the `weights_only` default of
    `torch.load`, flash-attn's layer norm and torchvision's image extension.
    """
    for category, message, module in _NOISE:
        warnings.filterwarnings("ignore", message, category, module)


def set_env_variables() -> None:
    """Default `OMP_NUM_THREADS` to 8 and `TOKENIZERS_PARALLELISM` to "false".

    Existing values stay. OpenMP reads its variable when it is loaded, so libraries that are
    already running keep their thread count; child processes get the new one.
    """
    if os.environ.get("OMP_NUM_THREADS") != "1":  # torchrun's own default is no conflict
        set_env_var("OMP_NUM_THREADS", "8")
    set_env_var("TOKENIZERS_PARALLELISM", "false")
