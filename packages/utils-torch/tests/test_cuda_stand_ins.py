"""The code for GPUs on whichever torch is installed, since the simulated GPU needs a recent one."""

import sys
from types import SimpleNamespace

import pytest
import torch

from utilspace.core._frameworks.torch import devices, generators, staging
from utilspace.torch import Checkpoints


def start_job(monkeypatch, current, count):
    """Give `torch.cuda` fresh generators, and return that of the rank's own GPU."""
    own = tuple(torch.Generator().manual_seed(0) for _ in range(count))
    monkeypatch.setattr(torch.cuda, "default_generators", own)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    for module in torch.cuda, torch.cuda.random:
        monkeypatch.setattr(module, "_lazy_init", lambda: None)
        monkeypatch.setattr(module, "_lazy_call", lambda call, **_: call())
        monkeypatch.setattr(module, "is_initialized", lambda: True, raising=False)
        monkeypatch.setattr(module, "device_count", lambda: count)
        monkeypatch.setattr(module, "current_device", lambda: current)
    return own[current] if count else None


def save(folder, tree=None, **options):
    with Checkpoints(folder, **options) as run:
        run.save(1, tree)


@pytest.mark.parametrize(("current", "count"), [(5, 16), (0, 16), (7, 8), (0, 1)])
def test_dropout_goes_on_wherever_a_rank_lands(tmp_path, monkeypatch, current, count):
    generator = start_job(monkeypatch, current=5, count=16)
    torch.rand(100, generator=generator)
    save(tmp_path)
    expected = torch.rand(3, generator=generator).tolist()
    generator = start_job(monkeypatch, current, count)
    Checkpoints(tmp_path).resume(None)
    assert torch.rand(3, generator=generator).tolist() == expected


def test_a_resume_without_a_gpu_warns_once(tmp_path, monkeypatch):
    start_job(monkeypatch, current=1, count=16)
    save(tmp_path)
    start_job(monkeypatch, current=0, count=0)
    with pytest.warns(RuntimeWarning, match="there is no cuda device") as caught:
        Checkpoints(tmp_path).resume(None)
    assert len(caught) == 1


@pytest.mark.parametrize("name", generators._TRACKER_MODULES)
def test_the_states_that_an_older_dtensor_keeps_are_restored(tmp_path, monkeypatch, name):
    states = {"parallel-rng": torch.arange(16, dtype=torch.uint8)}
    for each in generators._TRACKER_MODULES:
        monkeypatch.delitem(sys.modules, each, raising=False)
    module = SimpleNamespace(_rng_tracker=SimpleNamespace(rng_states=states))
    monkeypatch.setitem(sys.modules, name, module)
    save(tmp_path)
    states["parallel-rng"] = torch.zeros(16, dtype=torch.uint8)
    Checkpoints(tmp_path).resume(None)
    assert states["parallel-rng"].tolist() == list(range(16))


@pytest.mark.parametrize("background", [True, False])
def test_the_calls_for_a_gpu_keep_every_view(tmp_path, monkeypatch, background):
    monkeypatch.setattr(staging, "is_on_accelerator", lambda tensor: True)
    monkeypatch.setattr(staging, "_BLOCK_BYTES", 64)
    x = torch.arange(1.0, 61).reshape(6, 10)
    kinds = torch.bool, torch.float8_e5m2, torch.bfloat16, torch.uint32, torch.complex128
    wholes = [*(x.to(kind) for kind in kinds), (x * 1j).conj(), (x * 1j).conj().imag]
    tree = [view for each in wholes for view in (each, each.T, each[2, 3], each[1:2, 4])]
    save(tmp_path, tree, background=background)
    found = Checkpoints(tmp_path).load()
    assert [each.tolist() for each in found] == [each.tolist() for each in tree]
    assert devices.checksums(found) == devices.checksums(tree)
