"""Checkpoints of a run. The scenarios on several ranks are in sharded_runs.py."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from utilspace import core
from utilspace.torch import Checkpoints, PerRank, assert_trees_close

SCENARIOS = ["exact_resume", "layouts", "fresh_optimizer", "damage_in_place", "data_parallel"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu("torch"))]


def run_scenarios(folder, names, **variables):
    if torch.__version__ < "2.7" or not hasattr(os, "fork"):
        pytest.skip("the scenarios fork, and use the DTensor of torch 2.7")
    command = [sys.executable, Path(__file__).with_name("sharded_runs.py"), folder, *names]
    env = os.environ | variables | {"PYTHONOPTIMIZE": ""}
    return subprocess.run(command, capture_output=True, text=True, env=env)


def test_on_several_ranks(tmp_path):
    done = run_scenarios(tmp_path, SCENARIOS)
    assert [word for word in done.stdout.split() if word in SCENARIOS] == SCENARIOS, done.stderr


@pytest.mark.gpu("torch")
def test_exact_resume_on_two_gpus(tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    done = run_scenarios(tmp_path, ["exact_resume"], DEVICE="cuda")
    assert "exact_resume" in done.stdout.split(), done.stderr


@pytest.mark.parametrize("background", [True, False])
@pytest.mark.parametrize("device", DEVICES)
def test_one_process_resumes_exactly(tmp_path, device, background):
    def build():
        model = torch.nn.Sequential(torch.nn.Linear(3, 9), torch.nn.Dropout()).to(device)
        return model, torch.optim.Adam(model.parameters()), PerRank(torch.Generator())

    def train(model, optimizer, generator):
        optimizer.zero_grad()
        model(torch.rand(4, 3, generator=generator.value).to(device)).sum().backward()
        optimizer.step()

    first, second = build(), build()
    train(*first)
    with Checkpoints(tmp_path, background=background) as run:
        run.save(1, first)
        train(*first)
        run.resume(second)
    train(*second)
    assert_trees_close(second, first, rtol=0, atol=0)


@pytest.mark.parametrize("background", [True, False])
def test_tensors_that_numpy_cannot_view(tmp_path, background):
    tree = [torch.tensor([1j, 2]).conj(), torch.eye(3).to_sparse(), torch.ones(2, 3).T]
    with Checkpoints(tmp_path, background=background) as run:
        run.save(1, tree)
        assert_trees_close(run.load(), tree, rtol=0, atol=0)


def test_the_random_state_of_another_backend(tmp_path):
    with core.Checkpoints(tmp_path) as run:
        run.save(1, None)
    expected = random.random()
    assert Checkpoints(tmp_path).resume(None) == (1, None)
    assert random.random() == expected
