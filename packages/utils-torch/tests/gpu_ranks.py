"""Checkpoints on real ranks whose tensors are on GPUs, real or simulated.

Run `python gpu_ranks.py DEVICE FOLDER SCENARIO...`. The ranks talk through gloo, so that they can
share one card.
"""

import os
import runpy
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from utilspace import core
from utilspace.core import NumbersDict
from utilspace.core._formats.reader import Reader
from utilspace.core._frameworks.torch import staging
from utilspace.core._runs import agreement, pending_save, run_folder
from utilspace.torch import Checkpoints, all_gather, all_reduce, seed_all

GPU = sys.argv[1]
if GPU == "sim":
    meter = runpy.run_path(Path(__file__).parents[3] / "tools" / "simulated_gpu.py")["meter"]
module = getattr(torch, GPU)


def launch(size, function, shift=0):
    """Run `function(rank, device)` on each rank of a new group. A hang ends by SIGALRM."""
    with tempfile.TemporaryDirectory() as store:
        pids = []
        for rank in range(size):
            pids.append(os.fork())
            if pids[-1]:
                continue
            try:
                torch.set_num_threads(1)  # after a fork, torch's threads race to renew its pool
                signal.alarm(100)
                device = torch.device(GPU, (rank + shift) % module.device_count())
                module.set_device(device)
                backend = f"cpu:gloo,{GPU}:gloo"
                dist.init_process_group(backend, f"file://{store}/s", rank=rank, world_size=size)
                warnings.simplefilter("error", RuntimeWarning)
                function(rank, device)
                dist.all_reduce(torch.zeros(1))  # a barrier
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids] == [0] * size


def check_exact(folder, build):
    """Stop half way, and go on with the ranks on each other's GPUs."""

    def run_to(name, last):
        def work(rank, device):
            seed_all(0)
            layers = nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 4)
            model = build(nn.Sequential(*layers).to(device), rank)
            optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
            with Checkpoints(folder / name) as run:
                done, _ = run.resume([model, optimizer])
                for step in range(done, last):
                    optimizer.zero_grad()
                    model(torch.full((3, 4), step / 4, device=device)).square().sum().backward()
                    optimizer.step()
                run.save(last, [model, optimizer])

        return work

    launch(2, run_to("unbroken", 4))
    launch(2, run_to("broken", 2))
    launch(2, run_to("broken", 4), shift=1)
    broken, unbroken = (core.load_tree(folder / name) for name in ("broken", "unbroken"))
    core.assert_trees_close(broken, unbroken, rtol=0, atol=0)


def data_parallel(folder):
    def build(model, rank):
        seed_all(rank)
        return nn.parallel.DistributedDataParallel(model)

    check_exact(folder, build)


def tensor_parallel(folder):
    def build(model, rank):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        return parallelize_module(model, dist.init_device_mesh(GPU, (2,)), plan, src_data_rank=None)

    check_exact(folder, build)


def dtensor_generator(folder):
    """At its first random operation, DTensor gives every rank the state of rank 0."""

    def draw(device):
        mesh = dist.init_device_mesh(GPU, (2,))
        x = DTensor.from_local(torch.zeros(3, device=device), mesh, [Shard(0)])
        return x, lambda: [x.uniform_().to_local().tolist(), torch.rand(3, device=device).tolist()]

    def first(rank, device):
        x, numbers = draw(device)
        numbers()
        seed_all(rank + 1)
        with Checkpoints(folder) as run:
            run.save(1, x)
        (folder / f"{rank}.txt").write_text(str(numbers()))

    def second(rank, device):
        x, numbers = draw(device)
        Checkpoints(folder).resume(x)
        assert str(numbers()) == (folder / f"{rank}.txt").read_text()

    launch(2, first)
    launch(2, second)


def other_sizes(folder):
    """Ranks that had one stream, as tensor parallelism needs, still have one on more ranks."""

    def check(name, size, seed_of, expected):
        def save(rank, device):
            seed_all(seed_of(rank))
            with Checkpoints(folder / name) as run:
                run.save(1, torch.ones(1, device=device))

        def resume(rank, device):
            seed_all(seed_of(rank))
            like = torch.zeros(1, device=device)
            with pytest.warns(RuntimeWarning, match="not exact"):
                Checkpoints(folder / name).resume(like)
            drawn = all_gather(torch.rand((), device=device).item())
            assert [drawn.index(x) for x in drawn] == expected

        launch(size, save)
        launch(len(expected), resume)

    check("one", 2, lambda rank: 0, [0, 0, 0])
    check("pairs", 3, lambda rank: rank // 2, [0, 0, 2, 2])


def replicas(folder):
    """What differs in one bit on one rank is saved for that rank, and the rest once."""

    def work(rank, device):
        kinds = torch.uint8, torch.bfloat16, torch.float32, torch.int64
        tree = [torch.ones(1_100_000, dtype=kind, device=device) for kind in kinds]
        tree += [x.clone() for x in tree]
        for x in tree[4:]:
            x.view(torch.uint8)[-1:] += 128 * rank
        with Checkpoints(folder) as run:
            run.save(1, tree)
            _, found = run.resume([torch.zeros_like(x) for x in tree])
            size = sum(path.stat().st_size for path in run.path(1).iterdir())
        assert all(map(torch.equal, found, tree))
        assert size == pytest.approx(1.5 * sum(x.nbytes for x in tree), rel=0.01)

    launch(2, work)


def shares(folder):
    """Under DDP a rank fetches and pins only its share, even in a job's first save."""
    staging._BLOCK_BYTES = 1 << 16

    def save(rank, device):
        tree = [torch.full((128, 128), n, device=device) for n in np.arange(48.0, dtype="f4")]
        share = sum(x.nbytes for x in tree) / dist.get_world_size()
        with Checkpoints(folder) as run:
            meter.reset()
            with warnings.catch_warnings(action="ignore"):  # that the number of ranks has changed
                done, _ = run.resume(tree)
            meter.bytes_to_host = meter.waits = 0
            run.save(done + 1, tree)
            assert meter.waits == 2  # for the checksums, and for the copies
        assert share <= meter.bytes_to_host < 1.01 * share
        assert share <= meter.bytes_pinned < 1.1 * share

    for size in 4, 2, 2:
        launch(size, save)


def messages(folder):
    """The group has no backend for the CPU, as with nccl, and no collective waits for storage."""
    dist.get_backend_config = lambda group=None: f"{GPU}:nccl"
    agreement.PULSE = 0.01
    gather, sent_from, slowed = dist.all_gather, [], set()

    def watched(rows, sent, **options):
        sent_from.append(sent.device)
        return gather(rows, sent, **options)

    def slow_down(owner, name):
        function = getattr(owner, name)

        def slow(*arguments, **options):
            slowed.add(name)
            enough = len(sent_from) + 3
            while len(sent_from) < enough:  # for ever, if the collectives stand still
                time.sleep(0.01)
            return function(*arguments, **options)

        setattr(owner, name, slow)

    def work(rank, device):
        dist.all_gather = watched
        slow_steps = [(pending_save, "write_rank"), (Reader, "read_boxes")]
        if rank == 0:
            slow_steps = [(run_folder, "survey"), (run_folder.RunFolder, "commit")]
        for owner, name in slow_steps:
            slow_down(owner, name)
        for step, background in enumerate([True, False]):
            with Checkpoints(folder, keep=1, background=background) as run:
                run.save(step, torch.ones(2, device=device))
                assert run.resume(torch.zeros(2, device=device))[1].tolist() == [1, 1]
        total = all_reduce(NumbersDict({"n": torch.ones(2, device=device)}))["n"]
        assert (total.tolist(), total.device.type) == ([2, 2], GPU)
        assert (set(sent_from), len(slowed)) == ({device}, 2)

    launch(2, work)


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)])  # its first use imports much, which the ranks then share
    for name in sys.argv[3:]:
        if not (pid := os.fork()):  # so that one scenario's patches do not reach the next
            try:
                globals()[name](Path(sys.argv[2], name))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(name, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
