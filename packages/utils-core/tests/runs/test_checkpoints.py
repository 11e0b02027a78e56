"""One process: saving and resuming, and what goes wrong there."""

import errno
import os
import random
import subprocess
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from utilspace.core import (
    Checkpoints,
    NumbersDict,
    PerRank,
    assert_trees_close,
    load_tree,
    save_tree,
)
from utilspace.core._python.garbage import collector_paused

from .support import (
    Live,
    fill,
    state,
    step_folders,
)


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


FULL_DISK = """
import multiprocessing, resource, sys
import numpy as np
from utilspace.core import Checkpoints
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
big, run = np.zeros(10**6), Checkpoints(sys.argv[1])

def in_a_child():
    with run:
        run.save(1, big)
        sys.exit(0)
"""


@pytest.mark.parametrize(
    ("source", "code", "steps"),
    [
        ("run.save(1, big)", 1, []),
        ("run.save(1, big); del run", 1, []),
        ("run.save(1, big); del run; Checkpoints(sys.argv[1]).save(2, 0)", 0, [2]),
        (
            "child = multiprocessing.get_context('fork').Process(target=in_a_child)\n"
            "child.start(); child.join(); sys.exit(child.exitcode)",
            1,
            [],
        ),
    ],
    ids=["open", "dropped", "followed", "forked"],
)
def test_a_program_whose_last_save_is_lost_fails(tmp_path, source, code, steps):
    command = [sys.executable, "-c", FULL_DISK + source, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, Checkpoints(tmp_path).steps()) == (code, steps)
    assert "File too large" in done.stderr
    assert not (tmp_path / ".utilspace-writer.lock").exists()


def test_a_child_that_is_forked_during_a_save_leaves_it_to_the_parent(tmp_path):
    source = """
import os, sys, threading
from utilspace.core import Checkpoints
forked, sync = threading.Event(), os.fsync
with Checkpoints(sys.argv[1]) as run:
    run.save(1, 1)
    run.wait()
    os.fsync = lambda file: (forked.wait(), sync(file))
    run.save(2, 2)
    if not os.fork():
        print(run.steps(), run.load(), flush=True)
        sys.exit()
    os.wait()
    forked.set()
    run.save(3, 3)
"""
    done = subprocess.run([sys.executable, "-c", source, tmp_path], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, b"[1] 1\n")
    assert Checkpoints(tmp_path).steps() == [1, 2, 3]


def test_a_file_system_without_fsync(tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refuse)
    assert_trees_close(fill(tmp_path, [1, 2], keep=1).load(), state(2))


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
