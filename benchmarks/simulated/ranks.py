"""A few real ranks among thousands, each a process with real DTensors on torch's fake backend.

In a collective, every other rank says what the real one that stands in for it says. In a save,
it leaves an empty data file, and a real report with its own boxes. So a resume that reads
any of those ranks' files fails.
"""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import ClassVar, TypeVar

import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

import utilspace.torch
from utilspace.core._formats.shards import encoding, names
from utilspace.torch._group import TorchGroup

from .llama import Layout

T = TypeVar("T")


class _Simulated(TorchGroup):
    """Runs each collective on the fake backend for its cost, and over pipes for its result."""

    ends: ClassVar[list[Connection]]
    stand_ins: ClassVar[Sequence[int]]

    def all_gather(self, data: bytes) -> list[bytes]:
        super().all_gather(data)
        said = self._among_the_real(data)
        return [said[real] for real in self.stand_ins]

    def broadcast(self, data: bytes) -> bytes:
        super().broadcast(data)
        return self._among_the_real(data)[0]

    def _among_the_real(self, data: bytes) -> dict[int, bytes]:
        if self.rank:
            self.ends[0].send((self.rank, data))
            return self.ends[0].recv()
        said = {0: data} | dict(end.recv() for end in self.ends)
        for end in self.ends:
            end.send(said)
        return said


class Checkpoints(utilspace.torch.Checkpoints):
    """Those of a simulated job."""

    _group = _Simulated


def on_ranks(stand_ins: Sequence[int], work: Callable[[int], T]) -> dict[int, T]:
    """Run `work(rank)` on each real rank, given for every rank the real one that it imitates."""
    context, real = multiprocessing.get_context("fork"), sorted(set(stand_ins))
    pipes, results = {rank: context.Pipe() for rank in real[1:]}, context.SimpleQueue()

    def main(rank: int) -> None:
        dist.init_process_group("fake", rank=rank, world_size=len(stand_ins), store=FakeStore())
        _Simulated.ends = [pipes[rank][1]] if rank else [near for near, _ in pipes.values()]
        _Simulated.stand_ins = stand_ins
        results.put((rank, work(rank)))

    running = {}
    for rank in real:
        (process := context.Process(target=main, args=[rank])).start()
        running[process.sentinel] = process
    while running:
        process = running.pop(multiprocessing.connection.wait(list(running))[0])
        process.join()
        if process.exitcode:
            for other in running.values():
                other.kill()
            raise RuntimeError("a simulated rank failed")
    return dict(results.get() for _ in real)


def write_the_others(folder: Path, layout: Layout, stand_ins: Sequence[int]) -> None:
    """Wait for the reports of the real ranks, and write the files of all others."""
    real, size = set(stand_ins), len(stand_ins)
    while len(paths := [p for p in folder.glob("*.report") if p.stat().st_size]) < len(real) - 1:
        time.sleep(0.01)
    token, shapes, checksums = names.token_of(paths[0].name), {}, {}
    for path in paths:
        report = encoding.from_json(encoding.unseal(path.read_bytes(), "report")[0])
        for name, text in report["grids"].items():
            axes, *numbers = encoding.unpack_numbers(text).tolist()
            shapes[name] = tuple(numbers[:axes])
            checksums[name, *numbers[axes + 1 : -1]] = numbers[-1]  # for the replicas of its box
    for rank in set(range(size)) - real:
        copy = rank - rank % (size // layout.replicas) + rank % layout.tp
        for name, shape in shapes.items():
            start, lengths = layout.box(shape, rank, size)
            box = [copy, *start, *lengths, checksums.get((name, *start, *lengths), 0)]
            report["grids"][name] = encoding.pack_numbers([len(shape), *shape, *box * all(lengths)])
        (folder / names.data_name(token, rank)).touch()
        data = encoding.seal(encoding.to_json(report | {"shared": rank}))
        (folder / names.report_name(token, rank)).write_bytes(data)
