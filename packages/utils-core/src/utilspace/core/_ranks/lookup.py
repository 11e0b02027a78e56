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

    On a TPU pod it is `jax.process_index()`, so after `jax.distributed.initialize` it starts JAX's
    backend. Nowhere else does it start one.

    On Lightning's second and later nodes, the variables may not tell how many processes a node has.
    To ask there before the group exists, set `LOCAL_WORLD_SIZE`.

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

    `torch.multiprocessing.spawn` sets no variables, so there it is 0 unless you set `LOCAL_RANK`.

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

    It never raises, and takes none of JAX's locks, which JAX holds while it logs.
    """
    group = _group(may_start_backend=False)
    if group is not None:
        return int(group.rank)
    return guess_rank()


def group_size() -> int:
    """Return the size of the initialised group, or 1 if there is none."""
    group = _group()
    if group is None:
        return 1
    return int(group.size)


def _group(*, may_start_backend: bool = True) -> _Group | None:
    return _torch_group() or _jax_group(may_start_backend)


def _torch_group() -> _Group | None:
    dist = sys.modules.get("torch.distributed")
    # A log record may ask while torch is half imported.
    if dist is None or not hasattr(dist, "is_initialized") or not dist.is_initialized():
        return None
    return _Group(dist.get_rank(), dist.get_world_size())


def _jax_group(may_start_backend: bool) -> _Group | None:
    """Ask JAX's backend if it runs, and otherwise its coordinator.

    Both are found in JAX's private state, since the public `jax.process_index()` starts a backend
    and takes a lock. A TPU pod numbers its processes itself, whatever the coordinator was told,
    so there only the backend knows the rank.
    """
    module = sys.modules.get  # each may be missing, half imported, or changed
    state = getattr(module("jax._src.distributed"), "global_state", None)
    backend = getattr(module("jax._src.xla_bridge"), "_default_backend", None)
    is_tpu = getattr(module("jax._src.cloud_tpu_init"), "running_in_cloud_tpu_vm", False)
    group = None
    if state is not None and getattr(state, "client", None) is not None:
        group = _Group(state.process_id, state.num_processes)
    if backend is not None or (group and is_tpu and may_start_backend):
        jax = sys.modules["jax"]
        if group or jax.process_count(backend) > 1:  # a pod needs no coordinator
            group = _Group(jax.process_index(backend), jax.process_count(backend))
    return group
