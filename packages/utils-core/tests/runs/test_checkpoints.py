"""One process: saving, resuming and rotating, and what goes wrong there."""

import errno
import gc
import os
import random
import shutil
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from utilspace.core import (
    Checkpoints,
    DamagedFileError,
    NumbersDict,
    PerRank,
    assert_trees_close,
    load_tree,
    save_tree,
)
from utilspace.core._python.garbage import collector_paused

INDEX, LEDGER = "utilspace-index.jsonl", "utilspace-run.json"


def state(step):
    return {"w": np.full((3, 4), float(step)), "step": step}


def fill(folder, steps, **options):
    with Checkpoints(folder, **options) as run:
        for step in steps:
            run.save(step, state(step))
    return run


def data_file(folder):
    (path,) = folder.glob("*.data")
    return path


def step_folders(folder):
    return sorted(set(os.listdir(folder)) - {LEDGER})


def flip(path, at=0):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


class Live:
    def __init__(self, step):
        self.state = state(step)

    def state_dict(self):
        return self.state

    def load_state_dict(self, new):
        self.state = new


@pytest.fixture
def held_disk(monkeypatch):
    """Hold up every fsync until the event is set."""
    free, fsync = threading.Event(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: free.wait(30) and fsync(descriptor))
    yield free
    free.set()


def test_a_new_run_starts_from_like_and_touches_nothing(tmp_path):
    like = state(0)
    with Checkpoints(tmp_path / "run") as run:
        done, tree = run.resume(like)
        assert (done, run.steps()) == (0, [])
        with pytest.raises(FileNotFoundError, match="no committed step"):
            run.load()
    assert tree is like
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("background", [True, False])
def test_resuming_restores_live_objects_and_the_random_state(tmp_path, background):
    generator = np.random.default_rng(1)
    tree = {"model": Live(7), "totals": PerRank(NumbersDict({"n": 2})), "rng": generator}
    random.gauss()  # this leaves a second value in store
    with Checkpoints(tmp_path, background=background) as run:
        run.save(np.int64(7), tree)
        expected = random.gauss(), np.random.normal(), generator.random()
    like = {"model": Live(0), "totals": PerRank(NumbersDict()), "rng": np.random.default_rng()}
    done, tree = Checkpoints(tmp_path).resume(like)
    assert (random.gauss(), np.random.normal(), like["rng"].random()) == expected
    assert (done, tree["model"], tree["totals"].value["n"]) == (7, like["model"], 2)
    assert_trees_close(like["model"].state, state(7))


def test_per_rank_inside_other_things(tmp_path):
    def tree(n):
        live = Live(0)
        live.state = {"position": PerRank(n)}
        return [live, SimpleNamespace(seen=PerRank(PerRank(np.full(2, n))))]

    with Checkpoints(tmp_path) as run:
        run.save(1, tree(5))
        live, namespace = run.resume(tree(0))[1]
    assert live.state == {"position": PerRank(5)}
    assert namespace.seen.value.value.tolist() == [5, 5]


def test_load_leaves_the_random_state_alone(tmp_path):
    run = fill(tmp_path, [1])
    random.random()
    before = random.getstate()
    assert run.load(1, select="w", like=np.zeros((3, 4), "f4"), cast=True).dtype == "f4"
    assert random.getstate() == before


def test_a_background_save_has_the_values_of_its_own_step(tmp_path, held_disk):
    tree = {"w": np.zeros(1 << 17), "late": np.zeros(()), "history": [0]}
    with Checkpoints(tmp_path) as run:
        for step in 1, 2, 3:
            held_disk.clear()
            run.save(step, tree)
            assert step not in Checkpoints(tmp_path).steps()
            tree["w"] += 1
            tree["late"] += 1
            tree["history"].append(step)
            held_disk.set()
            loaded = run.load()
            assert (*np.unique(loaded["w"]), loaded["late"]) == (step - 1, step - 1)
            assert loaded["history"] == list(range(step))


def test_steps_and_path_wait_for_the_save(tmp_path, held_disk):
    with Checkpoints(tmp_path, keep=1) as run:
        for step in 1, 2:
            held_disk.clear()
            run.save(step, state(step))
            threading.Timer(0.02, held_disk.set).start()
            assert load_tree(run.path(step))["step"] == step
            assert run.steps() == [step]


@pytest.mark.parametrize("then", ["save", "wait", "close", "resume"])
def test_a_failed_save_is_raised_once_and_loses_nothing(tmp_path, monkeypatch, then):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = fill(tmp_path, [1], keep=1)
    arguments = {"save": (3, state(3)), "resume": (state(0),)}.get(then, ())
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        run.save(2, state(2))
        with pytest.raises(OSError, match=r"No space.*step-000000002") as caught:
            getattr(run, then)(*arguments)
    assert caught.value.errno == errno.ENOSPC
    run.close()
    assert step_folders(tmp_path) == ["step-000000001"]
    assert run.load()["step"] == 1


def test_a_failed_save_is_not_hidden_by_the_way_out(tmp_path, monkeypatch):
    def leave(error):
        with Checkpoints(tmp_path) as run:
            run.save(1, state(1))
            raise error

    monkeypatch.setattr(os, "fsync", lambda *_: os.stat(tmp_path / "nowhere"))
    with pytest.raises(KeyError) as caught:
        leave(KeyError("the loop"))
    assert "failed too" in caught.value.__notes__[0]
    with pytest.raises(FileNotFoundError):
        leave(SystemExit(0))
    with pytest.warns(RuntimeWarning, match="the last save .* failed"):
        Checkpoints(tmp_path).save(1, state(1))
        gc.collect()


def test_a_file_system_without_fsync(tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refuse)
    assert_trees_close(fill(tmp_path, [1, 2], keep=1).load(), state(2))


@pytest.mark.parametrize(("metrics", "best"), [(None, 2), ({}, 1), ({"loss": 0.7}, 1)])
@pytest.mark.parametrize("same_job", [True, False])
def test_a_step_saved_again_without_metrics_keeps_its_own(tmp_path, same_job, metrics, best):
    with Checkpoints(tmp_path, keep=2, best="loss") as run:
        run.save(1, state(1), metrics={"loss": 0.5})
        run.save(2, state(2), metrics={"loss": 0.1})
        if not same_job:
            run.close()
        run.save(2, state(2), metrics=metrics)
        run.save(3, state(3))
        run.save(4, state(4), metrics={"loss": 0.9})
        assert (run.steps(), run.load("best")["step"]) == ([best, 3, 4], best)


def test_ctrl_c_during_a_save_stays_ctrl_c(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt), Checkpoints(tmp_path, background=False) as run:
        run.save(1, state(1))
    assert run.resume(0) == (0, 0)


@pytest.mark.parametrize("way", ["background", "blocking", "a.npz", "a.safetensors"])
def test_what_was_saved_is_freed_without_the_cycle_collector(tmp_path, way):
    """On a GPU, a copy made for the save would otherwise fill the memory of the next steps."""
    tree = {"w": np.ones(3)}
    alive = weakref.ref(tree["w"])
    with Checkpoints(tmp_path, background=way == "background") as run, collector_paused():
        if "." in way:
            save_tree(tmp_path / way, tree)
        else:
            run.save(1, [tree, PerRank(tree)])
        del tree
        assert alive() is None


def test_a_save_is_finished_without_close(tmp_path, run_python):
    Checkpoints(tmp_path).save(1, state(1))
    source = """
        import atexit, sys, numpy as np
        from utilspace.core import Checkpoints
        atexit.register(lambda: run.save(3, np.ones(1 << 20)))
        run = Checkpoints(sys.argv[1])
        run.save(2, np.ones(1 << 20))
    """
    run_python(source, tmp_path)
    assert Checkpoints(tmp_path).steps() == [1, 2, 3]


def test_saving_a_step_again_replaces_it(tmp_path):
    run = fill(tmp_path, [5])
    with run:
        run.save(5, state(6))
    assert run.load(5)["step"] == 6
    assert len(os.listdir(run.path(5))) == 2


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


DAMAGE = {
    "flipped data": lambda folder: flip(data_file(folder)),
    "cut data": lambda folder: os.truncate(data_file(folder), 50),
    "no data": lambda folder: data_file(folder).unlink(),
    "flipped index": lambda folder: flip(folder / INDEX, 40),
    "empty index": lambda folder: os.truncate(folder / INDEX, 0),
    "no index": lambda folder: (folder / INDEX).unlink(),
}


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


def test_a_job_that_was_overtaken_since_its_resume_is_told(tmp_path):
    with Checkpoints(tmp_path) as late:
        late.resume(state(0))
        fill(tmp_path, [1, 2])
        with pytest.raises(RuntimeError, match="another job has written step 2"):
            late.save(2, None)
        late.save(late.resume(state(0))[0] + 1, None)
    assert late.steps() == [1, 2, 3]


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
    monkeypatch.setattr(os, "preadv", flaky, raising=False)
    with pytest.raises(OSError, match="Input/output"):
        run.load()


def test_a_renamed_step_is_not_taken_for_another(tmp_path):
    run = fill(tmp_path, [1])
    shutil.copytree(run.path(1), run.path(2))
    with pytest.warns(RuntimeWarning, match="it holds step 1"):
        assert run.resume(state(0))[0] == 1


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


@pytest.fixture
def quick_lock(monkeypatch):
    monkeypatch.setattr("utilspace.core._stores.lease.PATIENCE", 0.8)


def test_a_second_writer_is_told_and_a_reader_is_not(tmp_path, quick_lock):
    with Checkpoints(tmp_path) as first, Checkpoints(tmp_path) as second:
        first.save(1, state(1))
        first.wait()
        assert second.resume(state(0))[0] == 1
        with pytest.raises(RuntimeError, match=f"another job.*process {os.getpid()}"):
            second.save(2, state(2))
        first.close()
        second.save(2, state(2))


def test_the_lock_of_a_dead_job_on_another_machine_expires(tmp_path, quick_lock):
    lock = tmp_path / ".utilspace-writer.lock"
    lock.write_text("utilspace-lock 1 elsewhere boot pid:[1] 7 1 token\n")
    os.utime(lock, (time.time() - 0.6,) * 2)
    assert fill(tmp_path, [1]).steps() == [1]


def test_a_writer_that_lost_its_lock_commits_nothing(tmp_path, held_disk):
    run = Checkpoints(tmp_path)
    run.save(1, state(1))
    (tmp_path / ".utilspace-writer.lock").unlink()
    held_disk.set()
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


def test_a_save_inside_a_save_is_refused(tmp_path):
    class Interrupting(Live):
        def state_dict(self):
            run.save(1, None)

    with Checkpoints(tmp_path) as run, pytest.raises(RuntimeError, match="in use"):
        run.save(1, Interrupting(0))


@pytest.mark.parametrize(
    "options",
    [{"keep": 0}, {"keep": -1}, {"keep": 1.5}, {"keep_every": 0}, {"mode": "up"}, {"best": min}],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=f"expected .* as {next(iter(options))}"):
        Checkpoints("run", **options)


@pytest.mark.parametrize(
    ("step", "tree", "metrics", "message"),
    [
        (-1, 0, None, "0 or more as step"),
        (True, 0, None, "integer as step"),
        (1, {"a": [object()]}, None, r"cannot save a\[0\]"),
        (1, 0, {"loss": "0.5"}, "one number as the metric 'loss'"),
        (1, 0, {"loss": np.ones(2)}, "one number as the metric 'loss'"),
        (1, 0, {1: 0.5}, "names of metrics"),
    ],
)
def test_a_bad_save_is_refused_at_once(tmp_path, step, tree, metrics, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Checkpoints(tmp_path).save(step, tree, metrics=metrics)
    assert not list(tmp_path.iterdir())


def test_refusing_an_older_step_reads_no_array(tmp_path, monkeypatch):
    """The other ranks would wait for that inside a collective."""
    with Checkpoints(tmp_path) as run:
        run.save(1000, np.zeros(1000))
    pieces = []
    read_piece = "utilspace.core._formats.shards.data_file.DataFiles.read_piece"
    monkeypatch.setattr(read_piece, lambda *arguments: pieces.append(arguments))
    with Checkpoints(tmp_path) as run, pytest.raises(ValueError, match="from 1000 on"):
        run.save(1, None)
    assert not pieces
