import copy
import math
import os
import pickle
import re
import threading
import time
from pathlib import Path

import pytest

from utilspace.core import LockFile
from utilspace.core._locks import claims
from utilspace.core._system import clocks

VERSION_1 = Path(__file__).with_name("fixtures") / "lock-v1"


def test_the_constructor_touches_nothing(tmp_path):
    lock = LockFile(tmp_path / "absent")
    assert (lock.directory, lock.name, lock.lock_timeout) == (
        tmp_path / "absent",
        "lock_file",
        3600,
    )
    assert lock.lockfile == str(tmp_path / "absent" / "lock_file")
    assert not lock.is_locked() and not lock.is_old_lockfile()
    lock.maybe_remove_old_lockfile()
    assert not os.listdir(tmp_path)


def test_a_lock_that_is_old_at_once_can_still_be_taken(tmp_path):
    with LockFile(tmp_path, lock_timeout=0):
        assert LockFile(tmp_path).is_locked()


def test_the_file_exists_exactly_while_the_lock_is_held(tmp_path, capsys):
    lock = LockFile(str(tmp_path), "a", math.inf)
    with lock as entered:
        assert entered is lock
        assert os.listdir(tmp_path) == ["a"]
        assert lock.is_locked() and not lock.is_old_lockfile()
        assert lock.try_lock() is False
    assert not os.listdir(tmp_path)
    assert lock.try_lock() is True
    lock.unlock()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("name", ["lock", "x" * 255], ids=["short", "longest"])
@pytest.mark.parametrize(("age", "old"), [(50, False), (-50, False), (200, True), (-200, True)])
def test_a_file_is_old_by_its_time_past_or_future(tmp_path, capsys, name, age, old):
    lock = LockFile(tmp_path, name, lock_timeout=100)
    (tmp_path / name).touch()
    os.utime(lock.lockfile, (0, time.time() - age))
    assert (lock.is_old_lockfile(), lock.is_locked()) == (old, not old)
    lock.maybe_remove_old_lockfile()
    assert os.listdir(tmp_path) == ([] if old else [name])
    assert capsys.readouterr().out == (f"Removed the stale lock {lock.lockfile}\n" if old else "")


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: os.symlink("nowhere", path)])
def test_what_cannot_be_read_counts_by_its_time(tmp_path, make):
    lock = LockFile(tmp_path)
    make(lock.lockfile)
    assert lock.is_locked() and not lock.try_lock()
    os.utime(lock.lockfile, (0, 0), follow_symlinks=False)
    assert lock.try_lock()
    lock.unlock()


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_timeout_names_path_and_holder(tmp_path, timeout):
    with LockFile(tmp_path) as held:
        start = time.monotonic()
        message = f"{re.escape(held.lockfile)}, held by process {os.getpid()} on ."
        with pytest.raises(TimeoutError, match=message):
            LockFile(tmp_path).lock(timeout=timeout)
        assert time.monotonic() - start >= timeout


def test_a_long_wait_prints_one_line(tmp_path, capsys, monkeypatch):
    seconds = iter(range(1000))
    clock = type("Clock", (), {"monotonic": seconds.__next__, "sleep": lambda _: None})
    monkeypatch.setattr(clocks, "time", clock)
    lock = LockFile(tmp_path)
    Path(lock.lockfile).touch()
    line = f"Waiting for the lock {lock.lockfile}, held by an unknown process\n"
    for timeout, printed in (5, ""), (6, line), (60, line):
        with pytest.raises(TimeoutError):
            lock.lock(timeout=timeout)
        assert capsys.readouterr().out == printed


@pytest.mark.parametrize("seconds", [-1, math.nan])
def test_bad_times_are_refused(tmp_path, seconds):
    with pytest.raises(ValueError, match="seconds as lock_timeout"):
        LockFile(tmp_path, lock_timeout=seconds)
    with pytest.raises(ValueError, match="seconds as timeout"):
        LockFile(tmp_path).lock(timeout=seconds)


def test_a_directory_that_cannot_be_made_is_an_error_and_no_wait(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("nowhere")
    with pytest.raises(NotADirectoryError):
        LockFile(tmp_path / "file").lock()
    with pytest.raises(FileNotFoundError):
        LockFile(tmp_path / "link").lock()


@pytest.mark.parametrize("directory", ["", ".", "locks"])
def test_the_working_directory_may_change_during_a_hold(tmp_path, monkeypatch, directory):
    monkeypatch.chdir(tmp_path)
    with LockFile(directory):
        assert (tmp_path / directory / "lock_file").exists()
        monkeypatch.chdir(tmp_path.parent)
    assert not (tmp_path / directory / "lock_file").exists()


def test_copies_hold_nothing(tmp_path):
    with LockFile(tmp_path, "a", 7) as lock:
        assert b"utilspace.core._" not in pickle.dumps(lock)
        for other in pickle.loads(pickle.dumps(lock)), copy.copy(lock):
            assert (other.lockfile, other.lock_timeout) == (lock.lockfile, 7)
            with pytest.raises(RuntimeError):
                other.unlock()


def test_another_thread_may_unlock(tmp_path):
    lock = LockFile(tmp_path)
    thread = threading.Thread(target=lock.lock)
    thread.start()
    thread.join()
    lock.unlock()
    assert not lock.is_locked()


def test_a_record_of_version_1_is_read_and_written(tmp_path):
    lock = LockFile(tmp_path)
    with lock:
        assert Path(lock.lockfile).read_text().split()[:2] == VERSION_1.read_text().split()[:2]
    Path(lock.lockfile).write_bytes(VERSION_1.read_bytes())
    with pytest.raises(TimeoutError, match="held by process 4242 on node07"):
        lock.lock(timeout=0)


def test_the_steps_for_windows(tmp_path, monkeypatch):
    """There, a file must be closed before it is deleted, and access is denied now and then."""
    unlink, attempts = os.unlink, []

    def reluctant_unlink(path):
        attempts.append(len(os.listdir("/dev/fd")))
        if len(attempts) < 3:
            raise PermissionError
        unlink(path)

    monkeypatch.setattr(claims, "_WINDOWS", True)
    monkeypatch.setattr(os, "unlink", reluctant_unlink)
    with LockFile(tmp_path):
        while_open = len(os.listdir("/dev/fd"))
    assert len(attempts) == 3 and max(attempts) < while_open
    assert not os.listdir(tmp_path)


def test_a_process_that_can_start_no_thread_is_warned(tmp_path, run_python):
    source = """
        import os, threading, warnings
        from utilspace.core import LockFile
        threading.stack_size(1 << 60)
        with warnings.catch_warnings(record=True) as caught, LockFile("."):
            print(caught[0].message, os.listdir())
        warnings.simplefilter("error")
        try:
            LockFile(".").lock()
        except RuntimeWarning:
            print(os.listdir())
    """
    warned, failed = run_python(source, cwd=tmp_path).splitlines()
    assert re.fullmatch(r"the lock cannot be kept for longer .* \['lock_file'\]", warned)
    assert failed == "[]"
