"""The lock under races, kills, forks and full disks."""

import itertools
import os
import shutil
import signal
import statistics
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from utilspace.core import LockFile
from utilspace.core._system import clocks

PATIENCE = 60  # seconds; reached only when a test fails
PRELUDE = """
import os, signal, sys, threading, time, warnings
from utilspace.core import LockFile
warnings.simplefilter("ignore", DeprecationWarning)  # for forking beside a thread

def critical_section():
    os.mkdir("inside")  # fails for a second holder
    time.sleep(0.001)
    os.rmdir("inside")
"""
HOLD = """
    with LockFile(".", lock_timeout=float(sys.argv[1])):
        print("held", flush=True)
        sys.stdin.read()
"""


@pytest.fixture
def start(tmp_path):
    """Start a process in `tmp_path`, with pipes; it is killed at the end of the test."""
    processes = []

    def start(source, *args):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), *map(str, args)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        processes.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def holder(start):
    def holder(lock_timeout=3600):
        process = start(HOLD, lock_timeout)
        assert process.stdout.readline() == "held\n"
        return process

    return holder


def finish(process):
    out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, err) == (0, "")
    return out


def together(processes):
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    return [finish(process) for process in processes]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def stale_lock(directory, lock_timeout=3600):
    directory.mkdir(exist_ok=True)
    (directory / "lock_file").touch()
    os.utime(directory / "lock_file", (0, 0))
    return LockFile(directory, lock_timeout=lock_timeout)


def interrupted(call, step, interruption):
    """Run `call`, and `interruption` before its system call number `step`; list those calls."""
    steps = []

    def profile(frame, event, function):
        is_os = event == "c_call" and function.__module__ == "posix"
        if is_os and function.__name__ not in ("fspath", "getpid", "urandom"):
            if len(steps) == step:
                interruption()
            steps.append(function.__name__)

    sys.setprofile(profile)
    try:
        return call(), steps
    finally:
        sys.setprofile(None)


@pytest.fixture
def steps_of_breaking(tmp_path):
    lock = stale_lock(tmp_path / "rehearsal")
    with LockFile(tmp_path / "rehearsal", "warm-up"):  # the first lock also reads /proc
        pass
    _, steps = interrupted(lock.try_lock, None, None)
    lock.unlock()
    assert "unlink" in steps
    return steps


def test_eight_processes_hold_one_at_a_time(start, tmp_path):
    source = """
        input("ready\\n")
        for _ in range(15):
            with LockFile("."):
                critical_section()
    """
    assert together([start(source) for _ in range(8)]) == [""] * 8
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("shared", [False, True])
def test_threads_hold_one_at_a_time(tmp_path, shared):
    common, inside = LockFile(tmp_path), []

    def count_holders(_):
        with common if shared else LockFile(tmp_path):
            inside.append(1)
            time.sleep(0.001)
            return len(inside), inside.pop()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(count_holders, range(80))) == {(1, 1)}


@pytest.mark.parametrize("zombie", [False, True])
def test_a_killed_holder_is_replaced_at_the_next_attempt(holder, tmp_path, capsys, zombie):
    process, lock = holder(), LockFile(tmp_path)
    assert lock.is_locked() and not lock.try_lock()
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT) if zombie else process.wait()
    assert not lock.is_locked() and not lock.is_old_lockfile()
    assert lock.try_lock()
    lock.unlock()
    assert capsys.readouterr().out == f"Removed the stale lock {lock.lockfile}\n"
    assert not os.listdir(tmp_path)


def test_a_lock_of_returnns_file_cache_is_waited_out(holder, tmp_path):
    process = holder()
    process.kill()
    process.wait()
    lock = LockFile(tmp_path, "corpus.returnn-lock", lock_timeout=20)
    os.rename(tmp_path / "lock_file", lock.lockfile)
    assert lock.is_locked() and not lock.try_lock()
    os.utime(lock.lockfile, (time.time() - 21,) * 2)
    assert lock.try_lock()
    lock.unlock()


def test_a_reused_pid_does_not_keep_the_lock(tmp_path):
    with LockFile(tmp_path) as lock:
        fields = Path(lock.lockfile).read_text().split(" ")
    for start_time, alive in (fields[6], True), ("1", False):
        Path(lock.lockfile).write_text(" ".join([*fields[:6], start_time, fields[7]]))
        assert lock.is_locked() == alive


def test_without_proof_of_death_only_age_counts(holder, tmp_path):
    process, path = holder(), tmp_path / "lock_file"
    process.kill()
    process.wait()
    record = path.read_bytes()
    fields = record.split(b" ")
    changes = {1: b"2", 3: b"another-boot", 4: b"pid:[1]", 5: b"9" * 30, 6: b"-"}
    others = [b" ".join([*fields[:at], new, *fields[at + 1 :]]) for at, new in changes.items()]
    for content in [*others, b"\xff\xfe", *(record[:end] for end in range(len(record)))]:
        path.write_bytes(content)
        before = path.stat().st_mtime_ns
        assert not LockFile(tmp_path).try_lock()
        assert (path.read_bytes(), path.stat().st_mtime_ns) == (content, before)
        os.utime(path, (0, 0))
        assert not LockFile(tmp_path).is_locked()


def test_without_proc_only_age_counts(holder, start):
    process = holder()
    process.kill()
    process.wait()
    source = """
        from utilspace.core._files import processes
        processes._PROC = "absent"
        with LockFile(".", "other") as other:
            print(LockFile(".").is_locked(), other.is_locked())
    """
    assert finish(start(source)) == "True True\n"


def test_a_holder_that_proc_hides_is_not_taken_for_dead(holder, start):
    holder()
    source = """
        from utilspace.core._files import processes
        print(LockFile(".").is_locked())
        processes._PROC = "absent"
        print(LockFile(".").is_locked())
    """
    assert finish(start(source)) == "True\nTrue\n"


def test_a_running_holder_outlasts_lock_timeout(holder, tmp_path):
    process = holder(lock_timeout=1)
    lock, deadline = LockFile(tmp_path, lock_timeout=1), time.monotonic() + 1.6
    while time.monotonic() < deadline:
        # All that a RETURNN waiter looks at; the time must never be ahead either.
        assert 0 <= -(os.stat(lock.lockfile).st_mtime - time.time()) < 1
        assert not lock.try_lock()
        time.sleep(0.05)
    finish(process)


def test_one_thread_serves_long_and_short_locks(tmp_path):
    with LockFile(tmp_path, "long"), LockFile(tmp_path, "short", 0.04) as short:
        for _ in range(3):
            os.utime(short.lockfile, (0, 0))
            wait_until(lambda: os.stat(short.lockfile).st_mtime > 0)


def test_processes_race_to_break_the_locks_of_the_killed(start, tmp_path):
    source = """
        LockFile(".", "warm-up").is_locked()
        input("ready\\n")
        for _ in range(8):
            if not (child := os.fork()):
                LockFile(".").lock()
                critical_section()
                os.kill(os.getpid(), signal.SIGKILL)
            if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
                sys.exit(1)
    """
    assert "".join(together([start(source) for _ in range(5)])).count("Removed") == 39
    assert os.listdir(tmp_path) == ["lock_file"]


def test_a_waiter_pauses_for_a_second_before_any_step(tmp_path, steps_of_breaking):
    def holders(step):
        first = stale_lock(tmp_path / str(step), lock_timeout=1)
        second, won = LockFile(first.directory, lock_timeout=1), []

        def pause():
            deadline = time.monotonic() + 1.2
            while time.monotonic() < deadline:
                time.sleep(0.1)
                won.extend([second] if second.try_lock() else [])

        won.extend([first] if interrupted(first.try_lock, step, pause)[0] else [])
        count = len(won)
        won[0].unlock()
        return count, os.listdir(first.directory)

    count = len(steps_of_breaking)
    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(holders, range(count))) == [(1, [])] * count


def test_the_old_holder_releases_while_a_waiter_pauses(tmp_path, steps_of_breaking):
    for step in range(steps_of_breaking.index("unlink") + 1):
        first, second = stale_lock(tmp_path / str(step)), LockFile(tmp_path / str(step))
        won = []

        def hand_over(second=second, won=won):
            os.unlink(second.lockfile)
            won.extend([second] if second.try_lock() else [])

        won.extend([first] if interrupted(first.try_lock, step, hand_over)[0] else [])
        assert len(won) <= 1
        for lock in won:
            lock.unlock()


def test_a_successor_that_takes_no_guard_is_noticed(tmp_path, steps_of_breaking):
    before_deleting = steps_of_breaking[: steps_of_breaking.index("unlink")]
    last_look = max(step for step, name in enumerate(before_deleting) if name == "lstat")
    for step in range(last_look + 1):
        lock = stale_lock(tmp_path / str(step))

        def replace(path=Path(lock.lockfile)):
            path.unlink()
            path.touch()

        assert not interrupted(lock.try_lock, step, replace)[0]


def test_a_waiter_whose_guard_has_expired_deletes_nothing(tmp_path, steps_of_breaking):
    lock = stale_lock(tmp_path / "locks")

    def expire_the_guard():
        (guard,) = lock.directory.glob(".*")
        guard.unlink()

    assert not interrupted(lock.try_lock, steps_of_breaking.index("write"), expire_the_guard)[0]
    assert os.listdir(lock.directory) == ["lock_file"]


@pytest.mark.parametrize("step", ["write", "unlink"])
def test_a_waiter_killed_with_the_guard_blocks_nobody_for_long(start, tmp_path, step):
    lock = stale_lock(tmp_path)
    source = """
        setattr(os, sys.argv[1], lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        LockFile(".").lock()
    """
    assert start(source, step).wait() == -signal.SIGKILL
    if step == "write":  # the guard names no holder, so it has to expire
        assert not lock.try_lock()
        os.utime(*tmp_path.glob(".*"), (0, time.time() - 121))
    assert lock.try_lock()
    lock.unlock()
    assert not os.listdir(tmp_path)


def test_unlocking_what_is_not_held_removes_and_closes_nothing(tmp_path):
    lock = LockFile(tmp_path)
    with pytest.raises(RuntimeError, match="does not hold"):
        lock.unlock()
    with lock:
        pass
    with open(os.devnull) as unrelated, LockFile(tmp_path) as other:
        with pytest.raises(RuntimeError, match="does not hold"):
            lock.unlock()
        assert other.is_locked()
        assert unrelated.read() == ""


def test_a_frozen_holder_leaves_its_successor_alone(holder, tmp_path):
    process = holder(lock_timeout=0.2)
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    lock = LockFile(tmp_path, lock_timeout=0.2)
    lock.lock(timeout=PATIENCE)
    process.send_signal(signal.SIGCONT)
    assert "RuntimeWarning: the lock ./lock_file was broken" in process.communicate()[1]
    assert os.path.exists(lock.lockfile)
    lock.unlock()


@pytest.mark.parametrize("successor", [False, True])
def test_an_empty_successor_is_neither_touched_nor_removed(tmp_path, successor):
    lock, witness = LockFile(tmp_path, lock_timeout=0.04), tmp_path / "witness"
    lock.lock()
    os.rename(lock.lockfile, witness)
    if successor:
        stale_lock(tmp_path)
    os.utime(witness, (0, 0))
    wait_until(lambda: witness.stat().st_mtime > 0)
    assert not lock.try_lock()  # or a thread that shares the object could free another's hold
    with pytest.warns(RuntimeWarning, match="was broken"):
        lock.unlock()
    assert [path.stat().st_mtime for path in tmp_path.glob("lock_file")] == [0] * successor


def test_the_token_tells_files_apart_where_inode_numbers_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "samestat", lambda *_: True)
    first = LockFile(tmp_path)
    first.lock()
    os.unlink(first.lockfile)
    with LockFile(tmp_path) as second:
        with pytest.warns(RuntimeWarning, match="was broken"):
            first.unlock()
        assert second.is_locked()


def test_a_child_frees_nothing_and_can_take_its_own_locks(start):
    source = """
        warnings.simplefilter("error", RuntimeWarning)
        with LockFile(".") as lock:
            if child := os.fork():
                os.waitpid(child, 0)
                print(lock.is_locked())
        if not child:
            lock.unlock()
            print(lock.try_lock())
            with LockFile(".", "own", 0.04):
                os.utime("own", (0, 0))
                while not os.stat("own").st_mtime:  # its heartbeat runs
                    time.sleep(0.005)
    """
    assert finish(start(source)) == "False\nTrue\n"


def test_a_child_does_not_prolong_the_lock(start, tmp_path):
    source = """
        LockFile(".", lock_timeout=0.04).lock()
        if os.fork():
            os.kill(os.getpid(), signal.SIGKILL)
        with LockFile(".", "own", 0.04):
            input("held\\n")
    """
    parent = start(source)
    assert parent.stdout.readline() == "held\n"
    parent.wait()
    assert not LockFile(tmp_path).is_locked()
    for name in "lock_file", "own", "own":
        os.utime(tmp_path / name, (0, 0))
        wait_until(lambda: (tmp_path / "own").stat().st_mtime > 0)
    assert (tmp_path / "lock_file").stat().st_mtime == 0
    print(file=parent.stdin, flush=True)
    assert parent.stderr.read() == ""


def test_the_directory_is_made_on_any_attempt(tmp_path, monkeypatch):
    directory = tmp_path / "a" / "b"
    with LockFile(directory):
        assert directory.is_dir()
    (directory / "lock_file").touch()
    clock = {"monotonic": time.monotonic, "sleep": lambda _: shutil.rmtree(tmp_path / "a")}
    monkeypatch.setattr(clocks, "time", type("Clock", (), clock))
    with LockFile(directory):
        assert os.listdir(directory) == ["lock_file"]


@pytest.mark.parametrize("room", [0, 20])
def test_no_flock_no_links_and_no_room(start, tmp_path, room):
    stale_lock(tmp_path)
    source = """
        import contextlib, fcntl, resource
        del fcntl.flock, fcntl.lockf, fcntl.fcntl, os.link, os.symlink
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), usual[1]))
        log = open("log", "w")
        with contextlib.redirect_stdout(log), LockFile("."):
            seen = os.path.getsize("lock_file"), LockFile(".").try_lock()
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        log.close()
        print(*seen, *os.listdir())
    """
    assert finish(start(source, room)) == f"{room} False log\n"


def test_attempts_stay_frequent_however_long_the_wait(tmp_path, monkeypatch):
    pauses = []
    clock = {"monotonic": lambda: sum(pauses), "sleep": pauses.append}
    with LockFile(tmp_path), monkeypatch.context() as patch:
        patch.setattr(clocks, "time", type("Clock", (), clock))
        with pytest.raises(TimeoutError):
            LockFile(tmp_path).lock(timeout=8)
    assert 0.01 <= statistics.median(pauses) <= max(pauses) <= 0.025


def test_a_waiter_in_another_process_takes_over(holder, tmp_path):
    process, lock = holder(), LockFile(tmp_path)
    timer = threading.Timer(0.1, process.stdin.close)
    timer.start()
    lock.lock(timeout=PATIENCE)
    lock.unlock()
    timer.join()
    assert process.wait() == 0


def test_an_exception_releases_and_nothing_piles_up(start):
    source = """
        import contextlib
        descriptors, threads = len(os.listdir("/dev/fd")), set()
        for index in range(200):
            with contextlib.suppress(KeyError), LockFile(".", lock_timeout=2), LockFile(".", "b"):
                threads.add(threading.active_count())
                LockFile(".").try_lock()
                raise KeyError
        print(os.listdir(), len(os.listdir("/dev/fd")) - descriptors, max(threads) <= 3)
        while threading.active_count() > 1:
            time.sleep(0.01)
        with LockFile(".", lock_timeout=0.04):  # and the thread comes back
            os.utime("lock_file", (0, 0))
            while not os.stat("lock_file").st_mtime:
                time.sleep(0.005)
    """
    assert finish(start(source)) == "[] 0 True\n"


def test_a_process_exits_while_holding(start, tmp_path):
    assert finish(start("LockFile('.').lock()")) == ""
    assert not LockFile(tmp_path).is_locked()


@pytest.mark.parametrize("event", ["c_call", "c_return"])
def test_ctrl_c_at_any_system_call_of_unlock_leaves_the_lock_free(tmp_path, event):
    for step in itertools.count():
        lock, seen = LockFile(tmp_path), []

        def profile(frame, what, function, step=step, seen=seen):
            if what == event and function.__module__ == "posix" and function is not os.getpid:
                seen.append(function)
                if len(seen) > step:
                    raise KeyboardInterrupt

        lock.lock(timeout=0)
        sys.setprofile(profile)
        try:
            lock.unlock()
        except KeyboardInterrupt:
            assert not os.listdir(tmp_path)
        else:
            break
        finally:
            sys.setprofile(None)
    assert os.unlink in seen


@pytest.mark.parametrize("successor", [False, True])
def test_unlock_where_files_are_uploaded_on_close(tmp_path, monkeypatch, successor):
    lock = LockFile(tmp_path)
    lock.lock()
    path, close = Path(lock.lockfile), os.close
    record = path.read_bytes()

    def upload(descriptor):
        if not os.fstat(descriptor).st_nlink:
            path.write_bytes(b"" if successor else record)
        close(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "close", upload)
        lock.unlock()
    assert lock.is_locked() == successor


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_a_signal_after_any_call_of_lock_leaves_no_file(tmp_path, stop):
    with LockFile(tmp_path):  # the heartbeat's thread is running from now on
        pass
    for step in itertools.count():
        lock, calls = LockFile(tmp_path), itertools.count()

        def profile(frame, what, function, step=step, calls=calls):
            in_lock = frame.f_globals["__name__"].endswith(("claims", "breaking", "holder"))
            if what == "c_return" and in_lock and next(calls) == step:
                raise stop

        sys.setprofile(profile)
        try:
            lock.try_lock()
        except stop:
            assert not os.listdir(tmp_path)
        else:
            break
        finally:
            sys.setprofile(None)
    lock.unlock()
    assert step > 5
