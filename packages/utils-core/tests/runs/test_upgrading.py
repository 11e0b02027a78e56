"""Runs that were written by an earlier release, or in another store, go on here."""

import shutil
from pathlib import Path

import pytest

from utilspace.core import Checkpoints, DamagedFileError, assert_trees_close, load_tree
from utilspace.core._formats.shards.encoding import seal, unseal
from utilspace.core._stores.lookup import join, store_of

from .support import INDEX, LEDGER, LOCK, fill, state, step_folders

FIXTURES = Path(__file__).parents[1] / "formats" / "fixtures"


@pytest.fixture
def version_1(tmp_path):
    folder = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    (folder / ".gitattributes").unlink()
    return folder


@pytest.mark.parametrize("name", ["run-v1", "run-v2"])
def test_a_stored_run_takes_new_steps_and_rotates_the_old(tmp_path, name):
    folder, tree = shutil.copytree(FIXTURES / name, tmp_path / name), load_tree(FIXTURES / name)
    with Checkpoints(folder, keep=1, best="loss") as run:
        run.save(8, tree, metrics={"loss": 1})
        assert (run.steps(), run.metrics("best")) == ([7, 8], {"loss": 0.25})
        assert_trees_close(load_tree(run.path("best")), run.load(), rtol=0, atol=0)
        run.save(9, tree, metrics={"loss": 0})
    assert [path.name for path in folder.glob("step-*")] == ["step-000000009"]


def test_a_stored_ledger_tells_of_a_purge(tmp_path):
    shutil.copy(FIXTURES / "run-v2" / LEDGER, tmp_path)
    with pytest.raises(DamagedFileError, match="step 7 is damaged"):
        Checkpoints(tmp_path).resume(None)


def test_what_a_killed_job_of_version_1_has_left_is_deleted(version_1, monkeypatch):
    monkeypatch.setattr("utilspace.core._stores.lease.PATIENCE", 0.01)
    killed = version_1 / "step-000000008"
    killed.mkdir()
    for name in f"{'0' * 16}-0.data", f"{'0' * 16}-0.pending", f".{INDEX}.{'0' * 24}.tmp":
        (killed / name).touch()
    (version_1 / LOCK).touch()
    assert load_tree(version_1)["plain"]["lr"] == 0.1
    fill(version_1, [9])
    assert step_folders(version_1) == ["step-000000007", "step-000000009"]


def test_a_step_of_version_1_is_replaced_whole(version_1):
    run = fill(version_1, [7])
    assert (run.load()["step"], run.metrics(7)) == (7, {"loss": 0.25})
    assert len(list(run.path(7).iterdir())) == 2


def copy(source, target):
    store = store_of(source)
    if not store.is_folder(source):
        store_of(target).put(target, store.get(source, 1 << 20))
        return
    for name in store.list(source):
        copy(join(source, name), join(target, name))


def test_a_run_goes_on_in_a_bucket_and_then_in_a_folder(version_1, tmp_path, s3, monkeypatch):
    monkeypatch.setattr(type(store_of(s3)), "segment_bytes", 2000)
    places = [str(version_1), s3, str(tmp_path / "back")]
    fill(version_1, [8])
    for step, source, target in zip([8, 9], places, places[1:], strict=False):
        copy(source, target)
        with Checkpoints(target, keep=2, best="loss") as run:
            assert_trees_close(run.resume(state(0)), (step, state(step)))
            run.save(step + 1, state(step + 1))
    assert (run.steps(), run.load("best", select="plain")["lr"]) == ([7, 9, 10], 0.1)


def test_the_default_mode_of_version_1_is_not_trusted(version_1):
    [index] = version_1.glob(f"*/{INDEX}")
    lines = unseal(index.read_bytes(), "index")
    index.write_bytes(seal(lines[0].replace(b'"loss"', b'"accuracy"'), *lines[1:]))
    with pytest.raises(ValueError, match="expected mode='max' or mode='min'"):
        Checkpoints(version_1).load("best")
    assert Checkpoints(version_1, best="accuracy", mode="max").metrics("best") == {"accuracy": 0.25}
