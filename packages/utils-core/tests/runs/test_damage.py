"""Steps that are damaged, purged or not there."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import (
    Checkpoints,
    DamagedFileError,
    assert_trees_close,
)
from utilspace.core._files import retries
from utilspace.core._stores.lookup import store_of

from .support import (
    DAMAGE,
    LEDGER,
    Live,
    data_file,
    fill,
    flip,
    state,
    step_folders,
)


def test_a_step_below_the_newest_intact_one_is_refused(tmp_path):
    run = fill(tmp_path, [9000, 10000], keep=2)
    with Checkpoints(tmp_path, keep=2) as again:
        with pytest.raises(ValueError, match="from 10000 on"):
            again.save(9500, state(9500))
        flip(data_file(run.path(10000)))
        again.save(9500, state(9500))
        assert again.steps() == [9000, 9500, 10000]
        again.save(10**10, state(1))
        assert again.steps() == [9500, 10000, 10**10]


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_step_is_skipped_and_does_not_count(tmp_path, damage):
    damage(fill(tmp_path, [1, 2]).path(2))
    with Checkpoints(tmp_path, keep=2) as run:
        with pytest.warns(RuntimeWarning, match="step 2 is damaged.*using step 1"):
            done, tree = run.resume(state(0))
        assert (done, tree["w"].max()) == (1, 1)
        with pytest.raises(DamagedFileError):
            run.load(2)
        run.save(3, state(3))
        assert run.load(1)["step"] == 1
        run.save(4, state(4))
    assert step_folders(tmp_path) == ["step-000000003", "step-000000004"]


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_run_never_starts_over_silently(tmp_path, damage):
    live = Live(0)
    damage(fill(tmp_path, [1]).path(1))
    with pytest.raises(DamagedFileError, match="no intact step"):
        Checkpoints(tmp_path).resume(live)
    assert_trees_close(live.state, state(0))


def test_steps_that_a_purge_has_emptied(tmp_path):
    run = fill(tmp_path, [1, 2])
    for path in run.path(2).iterdir():
        path.unlink()
    with pytest.warns(RuntimeWarning, match="step 2 .* its files are gone; using step 1"):
        run.resume(state(0))
    for path in run.path(1).iterdir():
        path.unlink()
    with pytest.raises(DamagedFileError, match="no intact step"):
        run.resume(state(0))
    run.path(1).rmdir()
    run.path(2).rmdir()
    with pytest.raises(DamagedFileError, match="no intact step"):
        run.resume(state(0))


def test_storage_that_is_not_there(tmp_path):
    (tmp_path / "runs").symlink_to(tmp_path / "scratch")
    with pytest.raises(FileNotFoundError, match=r"runs is a link to .*scratch"):
        Checkpoints(tmp_path / "runs/a").resume(0)
    Checkpoints(tmp_path).path(1).symlink_to(tmp_path / "scratch")
    with pytest.raises(DamagedFileError, match="step 1 is damaged"):
        Checkpoints(tmp_path).resume(0)
    with pytest.raises(ValueError, match="found a URL"):
        Checkpoints("hdfs://cluster/run")


def test_other_faults_are_not_taken_for_damage(tmp_path, monkeypatch):
    def flaky(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    run = fill(tmp_path, [1])
    with run:
        run.save(2, {"w": np.zeros(5), "step": 2})
    with pytest.raises(ValueError, match=r"does not fit: w has shape \(5,\)"):
        run.resume(state(0))
    with pytest.raises(FileNotFoundError, match=r"no step 3; it has \[1, 2\]"):
        run.load(3)
    with pytest.raises(ValueError, match="found that of one step"):
        Checkpoints(run.path(2)).resume(state(0))
    monkeypatch.setattr(retries, "PATIENCE", 0.01)
    monkeypatch.setattr(os, "preadv", flaky, raising=False)
    with pytest.raises(OSError, match="Input/output"):
        run.load()


def test_a_renamed_step_is_not_taken_for_another(tmp_path):
    run = fill(tmp_path, [1])
    shutil.copytree(run.path(1), run.path(2))
    with pytest.warns(RuntimeWarning, match="it holds step 1"):
        assert run.resume(state(0))[0] == 1


def test_a_purge_of_every_file_is_no_new_run(tmp_path):
    fill(tmp_path, [50_000])
    for path in tmp_path.rglob("*.*"):
        path.unlink()
    with pytest.raises(DamagedFileError, match="step 50000 is damaged"):
        Checkpoints(tmp_path).resume(state(0))


def test_a_purged_run_stays_so_until_its_ledger_is_deleted(root):
    store, folder = store_of(root), str(fill(root, [7]).path(7))
    store.delete(folder, store.list(folder))
    store.prune(folder)
    with pytest.raises(DamagedFileError, match=f"no intact step.*delete the steps and {LEDGER}"):
        Checkpoints(root).resume(0)
    store.delete(root, [LEDGER])
    assert Checkpoints(root).resume(0) == (0, 0)


def test_steps_that_were_deleted_by_hand_are_missed_once(tmp_path):
    shutil.rmtree(fill(tmp_path, [1, 9]).path(9))
    with Checkpoints(tmp_path) as run, pytest.warns(RuntimeWarning, match="using step 1"):
        run.save(run.resume(state(0))[0] + 1, state(2))
    assert Checkpoints(tmp_path).resume(state(0))[0] == 2


@pytest.mark.parametrize("damage", [flip, Path.unlink, lambda path: os.truncate(path, 0)])
def test_a_damaged_ledger_is_made_anew(tmp_path, damage):
    with Checkpoints(tmp_path) as run:
        for step in 1, 2:
            run.save(step, state(step), metrics={"loss": step})
    damage(tmp_path / LEDGER)
    with Checkpoints(tmp_path, keep=1, best="loss") as run:
        run.save(run.resume(state(0))[0] + 1, state(3))
    assert run.steps() == [1, 3]


def test_a_step_that_is_put_back_from_a_backup_counts_again(tmp_path):
    folder = tmp_path / "run"
    shutil.copytree(fill(folder, [1]).path(1), tmp_path / "backup")
    shutil.copytree(tmp_path / "backup", fill(folder, [2], keep=1).path(1))
    run = fill(folder, [3])
    assert (run.steps(), run.load(1)["step"]) == ([1, 2, 3], 1)
