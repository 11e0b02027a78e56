"""The GPUs that a run may use, given the `device` of the global config."""

from .._system.gpus import installed_gpus, visible_names
from .._system.resources import get_number_available_cpus
from .config import get_global_config, read_config


def get_gpu_names() -> list[str]:
    """Return the names of the NVIDIA GPUs that this process may use.

    `nvidia-smi` lists them, once per process; if it is missing, fails or hangs, there are none.
    `CUDA_VISIBLE_DEVICES` selects and orders them, by `nvidia-smi`'s numbers or by UUID. A MIG
    slice counts only where that variable names it, under the name of its card.

    As in torch, that variable is read up to the first item that names no device or is of another
    kind than the first, so `0,9,1` without a GPU 9 gives GPU 0. A device that is named twice hides
    them all. A unique prefix of a UUID will do.

    If the global config has a `device` that asks for no GPU, there are none either.

    Examples:
        >>> with override_env_var("CUDA_VISIBLE_DEVICES", ""):
        ...     get_gpu_names()
        []
    """
    devices = [str(device) for device in read_config(get_global_config(), "list", "device", [])]
    if devices and not any(d == "all" or d.startswith(("gpu", "cuda")) for d in devices):
        return []
    return visible_names(installed_gpus())


def get_num_gpu_devices() -> tuple[int, int]:
    """Return `get_number_available_cpus()` and the length of `get_gpu_names()`."""
    return get_number_available_cpus(), len(get_gpu_names())


def have_gpu() -> bool:
    """Tell whether `get_gpu_names` finds any GPU."""
    return bool(get_gpu_names())
