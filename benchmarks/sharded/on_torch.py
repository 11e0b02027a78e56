"""One rank of Checkpoints beside torch.distributed.checkpoint (DCP) and safetensors."""

import os
import shutil
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from utilspace.torch import Checkpoints, Preemption

from . import SHAPE, TENSORS, Samples, check

Tensors = dict[str, torch.Tensor]


def _equal(first: Tensors, second: Tensors) -> bool:
    return all(torch.equal(first[name], second[name]) for name in first)


def _zero(tensors: Tensors) -> None:
    for tensor in tensors.values():
        tensor.zero_()


def _clear(folder: Path) -> None:
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(folder)
    dist.barrier()


def sharded(folder: Path, samples: Samples, turns: int) -> None:
    """Save and load 400 MB, each contestant in turn."""
    mesh = init_device_mesh("cpu", (2,))
    local = {f"layer{i}": torch.randn(SHAPE[0] // 2, SHAPE[1]) for i in range(TENSORS)}
    target = {name: torch.zeros_like(tensor) for name, tensor in local.items()}
    state, like = (
        {name: DTensor.from_local(tensor, mesh, [Shard(0)]) for name, tensor in tensors.items()}
        for tensors in (local, target)
    )
    model = torch.nn.ParameterDict(like)  # it shares the memory of `target`
    for _ in range(turns):
        with Checkpoints(folder / "ours", background=False) as run:
            with samples.timing("save"):
                run.save(1, state)
            _zero(target)
            with samples.timing("load"):
                run.load(like=model)
            check(_equal(local, target), "Checkpoints")
            with samples.timing("load anew"):
                loaded = run.load(like=like)
        check(_equal(local, {name: x.to_local() for name, x in loaded.items()}), "Checkpoints")
        del loaded

        with samples.timing("DCP save"):
            dcp.save(state, checkpoint_id=folder / "dcp")
        _zero(target)
        with samples.timing("DCP load"):  # as its documentation restores a model
            weights = model.state_dict()
            with samples.timing_part("DCP load alone"):
                dcp.load(weights, checkpoint_id=folder / "dcp")
            model.load_state_dict(weights)
        check(_equal(local, target), "DCP")

        path = folder / f"{dist.get_rank()}.safetensors"
        with samples.timing("safetensors save"):
            save_file(local, path)
            with open(path, "rb") as file:
                os.fsync(file.fileno())
        _clear(folder)

    # NumPy calls memcpy, and torch's `copy_` can be slower.
    arrays = [(local[name].numpy(), target[name].numpy()) for name in local]
    background_group = dist.new_group()  # on the default group, DCP's thread can hang the loop
    with Checkpoints(folder / "ours", keep=1) as run:
        for step in range(turns + 1):  # the first pays for new pages, and is not the best
            with samples.timing("blocked"):
                run.save(step, state)
            run.wait()
            with samples.timing("memcpy"):
                for source, copy in arrays:
                    copy[...] = source
            with samples.timing("DCP blocked"):
                done = dcp.async_save(
                    state, checkpoint_id=folder / "dcp", process_group=background_group
                )
            done.result()
            _clear(folder / "dcp")


def replicated(folder: Path, samples: Samples, turns: int) -> None:
    """Save 400 MB that both ranks have alike, as under DDP, so that all of it is compared."""
    draws = torch.Generator().manual_seed(0)
    state = {f"layer{i}": torch.randn(SHAPE, generator=draws) for i in range(TENSORS)}
    copies = {name: torch.zeros(SHAPE) for name in state}
    arrays = [(state[name].numpy(), copies[name].numpy()) for name in state]
    with Checkpoints(folder, keep=1) as run:
        for step in range(turns + 1):
            with samples.timing("replicas blocked"):
                run.save(step, state)
            run.wait()
            with samples.timing("replicas memcpy"):
                for source, copy in arrays:
                    copy[...] = source
        check(_equal(state, run.load()), "Checkpoints")
    _clear(folder)


def preemption(samples: Samples) -> None:
    """Ask whether to stop, beside the least that any agreement costs."""
    calls, number = 50, torch.zeros(1)
    with Preemption() as asked:
        # Many short turns, since where gloo's threads happen to run outweighs either.
        for _ in range(200):
            with samples.timing_part("requested", calls):
                for _ in range(calls):
                    asked.requested()
            with samples.timing_part("all_reduce", calls):
                for _ in range(calls):
                    dist.all_reduce(number)


def tiny(folder: Path, samples: Samples, turns: int) -> None:
    """Save and load 5,000 tensors of 64 numbers."""
    state = {f"layer{i}": torch.randn(64) for i in range(5000)}
    for turn in range(min(turns, 4)):  # one of DCP's takes seconds
        like = {name: torch.zeros(64) for name in state}
        with Checkpoints(folder / f"ours{turn}", background=False) as run:
            with samples.timing("tiny save"):
                run.save(1, state)
            with samples.timing("tiny load"):
                loaded = run.load(like=like)
        check(_equal(state, loaded), "Checkpoints")
        with samples.timing("DCP tiny save"):
            dcp.save(state, checkpoint_id=folder / f"dcp{turn}")
        with samples.timing("DCP tiny load"):
            dcp.load(like, checkpoint_id=folder / f"dcp{turn}")
        check(_equal(state, like), "DCP")


def main(folder: Path, address: str, rank: int, size: int, turns: int) -> None:
    """Run the workloads for this number of ranks."""
    warnings.filterwarnings("ignore", module="torch.distributed.checkpoint")
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    samples = Samples(dist.barrier)
    if size == 1:
        tiny(folder, samples, turns)
    else:
        sharded(folder / "sharded", samples, turns)
        replicated(folder / "replicated", samples, turns)
        preemption(samples)
    samples.print()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
