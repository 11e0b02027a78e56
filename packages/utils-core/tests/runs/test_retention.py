"""Which steps stay, and which is the best."""

import errno
import os
import shutil

import numpy as np
import pytest

from utilspace.core import (
    Checkpoints,
    DamagedFileError,
    NumbersDict,
    load_tree,
)
from utilspace.core._stores.folder import FolderStore

from .support import (
    DAMAGE,
    INDEX,
    LEDGER,
    data_file,
    fill,
    flip,
    on_ranks,
    state,
    step_folders,
)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 2, 3, 4, 5, 6, 7]),
        ({"keep": 2}, [6, 7]),
        ({"keep": 1, "keep_every": 3}, [3, 6, 7]),
        ({"keep": 1, "best": "loss"}, [2, 7]),
        ({"keep": 1, "best": "loss", "mode": "max"}, [5, 7]),
    ],
)
def test_retention_across_restarts(tmp_path, options, kept):
    for step, loss in enumerate([np.nan, 1, np.float32(2), 1.0, np.inf, np.nan, None], 1):
        with Checkpoints(tmp_path, **options) as run:
            run.save(step, step, metrics=None if loss is None else {"loss": loss})
    assert run.steps() == kept
    assert len(step_folders(tmp_path)) == len(kept)


@pytest.mark.parametrize(
    ("metrics", "best"), [(None, 2), ({}, 2), ({"time": 3}, 2), ({"loss": 0.7}, 1)]
)
@pytest.mark.parametrize("same_job", [True, False])
def test_a_step_saved_again_keeps_the_metrics_that_it_is_not_given(
    tmp_path, same_job, metrics, best
):
    with Checkpoints(tmp_path, keep=2, best="loss") as run:
        run.save(1, state(1), metrics={"loss": 0.5})
        run.save(2, state(2), metrics={"loss": 0.1})
        if not same_job:
            run.close()
        run.save(2, state(2), metrics=metrics)
        run.save(3, state(3))
        run.save(4, state(4), metrics={"loss": 0.9})
        assert (run.steps(), run.load("best")["step"]) == ([best, 3, 4], best)


def test_the_best_step_is_found_after_a_move_and_without_its_name(tmp_path):
    with Checkpoints(tmp_path / "a", keep=1, best="bleu", mode="max") as run:
        run.save(1, "one", metrics={"bleu": np.nan})
        with pytest.raises(FileNotFoundError, match="no step with a number for 'bleu'"):
            run.load("best")
        run.save(2, "two", metrics=NumbersDict({"bleu": 30}))
        with pytest.warns(RuntimeWarning, match="cannot be the best"):
            run.save(3, "three", metrics={"blue": 99})
    moved = Checkpoints((tmp_path / "a").rename(tmp_path / "b"))
    assert (moved.load("best"), moved.path("best")) == ("two", moved.path(2))
    flip(moved.path(3) / INDEX)
    assert moved.load("best") == "two"
    flip(data_file(moved.path(2)))
    with pytest.raises(DamagedFileError):
        moved.load("best")
    with pytest.raises(ValueError, match="name of a metric"):
        fill(tmp_path / "c", [1]).load("best")
    with pytest.raises(FileNotFoundError):
        Checkpoints(tmp_path / "d").load("best")


def test_other_peoples_files_stay(tmp_path):
    elsewhere = fill(tmp_path / "elsewhere", [0]).path(0)
    run = fill(tmp_path / "run", [1])
    theirs = [run.path(1) / "notes.data", run.path(2) / "index.json", tmp_path / "run/step-3/a"]
    for path in [*theirs, run.path(4)]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    run.path(0).symlink_to(elsewhere)
    assert run.steps() == [0, 1]
    (tmp_path / "fork").mkdir()
    (tmp_path / "fork" / elsewhere.name).symlink_to(elsewhere)
    with Checkpoints(tmp_path / "fork") as fork, pytest.raises(ValueError, match="is a link"):
        fork.save(0, state(9))
    assert fill(tmp_path / "run", [5, 6], keep=1).steps() == [6]
    assert {path.read_text() for path in [*theirs, run.path(4)]} == {"mine"}
    assert load_tree(elsewhere)["step"] == 0


def test_a_step_that_cannot_be_deleted_does_not_fail_the_save(tmp_path, monkeypatch):
    def busy(path, unlink=os.unlink):
        if "step-000000001" in str(path) and str(path).endswith(".data"):
            raise PermissionError(errno.EACCES, "in use", path)
        unlink(path)

    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="older files remain"):
        patch.setattr(os, "unlink", busy)
        assert fill(tmp_path, [1, 2, 3], keep=1).steps() == [3]
    fill(tmp_path, [4], keep=1)
    assert step_folders(tmp_path) == ["step-000000004"]


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("kept_as", [{"keep_every": 10}, {"best": "loss"}])
def test_a_damaged_step_stays_as_a_sound_one_would(tmp_path, kept_as, damage):
    with Checkpoints(tmp_path, keep=2, **kept_as) as run:
        run.save(9, state(9), metrics={"loss": 0.9})
        run.save(10, state(10), metrics={"loss": 0.1})
    damage(run.path(10))
    left = sorted(run.path(10).iterdir())
    with Checkpoints(tmp_path, keep=2, **kept_as) as run:
        with pytest.warns(RuntimeWarning, match="step 10 is damaged"):
            run.resume(state(0))
        for step in 11, 12, 13:
            run.save(step, state(step), metrics={"loss": step})
    assert sorted(run.path(10).iterdir()) == left
    if "best" in kept_as:
        assert run.path("best") == run.path(10)
        with pytest.raises(DamagedFileError):
            run.load("best")


@pytest.mark.parametrize("away", ["", INDEX, "*.data"])
@pytest.mark.parametrize("has_ledger", [True, False])
def test_what_is_away_for_a_moment_costs_no_step(tmp_path, away, has_ledger):
    folder = tmp_path / "run"
    with Checkpoints(folder) as run:
        for step, loss in enumerate([0.1, 0.5], 1):
            run.save(step, state(step), metrics={"loss": loss})
    if not has_ledger:
        (folder / LEDGER).unlink()
    path = next(run.path(1).glob(away)) if away else run.path(1)
    path.rename(tmp_path / "away")
    fill(folder, [3, 4], keep=1, best="loss")
    (tmp_path / "away").rename(path)
    assert fill(folder, [5], keep=1, best="loss").load("best")["step"] == 1


def test_a_step_whose_metrics_are_unknown_may_be_the_best(tmp_path):
    with Checkpoints(tmp_path, best="loss") as run:
        for step in 1, 2:
            run.save(step, state(step), metrics={"loss": step})
    (tmp_path / LEDGER).unlink()
    flip(run.path(1) / INDEX, 40)
    assert fill(tmp_path, [3], keep=1, best="loss").steps() == [1, 2, 3]
    with pytest.raises(DamagedFileError, match=r"step 1 .* may have been the best"):
        run.load("best")


@pytest.mark.parametrize(
    "name",
    [
        "loss",
        "val/loss",
        "valLoss",
        "top1_error",
        "eval_ppl",
        "WER",
        "loss/c4",
        "word_error_rate",
        "val_loss_epoch",
    ],
)
def test_a_name_may_say_that_lower_is_better(tmp_path, name):
    with Checkpoints(tmp_path, keep=1, best=name) as run:
        for step, value in enumerate([2, 1, 3]):
            run.save(step, None, metrics={name: value})
    assert run.steps() == [1, 2]


@pytest.mark.parametrize(
    "name",
    [
        "accuracy",
        "bleu",
        "",
        "neg_loss",
        "-loss",
        "1-wer",
        "error_free",
        "lower",
        "gloss",
        "win_loss_ratio",
        "error_detection_rate",
        "loss_scale",
    ],
)
def test_any_other_name_needs_a_mode(name):
    with pytest.raises(ValueError, match="expected mode='max' or mode='min'"):
        Checkpoints("run", best=name)
    Checkpoints("run", best=name, mode="max")


def test_a_misspelt_metric_does_not_cost_the_best_step(tmp_path):
    with Checkpoints(tmp_path, keep=1, best="val_loss") as run:
        for step, loss in enumerate([0.5, 0.1, 0.7, 0.9], 1):
            with pytest.warns(RuntimeWarning, match="'valid_loss'], not 'val_loss'"):
                run.save(step, step, metrics={"valid_loss": loss})
        with pytest.raises(FileNotFoundError, match="no step with a number for 'val_loss'"):
            run.load("best")
    assert (run.steps(), Checkpoints(tmp_path, best="valid_loss").load("best")) == ([2, 4], 2)


def test_a_metric_counts_by_its_mean_over_the_ranks(tmp_path):
    def work(rank, Checkpoints):
        with Checkpoints(tmp_path, keep=1, best="loss") as run:
            for step, losses in enumerate([(0, 8), (3, 2), (5, 0.5), (9, 9)], 1):
                run.save(step, step, metrics={"loss": losses[rank]} | ({"n": 7} if rank else {}))
            return run.steps(), run.metrics("best")

    assert on_ranks(2, work) == [([2, 4], {"loss": 2.5, "n": 7})] * 2


def test_metrics_are_read_back(root):
    with Checkpoints(root, keep=2) as run:
        for step, metrics in enumerate([{"a": 1}, {"a": np.float32(0.5), "b": -np.inf}, None], 1):
            run.save(step, None, metrics=metrics)
        assert run.metrics(3) == {}
    assert Checkpoints(root).metrics(2) == {"a": 0.5, "b": -np.inf}
    with pytest.raises(FileNotFoundError, match=r"no step 1; it has \[2, 3\]"):
        run.metrics(1)


def test_an_old_step_that_cannot_be_read_holds_up_no_other(tmp_path, monkeypatch):
    def denied(store, path, limit, get=FolderStore.get):
        if "step-000000001" in path:
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return get(store, path, limit)

    fill(tmp_path, [1, 2])
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="older files remain"):
        patch.setattr(FolderStore, "get", denied)
        run = fill(tmp_path, [3], keep=1)
    assert run.steps() == [1, 3]


def test_a_step_that_was_replaced_by_hand_counts_by_its_own_metrics(tmp_path):
    def train(name, losses, **options):
        with Checkpoints(tmp_path / name, best="loss", **options) as run:
            for step, loss in losses.items():
                run.save(step, name, metrics={"loss": loss})
        return run

    run, other = train("a", {1: 3, 2: 2, 3: 1}), train("b", {2: 0.1})
    shutil.rmtree(run.path(2))
    shutil.copytree(other.path(2), run.path(2))
    assert run.load("best") == "b"
    assert train("a", {4: 5, 5: 5}, keep=1).steps() == [2, 5]
