"""`resume(start_from=...)`."""

import random

import numpy as np
import pytest

from utilspace.core import Checkpoints, load_tree, save_tree

from .support import on_ranks


def train(folder, stop, **options):
    state = {"w": np.zeros(2)}
    with Checkpoints(folder) as run:
        done, _ = run.resume(state, **options)
        for step in range(done + 1, stop + 1):
            state["w"] += random.random()
            run.save(step, state)
    return done, state["w"].tolist()


def test_a_rollback_is_exact_and_deletes_nothing(tmp_path):
    _, expected = train(tmp_path / "a", 5)
    start = Checkpoints(tmp_path / "a").path(2)
    assert train(tmp_path / "b", 4, start_from=start)[0] == 2
    assert train(tmp_path / "b", 5, start_from=start) == (4, expected)
    assert Checkpoints(tmp_path / "a").steps() == [1, 2, 3, 4, 5]
    assert Checkpoints(tmp_path / "b").steps() == [3, 4, 5]


def test_a_run_stands_for_its_newest_step(tmp_path):
    train(tmp_path / "a", 2)
    assert train(tmp_path / "b", 3, start_from=tmp_path / "a")[0] == 2
    assert Checkpoints(tmp_path / "b").steps() == [3]


def test_bare_weights_are_step_0_whatever_their_name(tmp_path):
    save_tree(tmp_path / "step-500.safetensors", {"w": np.ones(2)})
    before = random.getstate()
    assert train(tmp_path / "run", 0, start_from=tmp_path / "step-500.safetensors") == (0, [1, 1])
    assert random.getstate() == before


def test_a_requeued_script_ignores_the_start_and_its_options(tmp_path):
    start = tmp_path / "weights.npz"
    save_tree(start, {"old": np.ones(2), "mask": np.ones(1)})
    options = {"start_from": start, "strict": False, "rename": {"old": "w", "mask": "mask"}.get}
    with pytest.warns(RuntimeWarning, match="not read, 1: mask"):
        _, first = train(tmp_path / "run", 1, **options)
    start.unlink()
    assert train(tmp_path / "run", 1, **options) == (1, first)


def test_a_start_that_is_not_there_is_an_error(tmp_path):
    (tmp_path / "empty").mkdir()
    for start in "nothing.npz", "empty":
        with pytest.raises(OSError, match=start):
            train(tmp_path / "run", 1, start_from=tmp_path / start)
    assert not (tmp_path / "run").exists()


def test_a_trainers_folder_is_not_taken_for_a_new_run(tmp_path):
    for step in 500, 1000:
        folder = tmp_path / f"checkpoint-{step}"
        folder.mkdir()
        save_tree(folder / "model.safetensors", {"w": np.full(2, step, float)})
        (folder / "trainer_state.json").write_text("{}")
    with pytest.raises(ValueError, match=r"Trainer.* start_from=.*checkpoint-1000"):
        train(tmp_path, 1001)
    assert train(tmp_path, 1000, start_from=tmp_path) == (1000, [1000, 1000])
    assert train(tmp_path, 501, start_from=tmp_path / "checkpoint-500")[0] == 500
    assert train(tmp_path, 501)[0] == 501
    assert load_tree(tmp_path)["w"][0] < 501


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_what_dcp_leaves_out_or_turns_into_text(tmp_path):
    torch = pytest.importorskip("torch")
    dcp = pytest.importorskip("torch.distributed.checkpoint")
    scaler, start = torch.amp.GradScaler("cpu", enabled=False), tmp_path / "step30-unsharded"
    dcp.save({"scaler": scaler.state_dict(), "losses": {1: 2.0, 2: 1.0}}, checkpoint_id=start)
    with Checkpoints(tmp_path / "run") as run:
        with pytest.raises(ValueError, match="losses has keys that may be numbers or text"):
            run.resume({"scaler": scaler, "losses": {}}, start_from=start)
        done, state = run.resume({"scaler": scaler, "losses": {1: 0.0}}, start_from=start)
    assert (done, state["losses"]) == (30, {1: 2.0, 2: 1.0})


@pytest.mark.parametrize(
    ("name", "number"),
    [("model_30", 30), ("epoch-3", 3), ("500-final", 500), ("2024-06-01", 0), ("llama-3-8b", 0)],
)
def test_the_number_of_another_tools_step(tmp_path, name, number):
    step = tmp_path / "old" / name
    step.mkdir(parents=True)
    save_tree(step / "model.safetensors", {"w": np.ones(2)})
    (step / "trainer_state.json").write_text("{}")
    (tmp_path / "latest").symlink_to(step)
    like = {"w": np.zeros(2)}
    for start in step, tmp_path / "latest":
        assert Checkpoints(tmp_path / "new").resume(like, start_from=start)[0] == number
    if number:
        with pytest.raises(ValueError, match=f"start_from=.*{name}"):
            Checkpoints(step.parent).resume(like)


def test_all_ranks_must_have_a_start_or_none(tmp_path):
    def work(rank, checkpoints):
        with pytest.raises(ValueError, match="on all ranks or on none"):
            checkpoints(tmp_path).resume(0, start_from="old" if rank else None)

    on_ranks(2, work)
