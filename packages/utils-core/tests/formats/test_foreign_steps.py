"""Recognising the step folders of other tools."""

import pytest

from utilspace.core import Checkpoints
from utilspace.core._formats.foreign_steps import step_number, tool_of
from utilspace.core._stores.lookup import join, store_of


@pytest.mark.parametrize(
    "name",
    [
        *("500", "000500", "step-500", "step_500", "step500", "checkpoint-500", "global_step500"),
        *("iter_0000500", "gpt2-ckpt-500", "epoch=3-step=500.ckpt"),
    ],
)
def test_the_number_of_a_step(name):
    assert step_number(name) == 500


@pytest.mark.parametrize(
    "name", ["", "best", "epoch-3", "gpt2", "seed_1", "500.orbax-checkpoint-tmp-17", "1.5", "²"]
)
def test_other_names_have_no_number(name):
    assert step_number(name) is None


@pytest.mark.parametrize(
    ("files", "tool"),
    [
        ([".metadata", "__0_0.distcp"], "DCP"),
        (["config.json", "model_and_optim/.metadata"], "DCP"),
        (["_CHECKPOINT_METADATA", "state/_METADATA"], "Orbax"),
        (["default/_METADATA"], "Orbax"),
        (["default/checkpoint", "default/a.w/.zarray"], "Orbax"),
        (["checkpoint", "model.index"], None),
        (["trainer_state.json", "pytorch_model_fsdp_0/.metadata"], "transformers' Trainer"),
        (["mp_rank_00_model_states.pt"], "DeepSpeed"),
        (["config.json", "model.safetensors", "logs/events"], None),
        (["500/.metadata"], None),
    ],
)
def test_the_tool_of_a_folder(root, files, tool):
    store = store_of(root)
    for file in files:
        store.put(join(root, file), b"")
    assert tool_of(root, store.list(root)) == tool


def test_a_step_of_ours_is_no_other_tools(root):
    with Checkpoints(root) as run:
        run.save(1, {"step": 1})
    step = str(run.path(1))
    assert tool_of(step, store_of(step).list(step)) is None
