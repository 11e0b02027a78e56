"""Which process of a distributed job this is. Nothing here imports a framework."""

import sys
from collections import namedtuple

from .launchers import guess_rank, launcher_local_rank, launcher_rank, launcher_world_size

_Group = namedtuple("_Group", "rank size")


def get_rank() -> int:
    """Return this process's index among all processes of the job, counting from 0.

    The answer is looked up on each call. It is the rank in an initialised `torch.distributed`
    or `jax.distributed` group. Without one it comes from the variables of the launcher: torchrun,
    Lightning, Horovod, Open MPI, MPICH or `srun`. Without those it is 0.

    Raises:
        ValueError: If `RANK` is not an integer, or the variables do not settle the rank.

    Examples:
        >>> 0 <= get_rank() < get_world_size()
        True
    """
    group = _group()
    if group is not None:
        return int(group.rank)
    return launcher_rank()


def get_world_size() -> int:
    """Return the number of processes in the job, from the source that `get_rank` uses.

    A Slurm batch script or interactive shell is one process, however many tasks it has reserved.
    So `data[get_rank()::get_world_size()]` is this process's share both before and after the
    group is set up.

    Raises:
        ValueError: If the environment gives a rank, but no size that is greater.

    Examples:
        >>> get_world_size() >= 1
        True
    """
    group = _group()
    if group is not None:
        return int(group.size)
    return launcher_world_size()


def get_local_rank() -> int:
    """Return this process's index on its node, which is how a rank picks its GPU.

    It comes from the variables of the launchers that `get_rank` knows, and is 0 without them.

    Raises:
        ValueError: If `LOCAL_RANK` is not an integer.

    Examples:
        >>> with override_env_var("LOCAL_RANK", "3"):
        ...     get_local_rank()
        3
    """
    return launcher_local_rank()


def peek_rank() -> int:
    """Return the rank for a log record: the lowest possible one, where it is not yet settled.

    It never raises, and never calls into JAX, which logs while it holds its own locks.
    """
    group = _group()
    if group is not None:
        return int(group.rank)
    return guess_rank()


def group_size() -> int:
    """Return the size of the initialised group, or 1 if there is none."""
    group = _group()
    if group is None:
        return 1
    return int(group.size)


def _group() -> _Group | None:
    return _torch_group() or _jax_group()


def _torch_group() -> _Group | None:
    dist = sys.modules.get("torch.distributed")
    # A log record may ask while torch is half imported.
    if dist is None or not hasattr(dist, "is_initialized") or not dist.is_initialized():
        return None
    return _Group(dist.get_rank(), dist.get_world_size())


def _jax_group() -> _Group | None:
    """Read JAX's private state, since the public `jax.process_index` starts a backend."""
    try:
        state = sys.modules["jax._src.distributed"].global_state
        if state.client is None:
            return None
        return _Group(state.process_id, state.num_processes)
    except (AttributeError, KeyError):  # JAX is not imported, is half imported, or has changed
        return None
