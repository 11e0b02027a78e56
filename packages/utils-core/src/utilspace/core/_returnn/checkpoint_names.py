"""The file names of RETURNN's checkpoints."""

import os
import re

from .._files.paths import StrPath
from .engine import BackendEngine

_POSTFIXES = {
    BackendEngine.TensorFlowNetDict: ".meta",
    BackendEngine.TensorFlow: ".meta",
    BackendEngine.Torch: ".pt",
    BackendEngine.Jax: ".orbax",
}


def get_model_filename_postfix() -> str:
    """Return the ending of a file that each checkpoint of the selected `BackendEngine` has.

    It is ".meta" for TensorFlow, ".pt" for Torch and ".orbax" for Jax.

    Raises:
        RuntimeError: No engine is selected.
    """
    engine = BackendEngine.selected_engine
    if engine is None or engine not in _POSTFIXES:
        raise RuntimeError(f"the selected engine is {engine}: call BackendEngine.select_engine()")
    return _POSTFIXES[engine]


def get_checkpoint_filepattern(filepath: StrPath) -> str:
    """Return a checkpoint's path without one final ".meta", ".index" or ".pt".

    Examples:
        >>> get_checkpoint_filepattern("models/net.040.index")
        'models/net.040'
    """
    return re.sub(r"\.(meta|index|pt)\Z", "", os.fspath(filepath))


def model_epoch_from_filename(filename: StrPath) -> int | None:
    """Return the epoch in a checkpoint's name: the last number after a dot, or None.

    The file need not exist. If the name plus ".meta" or ".pt" is a symbolic link, such as
    `best.pt`, the name of the file that it leads to counts instead.

    Raises:
        ValueError: The number is 0; epochs count from 1.

    Examples:
        >>> model_epoch_from_filename("run.2/net.040.opt.pt")
        40
        >>> model_epoch_from_filename("run.2/net") is None
        True
    """
    path = os.fspath(filename)
    for stored in (path + ".meta", path + ".pt"):
        if os.path.exists(stored):
            if os.path.islink(stored):
                path = os.path.realpath(stored)
            break
    numbers = re.findall(r"\.([0-9]+)", os.path.basename(path))
    if not numbers:
        return None
    epoch = int(numbers[-1])
    if epoch == 0:
        raise ValueError(f"{path!r} names epoch 0, but epochs count from 1")
    return epoch
