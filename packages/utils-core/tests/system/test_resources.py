import io
import os

import pytest

from utilspace import core
from utilspace.core._system import cgroups

GIB = 2**30


@pytest.fixture
def big_host(set_job, monkeypatch):
    """64 CPUs and 256 GiB, with no limit."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 2**26}.get)
    monkeypatch.setattr(cgroups, "cpu_limit", lambda: None)
    monkeypatch.setattr(cgroups, "memory_limit", lambda: None)


def figures():
    return core.get_number_available_cpus(), core.available_physical_memory_in_bytes() / GIB


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_a_real_affinity_mask(run_python):
    source = """
        import os
        from utilspace.core import get_number_available_cpus
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        print(get_number_available_cpus())
    """
    assert run_python(source) == "1\n"


def test_a_container_on_a_big_host(big_host, monkeypatch):
    assert figures() == (64, 256)
    assert core.get_default_thread_count() == 16
    monkeypatch.setattr(cgroups, "cpu_limit", lambda: 2)
    monkeypatch.setattr(cgroups, "memory_limit", lambda: 8 * GIB)
    assert figures() == (2, 8)
    assert core.get_default_thread_count() == 6
    assert core.guess_requested_max_num_threads() == 2
    assert (core.default_cache_size_in_gbytes(), core.default_cache_size_in_gbytes(2)) == (5, 16)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"CPUS_PER_TASK": 4, "CPUS_ON_NODE": 16, "MEM_PER_NODE": 2048}, (4, 2)),
        ({"CPUS_PER_TASK": 4, "CPUS_ON_NODE": 16, "MEM_PER_CPU": 1024}, (4, 16)),
        ({"CPUS_PER_TASK": 4, "MEM_PER_CPU": 1024}, (4, 4)),
        ({"CPUS_ON_NODE": 8, "MEM_PER_GPU": 4096, "GPUS_ON_NODE": 3}, (8, 12)),
        ({"CPUS_PER_TASK": 128, "MEM_PER_NODE": 2**20}, (64, 256)),
        ({"CPUS_PER_TASK": "many", "MEM_PER_NODE": 0, "MEM_PER_CPU": 5}, (64, 256)),
    ],
)
def test_slurm_grants(big_host, set_job, variables, expected):
    set_job(**{f"SLURM_{name}": value for name, value in variables.items()})
    assert figures() == expected


def test_a_system_that_says_little(big_host, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.delattr(os, "sysconf")
    assert figures() == (64, 1024)
    monkeypatch.setattr(os, "cpu_count", lambda: None)
    assert core.get_number_available_cpus() == 1


@pytest.mark.parametrize(
    ("variables", "threads", "logged"),
    [
        ({}, 64, ["available CPU"]),
        ({"JOB_ID": 9, "OMP_NUM_THREADS": 5}, 9, ["SGE"]),
        ({"JOB_ID": 404, "OMP_NUM_THREADS": 5}, 5, ["Ignoring SGE", "OMP_NUM_THREADS"]),
        ({"OMP_NUM_THREADS": "6,2", "SLURM_CPUS_PER_TASK": 3}, 6, ["OMP_NUM_THREADS"]),
        ({"OMP_NUM_THREADS": 1}, 2, ["OMP_NUM_THREADS"]),
        ({"OMP_NUM_THREADS": "x", "SLURM_CPUS_PER_TASK": 3}, 3, ["'x'", "SLURM_CPUS_PER_TASK"]),
        ({"OMP_NUM_THREADS": 0}, 64, ["'0'", "available CPU"]),
    ],
)
def test_requested_threads(big_host, set_job, fake_program, variables, threads, logged):
    fake_program("qstat", '[ "$2" != 404 ] && echo "hard resource_list: num_proc=$2"')
    set_job(SGE_ROOT="/sge", **variables)
    log = io.StringIO()
    assert core.guess_requested_max_num_threads(log) == threads
    for part, line in zip(logged, log.getvalue().splitlines(), strict=True):
        assert part in line


def test_no_request_and_no_fallback(set_job):
    assert core.guess_requested_max_num_threads(fallback_num_cpus=False) is None


def test_the_thread_count_can_be_set(set_job):
    set_job(OLMO_NUM_THREADS=37)
    assert core.get_default_thread_count() == 37
    set_job(OLMO_NUM_THREADS="many")
    with pytest.raises(ValueError, match=r"OLMO_NUM_THREADS, found 'many'"):
        core.get_default_thread_count()
