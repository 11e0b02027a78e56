"""Checkpoints of tensors on a GPU, real or simulated. Several ranks are in gpu_ranks.py."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn

from utilspace.core import NumbersDict
from utilspace.core._frameworks.torch import devices, staging
from utilspace.torch import Checkpoints, PerRank, assert_trees_close, load_tree, save_tree, seed_all

pytestmark = [pytest.mark.gpu("torch"), pytest.mark.usefixtures("gpu")]

LAYERS, WIDTH = 16, 64
WEIGHTS = LAYERS * WIDTH * WIDTH * 4
EXACT = {"rtol": 0, "atol": 0, "check_dtype": True}
SCENARIOS = ["data_parallel", "tensor_parallel", "dtensor_generator", "other_sizes"]
SCENARIOS += ["replicas", "messages"]


@pytest.fixture
def meter(gpu):
    if gpu != "sim":
        pytest.skip("only the simulated GPU counts waits")
    return sys.modules["simulated_gpu"].meter


@pytest.fixture
def second(gpu):
    """The name of another GPU than the current one."""
    if getattr(torch, gpu).device_count() < 2:
        pytest.skip("it needs two GPUs")
    yield f"{gpu}:1"
    getattr(torch, gpu).set_device(0)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(staging, "_BLOCK_BYTES", 4096)


@contextmanager
def adds_at_most(nbytes, gpu):
    """Check the peak of the device's memory within a block."""
    if gpu == "sim":
        meter = sys.modules["simulated_gpu"].meter
        meter.reset()
        before, peak = meter.live, lambda: meter.peak
    else:
        torch.cuda.reset_peak_memory_stats()
        before, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated
    yield
    assert peak() - before <= nbytes


class Holder:
    """It goes on with whatever it is given, as a lazy average does."""

    def __init__(self, **tensors):
        self.tensors = tensors

    def state_dict(self):
        return dict(self.tensors)

    def load_state_dict(self, state):
        self.tensors = state


class Trainer:
    def __init__(self, parts):
        self.parts = parts

    def state_dict(self):
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states):
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def make(device, steps, **options):
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS))).to(device)
    parts = model, torch.optim.AdamW(model.parameters(), **options)
    for _ in range(steps):
        step(*parts)
    return parts


def step(model, optimizer):
    for weight in model.parameters():
        weight.grad = weight.detach().clone()
    optimizer.step()
    optimizer.zero_grad()


def moments(optimizer):
    return [state[name] for state in optimizer.state.values() for name in ("exp_avg", "exp_avg_sq")]


def save(folder, tree, **options):
    with Checkpoints(folder, **options) as run:
        run.save(1, tree)


def resume(folder, like):
    with Checkpoints(folder) as run:
        return run.resume(like)[1]


def wait_for_pinning():
    for thread in threading.enumerate():
        if thread.name == "utilspace-pin":
            thread.join()


@pytest.mark.parametrize("owner", [list, Trainer])
@pytest.mark.parametrize(("steps", "growth"), [(1, 0.25), (0, 2.25)], ids=["used", "fresh"])
def test_a_resume_adds_only_the_moments_that_are_missing(tmp_path, gpu, owner, steps, growth):
    saved, like = make(gpu, steps=2), make(gpu, steps)
    save(tmp_path, owner(saved))
    with adds_at_most(growth * WEIGHTS, gpu):
        resume(tmp_path, owner(like))
    for parts in saved, like:
        step(*parts)
    assert_trees_close(like, saved, **EXACT)


@pytest.mark.parametrize("holder", [dict, Holder, lambda **x: PerRank(NumbersDict(x))])
def test_a_resume_fills_any_tensor_in_place(tmp_path, gpu, holder):
    saved, like = (
        {f"w{n}": torch.rand(WIDTH, WIDTH, device=gpu) for n in range(LAYERS)} for _ in range(2)
    )
    save(tmp_path, holder(**saved))
    with adds_at_most(WEIGHTS / 4, gpu):
        resume(tmp_path, holder(**like))
    assert_trees_close(like, saved, **EXACT)


@pytest.mark.parametrize("take", [torch.Tensor.add_, lambda own, given: given.clone()])
def test_an_object_may_clear_its_tensors_before_it_loads(tmp_path, gpu, take):
    class Total:
        def __init__(self, value):
            self.sum = torch.full((3,), value, device=gpu)

        def state_dict(self):
            return {"sum": self.sum}

        def load_state_dict(self, state):
            self.sum = take(self.sum.zero_(), state["sum"])

    like = Total(1.0)
    save(tmp_path, Total(2.0))
    resume(tmp_path, like)
    assert like.sum.tolist() == [2, 2, 2]


def test_a_captured_step_keeps_all_of_its_addresses(tmp_path, gpu):
    def build(steps, rate):
        return make(gpu, steps, fused=True, lr=torch.tensor(rate, device=gpu))

    def addresses(model, optimizer):
        state = [x for each in optimizer.state.values() for x in each.values()]
        return [*model.parameters(), *state, optimizer.param_groups[0]["lr"]]

    saved, like = build(2, 0.5), build(1, 0.25)
    captured = addresses(*like)
    save(tmp_path, saved)
    resume(tmp_path, like)
    assert [x.data_ptr() for x in addresses(*like)] == [x.data_ptr() for x in captured]
    assert_trees_close(captured, addresses(*saved), **EXACT)


def test_what_a_fresh_object_lacks_comes_back_where_it_was(tmp_path, gpu):
    counts = torch.ones(3, device=gpu)
    save(tmp_path, [PerRank(NumbersDict({"n": counts})), Holder(far=counts, near=torch.ones(2))])
    totals, average = NumbersDict(), Holder()
    resume(tmp_path, [PerRank(totals), average])
    totals += {"n": counts}
    assert totals["n"].tolist() == [2, 2, 2]
    assert [x.device for x in average.tensors.values()] == [counts.device, torch.device("cpu")]


@pytest.mark.parametrize("told_by", ["set_device", "the model", "the group"])
def test_a_rank_that_lands_on_another_gpu_goes_on(tmp_path, monkeypatch, gpu, second, told_by):
    def tree(device, average):
        return [nn.Linear(1, 1).to(device) if told_by == "the model" else None, average]

    seed_all(0)
    first = f"{gpu}:0"
    save(tmp_path, tree(first, Holder(w=torch.rand(100, device=first))))
    expected = torch.rand(3, device=first).tolist()
    seed_all(0)
    if told_by == "set_device":
        getattr(torch, gpu).set_device(second)
    if told_by == "the group":
        world = SimpleNamespace(bound_device_id=torch.device(second))
        monkeypatch.setattr(dist, "group", SimpleNamespace(WORLD=world))
    _, average = resume(tmp_path, tree(second, Holder()))
    assert torch.rand(3, device=second).tolist() == expected
    assert average.tensors["w"].device == torch.device(second)


def test_one_process_on_two_gpus_goes_on_with_both_streams(tmp_path, gpu, second):
    def build():
        model = nn.Sequential(nn.Linear(1, 1).to(f"{gpu}:0"), nn.Linear(1, 1).to(second))
        return torch.optim.Adam(model[1].parameters()), model

    def draw():
        return [torch.rand(2, device=name).tolist() for name in (f"{gpu}:0", second)]

    saved = build()
    step(*reversed(saved))
    torch.rand(5, device=second)
    save(tmp_path, saved)
    expected = draw()
    assert_trees_close(resume(tmp_path, build()), saved, **EXACT)
    assert draw() == expected


@pytest.mark.parametrize("owner", [list, Trainer])
def test_offloaded_moments_stay_on_the_host(tmp_path, gpu, owner):
    saved, like = make(gpu, steps=1), make(gpu, steps=0)
    for state in saved[1].state.values():
        state.update({name: value.cpu() for name, value in state.items()})
    save(tmp_path, owner(saved))
    # A trainer calls torch's `load_state_dict` itself, which takes them to the GPU for a moment.
    with adds_at_most((0.25 if owner is list else 2.25) * WEIGHTS, gpu):
        resume(tmp_path, owner(like))
    assert {x.device.type for x in moments(like[1])} == {"cpu"}
    assert_trees_close(like, saved, **EXACT)


@pytest.mark.parametrize("to_gpu", [True, False])
def test_moments_follow_a_model_that_has_moved(tmp_path, gpu, to_gpu):
    before, after = ("cpu", gpu) if to_gpu else (gpu, "cpu")
    saved, like = make(before, steps=1), make(after, steps=0)
    save(tmp_path, [saved, torch.ones(1, device=gpu)])
    resume(tmp_path, [like, torch.ones(1, device=gpu)])
    assert {x.device.type for x in moments(like[1])} == {after}
    assert_trees_close(like, saved, **EXACT)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it uses the DTensor of torch 2.7")
def test_an_offloaded_shard_is_loaded_where_it_is(tmp_path, gpu):
    """FSDP2's CPUOffloadPolicy keeps the local tensors of a GPU's mesh on the CPU."""
    from torch.distributed.tensor import DTensor, Shard

    dist.init_process_group(f"cpu:gloo,{gpu}:gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        mesh = dist.init_device_mesh(gpu, (1,))
        saved = DTensor.from_local(torch.ones(4, device=gpu), mesh, [Shard(0)])
        save(tmp_path, saved)
        found = Checkpoints(tmp_path).load(like=saved.to("cpu").bfloat16())
    finally:
        dist.destroy_process_group()
    assert (found.to_local().device.type, found.to_local().tolist()) == ("cpu", [1] * 4)


@pytest.mark.parametrize("background", [True, False])
def test_tensors_of_any_size_share_the_blocks(tmp_path, gpu, small_blocks, background):
    sizes = [4096, 1, 4032, 4095, 4097, 0, 64, 3 * 4096, 63, 20_000, 5]
    with Checkpoints(tmp_path, background=background) as run:
        for number in range(len(sizes)):
            values = [torch.randint(256, (size,), dtype=torch.uint8) for size in sizes[number:]]
            tree = [x.clone().to("cpu" if at % 4 == 3 else gpu) for at, x in enumerate(values)]
            run.save(number, tree)
            for tensor in tree:
                tensor.zero_()
            assert_trees_close(run.load(), values, **EXACT)


@pytest.mark.parametrize("background", [True, False])
def test_views_that_are_not_plain_memory(tmp_path, gpu, background):
    conjugate = torch.tensor([1j, 2], device=gpu).conj()
    tree = [conjugate, conjugate.imag, torch.eye(70, dtype=bool).to(gpu)[1:].T, conjugate[1]]
    save(tmp_path, tree, background=background)
    save_tree(tmp_path / "a.npz", tree)
    for found in Checkpoints(tmp_path).load(), load_tree(tmp_path / "a.npz"):
        assert [x.tolist() for x in found] == [x.tolist() for x in tree]


def test_a_save_goes_on_if_no_memory_can_be_pinned(tmp_path, monkeypatch, gpu):
    def refuse(*size, pin_memory=False, empty=torch.empty, **options):
        if pin_memory:
            raise RuntimeError("CUDA error: out of memory")
        return empty(*size, **options)

    monkeypatch.setattr(torch, "empty", refuse)
    save(tmp_path, torch.ones(3, device=gpu))
    assert Checkpoints(tmp_path).load().tolist() == [1, 1, 1]


def test_a_checksum_changes_with_any_bit_and_with_the_order(monkeypatch, gpu):
    monkeypatch.setattr(devices, "_WORDS_AT_ONCE", 4)
    monkeypatch.setattr(devices, "_factors", devices._factors.__wrapped__)
    x = torch.arange(1.0, 9)
    others = [x.roll(4), x[[1, 0, *range(2, 8)]], x * torch.tensor([-1, -1, *[1] * 6])]
    for bit in range(0, 256, 5):
        others.append(x.clone())
        others[-1].view(torch.uint8)[bit // 8] ^= 1 << bit % 8
    strided = x.repeat_interleave(2).to(gpu)[::2]
    same, *sums = devices.checksums([strided, *(each.to(gpu) for each in [x, *others])])
    assert same == sums[0] and len(set(sums)) == len(sums)


def test_a_snapshot_waits_once_and_reuses_its_pinned_memory(tmp_path, gpu, meter, small_blocks):
    parts = make(gpu, steps=1)
    with Checkpoints(tmp_path) as run:
        for number, pinned in enumerate([3 * WEIGHTS, 0]):
            meter.reset()
            run.save(number, parts)
            assert (meter.waits, meter.bytes_pinned) == (1, pinned)


def test_a_snapshot_waits_once_for_each_gpu(tmp_path, gpu, second, meter):
    tree = [torch.full((3,), n, device=f"{gpu}:{n % 2}") for n in range(6)]
    meter.reset()
    save(tmp_path, tree)
    assert meter.waits == 2
    assert [x.tolist() for x in Checkpoints(tmp_path).load()] == [[n] * 3 for n in range(6)]


def test_a_blocking_save_streams_through_two_blocks(tmp_path, gpu, meter, small_blocks):
    tree = [torch.zeros(256, device=gpu) for _ in range(40)]
    meter.reset()
    save(tmp_path, tree, background=False)
    assert (meter.waits, meter.bytes_pinned) == (10, 2 * 4096)


def test_a_single_file_does_not_wait_for_each_megabyte(tmp_path, gpu, meter):
    tensor = torch.zeros(8 << 20, dtype=torch.uint8, device=gpu)
    meter.reset()
    save_tree(tmp_path / "a.npz", {"x": tensor})
    assert meter.waits == 1


@pytest.mark.parametrize("has_step", [True, False])
def test_a_resume_pins_the_memory_of_the_next_save(tmp_path, gpu, meter, small_blocks, has_step):
    def tree(steps):
        return [make(gpu, steps), torch.ones(WEIGHTS // 4, device=gpu), torch.ones(WEIGHTS)]

    if has_step:
        save(tmp_path, tree(steps=1))
    with Checkpoints(tmp_path) as run:
        meter.reset()
        _, state = run.resume(tree(steps=0))
        wait_for_pinning()
        assert meter.bytes_pinned == (4 if has_step else 2) * WEIGHTS
        meter.reset()
        run.save(2, state)
        assert meter.bytes_pinned == 0


def test_pinning_holds_up_no_resume_and_ends_with_close(tmp_path, monkeypatch, gpu, small_blocks):
    closed, calls = threading.Event(), []

    def slow(*size, pin_memory=False, empty=torch.empty, **options):
        if pin_memory:
            calls.append(closed.wait(30))
        return empty(*size, **options)

    monkeypatch.setattr(torch, "empty", slow)
    resume(tmp_path, torch.ones(WEIGHTS, device=gpu))
    closed.set()
    wait_for_pinning()
    assert calls in ([], [True])


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it uses the DTensor of torch 2.7")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="the ranks are forked")
def test_on_several_ranks(tmp_path, gpu):
    names = [*SCENARIOS, "shares"] if gpu == "sim" else SCENARIOS
    command = [sys.executable, Path(__file__).with_name("gpu_ranks.py"), gpu, tmp_path, *names]
    env = os.environ | {"PYTHONOPTIMIZE": ""}
    env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check spoils CUDA for forked ranks
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    lines = set(done.stdout.splitlines())
    assert [name for name in names if f"{name} 0" not in lines] == [], done.stderr
