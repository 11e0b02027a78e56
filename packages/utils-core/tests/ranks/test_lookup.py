import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

from utilspace.core import get_local_rank, get_rank, get_world_size, wait_for
from utilspace.core._ranks.lookup import peek_rank

BATCH = "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=2"
SRUN = "SLURM_PROCID=3 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=4"


@pytest.fixture
def environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("SLURM_") or name.endswith(("RANK", "RANKID", "_SIZE")):
            monkeypatch.delenv(name)

    def set_all(text):
        for assignment in text.split():
            monkeypatch.setenv(*assignment.split("="))

    return set_all


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1)),
        ("RANK=2 WORLD_SIZE=4", (2, 4)),
        ("RANK=0", (0, 1)),
        ("WORLD_SIZE=4", (0, 1)),
        ("WORLD_SIZE=auto LOCAL_RANK=x PMI_RANK=x NODE_RANK=x", (0, 1)),
        ("WORLD_SIZE=1 LOCAL_RANK=3", (0, 1)),
        ("WORLD_SIZE=1 LOCAL_RANK=0 NODE_RANK=1", (0, 1)),
        ("WORLD_SIZE=auto SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", (1, 2)),
        ("RANK=-1 WORLD_SIZE=-1", (0, 1)),
        ("RANK= SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", (1, 2)),
        pytest.param("SLURM_PROCID=0 SLURM_NTASKS=8", (0, 1), id="batch script"),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4", (0, 4)),
        ("SLURM_PROCID=3 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4", (3, 4)),
        ("SLURM_PROCID=3 SLURM_NTASKS=8", (3, 8)),
        pytest.param(
            "RANK=9 WORLD_SIZE=16 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2",
            (9, 16),
            id="torchrun under srun",
        ),
    ],
)
def test_rank_and_size_come_from_one_launcher(environment, variables, expected):
    environment(variables)
    assert (get_rank(), get_world_size()) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1, 0)),
        (SRUN, (3, 4, 1)),
        (f"{SRUN} PMI_RANK=3 PMI_SIZE=4", (3, 4, 1)),
        (f"{SRUN} RANK=3 WORLD_SIZE=4", (3, 4, 1)),
        (f"{SRUN} LOCAL_RANK=1 WORLD_SIZE=4 NODE_RANK=1", (3, 4, 1)),
        (f"{SRUN} RANK=6 WORLD_SIZE=8 LOCAL_RANK=0", (6, 8, 0)),
        (f"{BATCH} SLURM_STEP_NUM_TASKS=1 PMI_RANK=0 PMI_SIZE=2 MPI_LOCALRANKID=0", (0, 2, 0)),
        (f"{BATCH} SLURM_STEP_NUM_TASKS=1 PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1", (1, 2, 1)),
        (
            f"{BATCH} OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1",
            (3, 4, 1),
        ),
        ("HOROVOD_RANK=3 HOROVOD_SIZE=4 HOROVOD_LOCAL_RANK=1", (3, 4, 1)),
        (f"{BATCH} SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=1", (0, 1, 0)),
        (f"{SRUN} SLURM_PTY_PORT=1", (3, 4, 1)),
        # Lightning's launcher
        ("NODE_RANK=0 LOCAL_RANK=1 WORLD_SIZE=8", (1, 8, 1)),
        (f"{BATCH} NODE_RANK=0 LOCAL_RANK=0 WORLD_SIZE=2", (0, 2, 0)),
        ("NODE_RANK=1 LOCAL_RANK=3 WORLD_SIZE=8", (7, 8, 3)),
        ("NODE_RANK=1 LOCAL_RANK=0 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", (4, 8, 0)),
        (f"{SRUN} NODE_RANK=3 LOCAL_RANK=0 WORLD_SIZE=8", (6, 8, 0)),
    ],
)
def test_the_innermost_launcher_wins(environment, variables, expected):
    environment(variables)
    assert (get_rank(), get_world_size(), get_local_rank()) == expected


def test_a_rank_that_lightning_leaves_open_is_not_guessed(environment):
    environment("NODE_RANK=1 LOCAL_RANK=0 WORLD_SIZE=8")
    with pytest.raises(ValueError, match="set LOCAL_WORLD_SIZE"):
        get_rank()
    assert peek_rank() > 0  # all that logging needs


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    ("task", "terminal", "size"),
    [("cat", True, 1), ("cat", False, 4), ("cat /dev/stdin", True, 4)],
    ids=["srun --pty shell", "srun typed into that shell", "srun --pty script"],
)
def test_only_the_shell_of_a_pty_step_is_alone(environment, monkeypatch, task, terminal, size):
    master, slave = os.openpty()
    login = "os.login_tty(0)" if terminal else "os.setsid()"
    source = f"import os; {login}; os.execvp('cat', {task.split()})"
    with subprocess.Popen([sys.executable, "-Sc", source], stdin=slave) as process:
        try:
            command = Path(f"/proc/{process.pid}/cmdline")
            wait_for(lambda: command.read_bytes().startswith(b"cat"), "starting", timeout=60)
            environment("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1")
            environment(f"SLURM_TASK_PID={process.pid}")
            monkeypatch.setattr(os, "getpgrp", lambda: process.pid)
            assert get_world_size() == size
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


@pytest.mark.parametrize(("variables", "found"), [("", "it unset"), ("WORLD_SIZE=3", "3")])
def test_a_size_that_does_not_hold_the_rank_is_refused(environment, variables, found):
    environment(f"RANK=3 SLURM_STEP_NUM_TASKS=8 {variables}")
    assert get_rank() == 3
    with pytest.raises(ValueError, match=f"WORLD_SIZE .* than RANK=3, found {found}"):
        get_world_size()


@pytest.mark.parametrize(
    ("name", "lookup"),
    [
        ("RANK", get_rank),
        ("SLURM_PROCID", get_rank),
        ("WORLD_SIZE", get_world_size),
        ("LOCAL_RANK", get_local_rank),
    ],
)
def test_a_malformed_variable_is_named(environment, name, lookup):
    if name == "WORLD_SIZE":
        environment("RANK=0")
    environment(f"{name}=first")
    with pytest.raises(ValueError, match=f"an integer in {name}, found 'first'"):
        lookup()


@pytest.mark.parametrize(("initialised", "expected"), [(True, (5, 6)), (False, (1, 2))])
@pytest.mark.parametrize("name", ["torch.distributed", "jax._src.distributed"])
def test_an_initialised_group_wins(environment, monkeypatch, name, initialised, expected):
    # The backends' tests do this with real groups.
    state = types.SimpleNamespace(client=initialised or None, process_id=5, num_processes=6)
    module = types.SimpleNamespace(
        is_initialized=lambda: initialised,
        get_rank=lambda: 5,
        get_world_size=lambda: 6,
        global_state=state,
    )
    environment("RANK=1 WORLD_SIZE=2")
    monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.delitem(sys.modules, "jax._src.xla_bridge", raising=False)
    assert (get_rank(), get_world_size()) == expected


@pytest.mark.parametrize(
    ("coordinator", "backend", "tpu", "rank", "in_logs"),
    [
        (True, "running", True, 2, 2),
        (None, "running", True, 2, 2),
        (True, None, True, 2, 5),
        (True, None, False, 5, 5),
        (None, None, True, 0, 0),
    ],
)
def test_a_pod_numbers_its_processes_itself(
    environment, monkeypatch, coordinator, backend, tpu, rank, in_logs
):
    state = types.SimpleNamespace(client=coordinator, process_id=5, num_processes=6)
    modules = {
        "jax": {"process_index": lambda _: 2, "process_count": lambda _: 6},
        "jax._src.distributed": {"global_state": state},
        "jax._src.xla_bridge": {"_default_backend": backend},
        "jax._src.cloud_tpu_init": {"running_in_cloud_tpu_vm": tpu},
    }
    for name, attributes in modules.items():
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**attributes))
    assert (get_rank(), peek_rank()) == (rank, in_logs)


@pytest.mark.parametrize("name", ["torch.distributed", "jax._src.distributed"])
def test_a_half_imported_framework_has_no_group(environment, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert (get_rank(), get_world_size()) == (0, 1)


def test_no_framework_is_imported(run_python):
    source = """
        import sys
        from utilspace.core import get_rank, get_world_size
        get_rank(), get_world_size()
        print({"torch", "jax", "numpy"} & set(sys.modules))
    """
    assert run_python(source) == "set()\n"
