"""Checkpoints of a run. The scenarios on several ranks are in sharded_runs.py."""

import os
import random
import subprocess
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from utilspace import core
from utilspace.torch import Checkpoints, PerRank, assert_trees_close

SCENARIOS = ["exact_resume", "layouts", "fresh_optimizer", "damage_in_place", "data_parallel"]
SCENARIOS += ["changing_layouts", "inside_a_trainer", "zero_redundancy", "three_replicas"]
SCENARIOS += ["gathered_by_a_trainer", "own_buffers", "unordered_shards", "resume_check"]
SCENARIOS += ["global_totals"]
DTYPES = [
    *("uint8", "int8", "uint16", "uint32", "int64", "uint64"),
    *("bfloat16", "float16", "float32", "float64", "complex64"),
    *sorted(name for name in dir(torch) if name.startswith("float8_")),
]


@contextmanager
def scenario_server(device):
    """Start the process that imports torch once, and yield a function that runs a scenario."""
    if torch.__version__ < "2.7" or not hasattr(os, "fork"):
        pytest.skip("the scenarios fork, and use the DTensor of torch 2.7")

    def run(name, folder):
        print(name, folder, file=server.stdin, flush=True)
        # After a test that timed out, the answer to that one comes first.
        answer = next((line for line in server.stdout if line.startswith(f"{name} ")), None)
        assert answer, "sharded_runs.py has ended"
        assert answer.split() == [name, "0"], (folder / "log").read_text()

    command = [sys.executable, Path(__file__).with_name("sharded_runs.py")]
    env = os.environ | {"DEVICE": device, "PYTHONOPTIMIZE": ""}
    env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check spoils CUDA for forked ranks
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=env, **pipes) as server:
        yield run


@pytest.fixture(scope="module")
def run_scenario():
    with scenario_server("cpu") as run:
        yield run


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_several_ranks(run_scenario, scenario, tmp_path):
    run_scenario(scenario, tmp_path)


@pytest.mark.gpu("torch")
def test_exact_resume_on_two_gpus(tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    with scenario_server("cuda") as run:
        run("exact_resume", tmp_path)


@pytest.mark.parametrize("background", [True, False])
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
    conjugate = torch.tensor([1j, 2]).conj()
    tree = [conjugate, conjugate.imag, torch.eye(3).to_sparse(), torch.eye(70, dtype=bool)[1:].T]
    with Checkpoints(tmp_path, background=background) as run:
        run.save(1, tree)
        assert_trees_close(run.load(), tree, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_snapshot_keeps_every_bit_of_any_view(tmp_path, device, dtype):
    """Random bytes include NaNs of every payload, which a copy by value may change."""
    dtype = getattr(torch, dtype)
    bits = np.random.default_rng(0).integers(0, 256, (70, 70, dtype.itemsize), np.uint8)
    memory = torch.tensor(bits, device=device)
    x = memory.view(dtype)[..., 0]
    views = [x, x.T, x[3::2, 5:9], x[:1].expand(4, 70), x[2, 3], x[:0]]
    expected = [bits, bits.swapaxes(0, 1), bits[3::2, 5:9], bits[[0] * 4], bits[2, 3], bits[:0]]
    with Checkpoints(tmp_path) as run:
        run.save(1, views)
        memory.zero_()
        for found, view, wanted in zip(run.load(), views, expected, strict=True):
            assert (found.dtype, found.shape) == (dtype, view.shape)
            if wanted.size:
                assert found.reshape(-1).view(torch.uint8).numpy().tobytes() == wanted.tobytes()


def test_a_snapshot_leaves_autograd_and_the_storage_alone(tmp_path, device):
    weight = torch.nn.Parameter(torch.ones(3, device=device))
    with torch.inference_mode():
        frozen = torch.arange(3.0, device=device)
    with Checkpoints(tmp_path) as run:
        for step, mode in enumerate([torch.inference_mode, torch.enable_grad, torch.no_grad]):
            with mode():
                run.save(step, [weight, frozen])
            assert [x.tolist() for x in run.load()] == [[1, 1, 1], [0, 1, 2]]
    if device != "sim":  # whose storage has a fixed size
        weight.untyped_storage().resize_(0)  # as FSDP does


def test_only_equal_views_of_one_storage_are_tied(tmp_path):
    flat = torch.arange(8.0)
    tree = [flat[:4], flat[4:], flat[:4], flat[::2], flat[:4].clone(), PerRank(flat[:4])]
    with Checkpoints(tmp_path) as run:
        run.save(1, tree)
        *found, own = run.load()
    assert_trees_close([*found, own], tree, rtol=0, atol=0)
    assert [x is found[0] for x in (*found, own.value)] == [True, False, True, False, False, True]


def test_a_tensor_that_was_saved_before_is_checked_again_and_not_kept(tmp_path):
    tensor = torch.ones(3)
    with Checkpoints(tmp_path) as run:
        for step in 1, 2:
            run.save(step, [tensor])
        with pytest.raises(ValueError, match=r"cannot save \[0\].*meta"):
            run.save(3, [tensor.to("meta")])
        run.save(3, [tensor])
        tensor.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match=r"cannot save \[0\].*freed"):
            run.save(4, [tensor])
        for step in 4, 5:
            memory = np.ones(3, np.float32)
            alive = weakref.ref(memory)
            run.save(step, [torch.from_numpy(memory)])
            del memory
            assert alive() is None


def test_the_random_state_of_another_backend(tmp_path):
    with core.Checkpoints(tmp_path) as run:
        run.save(1, None)
    expected = random.random()
    assert Checkpoints(tmp_path).resume(None) == (1, None)
    assert random.random() == expected
