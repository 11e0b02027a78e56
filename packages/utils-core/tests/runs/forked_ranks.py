"""Real ranks that cost a millisecond each: forked processes that gather over pipes.

Run `python forked_ranks.py SCENARIO FOLDER [ARGUMENT...]`. It needs a process of its own, since
pytest's may have threads.
"""

import errno
import itertools
import multiprocessing
import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from utilspace import core
from utilspace.core import PerRank, assert_trees_close, load_tree
from utilspace.core._arrays.boxes import Box
from utilspace.core._frameworks.protocol import Shard
from utilspace.core._runs import pending_save, saver
from utilspace.core.backend import Group, adapter


class Rows(np.ndarray):
    """An array of which each rank may use only its own rows."""


class Copy(np.ndarray):
    """An array that each rank has on a mesh of its own."""


class Pipes(Group):
    rank, size, ends = 0, 1, ()

    def all_gather(self, data):
        if self.rank:
            self.ends[0].send(data)
            return self.ends[0].recv()
        parts = [data, *(end.recv() for end in self.ends)]
        for end in self.ends:
            end.send(parts)
        return parts


ordinary = adapter("numpy").describe


def describe(array):
    """Give NumPy's adapter those two kinds of sharded array."""
    info = ordinary(array)
    if isinstance(array, Copy):
        return info._replace(shards=[info.shards[0]._replace(copy=Pipes.rank)], sharding="copy")
    if not isinstance(array, Rows):
        return info
    chunk = -(-len(array) // Pipes.size)
    rows = slice(Pipes.rank * chunk, (Pipes.rank + 1) * chunk)
    box = Box.of((rows,), array.shape[:1]).extended(array.shape)
    shards = [Shard(box, np.asarray(array[rows]), None)]
    return info._replace(shards=shards, sharding=("rows", array.shape))


adapter("numpy").describe = describe


class Checkpoints(core.Checkpoints):
    _group = Pipes


def launch(size, function, codes=(0,)):
    """Run `function(rank)` on each rank, and return the exit codes. A hang ends by SIGALRM."""
    pipes, pids = [multiprocessing.Pipe() for _ in range(size - 1)], []
    for rank in range(size):
        pids.append(os.fork())
        if not pids[-1]:
            signal.alarm(100)
            mine = [pipes[rank - 1][1]] if rank else [near for near, _ in pipes]
            for end in set(itertools.chain(*pipes)) - set(mine):
                end.close()
            Pipes.rank, Pipes.size, Pipes.ends = rank, size, mine
            try:
                function(rank)
            except (EOFError, ConnectionError):
                os._exit(3)  # another rank has died
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
    for end in itertools.chain(*pipes):
        end.close()
    found = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
    check(set(found) <= set(codes), found)
    return found


def check(condition, *context):
    if not condition:  # `assert` is off under -O, and only test modules are rewritten
        raise AssertionError(*context)


@contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        check(text in str(error), error)
    else:
        raise AssertionError(f"no {kind.__name__}: {text}")


@contextmanager
def warns(*texts):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    found = [str(warning.message) for warning in caught]
    check(len(found) == len(texts) and all(map(str.__contains__, found, texts)), found)


def state(step, rank=None):
    values = np.arange(200_000, dtype=np.float32) + step
    tree = {
        "sharded": values.reshape(500, 400).view(Rows),
        "few": (np.arange(6) + step).view(Rows),
        "replicated": [values[: 30_000 + i] * i for i in range(4)],
        "step": step,
    }
    if rank is not None:
        tree["own"] = PerRank({"seen": np.full(rank + 1, step), "name": f"rank {rank}"})
    return tree


def same(found, expected):
    assert_trees_close(found, expected, rtol=0, atol=0)


def shares(folder):
    """Each rank writes its part and gets its own values back; other numbers of ranks load too."""

    def on_four(rank):
        random.seed(rank)
        np.random.seed(0)
        with warns(), Checkpoints(folder, keep=1) as run:
            for step in 1, 2:
                run.save(step, state(step, rank))
                check(run.steps() == [step])
            expected = random.random()
            same(run.resume(state(0, rank)), (2, state(2, rank)))
            check(random.random() == expected)
            same(run.load(), state(2, rank))
        os.environ.update(RANK=str(rank), WORLD_SIZE="4")
        same(load_tree(folder, like=state(0, rank)), state(2, rank))

    def on_three(rank):
        random.seed(0)
        run = Checkpoints(folder)
        with raises(ValueError, "saved by 4 ranks, and this job has 3. Resume on 4 ranks, or"):
            run.resume(state(0, rank))
        with warns("own was saved per rank", "starts a new stream"):
            same(run.resume(state(0)), (2, state(2)))
        own, shared = zip(*Pipes().all_gather((random.random(), np.random.random())), strict=True)
        check((len(set(own)), len(set(shared))) == (3, 1), own, shared)
        same(run.load(select="own"), [state(2, rank)["own"].value for rank in range(4)])

    launch(4, on_four)
    launch(3, on_three)
    sizes = [path.stat().st_size for path in folder.glob("*/*.data")]
    check(len(sizes) == 4 and all(315_000 < size < 340_000 for size in sizes), sizes)
    same(load_tree(folder), state(2) | {"own": [state(2, rank)["own"].value for rank in range(4)]})
    check(load_tree(folder, select=("own", 3, "name")) == "rank 3")


def differences(folder):
    """Each rank gets back what it saved, marked or not. Other readers get a list or a refusal."""

    def tree(rank, step=1):
        found = {"n": rank, "a": np.full(3, rank), "late": np.zeros(10**5), "same": np.ones(9)}
        found["late"][77_777] = rank * (step - 1)
        found["mesh"] = np.full(2, rank).view(Copy)
        return found | {"losses": [0.5] * rank, "stages": {f"of {rank}": np.full(2, rank)}}

    def on_two(rank):
        with warns(), Checkpoints(folder) as run:
            for step in 1, 2:
                run.save(step, dict(list(tree(rank, step).items())[:: 1 - 2 * rank]))
            same(run.resume(tree(rank, 5) | {"n": 9, "losses": []}), (2, tree(rank, 2)))
            same(run.load(select="stages", like=tree(1 - rank)["stages"]), tree(1 - rank)["stages"])

    def on_three(rank):
        run = Checkpoints(folder)
        for key in "n", "a", "late", "mesh", "losses":
            with raises(ValueError, f"{key} differs by rank, as saved by 2 ranks, and this job"):
                run.resume({key: tree(0)[key], "same": np.zeros(9)})
        like = {"same": np.zeros(9), "stages": tree(min(rank, 1), 9)["stages"]}
        with warns(*["was saved per rank"] * 5, "not exact"):
            run.resume(like)
        same(like, {"same": np.ones(9), "stages": tree(min(rank, 1))["stages"]})
        with raises(ValueError, "stages['of 1'] is in the file but not in `like`"):
            run.load(select="stages", like=tree(0)["stages"])

    launch(2, on_two)
    launch(3, on_three)
    by_rank = {key: [tree(0, 2)[key], tree(1, 2)[key]] for key in tree(0)}
    stages = tree(0)["stages"] | tree(1)["stages"]
    same(load_tree(folder), by_rank | {"same": np.ones(9), "stages": stages})
    check(sum(path.stat().st_size for path in folder.glob("*1/*.data")) < 1.1 * 8 * 10**5)


def disagreements(folder):
    """An error on one rank is raised on all."""

    def work(rank):
        with Checkpoints(folder) as run:
            for step in 1, 2, 3:
                run.save(step, [np.ones(2), np.ones(2)])
            with raises(ValueError, "found 4 on rank 0 and 5 on rank 1"):
                run.save(4 + rank, None)
            with raises(ValueError, "found 1 on rank 0 and 2 on rank 1"):
                run.load(1 + rank)
            with raises(FileNotFoundError, "rank 0 finds no step"):
                Checkpoints(folder if rank else folder / "not mounted").resume(None)
            with raises(TypeError, "cannot save [0]"):
                run.save(4, [object() if rank else 0])
            with raises(ValueError, "cannot save step 1"):
                run.save(1, None)
            with raises(ValueError, "does not fit"):
                run.resume([np.ones(2), np.ones(2 + rank)])
            with raises(RuntimeError, "KeyError('broken')") if not rank else raises(KeyError, ""):
                run.save(4, Broken(rank))
            check(run.steps() == [1, 2, 3])

    launch(2, work)


class Broken:
    def __init__(self, is_broken):
        self.is_broken = is_broken

    def state_dict(self):
        if self.is_broken:
            raise KeyError("broken")
        return {}

    def load_state_dict(self, state):
        pass


def silent_ranks(folder):
    """A rank that is slow, dead, elsewhere or on its way out leaves nobody waiting."""

    def slow(rank):
        if rank:
            os.fsync = lambda descriptor: time.sleep(3 * pending_save.PATIENCE_AFTER_AN_ERROR)
        with Checkpoints(folder) as run, core.Preemption():
            run.save(1, state(1, rank))
        check(run.steps() == [0, 1])

    def dead(rank):
        if rank:
            os.fsync = lambda descriptor: os._exit(0)
        with raises(KeyError, "the loop"), Checkpoints(folder) as run:
            run.save(2, state(2, rank))
            check(run.steps() == [0, 1])
            raise KeyError("the loop")

    def elsewhere(rank):
        run = Checkpoints(folder / f"local disk {rank}", background=False)
        with run, raises(FileNotFoundError, "rank 1 does not share the folder"):
            run.save(1, state(1, rank))

    def without_a_group(rank):
        with Checkpoints(folder) as run:
            run.save(0, state(0, rank))
            Pipes.rank, Pipes.size = 0, 1

    launch(2, without_a_group)
    pending_save.PATIENCE_AFTER_AN_ERROR = saver.TIME_TO_SHOW = 0.3
    launch(2, slow)
    pending_save.PATIENCE = 0.3
    for work in dead, elsewhere:
        launch(2, work)
    check(Checkpoints(folder).steps() == [0, 1])


def no_memory(folder):
    """One rank has no room for its snapshot. That save fails on all, and the next one works."""

    def work(rank):
        too_large = np.broadcast_to(np.uint8(1), 2**60 if rank == victim else 1)
        with Checkpoints(folder / str(victim), keep=1) as run:
            run.save(1, state(1, rank))
            with raises(MemoryError, "allocate"):
                run.save(2, PerRank(too_large))
            check(run.steps() == [1], victim)
            run.save(2, state(2, rank))
            same(run.resume(state(0, rank)), (2, state(2, rank)))

    for victim in 0, 1:
        launch(2, work)
        check(len(list((folder / str(victim)).rglob("*"))) == 5)


def full_disk(folder, count=3):
    """A file-size limit on one rank stands in for a full disk."""
    draws = random.Random(0)

    def work(rank):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        with Checkpoints(folder, keep=1, background=background) as run:
            run.save(step, state(step, rank))
            run.wait()
            if rank == victim:
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, most))
            for failing in step, step + 1:
                with raises(OSError, f"[Errno {errno.EFBIG}]"):
                    run.save(failing, state(-1, rank))
                    run.wait()
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
            same(run.resume(state(0, rank)), (step, state(step, rank)))

    for step in range(int(count)):
        victim, room, background = step % 3, draws.choice([0, 1000, 250_000]), step % 2
        launch(3, work)
        check(len(list(folder.rglob("*"))) == 6, list(folder.rglob("*")))


def damage(folder, count=12):
    """After a flipped bit, a cut or a loss in any file, all ranks agree on the step before."""
    draws = random.Random(0)

    def save(rank):
        with Checkpoints(folder) as run:
            for step in 1, 2:
                run.save(step, state(step, rank))

    def resume(rank):
        with warns("step 2 is damaged"):
            same(Checkpoints(folder).resume(state(0, rank)), (1, state(1, rank)))

    launch(3, save)
    paths = sorted(Checkpoints(folder).path(2).iterdir())
    for trial in range(int(count)):
        path, fault = paths[trial % 4], trial % 3
        sound = path.read_bytes()
        data, at = bytearray(sound), draws.randrange(len(sound))
        data[at] ^= 1 << draws.randrange(8)
        path.write_bytes(sound[:at] if fault else data)
        if fault == 2:
            path.unlink()
        launch(3, resume)
        path.write_bytes(sound)


def kills(folder, count=10, seed=0):
    """Any rank, or all, is killed at a random one of its calls to the file system."""
    draws, reported = random.Random(int(seed)), multiprocessing.RawArray("i", 3)

    def die_at(number):
        calls = itertools.count()

        def count_call(*_):
            if next(calls) == number:
                os.kill(os.getpid(), signal.SIGKILL)

        events = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir"}
        sys.addaudithook(lambda event, _: event in events and count_call())
        fsync = os.fsync
        os.fsync = lambda descriptor: count_call() or fsync(descriptor)

    def work(rank):
        warnings.simplefilter("error")
        with Checkpoints(folder, keep=1, background=background) as run:
            done, tree = run.resume(state(0, rank))
            check(done >= committed, done, committed)
            same(tree, state(done, rank))
            if rank in victims:
                die_at(moment if rank == 0 else moment % 16)
            for step in done + 1, done + 1, done + 2, done + 3:
                run.save(step, state(step, rank))
                run.wait()
                reported[rank] = step

    killed = 0
    while killed < int(count):
        victims = draws.choice([[0], [0], [1], [2], [0, 1, 2]])
        moment, background = draws.randrange(90), draws.random() < 0.7
        committed = max(reported)
        killed += -signal.SIGKILL in launch(3, work, codes=(0, 3, -signal.SIGKILL))
    victims = []
    launch(3, work)
    check(len(list(folder.rglob("*"))) == 6, list(folder.rglob("*")))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
