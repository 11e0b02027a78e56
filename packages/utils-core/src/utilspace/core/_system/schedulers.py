"""What Slurm and Grid Engine have granted to the current job."""

import os
import re

from .commands import query, try_query
from .environment import count_in_env
from .host import get_hostname

_TIMEOUT = 30  # seconds; the answer comes from a controller that may be overloaded or down


def is_running_on_cluster() -> bool:
    """Tell whether this is a Slurm job, or runs on a host named `cn-*` or `cluster-cn-*`.

    The host names are those of the cluster on which RETURNN is developed.
    """
    in_job = bool(os.environ.get("SLURM_JOB_ID"))
    return in_job or get_hostname().startswith(("cn-", "cluster-cn-"))


def slurm_time_left_sec() -> int | None:
    """Return the seconds until the current Slurm job reaches its time limit.

    Each call asks the cluster's controller through `squeue`, so call it once an epoch rather
    than once a step.

    Returns:
        None outside a job, for a job without a limit, and if `squeue` is missing, fails or
        takes more than 30 seconds.
    """
    job = os.environ.get("SLURM_JOB_ID")
    if not job:
        return None
    # One task of an array shares its number with the array, for which all tasks are listed.
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    if array == job and task:
        job = f"{array}_{task}"
    output = try_query(["squeue", "-h", "-j", job, "-O", "TimeLeft"], timeout=_TIMEOUT) or ""
    times = re.findall(r"^\s*(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)\s*$", output, re.MULTILINE)
    # A heterogeneous job has a line for each part.
    return min((_in_seconds(*time) for time in times), default=None)


def _in_seconds(days: str, hours: str, minutes: str, seconds: str) -> int:
    return int(days or 0) * 86400 + int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds)


def read_sge_num_procs(job_id: int | str | None = None) -> int | None:
    """Return the `num_proc` that a Grid Engine job asked for, according to `qstat`.

    Args:
        job_id: By default the current job: `SGE_JOB_ID`, else `JOB_ID`, if `SGE_ROOT` is set.

    Returns:
        None if no job is given and there is no current one.

    Raises:
        OSError: `qstat` is missing.
        subprocess.SubprocessError: `qstat` failed, or took more than 30 seconds.
        ValueError: The job's hard resource list has no such number.
    """
    if job_id is None and os.environ.get("SGE_ROOT"):
        job_id = os.environ.get("SGE_JOB_ID") or os.environ.get("JOB_ID") or None
    if job_id is None:
        return None
    output = query(["qstat", "-j", str(job_id)], timeout=_TIMEOUT)
    line = re.search(r"^[ \t]*hard resource_list:(.*)", output, re.MULTILINE)
    expected = f"qstat -j {job_id}: expected num_proc=<number>"
    if not line:
        raise ValueError(f"{expected}, found no 'hard resource_list:' line")
    number = re.search(r"(?:^|,)\s*num_proc=(\d+)\s*(?:,|$)", line[1])
    if not number:
        raise ValueError(f"{expected}, found {line[0]!r}")
    return int(number[1])


def slurm_cpu_limit() -> int | None:
    """Return the CPUs of this task; if the job does not say, those it has on this node."""
    counts = [count_in_env("SLURM_CPUS_PER_TASK"), count_in_env("SLURM_CPUS_ON_NODE")]
    return min((count for count in counts if count > 0), default=None)


def slurm_memory_limit() -> int | None:
    """Return the bytes that the job has on this node. Slurm's 0 stands for all of them."""
    cpus = count_in_env("SLURM_CPUS_ON_NODE") or count_in_env("SLURM_CPUS_PER_TASK")
    mebibytes = (
        count_in_env("SLURM_MEM_PER_NODE")
        or count_in_env("SLURM_MEM_PER_CPU") * cpus
        or count_in_env("SLURM_MEM_PER_GPU") * count_in_env("SLURM_GPUS_ON_NODE")
    )
    return mebibytes * 2**20 or None
