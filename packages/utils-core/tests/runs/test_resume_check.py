import itertools
import math
import random
import subprocess
import sys
import time

import numpy as np
import pytest

from utilspace.core import Checkpoints, PerRank, Stats, assert_resumes_exactly


def loop(step=None, result=None, every_step=False, seed=True):
    """Make a sound loop, to which `step(state, number, done)` may add a fault."""

    def train(folder, stop):
        if seed:
            np.random.seed(0)
        state = {"w": np.zeros(3), "seen": PerRank(0), "nan": [math.nan, np.array(math.nan)]}
        with Checkpoints(folder, keep=1) as run:
            done, state = run.resume(state)
            for number in range(done + 1, stop + 1):
                state["w"] += np.random.rand(3)
                state["seen"].value += 1
                metrics = step and step(state, number, done)
                if every_step or number == stop:
                    run.save(number, state, metrics=metrics)
        return result and result(state, done)

    return train


def failure(train, steps=6, **options):
    with pytest.raises(AssertionError) as caught:
        assert_resumes_exactly(train, steps, **options)
    return str(caught.value)


@pytest.mark.parametrize("every_step", [False, True])
def test_a_sound_loop_passes_and_the_generators_are_put_back(every_step):
    def step(state, number, done):
        return {"loss": state["w"].sum(), "clock": time.perf_counter()}

    random.seed(1)
    np.random.seed(1)
    assert_resumes_exactly(loop(step, lambda state, _: state, every_step), 6)
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()


@pytest.mark.parametrize(
    ("unbroken", "resumed", "text"),
    [
        (0.0, -0.0, "sign of a zero"),
        (np.zeros(2), -np.zeros(2), "sign of a zero"),
        (np.array([0x7FC00000]).astype("u4").view("f4"), np.full(1, -np.nan, "f4"), "bits of a"),
        (np.ones(2, "f4"), np.ones(2), "dtype float64 vs float32"),
        (1, 1.0, "dtype float vs int"),
        (1.0, math.nextafter(1.0, 2), "1.0000000000000002 vs 1.0"),
        ([1], [1, 2], "[1]: present vs absent"),
        ("a", None, "None vs 'a'"),
        (PerRank(1), PerRank(2), "2 vs 1"),
    ],
)
def test_every_bit_counts_in_what_is_saved_and_returned(unbroken, resumed, text):
    def step(state, number, done):
        state["nan"] = [resumed if done else unbroken] if number == 6 else state["nan"]

    saved = failure(loop(step), stops=[2])
    assert "resumes wrongly from step 2" in saved and "\n  nan[0]" in saved and text in saved
    returned = failure(loop(result=lambda _, done: resumed if done else unbroken), stops=[2])
    assert "\n  returned" in returned and text in returned


def test_a_live_object_that_is_returned_counts_as_it_was_then():
    stats = Stats()  # the same object at every call

    def result(state, done):
        stats.load_state_dict(Stats().state_dict())
        stats.update([done])
        return stats

    assert "returned.mean: 1.0 vs 0.0" in failure(loop(result=result))


def test_a_metric_and_a_random_state_count():
    assert "the metric since: " in failure(loop(lambda _, number, done: {"since": number - done}))

    def draws_once_more(state, number, done):
        if done and number == 6:
            np.random.rand()

    assert failure(loop(draws_once_more)).endswith("generator of numpy: the states differ")


def test_the_failure_names_the_stop_that_fails():
    def step(state, number, done):
        state["w"] += done == 3

    assert_resumes_exactly(loop(step), 6, stops=[2, 4])
    assert "from step 3; at step 6, resumed vs unbroken:\n  w: 3 of 3" in failure(loop(step))


def test_a_loop_that_is_not_repeatable_is_told_apart():
    np.random.seed(0)
    assert "not repeatable" in failure(loop(seed=False))
    calls = itertools.count()
    assert "not repeatable" in failure(loop(result=lambda *_: next(calls)))


def test_what_the_last_call_left_in_a_global_does_not_help():
    outside = {}

    def step(state, number, done):
        outside["total"] = number + (outside["total"] if number > 1 else 0)
        state["w"] += outside["total"]

    assert "resumes wrongly from step 3" in failure(loop(step), stops=[3])


def test_a_loop_that_saves_nothing_or_ignores_its_stop_never_passes():
    def saving(tree):
        def train(folder, stop):
            np.random.seed(stop)
            with Checkpoints(folder) as run:
                run.resume(tree)
                run.save(stop, tree)

        return train

    assert "train(folder, 1) saved nothing" in failure(lambda folder, stop: 1.0)
    assert "train(folder, 1) saved step 6 last" in failure(lambda folder, _: loop()(folder, 6))
    assert "train(folder, 6) saved step 2" in failure(
        lambda f, stop: loop()(f, min(stop, 2)), stops=[1]
    )
    for stale in {}, {"w": np.ones(2)}:
        assert "saves nothing that changes" in failure(saving(stale))


@pytest.mark.parametrize("stops", [[1], [3]])
@pytest.mark.parametrize("every_step", [False, True])
def test_a_loop_that_starts_anew_each_time_never_passes(every_step, stops):
    def train(folder, stop):
        with Checkpoints(folder) as run:
            for step in range(1 if every_step else stop, stop + 1):
                run.save(step, {"w": step / 7})

    refused = every_step and stops == [3]
    assert ("ValueError" if refused else "does not resume") in failure(train, stops=stops)


def test_an_error_of_the_loop_itself_is_raised_as_it_is():
    with pytest.raises(ZeroDivisionError):
        assert_resumes_exactly(loop(lambda *_: 1 / 0), 6)
    with pytest.raises(TypeError, match="cannot save returned"):
        assert_resumes_exactly(loop(result=lambda *_: object()), 6)


def test_a_given_folder_keeps_what_it_has_and_the_runs(tmp_path):
    loop()(tmp_path, 2)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for _ in range(2):
        assert_resumes_exactly(loop(), 3, stops=[1], folder=tmp_path)
    assert {path: path.read_bytes() for path in before} == before
    assert [Checkpoints(run).steps() for run in tmp_path.glob("*/stopped-at-1")] == [[3], [3]]
    assert Checkpoints(tmp_path).steps() == [2]


def test_temporary_runs_are_deleted_also_after_a_failure():
    folders = []
    failure(lambda folder, stop: folders.append(folder))
    assert not folders[0].parent.exists()


def test_in_a_bucket(s3):
    assert_resumes_exactly(loop(), 2, folder=s3)


def test_the_loop_may_be_a_script():
    script = """if True:
        import sys
        from utilspace.core import Checkpoints
        with Checkpoints(sys.argv[1]) as run:
            done, total = run.resume(0)
            run.save(int(sys.argv[2]), total + int(sys.argv[2]) - done)
    """

    def train(folder, stop):
        command = [sys.executable, "-c", script, folder, str(stop)]
        subprocess.run(command, check=True, capture_output=True)

    assert_resumes_exactly(train, 2)


@pytest.mark.parametrize(("steps", "stops"), [(1, None), (4, []), (4, [0]), (4, [2, 4])])
def test_stops_that_prove_nothing_are_refused(steps, stops):
    with pytest.raises(ValueError, match="expected"):
        assert_resumes_exactly(loop(), steps, stops=stops)


def test_one_of_several_ranks_without_their_group_is_refused(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="found 2 ranks; set up their group"):
        assert_resumes_exactly(loop(), 4)
