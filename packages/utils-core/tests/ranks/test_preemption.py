import os
import signal
import subprocess
import sys
import threading
import time
import types
import warnings

import pytest

from utilspace.core import Checkpoints, Preemption, wait_for
from utilspace.core._ranks import preemption as module
from utilspace.core.backend import Group

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals"),
    pytest.mark.usefixtures("set_job"),
]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_signal_is_only_noted_however_often_it_comes(name):
    number = signal.Signals[name]
    before = signal.getsignal(number)
    with Preemption() as preemption:
        assert preemption.requested() is False
        for _ in range(3):
            os.kill(os.getpid(), number)
        wait_for(preemption.requested, "waiting for the signal")
        assert preemption.requested() is True
    assert signal.getsignal(number) == before and preemption.requested()
    with preemption:
        assert not preemption.requested()


def test_blocks_nest_and_restore_after_an_error():
    before = signal.getsignal(signal.SIGUSR2)
    with Preemption(signal.SIGUSR2) as outer, Preemption() as deaf:
        with pytest.raises(KeyError), Preemption([signal.SIGUSR2]) as inner:
            signal.raise_signal(signal.SIGUSR2)
            raise KeyError
        assert (outer.requested(), deaf.requested(), inner.requested()) == (True, False, True)
    assert signal.getsignal(signal.SIGUSR2) == before


def test_an_inner_block_hears_of_an_earlier_signal():
    with Preemption():
        signal.raise_signal(signal.SIGTERM)
        with Preemption() as inner, Preemption(signal.SIGUSR2) as deaf:
            assert (inner.requested(), deaf.requested()) == (True, False)


def test_a_backend_is_asked_until_the_ranks_agree():
    def any_rank(flag):
        flags.append(flag)
        return len(flags) == 2

    class Pair(Group):
        size, any = 2, staticmethod(any_rank)

    class Shared(Preemption):
        _group = Pair

    flags = []
    with Shared() as preemption:
        answers = [preemption.requested() for _ in range(3)]
    assert (answers, flags) == ([False, True, True], [False, False])


def test_the_last_save_is_safe_from_a_repeated_signal(tmp_path, monkeypatch):
    def slow_fsync(descriptor):
        time.sleep(0.02)
        handlers.add(signal.getsignal(signal.SIGTERM))

    handlers = set()
    monkeypatch.setattr(os, "fsync", slow_fsync)
    with Checkpoints(tmp_path) as run, Preemption():
        inside = signal.getsignal(signal.SIGTERM)
        run.save(1, 1)
    assert handlers == {inside}


def test_misuse():
    with pytest.raises(RuntimeError, match="with Preemption"):
        Preemption().requested()
    with pytest.raises(ValueError, match=r"margin .* found -1"):
        Preemption(margin=-1)
    with pytest.raises(ValueError, match="TERM"):
        Preemption(["TERM"])
    with Preemption() as preemption, pytest.raises(RuntimeError, match="already in use"):
        preemption.__enter__()
    with pytest.raises(ValueError, match="can be caught, found SIGKILL"):
        Preemption([signal.SIGHUP, signal.SIGKILL])


def test_a_failed_entry_gives_the_signals_back(set_job, fake_program):
    fake_program("squeue", "exit 1")
    set_job(SLURM_JOB_ID=1, RANK="odd")
    before = signal.getsignal(signal.SIGTERM)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="squeue"):
        Preemption(margin=60).__enter__()
    assert signal.getsignal(signal.SIGTERM) == before


def test_another_thread_may_ask():
    answers = []
    with Preemption() as preemption:
        thread = threading.Thread(target=lambda: answers.append(preemption.requested()))
        thread.start()
        thread.join()
    assert answers == [False]


def test_a_group_that_it_cannot_reach_is_warned_of(monkeypatch):
    group = types.SimpleNamespace(
        is_initialized=lambda: True, get_rank=lambda: 0, get_world_size=lambda: 2
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    with Preemption() as preemption, pytest.warns(RuntimeWarning, match="only its own process"):
        preemption.requested()


@pytest.mark.parametrize(
    ("time_left", "stops"),
    [("5:00", False), ("UNLIMITED", False), ("0:59", True), ("INVALID", True)],
)
def test_the_margin_costs_one_question(set_job, fake_program, tmp_path, time_left, stops):
    fake_program("squeue", f"echo asked >> '{tmp_path}/calls'; echo {time_left}")
    with Preemption(margin=60) as outside_slurm:
        assert not outside_slurm.requested()
    set_job(SLURM_JOB_ID=1)
    with Preemption(margin=60) as preemption:
        assert {preemption.requested() for _ in range(100)} == {stops}
    assert (tmp_path / "calls").read_text() == "asked\n"


def test_the_margin_counts_down(set_job, fake_program):
    fake_program("squeue", "echo 1:00")
    set_job(SLURM_JOB_ID=1)
    with Preemption(margin=59.9) as preemption:
        wait_for(preemption.requested, "waiting for the margin")


def test_slurm_is_asked_again(set_job, fake_program, monkeypatch):
    monkeypatch.setattr(module, "_POLL_INTERVAL", 0.05)
    monkeypatch.setattr(module, "get_world_size", lambda: 0)
    set_job(SLURM_JOB_ID=1)
    fake_program("squeue", "exit 1")
    with pytest.warns(RuntimeWarning, match="margin"), Preemption(margin=60) as preemption:
        assert not preemption.requested()
        fake_program("squeue", "echo 0:30")
        wait_for(preemption.requested, "waiting for the new limit")


CHILDREN = """
import multiprocessing, os, signal, sys, time, types
from utilspace.core import Preemption
from utilspace.core.backend import worker_shield

# What a DataLoader does: start workers from its own package, and reset SIGTERM in each.
handling = types.ModuleType("torch.utils.data._utils.signal_handling")
handling._set_worker_signal_handlers = lambda: signal.signal(15, signal.SIG_DFL)
sys.modules.update({"torch": types.ModuleType("torch"), handling.__name__: handling})
loader = {"__name__": "torch.utils.data.dataloader"}
exec("def __init__(start): return start()", loader)

def work(connection, set_up):
    handling._set_worker_signal_handlers()
    set_up()
    while True:
        connection.send(connection.recv())

def start(set_up=int):
    ours, theirs = multiprocessing.Pipe()
    child = context.Process(target=work, args=(theirs, set_up), daemon=True)
    child.start()
    theirs.close()
    return child, ours

def echo(connection):
    connection.send("alive")
    return connection.recv()

if __name__ == "__main__":
    method = sys.argv[1]
    context = multiprocessing.get_context(method.replace("forkserver", "spawn"))
    with worker_shield(context.get_start_method()) as shield:
        early = start(shield)
    context = multiprocessing.get_context(method)
    with Preemption():
        os.killpg(0, signal.SIGTERM)  # while that worker is starting up
        late = loader["__init__"](start)
        echo(late[1])
        plain = context.Process(target=time.sleep, args=(20,))
        plain.start()
        plain.terminate()
        plain.join()
        for number in signal.SIGTERM, signal.SIGUSR1:
            os.killpg(0, number)
        print(echo(early[1]), echo(late[1]))
    for child, _ in early, late:
        child.terminate()
        child.join()
    print(plain.exitcode, early[0].exitcode, late[0].exitcode)

    Preemption().__enter__()
    last = loader["__init__"](start)  # the exit must not wait for this one
    echo(last[1])
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_survive_the_jobs_signal_and_all_children_can_be_terminated(tmp_path, method):
    (tmp_path / "job.py").write_text(CHILDREN)
    command = [sys.executable, tmp_path / "job.py", method]
    output = subprocess.check_output(command, text=True, start_new_session=True, timeout=60)
    assert output.split() == ["alive", "alive", "-15", "0", "0"]
