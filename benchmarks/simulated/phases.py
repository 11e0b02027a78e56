"""What the real ranks of a simulated job do, and what they measure. Times are CPU seconds."""

import gc
import resource
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

from utilspace.core import PerRank
from utilspace.core._formats.shards.names import step_folder
from utilspace.core._runs import replicas

from ..sharded import check
from . import llama
from .llama import Layout
from .ranks import Checkpoints, on_ranks, write_the_others

SAVES = 3


class Saves(NamedTuple):
    """What the saves cost: the most that any one of them took, unless each is given."""

    blocked: list[float]
    seconds: float
    memory: int
    longest_stall: float


def save(folder: Path, layout: Layout, size: int) -> dict[int, Saves]:
    """Save and rotate on those ranks from which ranks 0 and 1 resume, and on the last."""
    first = [0, 1, 2, 3] if layout.tp == 1 else [0, 1, layout.tp, layout.tp + 1]
    real = {start + rank for start in range(0, size, size // layout.replicas) for rank in first}
    stand_ins = [rank if rank in real else size - 1 for rank in range(size)]

    def work(rank: int) -> Saves:
        replicas._SMALL //= llama.NARROWING  # or the first replica would write every matrix
        state = llama.state(layout, rank, size, is_trained=True)
        state |= {"loss": float(rank), "seen": PerRank(rank)}
        gc.collect()  # or the first save would pay for copying the pages that a fork shares
        blocked, seconds, stalls, memory = [], [], [0.0], _peak_memory()
        with Checkpoints(folder, keep=1) as run:
            for step in range(SAVES):
                start, start_here = time.process_time(), time.thread_time()
                run.save(step, state)
                blocked.append(time.thread_time() - start_here)
                if rank == size - 1:
                    write_the_others(Path(step_folder(str(folder), step)), layout, stand_ins)
                while rank == 0 and run._saver._in_flight.is_running():
                    before = time.process_time()
                    time.sleep(0.002)  # a training loop, which then needs the GIL
                    stalls.append(time.process_time() - before)
                run.wait()
                seconds.append(time.process_time() - start)
        return Saves(blocked, max(seconds), _peak_memory() - memory, max(stalls))

    return on_ranks(stand_ins, work)


def resume(folder: Path, layout: Layout, size: int, is_as_saved: bool) -> tuple[float, int]:
    """Resume a fresh state on ranks 0 and 1, and return the time and the memory of the dearer."""

    def work(rank: int) -> tuple[float, int]:
        warnings.simplefilter("error" if is_as_saved else "ignore")
        own = {"loss": float(rank), "seen": PerRank(rank)} if is_as_saved else {}
        like = llama.state(layout, rank, size, is_trained=False)
        like |= {"loss": -1.0, "seen": PerRank(-1)} if is_as_saved else {}
        start, memory = time.process_time(), _peak_memory()
        step, state = Checkpoints(folder).resume(like)
        cost = time.process_time() - start, _peak_memory() - memory
        check(step == SAVES - 1 and all(state[key] == own[key] for key in own), "Checkpoints")
        for weight in state["model"].parameters():
            expected = llama.values(layout, tuple(weight.shape), rank, size)
            for found in weight, state["optimizer"].state[weight]["exp_avg"]:
                check(torch.equal(found.to_local(), expected), "Checkpoints")
        return cost

    seconds, memory = zip(*on_ranks([0] + [1] * (size - 1), work).values(), strict=True)
    return max(seconds), max(memory)


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
