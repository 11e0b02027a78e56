"""What the tests of run folders share."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from utilspace.core import Checkpoints
from utilspace.core.backend import Group

INDEX, LEDGER, LOCK = "utilspace-index.jsonl", "utilspace-run.json", ".utilspace-writer.lock"


def state(step):
    return {"w": np.full((3, 4), float(step)), "step": step}


def fill(folder, steps, **options):
    with Checkpoints(folder, **options) as run:
        for step in steps:
            run.save(step, state(step))
    return run


def data_file(folder):
    (path,) = folder.glob("*.data")
    return path


def step_folders(folder):
    return sorted(set(os.listdir(folder)) - {LEDGER})


def flip(path, at=0):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped data": lambda folder: flip(data_file(folder)),
    "cut data": lambda folder: os.truncate(data_file(folder), 50),
    "no data": lambda folder: data_file(folder).unlink(),
    "flipped index": lambda folder: flip(folder / INDEX, 40),
    "empty index": lambda folder: os.truncate(folder / INDEX, 0),
    "no index": lambda folder: (folder / INDEX).unlink(),
}


class Live:
    def __init__(self, step):
        self.state = state(step)

    def state_dict(self):
        return self.state

    def load_state_dict(self, new):
        self.state = new


def on_ranks(count, work):
    """Return `work(rank, Checkpoints)` of each rank of a job, whose ranks are threads."""
    barrier, slots, errors = threading.Barrier(count), [b""] * count, []

    def main(number):
        class Threads(Group):
            rank, size = number, count

            def all_gather(self, data):
                slots[number] = data
                barrier.wait()
                gathered = list(slots)
                barrier.wait()
                return gathered

        try:
            return work(number, type("Checkpoints", (Checkpoints,), {"_group": Threads}))
        except BaseException as error:
            errors.append(error)
            barrier.abort()

    with ThreadPoolExecutor(count) as pool:
        results = list(pool.map(main, range(count)))
    if errors:
        raise errors[0]
    return results


class Stall:
    """Holds up the first call of a function for which `when` is true, until the block ends."""

    def __init__(self, monkeypatch, owner, name, when=lambda *arguments: True):
        self._reached, self._over = threading.Event(), threading.Event()
        real = getattr(owner, name)

        def call(*arguments, **options):
            if not self._reached.is_set() and when(*arguments):
                self._reached.set()
                self._over.wait(60)
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    def __enter__(self):
        if not self._reached.wait(60):
            raise TimeoutError("the call was never made")

    def __exit__(self, *error):
        self.end()

    def end(self):
        self._over.set()
