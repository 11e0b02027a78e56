"""What hand-written CUDA code asks for: side streams, and the generation of the GPU."""

import torch

_streams: dict[str, torch.cuda.Stream] = {}


def get_or_init_stream(id: str, priority: int = 0) -> torch.cuda.Stream:
    """Return the process's CUDA stream of this name, creating it on the current device if new.

    Args:
        id: The name.
        priority: As for `torch.cuda.Stream`: lower is more urgent. Only the first call's counts.

    Raises:
        RuntimeError: If there is no CUDA device.
    """
    if id not in _streams:
        # With `setdefault`, two threads that get here together end up with the same stream.
        _streams.setdefault(id, torch.cuda.Stream(priority=priority))  # type: ignore[no-untyped-call]
    return _streams[id]


def has_compute_capability(major: int, minor: int) -> bool:
    """Tell whether there is a current CUDA device of at least this compute capability.

    Examples:
        >>> has_compute_capability(99, 0)
        False
    """
    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= (major, minor)
