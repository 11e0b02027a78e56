"""How many CPUs and how much memory this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from subprocess import SubprocessError
from typing import IO

from . import cgroups
from .environment import count_in_env
from .schedulers import read_sge_num_procs, sge_slots, slurm_cpu_limit, slurm_memory_limit


def cpu_limits() -> dict[str, int]:
    """Return each bound on the number of CPUs, by its source, from the machine inwards."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    # One slot is no limit: a Grid Engine job that asks for CPUs by `num_proc` has one too.
    slots = sge_slots() if sge_slots() > 1 else None
    return _known(
        machine=os.cpu_count(),
        affinity=affinity,
        cgroup=cgroups.cpu_limit(),
        slurm=slurm_cpu_limit(),
        sge=slots,
    )


def memory_limits() -> dict[str, int]:
    """Return each bound on memory in bytes, by its source, from the machine inwards."""
    installed = None
    with suppress(AttributeError, OSError, ValueError):
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return _known(machine=installed, cgroup=cgroups.memory_limit(), slurm=slurm_memory_limit())


def get_number_available_cpus() -> int:
    """Return how many CPUs this process may use, at least 1.

    That is the least of the machine's CPUs, the affinity mask (`taskset`, cpusets), the cgroup
    quota rounded up (`docker --cpus`, Kubernetes), Slurm's `SLURM_CPUS_PER_TASK` and
    `SLURM_CPUS_ON_NODE`, and the `NSLOTS` of a parallel Grid Engine job. `utilspace doctor` shows
    which of them binds.

    Examples:
        >>> with override_env_var("SLURM_CPUS_PER_TASK", "1"):
        ...     get_number_available_cpus()
        1
    """
    return min(cpu_limits().values(), default=1)


def available_physical_memory_in_bytes() -> int:
    """Return the total memory that this process may use, whether or not it is free now.

    That is the least of the machine's memory, the cgroup limit, and what Slurm granted on this
    node through `--mem`, `--mem-per-cpu` or `--mem-per-gpu`. Processes of one job or container
    share it. If none of these is known, as on Windows, the result is 2**40.

    Slurm's figure is that of the job: a step's own `--mem` counts only where a cgroup enforces it.

    Examples:
        >>> with override_env_var("SLURM_MEM_PER_NODE", "64"):
        ...     available_physical_memory_in_bytes() // 2**20
        64
    """
    return min(memory_limits().values(), default=2**40)


def default_cache_size_in_gbytes(factor: float = 0.7) -> int:
    """Return a share of `available_physical_memory_in_bytes`, in whole GiB, rounded down."""
    return int(available_physical_memory_in_bytes() / 2**30 * factor)


def guess_requested_max_num_threads(
    log_file: IO[str] | None = None, fallback_num_cpus: bool = True
) -> int | None:
    """Return the number of threads that the job asked for, raised to at least 2.

    The first positive number counts: Grid Engine's `num_proc`, `OMP_NUM_THREADS` (the first of
    a list), `SLURM_CPUS_PER_TASK`, then Grid Engine's `NSLOTS`. A source that cannot be read is
    skipped.

    Args:
        log_file: Is told where the number came from, and why any source was skipped.
        fallback_num_cpus: Without any request, return `get_number_available_cpus()`, which may
            be 1. If false, return None then.
    """
    for source, answer in _requests():
        if isinstance(answer, str):
            _note(log_file, f"Ignoring {source}: {answer}")
        else:
            _note(log_file, f"Using {max(answer, 2)} threads: {source} asks for {answer}.")
            return max(answer, 2)
    if not fallback_num_cpus:
        return None
    count = get_number_available_cpus()
    _note(log_file, f"Using {count} threads, one for each available CPU.")
    return count


def get_default_thread_count() -> int:
    """Return a size for a pool of I/O threads: the available CPUs plus 4, at most 16.

    `OLMO_NUM_THREADS` overrides it, and is read at each call.

    Raises:
        ValueError: That variable is set to something other than an integer.

    Examples:
        >>> with override_env_var("OLMO_NUM_THREADS", "32"):
        ...     get_default_thread_count()
        32
    """
    text = os.environ.get("OLMO_NUM_THREADS")
    if text is None:
        return min(get_number_available_cpus() + 4, 16)
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"expected an integer in OLMO_NUM_THREADS, found {text!r}") from None


def _requests() -> Iterator[tuple[str, int | str]]:
    """Yield each source that is set, with its number or with what is wrong with it."""
    try:
        slots = read_sge_num_procs()
        if slots:
            yield "SGE", slots
    except (OSError, SubprocessError, ValueError) as error:
        yield "SGE", str(error)
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        count = count_in_env(name)
        if count:
            yield name, count
        elif os.environ.get(name):
            yield name, f"{os.environ[name]!r} is not a positive integer"
    if sge_slots():
        yield "SGE's NSLOTS", sge_slots()


def _note(file: IO[str] | None, line: str) -> None:
    if file is not None:
        print(line, file=file)


def _known(**limits: int | None) -> dict[str, int]:
    return {source: limit for source, limit in limits.items() if limit and limit > 0}
