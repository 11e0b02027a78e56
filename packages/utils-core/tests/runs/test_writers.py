"""One writer at a time, and readers beside it. test_takeover.py pauses a writer at every call."""

import errno
import logging
import os
import threading
import time
from types import SimpleNamespace

import pytest

from utilspace.core import (
    Checkpoints,
    LockFile,
    assert_trees_close,
    load_tree,
    save_tree,
)
from utilspace.core._stores import lease
from utilspace.core._stores.bucket.client import Bucket
from utilspace.core._stores.bucket.lease import BucketLease
from utilspace.core._stores.folder import FolderStore
from utilspace.core._stores.lookup import join, store_of

from .support import (
    INDEX,
    LEDGER,
    LOCK,
    Stall,
    data_file,
    fill,
    flip,
    state,
    step_folders,
)


@pytest.fixture
def quick_lock(monkeypatch):
    monkeypatch.setattr(lease, "PATIENCE", 0.8)


def test_a_second_writer_is_told_and_a_reader_is_not(tmp_path, quick_lock):
    with Checkpoints(tmp_path) as first, Checkpoints(tmp_path) as second:
        first.save(1, state(1))
        first.wait()
        assert second.resume(state(0))[0] == 1
        with pytest.raises(RuntimeError, match=f"another job.*process {os.getpid()}"):
            second.save(2, state(2))
        first.close()
        second.save(2, state(2))


def test_a_job_that_was_overtaken_since_its_resume_is_told(tmp_path):
    with Checkpoints(tmp_path) as late:
        late.resume(state(0))
        fill(tmp_path, [1, 2])
        with pytest.raises(RuntimeError, match="another job has written step 2"):
            late.save(2, None)
        late.save(late.resume(state(0))[0] + 1, None)
    assert late.steps() == [1, 2, 3]


def test_a_writer_that_lost_its_lock_commits_nothing(tmp_path, monkeypatch):
    run, stall = Checkpoints(tmp_path), Stall(monkeypatch, os, "fsync")
    run.save(1, state(1))
    with stall:
        (tmp_path / LOCK).unlink()
    with pytest.raises(RuntimeError, match="lost the lock"):
        run.close()
    assert run.steps() == []


def test_an_evaluation_job_reads_while_steps_come_and_go(tmp_path):
    fill(tmp_path, [0])
    steps = [step // 2 for step in range(2, 40)]  # each is replaced once
    writer = threading.Thread(target=fill, args=(tmp_path, steps), kwargs={"keep": 1})
    writer.start()
    seen = []
    while writer.is_alive():
        for tree in Checkpoints(tmp_path).load(), load_tree(tmp_path):
            assert_trees_close(tree, state(tree["step"]))
            seen.append(tree["step"])
    assert seen == sorted(seen)
    assert len(set(seen)) > 1


@pytest.mark.parametrize("skew", [3600, -3600])
def test_a_machine_with_another_clock_does_not_take_a_live_lock(
    tmp_path, monkeypatch, quick_lock, skew
):
    with Checkpoints(tmp_path) as first, Checkpoints(tmp_path) as second:
        first.save(1, state(1))
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + skew)
        with pytest.raises(RuntimeError, match="another job"):
            second.save(2, state(2))


@pytest.mark.parametrize("skew", [3600, -3600])
@pytest.mark.parametrize("record", ["utilspace-lock 1 elsewhere boot pid:[1] 7 1 token\n", ""])
@pytest.mark.parametrize(("training", "wait"), [(0, 20), (15, 5), (60, 0)])
def test_the_wait_for_a_dead_job_elsewhere_starts_at_resume(
    tmp_path, monkeypatch, skew, record, training, wait
):
    slept = []
    clock = SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append)
    monkeypatch.setattr(lease, "time", clock)
    (tmp_path / LOCK).write_text(record)
    os.utime(tmp_path / LOCK, (time.time() + skew,) * 2)
    with Checkpoints(tmp_path) as run:
        run.resume(state(0))
        clock.sleep(training)
        run.save(1, state(1))
    assert sum(slept) - training == pytest.approx(wait, abs=0.3)
    assert step_folders(tmp_path) == ["step-000000001"]


@pytest.mark.parametrize("closes", [True, False])
def test_a_job_that_wakes_between_saves_never_takes_the_folder_back(tmp_path, closes):
    old = Checkpoints(tmp_path, keep=1, background=False)
    old.save(1, state(1))
    (tmp_path / LOCK).unlink()
    fill(tmp_path, [2], keep=1)
    for step in 3, 4:
        if closes:
            old.close()
        with pytest.raises(RuntimeError, match=r"lost the lock|another job has written step 2"):
            old.save(step, state(step))
    assert old.steps() == [2]
    with old:
        old.save(old.resume(state(0))[0] + 1, state(3))
    assert step_folders(tmp_path) == ["step-000000003"]


def test_a_save_whose_data_has_gone_says_so(tmp_path, monkeypatch):
    with fill(tmp_path, [1], keep=1) as run:
        stall = Stall(monkeypatch, os, "fsync")
        run.save(2, state(2))
        with stall:
            data_file(tmp_path / "step-000000002").unlink()
        with pytest.raises(FileNotFoundError, match="step-000000002"):
            run.wait()
    assert step_folders(tmp_path) == ["step-000000001"]


def test_a_job_that_was_killed_between_an_index_and_the_ledger_is_no_rival(tmp_path):
    flip(data_file(fill(tmp_path, [1, 3]).path(3)))
    fill(tmp_path, [2])
    ledger = (tmp_path / LEDGER).read_bytes()
    fill(tmp_path, [3])
    (tmp_path / LEDGER).write_bytes(ledger)
    with Checkpoints(tmp_path) as run:
        run.save(run.resume(state(0))[0] + 1, state(4))
    assert run.steps() == [1, 2, 3, 4]


def test_a_takeover_frees_a_full_disk(tmp_path, monkeypatch, quick_lock):
    leftovers = fill(tmp_path, [1]).path(2) / f"{'0' * 16}-0.data"
    leftovers.parent.mkdir()
    leftovers.touch()
    (tmp_path / LOCK).touch()

    def full(path, *arguments, mkdir=os.mkdir):
        if leftovers.exists():
            raise OSError(errno.ENOSPC, "No space left on device", path)
        mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", full)
    assert fill(tmp_path, [2]).steps() == [1, 2]


def test_a_job_that_wakes_to_close_leaves_the_successors_save(tmp_path, monkeypatch):
    old = Checkpoints(tmp_path, background=False)
    old.save(1, state(1))
    (tmp_path / LOCK).unlink()
    stall = Stall(monkeypatch, os, "fsync")
    with Checkpoints(tmp_path) as new:
        new.save(2, state(2))
        with stall:
            old.close()
    assert new.load()["step"] == 2


@pytest.mark.parametrize("lands_first", [True, False])
def test_a_late_index_in_a_bucket_never_outlives_its_data(s3, monkeypatch, lands_first):
    def pin(*arguments, real=BucketLease.pin):
        if lands_first:
            stall.end()
            old.steps()
        real(*arguments)

    def replaces_index(bucket, request, *rest):
        return INDEX in repr(request) and "e_tag" in repr(request)

    old, stall = fill(s3, [1]), Stall(monkeypatch, Bucket, "_attempt", replaces_index)
    monkeypatch.setattr(BucketLease, "pin", pin)
    old.save(1, state(7))
    with stall, Checkpoints(s3) as new:
        store_of(s3).delete(s3, [".utilspace-writer.lease"])  # as good as its lapse
        new.save(2, state(2))
    with pytest.raises(RuntimeError, match="lost the lock"):
        old.close()
    assert new.load(1)["step"] == (7 if lands_first else 1)


@pytest.mark.parametrize("saves_it_again", [True, False])
def test_a_late_delete_in_a_bucket_takes_nothing_from_the_successor(
    s3, monkeypatch, saves_it_again
):
    def is_delete(bucket, request, *rest):
        return "Bucket.delete" in repr(request)

    old = fill(s3, [1], keep=1)
    stall = Stall(monkeypatch, Bucket, "_attempt", is_delete)
    old.save(2, state(2))
    with stall, Checkpoints(s3) as new:
        store, folder = store_of(s3), join(s3, "step-000000002")
        store.delete(s3, [".utilspace-writer.lease"])  # as good as its lapse
        store.delete(folder, [name for name in store.list(folder) if name != INDEX])
        with pytest.warns(RuntimeWarning, match="using step 1"):
            new.resume(state(0))
        new.save(1 if saves_it_again else 3, state(7))
    with pytest.raises(RuntimeError, match="lost the lock"):
        old.close()
    assert INDEX not in store.list(new.path(1))
    assert new.steps()[0] == 1
    for tree in new.load(1), load_tree(new.path(1)):
        assert_trees_close(tree, state(7 if saves_it_again else 1))


@pytest.mark.parametrize("ask", ["steps", "best", "newest"])
def test_a_reader_is_not_misled_by_a_step_that_goes_as_it_looks(tmp_path, monkeypatch, ask):
    later = [2]

    def get(store, path, limit, real=FolderStore.get):
        if path.endswith(INDEX) and later:
            with run:
                run.save(later.pop(), 2, metrics={"loss": 0})
        return real(store, path, limit)

    with Checkpoints(tmp_path, keep=1, best="loss") as run:
        run.save(1, 1, metrics={"loss": 1})
    monkeypatch.setattr(FolderStore, "get", get)
    reader = Checkpoints(tmp_path)
    questions = {"steps": reader.steps, "best": lambda: reader.load("best"), "newest": reader.load}
    assert questions[ask]() == ([2] if ask == "steps" else 2)


def test_a_takeover_is_logged_and_nothing_is_printed(tmp_path, capfd, caplog, quick_lock):
    (tmp_path / LOCK).touch()
    with caplog.at_level(logging.INFO, "utilspace"):
        fill(tmp_path, [1, 2], keep=1).resume(state(0))
    assert capfd.readouterr().out == ""
    assert "waiting" in caplog.messages[0] and LOCK in caplog.messages[0]
    assert caplog.messages[1:] == [f"saved step {step} in {tmp_path}" for step in (1, 2)]


def test_a_file_cannot_take_the_place_of_a_run(root):
    fill(root, [1])
    with pytest.raises(IsADirectoryError):
        save_tree(root, state(9))
    assert load_tree(root)["step"] == 1


def test_a_lock_file_is_no_lock_on_a_bucket():
    with pytest.raises(ValueError, match="found a URL"):
        LockFile("s3://tests/a")
