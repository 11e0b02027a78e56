import socket
import subprocess
import time

import pytest

from utilspace.core import (
    guess_requested_max_num_threads,
    is_running_on_cluster,
    read_sge_num_procs,
    slurm_time_left_sec,
)
from utilspace.core._system.resources import cpu_limits

pytestmark = pytest.mark.usefixtures("set_job")


@pytest.mark.parametrize(
    ("host", "job", "expected"),
    [("cn-1", "", True), ("cluster-cn-3", "", True), ("pc", "7", True), ("acn-1", "", False)],
)
def test_is_running_on_cluster(set_job, monkeypatch, host, job, expected):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    set_job(SLURM_JOB_ID=job)
    assert is_running_on_cluster() is expected


@pytest.mark.parametrize(
    ("script", "seconds"),
    [
        ("echo '1-02:03:04          '", 93784),
        ("echo 12:00:01", 43201),
        ("echo 3:04", 184),
        ("echo 0:00", 0),
        ("echo 9:00; echo 2:00", 120),
        ("echo UNLIMITED", None),
        ("echo INVALID", 0),
        ("echo UNLIMITED; echo 2:00", 120),
        ("echo CLUSTER: one; echo 2:00", 120),
        ("true", None),
        ("echo 3:04; exit 1", None),
    ],
)
def test_time_left(set_job, fake_program, script, seconds):
    fake_program("squeue", script)
    assert slurm_time_left_sec() is None
    set_job(SLURM_JOB_ID=12)
    assert slurm_time_left_sec() == seconds


def test_time_left_is_that_of_this_array_task(set_job, fake_program):
    fake_program("squeue", 'case "$3" in 12_3) echo 0:30;; 13) echo 0:20;; *) echo 0:01;; esac')
    set_job(SLURM_JOB_ID=12, SLURM_ARRAY_JOB_ID=12, SLURM_ARRAY_TASK_ID=3)
    assert slurm_time_left_sec() == 30
    set_job(SLURM_JOB_ID=13, SLURM_ARRAY_TASK_ID=0)
    assert slurm_time_left_sec() == 20


def test_the_users_filters_do_not_hide_the_job(set_job, fake_program):
    fake_program("squeue", 'test -z "$SQUEUE_PARTITION$SQUEUE_STATES" && echo 0:30')
    set_job(SLURM_JOB_ID=12, SQUEUE_PARTITION="other", SQUEUE_STATES="PD")
    assert slurm_time_left_sec() == 30


def test_without_squeue_the_end_time_is_read(set_job, tmp_path):
    set_job(PATH=tmp_path, SLURM_JOB_ID=12, SLURM_JOB_END_TIME=int(time.time()) + 1000)
    assert 900 < slurm_time_left_sec() <= 1000
    set_job(SLURM_JOB_END_TIME=5)
    assert slurm_time_left_sec() == 0


def test_grid_engine_slots_count_where_nothing_else_is_asked_for(set_job, fake_program):
    fake_program("qstat", "echo 'parallel environment:  smp range: 6'")
    set_job(SGE_ROOT="/sge", JOB_ID=1, NSLOTS=6)
    assert guess_requested_max_num_threads() == cpu_limits()["sge"] == 6
    set_job(NHOSTS=2)
    assert guess_requested_max_num_threads() == 3
    set_job(NSLOTS=1, NHOSTS=1)
    fake_program("qstat", "echo 'hard_resource_list:  h_rt=60,num_proc=8'")
    assert guess_requested_max_num_threads() == 8 and "sge" not in cpu_limits()


def test_the_current_grid_engine_job(set_job, fake_program):
    fake_program("qstat", 'echo "hard resource_list:   h_vmem=4G,max_num_proc=1,num_proc=$2,gpu=0"')
    assert read_sge_num_procs(6) == 6
    set_job(JOB_ID=3)
    assert read_sge_num_procs() is None
    set_job(SGE_ROOT="/sge")
    assert read_sge_num_procs() == 3
    set_job(SGE_JOB_ID=8)
    assert read_sge_num_procs() == 8
    set_job(SGE_JOB_ID="", JOB_ID="")
    assert read_sge_num_procs() is None


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("exit 1", subprocess.CalledProcessError),
        ("echo soft resource_list: num_proc=2", ValueError),
        ("echo hard resource_list: gpu=1", ValueError),
        ("echo hard resource_list: num_proc=2x", ValueError),
    ],
)
def test_an_unusable_answer(fake_program, script, error):
    fake_program("qstat", script)
    with pytest.raises(error, match="qstat"):
        read_sge_num_procs(1)
