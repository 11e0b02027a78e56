"""The ranks that launchers write into the environment.

Launchers nest, and the outer one's variables stay set: `mpirun` in a batch script leaves
`SLURM_PROCID=0` in every process. So they are tried from the innermost outwards.

The `launcher_` functions raise for a malformed value in the variables that people set by hand,
such as `RANK`. In any other variable, a value that is no number counts as unset.
"""

import os
from collections import namedtuple

_Launcher = namedtuple("_Launcher", "rank size local_rank")

_TORCHRUN = _Launcher("RANK", "WORLD_SIZE", "LOCAL_RANK")
_HOROVOD = _Launcher("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK")
_OPEN_MPI = _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")
_MPICH = _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID")
_SLURM = _Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
_LAUNCHERS = (_TORCHRUN, _HOROVOD, _OPEN_MPI, _MPICH, _SLURM)

_MOST_RANKS_PER_NODE = 1024


def launcher_rank() -> int:
    """Return the rank."""
    launcher = _checked_launcher()
    ranks = _possible_ranks(launcher)
    if len(ranks) != 1:
        raise ValueError(
            f"cannot tell the rank from NODE_RANK={_number('NODE_RANK') or 0}, "
            f"LOCAL_RANK={_number('LOCAL_RANK')} and WORLD_SIZE={_number('WORLD_SIZE')}; "
            "set LOCAL_WORLD_SIZE, or initialise the process group first"
        )
    return ranks[0]


def launcher_world_size() -> int:
    """Return the number of processes."""
    launcher = _checked_launcher()
    if _is_lightning(launcher):
        return _number("WORLD_SIZE") or 1
    if launcher is None:
        return 1
    variable = _size_variable(launcher)
    _check_integer(variable)
    rank, size = _number(launcher.rank) or 0, _size(launcher)
    if rank >= size:
        raise ValueError(
            f"expected {variable} to be greater than {launcher.rank}={rank}, "
            f"found {os.environ.get(variable) or 'it unset'}"
        )
    return size


def launcher_local_rank() -> int:
    """Return the rank on this node."""
    _check_integer("LOCAL_RANK")
    return guess_local_rank()


def guess_rank() -> int:
    """Return the lowest rank that the variables allow. It never raises."""
    return min(_possible_ranks(_innermost_launcher()), default=1)  # none fits: so not node 0


def guess_local_rank() -> int:
    """Return the first local rank that is set: wrappers often set `RANK` but not `LOCAL_RANK`."""
    for launcher in _LAUNCHERS:
        local_rank = _number(launcher.local_rank)
        if local_rank is not None:
            return local_rank
    return 0


def _checked_launcher() -> _Launcher | None:
    _check_integer("RANK")
    launcher = _innermost_launcher()
    if launcher is None:
        _check_integer("SLURM_PROCID")
    return launcher


def _innermost_launcher() -> _Launcher | None:
    for launcher in _LAUNCHERS:
        if launcher is _MPICH and _is_slurms_pmi():
            continue
        if _number(launcher.rank) is not None:
            return launcher
    return None


def _possible_ranks(launcher: _Launcher | None) -> list[int]:
    if _is_lightning(launcher):
        return _lightning_ranks(_size(launcher))
    return [0] if launcher is None else [_number(launcher.rank) or 0]


def _size(launcher: _Launcher | None) -> int:
    if launcher is None:
        return 1
    if launcher is _SLURM and _number(_SLURM.rank) == 0 and _is_in_slurm_shell():
        return 1
    return _number(_size_variable(launcher)) or 1


def _size_variable(launcher: _Launcher) -> str:
    # A batch script has rank 0 and SLURM_NTASKS too, but only `srun` makes a step.
    if launcher is _SLURM and _number(_SLURM.rank) != 0 and _SLURM.size not in os.environ:
        return "SLURM_NTASKS"
    return str(launcher.size)


def _is_slurms_pmi() -> bool:
    """Tell whether `PMI_RANK` was set by `srun --mpi=pmi2` rather than by `mpirun`."""
    same_rank = os.environ.get("PMI_RANK") == os.environ.get("SLURM_PROCID")
    return same_rank and "MPI_LOCALRANKID" not in os.environ and _SLURM.size in os.environ


def _is_in_slurm_shell() -> bool:
    """Tell whether this was started from `srun --pty bash`, whose other tasks exited at once.

    `SLURM_PTY_PORT` is also inherited by the tasks of an `srun` that is typed into that shell,
    and set by `srun --pty python train.py`. Only the task's process tells these apart.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        task = f"/proc/{os.environ['SLURM_TASK_PID']}"
        with open(f"{task}/stat", "rb") as file:
            _state, _parent, group, _session, terminal, *_ = file.read().rpartition(b")")[2].split()
        with open(f"{task}/cmdline", "rb") as file:
            _program, *arguments = file.read().rstrip(b"\0").split(b"\0")
    except (KeyError, OSError, ValueError):
        return True
    if int(terminal) == 0:
        return False
    runs_no_script = all(argument.startswith(b"-") for argument in arguments)
    has_job_control = int(group) != os.getpgrp()
    return runs_no_script or has_job_control


def _is_lightning(launcher: _Launcher | None) -> bool:
    """Tell whether Lightning's launcher, which sets no `RANK`, runs inside this launcher."""
    if launcher is _TORCHRUN:
        return False
    world_size = _number("WORLD_SIZE")
    local_rank = _number("LOCAL_RANK")
    if world_size is None or local_rank is None or local_rank >= world_size:
        return False
    if (_number("NODE_RANK") or 0) >= world_size:
        return False
    if launcher is None:
        return True
    # Scripts also export these two under `srun` or `mpirun`, to please other libraries.
    return "NODE_RANK" in os.environ and _size(launcher) < world_size


def _lightning_ranks(outer_size: int) -> list[int]:
    """Return the ranks that fit. Lightning does not say how many processes each node has."""
    node = _number("NODE_RANK") or 0
    local_rank = _number("LOCAL_RANK") or 0
    size = _number("WORLD_SIZE") or 1
    per_node = _number("LOCAL_WORLD_SIZE")
    if not per_node and outer_size > 1:
        per_node = size // outer_size
    if per_node:
        return [node * per_node + local_rank]
    if node == 0:
        return [local_rank]
    largest = min(size // (node + 1), _MOST_RANKS_PER_NODE)
    node_sizes = [n for n in range(local_rank + 1, largest + 1) if size % n == 0]
    return [node * n + local_rank for n in node_sizes]


def _number(variable: str) -> int | None:
    try:
        number = int(os.environ[variable])
    except (KeyError, ValueError):
        return None
    return None if number < 0 else number  # some launchers write -1 for "not distributed"


def _check_integer(variable: str) -> None:
    text = os.environ.get(variable, "").strip()
    try:
        int(text or 0)
    except ValueError:
        raise ValueError(f"expected an integer in {variable}, found {text!r}") from None
