"""Checkpoints on real ranks, forked from one process so that torch is imported once.

It reads lines of `SCENARIO FOLDER`, and answers each with `SCENARIO EXIT_CODE`. What a scenario
prints goes to the file `log` in its folder.
"""

import os
import random
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

from utilspace import core
from utilspace.core import DamagedFileError, NumbersDict, Stats
from utilspace.core._runs import pending_save
from utilspace.torch import (
    Checkpoints,
    PerRank,
    Preemption,
    all_reduce,
    assert_resumes_exactly,
    seed_all,
    step_loader,
)

DEVICE = os.environ.get("DEVICE", "cpu")
BACKEND = {"cpu": "gloo", "cuda": "nccl"}[DEVICE]


def launch(size, function, *arguments, codes=(0,)):
    """Run `function(rank, *arguments)` on each rank of a new group. A hang ends by SIGALRM."""
    with tempfile.TemporaryDirectory() as store:
        pids = []
        for rank in range(size):
            pids.append(os.fork())
            if pids[-1]:
                continue
            try:
                torch.set_num_threads(1)  # after a fork, torch's threads race to renew its pool
                signal.alarm(250)
                if DEVICE == "cuda":
                    torch.cuda.set_device(rank)
                dist.init_process_group(BACKEND, f"file://{store}/s", rank=rank, world_size=size)
                warnings.simplefilter("error", RuntimeWarning)
                function(rank, *arguments)
                dist.barrier()
            except BaseException:
                if 1 not in codes:
                    traceback.print_exc()
                os._exit(1)
            os._exit(0)
        found = []
        while pids:
            pid, status = os.wait()
            pids.remove(pid)
            found.append(os.waitstatus_to_exitcode(status))
            if found[-1] and BACKEND == "nccl":  # the others would hang, so do as a launcher does
                for pid in pids:
                    os.kill(pid, signal.SIGKILL)
    assert set(found) <= set(codes), found


def same(found, expected):
    core.assert_trees_close(found, expected, rtol=0, atol=0, check_dtype=True)


class Augmented:
    def __len__(self):
        return 50

    def __getitem__(self, index):
        return index / 50 + torch.randn(6) + random.random() + np.random.rand()


def make_model():
    seed_all(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.3), nn.Linear(8, 6), nn.Linear(6, 1))
    return model.to(DEVICE)


def train(rank, folder, trouble=None):
    model = fully_shard(make_model(), mesh=init_device_mesh(DEVICE, (2,)))
    seed_all(rank)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3)
    totals = NumbersDict({"loss": 0.0})
    state = {"model": model, "optimizer": optimizer, "lr": schedule, "totals": PerRank(totals)}
    with Checkpoints(folder, keep=2, best="loss") as run, Preemption() as preemption:
        done, state = run.resume(state)
        batches = step_loader(Augmented(), 8, start=done, num_workers=1)
        for step, batch in zip(range(done + 1, 13), batches, strict=False):
            loss = model(batch.to(DEVICE)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            totals += {"loss": loss.item()}
            if (rank, step, trouble) == (1, 3, "signal"):
                signal.raise_signal(signal.SIGTERM)
            if (rank, step, trouble) == (1, 8, "kill"):
                run.steps()
                os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
            stop = preemption.requested()
            if stop or step % 4 == 0:
                run.save(step, state, metrics={"loss": loss})
            if stop:
                break


def exact_resume(folder):
    pending_save.PATIENCE_AFTER_AN_ERROR = 1.0
    launch(2, train, folder / "unbroken")
    launch(2, train, folder / "broken", "signal")
    assert Checkpoints(folder / "broken").steps() == [3]
    launch(2, train, folder / "broken", "kill", codes=(1, -signal.SIGKILL))
    assert Checkpoints(folder / "broken").steps() == [3, 4]
    launch(2, train, folder / "broken")
    same(core.load_tree(folder / "broken"), core.load_tree(folder / "unbroken"))
    assert core.load_tree(folder / "broken", select=("optimizer", "state", 0, "step")) == 12


def arrays():
    shapes = {"even": (8, 12), "uneven": (6, 5), "one row": (1, 3), "empty": (0, 4)}
    return {
        name: torch.arange(rows * columns).reshape(rows, columns).to(torch.bfloat16)
        for name, (rows, columns) in shapes.items()
    }


def placed(tensors, mesh, placements):
    return {
        name: distribute_tensor(tensor, mesh, placements, src_data_rank=None)
        for name, tensor in tensors.items()
    }


def check_loads(run, mesh, placements, step=None):
    zeros = {name: torch.zeros_like(tensor) for name, tensor in arrays().items()}
    loaded = run.load(step, like=placed(zeros, mesh, placements))
    for name, expected in placed(arrays(), mesh, placements).items():
        assert (loaded[name].placements, loaded[name].shape) == (
            expected.placements,
            expected.shape,
        )
        assert loaded[name].to_local().tolist() == expected.to_local().tolist(), (name, placements)

    model = torch.nn.ParameterDict(placed(zeros, mesh, placements))
    assert run.load(step, like=model) is model
    for name, expected in placed(arrays(), mesh, placements).items():
        assert model[name].to_local().tolist() == expected.to_local().tolist(), (name, placements)


def reshard(rank, folder):
    line = init_device_mesh("cpu", (4,))
    square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    layouts = [
        (line, [Shard(0)]),
        (line, [Shard(1)]),
        (line, [Replicate()]),
        (square, [Replicate(), Shard(0)]),
        (square, [Shard(0), Shard(1)]),
        (square, [Shard(0), Shard(0)]),
        (square, [_StridedShard(0, split_factor=2), Shard(0)]),
        (square, [_StridedShard(0, split_factor=2), Replicate()]),
        (DeviceMesh("cpu", [1, 3]), [Shard(0)]),
        (square["tensor"], [Shard(1)]),
    ]
    with Checkpoints(folder) as run:
        for step, layout in enumerate(layouts):
            run.save(step, placed(arrays(), *layout))
            same(run.load(), arrays())
            check_loads(run, *layouts[step - 3])

        own = DTensor.from_local(torch.full((2,), rank), square["tensor"], [Shard(0)])
        run.save(98, {"experts": own})
        assert run.load()["experts"].tolist() == [[0, 0, 1, 1], [2, 2, 3, 3]][rank // 2]
        assert core.load_tree(folder)["experts"][3].tolist() == [2, 2, 3, 3]
        partial = DTensor.from_local(torch.ones(2), line, [Partial()])
        with pytest.raises(ValueError, match=r"cannot save sum: .*redistribute"):
            run.save(99, {"sum": partial})
        with pytest.raises(ValueError, match="the metric 'loss'"):
            run.save(99, None, metrics={"loss": partial.sum()})
        odd = DTensor.from_local(torch.ones(rank), line, [Shard(0)], shape=(6,), stride=(1,))
        with pytest.raises(ValueError, match="expected a local shard of shape"):
            run.save(99, odd)
        with pytest.raises(ValueError, match="sharded alike on every rank"):
            run.save(99, placed(arrays(), line, [Shard(rank % 2)]))
            run.wait()


def on_three(rank, folder):
    check_loads(Checkpoints(folder), init_device_mesh("cpu", (3,)), [Shard(1)], step=4)


def written_once(rank, folder):
    mesh = init_device_mesh("cpu", (2, 2))
    weight = distribute_tensor(torch.ones(500, 500), mesh, [Replicate(), Shard(0)])
    tiny = distribute_tensor(torch.ones(1), mesh, [Shard(0), Shard(0)])
    plain = torch.ones(500, 500)
    with Checkpoints(folder) as run:
        run.save(1, [weight, weight.detach(), tiny, tiny.detach(), plain, plain.detach()])
        loaded = run.load()
    assert loaded[0].data_ptr() == loaded[1].data_ptr() != loaded[4].data_ptr()
    assert 2e6 < sum(path.stat().st_size for path in run.path(1).glob("*.data")) < 2.1e6


def layouts(folder):
    launch(4, reshard, folder / "a")
    launch(3, on_three, folder / "a")
    launch(4, written_once, folder / "b")


def changing_layouts(folder):
    """One key is sharded another way at each step, mostly with the same local shape."""

    def work(rank):
        mesh = init_device_mesh("cpu", (2, 2))
        swapped = DeviceMesh("cpu", mesh.mesh.T)
        layouts = [
            (mesh, Shard(0), Shard(1)),
            (mesh, Shard(1), Shard(0)),
            (swapped, Shard(1), Shard(0)),
            (mesh, Shard(0), Shard(0)),
            (mesh, _StridedShard(0, split_factor=2), Shard(0)),
            (mesh, Shard(0), Replicate()),
            (mesh, Replicate(), Shard(0)),
            (mesh, Replicate(), Replicate()),
        ]
        with Checkpoints(folder, keep=1) as run:
            for step in range(2 * len(layouts)):  # the second of each reuses what the first found
                on, *placements = layouts[step // 2]
                whole = torch.arange(64.0).reshape(8, 8) + step
                run.save(step, distribute_tensor(whole, on, placements, src_data_rank=None))
                same(run.load(), whole)
            with pytest.raises(ValueError, match="redistribute it first"):
                run.save(99, DTensor.from_local(whole, mesh, [Partial(), Replicate()]))

    launch(4, work)


def parallel_model(kind):
    model = make_model()
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    if kind == "tensor":
        parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        mesh = mesh["data"]
    fully_shard(model, mesh=mesh)
    return model, torch.optim.AdamW(model.parameters(), foreach=False)


def fresh_optimizer(folder):
    """A state saved under HSDP loads into FSDP over tensor parallelism, and saves as the same."""

    def work(rank):
        model, optimizer = parallel_model("hybrid")
        model(torch.randn(4, 6)).sum().backward()
        optimizer.step()
        with Checkpoints(folder) as run:
            run.save(1, (model, optimizer))
            done, (model, optimizer) = run.resume(parallel_model("tensor"))
            run.save(done + 1, (model, optimizer))
            same(run.load(2), run.load(1))
        model(torch.ones(4, 6)).sum().backward()
        optimizer.step()
        assert optimizer.state[model[0].weight]["step"] == 2

    launch(4, work)


def damage_in_place(folder):
    """Only rank 1 meets the damage, yet no rank's model takes a value from that step."""

    def work(rank):
        model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (2,)))

        def values():
            return set(torch.cat([p.to_local().flatten() for p in model.parameters()]).tolist())

        def damage(step):
            if rank == 1:
                (path,) = run.path(step).glob("*-1.data")
                data = path.read_bytes()
                path.write_bytes(data[:150] + bytes([data[150] ^ 1]) + data[151:])
            dist.barrier()

        with Checkpoints(folder) as run:
            for step in 1, 2, 3:
                for parameter in model.parameters():
                    nn.init.constant_(parameter, step)
                run.save(step, model)
        damage(2)
        with pytest.raises(DamagedFileError):
            run.load(2, like=model)
        assert values() == {3}
        damage(3)
        # As if the damage came only after the verifying pass, when the weights are being read in.
        core._formats.shards.reading.StepReader.verify = lambda self, regions: None
        with pytest.warns(RuntimeWarning, match="using step 1"):
            assert run.resume(model) == (1, model)
        assert values() == {1}

    launch(2, work)


def data_parallel(folder):
    """Each rank gets its own buffers back. From outside they are rank 0's, as DDP has it."""

    def work(rank):
        model = nn.parallel.DistributedDataParallel(nn.BatchNorm1d(3))
        model(torch.randn(8, 3) * (rank + 1)).sum().backward()
        with Checkpoints(folder) as run:
            run.save(1, model)
            same(run.load(), model.state_dict())
        if rank == 0:
            same(core.load_tree(folder), core.to_numpy(model.state_dict()))

    launch(2, work)


def check_exact(rank, folder, build):
    """`build` returns the tree, the model in it, and what is to make a step."""

    def run_to(name, last):
        tree, model, steppers = build()
        with Checkpoints(folder / name) as run:
            done, tree = run.resume(tree)
            for step in range(done, last):
                seed_all(10 * step + rank)
                model.zero_grad()
                model(torch.randn(4, 6)).square().mean().backward()
                for stepper in steppers:
                    stepper.step()
            run.save(last, tree)
        return [x.to_local() if isinstance(x, DTensor) else x for x in model.state_dict().values()]

    run_to("broken", 3)
    same(run_to("broken", 6), run_to("unbroken", 6))


class Trainer:
    def __init__(self, *parts):
        self.parts = parts

    def state_dict(self):
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states):
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def inside_a_trainer(folder):
    def build():
        model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (2,)))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        return Trainer(model, optimizer), model, [optimizer]

    def from_one_process(rank):
        trainer, model, [optimizer] = build()
        Checkpoints(folder / "whole").load(like=trainer)
        assert optimizer.state[model[0].weight]["exp_avg"].placements == (Shard(0),)

    def save_whole(rank):
        model = make_model()
        optimizer = torch.optim.AdamW(model.parameters())
        model(torch.ones(6)).backward()
        optimizer.step()
        with Checkpoints(folder / "whole") as run:
            run.save(1, Trainer(model, optimizer))

    launch(2, check_exact, folder, build)
    launch(1, save_whole)
    launch(2, from_one_process)


class Gathering(Trainer):
    """It saves its moments whole, and needs them back so."""

    def state_dict(self):
        weights, optimizer = super().state_dict()
        optimizer["state"] = {
            number: {"momentum_buffer": state["momentum_buffer"].full_tensor()}
            for number, state in optimizer["state"].items()
        }
        return [weights, optimizer]

    def load_state_dict(self, states):
        for number, parameter in enumerate(self.parts[0].parameters()):
            if state := states[1]["state"].get(number):
                assert type(state["momentum_buffer"]) is torch.Tensor
                state |= placed(state, parameter.device_mesh, parameter.placements)
        super().load_state_dict(states)


def gathered_by_a_trainer(folder):
    def build():
        model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (2,)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        return Gathering(model, optimizer), model, [optimizer]

    launch(2, check_exact, folder, build)


def zero_redundancy(folder):
    def build():
        model = nn.parallel.DistributedDataParallel(make_model())
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.01)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return [model, PerRank(optimizer), schedule], model, [optimizer, schedule]

    launch(2, check_exact, folder, build)


def three_replicas(folder):
    """DDP regroups its gradients after a first backward pass, which changes the order of sums."""

    def build():
        model = nn.parallel.DistributedDataParallel(make_model())
        model(torch.ones(4, 6)).sum().backward()
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        return [model, optimizer], model, [optimizer]

    launch(3, check_exact, folder, build)


def own_buffers(folder):
    def build():
        model = make_model().append(nn.BatchNorm1d(1))
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        return [model, optimizer], model, [optimizer]

    launch(2, check_exact, folder, build)


def unordered_shards(folder):
    """A fused optimizer pairs a shard with its moments by their order in memory."""

    def work(rank):
        def build():
            local = torch.randn(3, 5).T
            mesh = init_device_mesh("cpu", (2,))
            weight = DTensor.from_local(local, mesh, [Shard(0)], shape=(10, 3), stride=(1, 10))
            model = nn.ParameterList([weight])
            return model, torch.optim.AdamW(model.parameters(), fused=True)

        first, second = build(), build()
        gradient = torch.randn_like(first[0][0].to_local())

        def step(model, optimizer):
            model[0].grad = torch.zeros_like(model[0])
            model[0].grad.to_local().copy_(gradient)
            optimizer.step()
            return model[0].to_local().detach()

        step(*first)
        with Checkpoints(folder) as run:
            run.save(1, first)
            run.resume(second)
        assert not step(*second).is_contiguous()
        same(second[0][0].to_local(), step(*first))

    launch(2, work)


def resume_check(folder):
    """What only rank 1 forgets fails the check on both, be it in a shard or in a buffer."""

    def work(rank):
        mesh = init_device_mesh("cpu", (2,))

        def train(folder, stop, forgotten=None):
            seed_all(rank)
            norm = nn.BatchNorm1d(2)
            shards = DTensor.from_local(torch.zeros(2), mesh, [Shard(0)])
            with Checkpoints(folder) as run:
                done, _ = run.resume({"norm": norm})
                for _ in range(done, stop):
                    norm(torch.randn(3, 2))
                if rank and done and forgotten:
                    {"shard": shards.to_local(), "buffer": norm.running_var}[forgotten].add_(1)
                run.save(stop, {"norm": norm})
            return shards

        assert_resumes_exactly(train, 3)
        with pytest.raises(AssertionError, match="returned: 2 of 4 values differ"):
            assert_resumes_exactly(lambda *a: train(*a, "shard"), 2, folder=folder)
        with pytest.raises(AssertionError, match=r"norm.running_var: 2 of 2 .* on rank 1"):
            assert_resumes_exactly(lambda *a: train(*a, "buffer"), 2)
        with pytest.raises(ValueError, match="found 2 ranks"):
            core.assert_resumes_exactly(train, 2)

    launch(2, work)


def global_totals(folder):
    """A replicated total counts once after a resume too, before and after its next update."""

    def work(rank):
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        whole = DTensor.from_local(torch.tensor([1.0, 2.0]), mesh, [Replicate()])
        totals, stats = NumbersDict(), Stats()
        with Checkpoints(folder) as run, warnings.catch_warnings(action="ignore"):
            if not run.steps():
                totals.update({"sums": whole, "count": whole.long().sum(), "own": torch.ones(())})
                stats.update(whole)
                run.save(1, [totals, stats])
                totals, stats = NumbersDict(), Stats()
            run.resume([totals, stats])
        for times in 1, 2:
            expected = {"sums": [times, 2 * times], "count": 3 * times, "own": mesh.size()}
            assert {key: x.tolist() for key, x in all_reduce(totals).items()} == expected
            assert all_reduce(totals / totals["count"])["count"] == 1
            assert all_reduce(stats).total_data_len == 2 * times
            totals.update({"sums": whole, "count": whole.long().sum()})
            stats.update(whole)
        assert isinstance(totals["sums"], DTensor) and totals["sums"].dtype == torch.float64

    launch(2, work)
    launch(3, work)


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", {"darwin": "lo0"}.get(sys.platform, "lo"))
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)])  # its first use imports much, which the ranks then share
    for line in sys.stdin:
        name, folder = line.rstrip("\n").split(" ", 1)
        if not (pid := os.fork()):  # so that one scenario's patches do not reach the next
            with open(Path(folder, "log"), "wb") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            try:
                globals()[name](Path(folder, name))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(name, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
