"""Which process of a distributed job this is. Nothing here imports a framework."""

import os
import sys


class _Group:
    """This process's place in a group. Importing `NamedTuple` would slow down `get_rank`."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size


def get_rank() -> int:
    """Return this process's index among all processes of the job, counting from 0.

    The answer is looked up on each call. It is the rank in an initialised `torch.distributed`
    or `jax.distributed` group; without one `RANK`, else `SLURM_PROCID`, else 0. An empty or
    negative variable counts as unset.

    Raises:
        ValueError: If the variable is not an integer.

    Examples:
        >>> 0 <= get_rank() < get_world_size()
        True
    """
    group = _group() or _jax_backend_group()
    if group is not None:
        return group.rank
    return _launcher()[0]


def peek_rank() -> int:
    """Return the rank without ever calling into JAX, which logs while it holds its own locks."""
    group = _group()
    if group is not None:
        return group.rank
    return _launcher()[0]


def get_world_size() -> int:
    """Return the number of processes in the job, from the source that `get_rank` uses.

    That is the size of the initialised group; without one `WORLD_SIZE` beside `RANK`, or the
    number of tasks that `srun` started; else 1. A Slurm batch script is one process, however
    many tasks it has reserved. So `data[get_rank()::get_world_size()]` is this process's
    share both before and after the group is set up.

    Raises:
        ValueError: If the environment gives a rank, but no size that is greater.

    Examples:
        >>> get_world_size() >= 1
        True
    """
    group = _group() or _jax_backend_group()
    if group is not None:
        return group.size
    rank, source = _launcher()
    if source == "RANK":
        variable = "WORLD_SIZE"
    elif source == "SLURM_PROCID":
        # A batch script has rank 0 and SLURM_NTASKS too, but only `srun` makes a step.
        if rank == 0 or "SLURM_STEP_NUM_TASKS" in os.environ:
            variable = "SLURM_STEP_NUM_TASKS"
        else:
            variable = "SLURM_NTASKS"
    else:
        return 1
    size = _number(variable) or 1
    if rank >= size:
        raise ValueError(
            f"expected {variable} to be greater than {source}={rank}, "
            f"found {os.environ.get(variable) or 'it unset'}"
        )
    return size


def get_local_rank() -> int:
    """Return this process's index on its node: `LOCAL_RANK`, or 0."""
    return _number("LOCAL_RANK") or 0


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


def _jax_backend_group() -> _Group | None:
    """Ask JAX's public API, for a release in which `_jax_group` no longer finds the state."""
    distributed = sys.modules.get("jax.distributed")
    if distributed is None or not hasattr(distributed, "is_initialized"):
        return None
    if not distributed.is_initialized():
        return None
    jax = sys.modules["jax"]
    return _Group(jax.process_index(), jax.process_count())


def _launcher() -> tuple[int, str | None]:
    """Return the rank that the environment gives, and the variable that gives it."""
    for variable in ("RANK", "SLURM_PROCID"):
        rank = _number(variable)
        if rank is not None:
            return rank, variable
    return 0, None


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    try:
        number = int(text)
    except ValueError:
        raise ValueError(f"expected an integer in {variable}, found {text!r}") from None
    if number < 0:  # some launchers write -1 for "not distributed"
        return None
    return number
