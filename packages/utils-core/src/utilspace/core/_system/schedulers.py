"""What Slurm and Grid Engine have granted to the current job."""

import math
import os
import re
import time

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
    than once a step, or give `Preemption` a `margin`.

    Your `SQUEUE_*` variables are ignored, since their filters could hide the job.

    Returns:
        0 once the limit has passed. None outside a job and for a job without a limit. If `squeue`
        is missing, fails or takes more than 30 seconds, the answer comes from
        `SLURM_JOB_END_TIME`, which Slurm sets from 23.02 on, or else is None.
    """
    seconds = slurm_time_left()
    return None if seconds is None or seconds == math.inf else int(seconds)


def slurm_time_left() -> float | None:
    """Return the seconds left: infinity without a limit, and None if Slurm does not tell."""
    job = os.environ.get("SLURM_JOB_ID")
    if not job:
        return None
    # One task of a job array has the array's own id, for which `squeue` would list all tasks.
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    if array == job and task:
        job = f"{array}_{task}"
    # The user's defaults for `squeue` could filter this job out.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SLURM_CLUSTERS"))
    }
    output = try_query(["squeue", "-h", "-j", job, "-O", "TimeLeft"], timeout=_TIMEOUT, env=env)
    answers = [_seconds(word) for word in (output or "").split()]
    known = [seconds for seconds in answers if seconds is not None]
    if known:
        return min(known)  # a heterogeneous job has a line for each part
    end_time = count_in_env("SLURM_JOB_END_TIME")  # containers often lack `squeue`
    return max(0.0, end_time - time.time()) if end_time else None


def _seconds(time_left: str) -> float | None:
    """Parse what `squeue` prints, such as "1-02:03:04" or "3:04"."""
    if time_left == "INVALID":  # a negative time
        return 0
    if time_left in ("UNLIMITED", "NOT_SET"):
        return math.inf
    found = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", time_left)
    if not found:
        return None
    days, hours, minutes, seconds = map(int, found.groups(default="0"))
    return days * 86400 + hours * 3600 + minutes * 60 + seconds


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
    line = re.search(r"^[ \t]*hard[ _]resource_list:(.*)", output, re.MULTILINE)
    expected = f"qstat -j {job_id}: expected num_proc=<number>"
    if not line:
        raise ValueError(f"{expected}, found no 'hard resource_list:' line")
    number = re.search(r"(?:^|,)\s*num_proc=(\d+)\s*(?:,|$)", line[1])
    if not number:
        raise ValueError(f"{expected}, found {line[0]!r}")
    return int(number[1])


def sge_slots() -> int:
    """Return the slots that Grid Engine has granted on each host, or 0 outside a job."""
    return math.ceil(count_in_env("NSLOTS") / (count_in_env("NHOSTS") or 1))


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
