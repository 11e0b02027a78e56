"""Which process of a distributed job this is. Nothing here imports or starts a framework."""

import os
import sys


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
    return (_group() or _launcher())[0]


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
    if group := _group():
        return group[1]
    rank, source = _launcher()
    if source == "RANK":
        variable = "WORLD_SIZE"
    elif source == "SLURM_PROCID":
        # A batch script has rank 0 and SLURM_NTASKS too, but only `srun` makes a step.
        maybe_batch = rank == 0 or "SLURM_STEP_NUM_TASKS" in os.environ
        variable = "SLURM_STEP_NUM_TASKS" if maybe_batch else "SLURM_NTASKS"
    else:
        return 1
    size = _number(variable) or 1
    if rank >= size:
        raise ValueError(
            f"{source} is {rank}, so {variable} must be greater than that, "
            f"but it is {os.environ.get(variable) or 'not set'}"
        )
    return size


def get_local_rank() -> int:
    """Return this process's index on its node: `LOCAL_RANK`, or 0."""
    return _number("LOCAL_RANK") or 0


def _group() -> tuple[int, int] | None:
    """Return the rank and size of an initialised group."""
    # A log record may ask while a framework is half imported, hence each `getattr`.
    dist = sys.modules.get("torch.distributed")
    if dist and getattr(dist, "is_initialized", bool)():
        return dist.get_rank(), dist.get_world_size()
    # The public `jax.process_index` would start a backend, and rule out a later `initialize`.
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state and state.client is not None:
        return state.process_id, state.num_processes
    return None


def _launcher() -> tuple[int, str | None]:
    """Return the rank that the environment gives, and the variable that gives it."""
    for variable in ("RANK", "SLURM_PROCID"):
        if (rank := _number(variable)) is not None:
            return rank, variable
    return 0, None


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    try:
        number = int(text or -1)  # some launchers write -1 for "not distributed"
    except ValueError:
        raise ValueError(f"{variable} must be an integer, but it is {text!r}") from None
    return number if number >= 0 else None
