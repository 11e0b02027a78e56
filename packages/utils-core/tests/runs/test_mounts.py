"""What network mounts answer from their caches, their passing errors, and their stalls."""

import errno
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from utilspace.core import (
    Checkpoints,
    LockFile,
    load_tree,
)
from utilspace.core._files import retries
from utilspace.core._locks.claims import Claim
from utilspace.core._runs import reports, saver
from utilspace.core._stores.folder import FolderStore

from .support import (
    INDEX,
    LEDGER,
    LOCK,
    data_file,
    fill,
    on_ranks,
    state,
    step_folders,
)


def freeze_listing(monkeypatch, folder, names):
    """As on sshfs, where what another host makes is not listed for 20 seconds."""
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda p: list(names) if p == str(folder) else listdir(p))


def test_commits_are_known_whatever_a_listing_says(tmp_path, monkeypatch):
    freeze_listing(monkeypatch, tmp_path, [])
    with Checkpoints(tmp_path, keep=2, best="loss") as run:
        for step, loss in enumerate([0.9, 0.1, 0.5], 1):
            run.save(step, state(step), metrics={"loss": loss})
        for job in run, Checkpoints(tmp_path):
            assert (job.steps(), job.load("best")["step"]) == ([2, 3], 2)
            assert job.resume(state(0))[0] == 3
    with Checkpoints(tmp_path) as run, pytest.raises(ValueError, match="from 3 on"):
        run.save(2, None)


def test_a_step_opens_before_its_index_is_listed(tmp_path, monkeypatch):
    folder = fill(tmp_path, [1]).path(1)
    freeze_listing(monkeypatch, folder, [data_file(folder).name])
    assert load_tree(folder)["step"] == 1


@pytest.mark.parametrize("read", [lambda path: Checkpoints(path).resume(state(0))[1], load_tree])
def test_a_cached_miss_does_not_make_a_run_look_new(tmp_path, monkeypatch, read):
    """NFS remembers for up to a minute that a name was missing, unless its parent is opened."""
    folder, cached = tmp_path / "run", [True]
    fill(folder, [5])

    def through_the_cache(real):
        def call(path, *arguments, **options):
            if real.__name__ in ("open", "listdir") and str(path) == str(tmp_path):
                cached.clear()
            if cached and str(path).startswith(str(folder)):
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
            return real(path, *arguments, **options)

        return call

    for name in "listdir", "open", "stat", "lstat":
        monkeypatch.setattr(os, name, through_the_cache(getattr(os, name)))
    assert read(folder)["step"] == 5


def test_a_cached_size_does_not_get_the_best_step_deleted(tmp_path, monkeypatch):
    """`stat` may give the size that a file had while another host wrote it."""

    def cached(path, stat=os.stat, **options):
        status = stat(path, **options)
        is_data = str(path).endswith(".data")
        return os.stat_result((*status[:6], 0, *status[7:])) if is_data else status

    monkeypatch.setattr(os, "stat", cached)
    with Checkpoints(tmp_path, keep=1, best="loss") as run:
        for step in 1, 2:
            run.save(step, state(step), metrics={"loss": step})
        assert (run.steps(), run.load("best")["step"]) == ([1, 2], 1)


@pytest.mark.parametrize("name", [INDEX, LEDGER])
def test_a_file_that_was_cut_to_the_length_of_its_last_version_is_read_again(
    tmp_path, monkeypatch, name
):
    def get(store, path, limit, real=FolderStore.get):
        return real(store, path, cuts.pop() if path.endswith(name) and cuts else limit)

    run, cuts = fill(tmp_path, [1]), [50]
    freeze_listing(monkeypatch, tmp_path, [])
    monkeypatch.setattr(FolderStore, "get", get)
    assert (run.resume(state(0))[0], cuts) == (1, [])


def test_a_stale_listing_does_not_fail_a_save_that_all_ranks_have_written(tmp_path, monkeypatch):
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: [n for n in listdir(path) if "-1." not in n])

    def work(rank, Checkpoints):
        with Checkpoints(tmp_path) as run:
            run.save(1, state(1))
        return run.load()["step"]

    assert on_ranks(2, work) == [1, 1]


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE])
def test_one_passing_error_at_any_call_changes_nothing(tmp_path, monkeypatch, code):
    calls = SimpleNamespace(left=-1)

    def failing(real):
        def call(path, *arguments, **options):
            if isinstance(path, int) or str(tmp_path) in str(path):
                calls.left -= 1
                if calls.left == 0:
                    raise OSError(code, os.strerror(code))
            return real(path, *arguments, **options)

        return call

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=time.monotonic, sleep=float))
    reading = "open", "listdir", "stat", "lstat", "fstat", "preadv"
    for name in *reading, "mkdir", "rmdir", "replace", "unlink", "fsync":
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    monkeypatch.setattr("builtins.open", failing(open))
    step = 0
    while calls.left <= 0:
        calls.left = step = step + 1
        with Checkpoints(tmp_path, keep=1, background=False) as run:
            assert run.resume(state(0))[0] == step - 1
            run.save(step, state(step))
        assert run.steps() == [step]
    monkeypatch.undo()
    assert step_folders(tmp_path) == [run.path(step).name]


@pytest.mark.parametrize("code", [errno.EPERM, errno.EIO, errno.ESTALE])
def test_a_lock_file_is_tried_again_after_a_pause(tmp_path, monkeypatch, code):
    def failing(path, flags, *mode, real=os.open):
        if flags & os.O_EXCL and len(pauses) < 3:
            raise OSError(code, os.strerror(code))
        return real(path, flags, *mode)

    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(os, "open", failing)
    with LockFile(tmp_path):
        assert 0 < pauses[0] < pauses[1] < pauses[2]


def test_a_lock_that_only_stat_still_finds_is_lost(tmp_path, monkeypatch):
    """So it is on sshfs, on the machine that has the file open."""
    lock = LockFile(tmp_path)
    lock.lock()
    status = os.lstat(lock.lockfile)
    os.unlink(lock.lockfile)
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="broken while held"):
        patch.setattr(os, "lstat", lambda path: status)
        lock.unlock()


def test_a_job_that_still_sees_its_lock_in_a_cache_commits_nothing(tmp_path, monkeypatch):
    with Checkpoints(tmp_path, keep=1, background=False) as old:
        old.save(1, state(1))
        (tmp_path / LOCK).unlink()
        fill(tmp_path, [2], keep=1)
        monkeypatch.setattr(Claim, "is_ours", lambda claim: True)
        with pytest.raises(RuntimeError, match="lost the lock"):
            old.save(2, state(-2))
    assert old.load()["step"] == 2


def test_a_lock_is_waited_for_where_a_lost_race_gives_eperm(tmp_path, monkeypatch):
    """SFTP has no code for "exists", so sshfs reports EPERM when another host was first."""

    def sftp_open(*arguments, real=os.open, **options):
        try:
            return real(*arguments, **options)
        except FileExistsError as error:
            raise PermissionError(errno.EPERM, "Operation not permitted", error.filename) from None

    monkeypatch.setattr(os, "open", sftp_open)
    with LockFile(tmp_path):
        assert not LockFile(tmp_path).try_lock()


def test_a_reader_goes_on_when_its_step_is_deleted_on_nfs(tmp_path, monkeypatch):
    """There an open file does not outlive its deletion by another host."""

    def stale(*arguments):
        monkeypatch.undo()
        fill(tmp_path, [2], keep=1)
        raise OSError(errno.ESTALE, "Stale file handle")

    fill(tmp_path, [1])
    monkeypatch.setattr(os, "preadv", stale, raising=False)
    assert Checkpoints(tmp_path).load()["step"] == 2


def test_ranks_that_do_not_share_the_folder_are_told(tmp_path, monkeypatch):
    monkeypatch.setattr("utilspace.core._formats.shards.folders.RETRIES", 2)
    monkeypatch.setattr(saver, "TIME_TO_SHOW", 0.01)
    fill(tmp_path / "used", [1])

    def work(rank, Checkpoints):
        for names in ("used", "new"), ("new", "used"):
            with pytest.raises(FileNotFoundError, match="share"):
                Checkpoints(tmp_path / names[rank]).resume(state(0))
        with Checkpoints(tmp_path / str(rank)) as run:
            with pytest.raises(FileNotFoundError, match="rank 1 does not share the folder"):
                run.save(1, state(1))
            return run.steps()

    assert on_ranks(2, work) == [[], []]


@pytest.mark.parametrize("stalled", [0, 1])
@pytest.mark.parametrize("way_out", ["close", "exit", "exit after a failure"])
def test_a_stall_of_two_minutes_loses_no_save_and_no_loss_is_hidden(
    tmp_path, monkeypatch, stalled, way_out
):
    def create(store, path, size, real=FolderStore.create):
        if path.endswith(f"-{stalled}.data"):
            clock.sleep(120)
            if "failure" in way_out:
                raise OSError(errno.ENOSPC, "No space left on device")
        return real(store, path, size)

    def work(rank, Checkpoints):
        try:
            with Checkpoints(tmp_path) as run:
                run.save(1, state(1))
                if way_out != "close":
                    sys.exit(0)
        except (OSError, RuntimeError):
            return "failure"
        except SystemExit:
            pass
        return "success"

    clock = SimpleNamespace(
        monotonic=lambda: 1000 * time.monotonic(), sleep=lambda seconds: time.sleep(seconds / 1000)
    )
    monkeypatch.setattr(reports, "time", clock)
    monkeypatch.setattr(FolderStore, "create", create)
    outcome, steps = ("failure", []) if "failure" in way_out else ("success", [1])
    assert (on_ranks(2, work), Checkpoints(tmp_path).steps()) == ([outcome] * 2, steps)


def test_a_script_that_ends_without_close_fails_if_its_last_save_does(tmp_path):
    source = """if True:
        import os, sys
        from utilspace.core import Checkpoints
        os.fsync = lambda descriptor: os.stat("/no/such/file")
        run = Checkpoints(sys.argv[1])
        run.save(1, None)
    """
    done = subprocess.run([sys.executable, "-c", source, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "the last save" in done.stderr
