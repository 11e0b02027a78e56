"""A writer is paused before any one of its calls to the store, and a successor takes over.

In each trial three jobs run in turn. The first is paused at a random call, the second at the call
under test, and the third never. A paused job wakes at a random call of the third, or after the
folder has been checked: until then it is as good as killed. `--trials N` makes N for every call.
"""

import builtins
import errno
import hashlib
import itertools
import os
import random
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from utilspace.core import Checkpoints, PerRank
from utilspace.core._locks.claims import Claim
from utilspace.core._runs import pending_save, saver
from utilspace.core._stores import lease
from utilspace.core._stores.bucket.client import Bucket
from utilspace.core._stores.bucket.errors import Refusal
from utilspace.core._stores.lookup import join, store_of

from .support import LEDGER, on_ranks

ALIAS = re.compile(r"/via-(\w)-(\d)")  # each rank has its own way to the run, which tells its calls
FILE_CALLS = "open", "listdir", "mkdir", "rmdir", "replace", "unlink"


class Memory:
    """As much of obstore's client as a run needs, and a hundred times as quick as a server."""

    def __init__(self):
        self.objects = {}

    def head(self, key):
        if key not in self.objects:
            raise Refusal("No such object", errno.ENOENT)
        data = self.objects[key]
        return {"size": len(data), "e_tag": hashlib.sha1(data).hexdigest(), "version": None}

    def get(self, key, options):
        meta, data = self.head(key), self.objects[key][slice(*options["range"])]
        return SimpleNamespace(meta=meta, bytes=lambda: data)

    def put(self, key, data, mode, use_multipart):
        # Like MinIO, it holds no condition against a missing object.
        if key in self.objects and mode not in ("overwrite", {"e_tag": self.head(key)["e_tag"]}):
            raise Refusal("the object has changed", errno.ESTALE)
        self.objects[key] = bytes(data)
        return self.head(key)

    def delete(self, keys):
        for key in keys:
            self.objects.pop(key, None)

    def list_with_delimiter(self, folder):
        found = (re.match(f"{folder}/[^/]+", key) for key in list(self.objects))
        return {"common_prefixes": [match[0] for match in found if match], "objects": []}


class Save(NamedTuple):
    """One call of `save`. It is late if another job has saved since this one resumed."""

    job: str
    step: int
    is_late: bool


class Job:
    def __init__(self, trial, name, pause_at=None):
        self.trial, self.name, self.pause_at = trial, name, pause_at
        self.offsets = trial.draws.choice([(1, 1, 2), (0, 1, 2), (1, 2, 2)])
        self.background = trial.draws.random() < 0.5
        self.calls, self.alarms, self.has_paused = Counter(), {}, False
        self._is_still, self._woken = threading.Event(), threading.Event()

    def start(self):
        """Run until the pause, or the end."""
        self._outcome = self.trial.pool.submit(on_ranks, self.trial.ranks, self._work)
        self._outcome.add_done_callback(lambda _: self._is_still.set())
        assert self._is_still.wait(100)

    def finish(self):
        self._woken.set()
        self._outcome.result(100)

    def before_call(self, rank):
        call = rank, self.calls[rank]
        self.calls[rank] += 1
        if call == self.pause_at:
            self.has_paused = True
            self._is_still.set()
        if self.has_paused:
            self._woken.wait(100)
        for sleeper in self.alarms.get(call, ()):
            sleeper.finish()
            self.trial.check_steps()

    def _work(self, rank, Checkpoints):
        trial, has_saved = self.trial, False
        path = join(trial.root, f"via-{self.name}-{rank}")
        if not trial.store.is_remote:
            os.symlink("run", path)
        run = Checkpoints(path, keep=trial.keep, background=self.background)
        group = run._group()
        while not has_saved:  # a job that wakes may have been quicker to the lease
            newest = min(group.all_gather(max(trial.reported, default=0)))
            done, tree = run.resume(tree_of(0, rank))
            start = trial.check_tree(done, tree, rank)
            assert start >= newest, "a save is lost"
            for offset in self.offsets:
                if self._save(run, rank, done + offset, start):
                    has_saved = True
                elif not group.any(self.has_paused):
                    assert not has_saved, "a job has lost the folder to one that it took it from"
                    break
            run.close()
            if group.any(self.has_paused):
                self._save(run, rank, done + 9, start)
                run.close()
                return

    def _save(self, run, rank, step, start):
        saves, reported = self.trial.saves, self.trial.reported
        if rank == 0:
            is_late = any(n > start and saves[n].job != self.name for n in list(reported))
            number = next(self.trial.numbers)
            saves[number] = Save(self.name, step, is_late)
        number = run._group().broadcast(None if rank else number)
        with suppress(RuntimeError, OSError):
            run.save(step, tree_of(number, rank))
            run.wait()
            assert not saves[number].is_late, "a job that had lost the folder has saved"
            reported.add(number)
            return True
        return False


def tree_of(number, rank):
    return {"w": np.full(3, number), "own": PerRank(np.array([number, rank]))}


class Trial:
    def __init__(self, root, ranks, seed, pool):
        self.root, self.ranks, self.pool = join(root, seed), ranks, pool
        self.store, self.draws = store_of(root), random.Random(seed)
        self.keep = self.draws.choice([1, 1, 2, None])
        self.jobs, self.saves, self.reported, self.numbers = {}, {}, set(), itertools.count(1)
        if not self.store.is_remote:
            os.makedirs(join(self.root, "run"))

    def job(self, name, pause_at=None):
        self.jobs[name] = Job(self, name, pause_at)
        return self.jobs[name]

    def run(self, pause_at, calls):
        sleepers = [self.job("a", self.draws.choice(calls)), self.job("b", pause_at)]
        successor = self.job("c")
        with ExitStack() as at_last:
            for job in sleepers:
                at_last.callback(job.finish)
                job.start()
                if self.draws.random() < 0.7:
                    call = 0, int(self.draws.triangular(0, len(calls) / self.ranks, 0))
                    successor.alarms.setdefault(call, []).append(job)
            successor.start()
            successor.finish()
            self.check_steps()
        self.check_steps()
        self.check_nothing_is_left()

    def check_tree(self, step, tree, rank):
        """Return the number of the save that a tree is from."""
        number = tree["w"][0]
        assert tree["own"].value.tolist() == [number, rank]
        assert self.saves.get(number, Save("", 0, False))[1:] == (step, False)
        return number

    def check_steps(self):
        run = Checkpoints(join(self.root, "run"))
        found = {step: run.load(step, select="w")[0] for step in run.steps()}
        for step, number in found.items():
            assert self.saves[number][1:] == (step, False)
        promised = {self.saves[number].step: number for number in sorted(self.reported)}
        for step in sorted(promised.keys() | found)[-(self.keep or 99) :]:
            assert found.get(step, -1) >= promised.get(step, 0), f"step {step} is lost"

    def check_nothing_is_left(self):
        path = join(self.root, "run")
        with Checkpoints(path, keep=self.keep) as run:
            run.save(99, None)
        names = set(self.store.list(path)) - {LEDGER, ".utilspace-writer.lease"}
        found = {int(name[5:]): len(self.store.list(join(path, name))) for name in names}
        assert found == dict.fromkeys(run.steps(), 1 + self.ranks) | {99: 2}


@pytest.fixture
def now(monkeypatch):
    """Let the jobs of `now.trial` see each call, and put their order in place of time."""
    now = SimpleNamespace(trial=None)

    def job_of(path):
        alias = ALIAS.search(str(path))
        return (now.trial.jobs[alias[1]], int(alias[2])) if alias else (None, 0)

    def announced(path, function):
        job, rank = job_of(path)
        if job:
            job.before_call(rank)
        return function

    def announcing(function):
        return lambda path, *more, **options: announced(path, function)(path, *more, **options)

    def persist(bucket, url, request, *more, real=Bucket._persist, **options):
        return real(bucket, url, lambda client: announced(url, request)(client), *more, **options)

    def watch(self, real=lease.Lease.watch):
        seen, (job, _) = real(self), job_of(self.folder)
        return seen and seen._replace(is_dead=not (job and job.has_paused))

    def find_holder_alive(seconds):
        raise RuntimeError("another job is writing")

    for owner, name in (builtins, "open"), *((os, name) for name in FILE_CALLS):
        monkeypatch.setattr(owner, name, announcing(getattr(owner, name)))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(Bucket, "_persist", persist)
    monkeypatch.setattr(
        Bucket, "_key", lambda b, url, key=Bucket._key: ALIAS.sub("/run", key(b, url))
    )
    monkeypatch.setattr(lease.Lease, "watch", watch)
    monkeypatch.setattr(lease, "time", SimpleNamespace(monotonic=float, sleep=find_holder_alive))
    monkeypatch.setattr(lease, "PATIENCE", 1e4)
    monkeypatch.setattr(Claim, "touch", lambda claim: None)
    monkeypatch.setattr(pending_save, "PATIENCE_AFTER_AN_ERROR", 0.01)
    monkeypatch.setattr(saver, "TIME_TO_SHOW", 0.01)
    return now


def run_trials(root, ranks, now, config, sample):
    """Pause before every call, or by default before a sample of that many."""
    with ThreadPoolExecutor(3) as pool:
        now.trial = trial = Trial(root, ranks, "count", pool)
        trial.job("a", (0, 30)).start()
        trial.job("b").start()
        for job in trial.jobs.values():
            job.finish()
        calls = [(rank, n) for rank in range(ranks) for n in range(job.calls[rank] + 10)]
        chosen = calls * (config.getoption("--trials") or 1)
        if sample and not config.getoption("--trials"):
            chosen = random.Random(0).sample(calls, sample)
        for seed, pause_at in enumerate(chosen):
            print(f"trial {seed} pauses at {pause_at}")
            now.trial = Trial(root, ranks, str(seed), pool)
            now.trial.run(pause_at, calls)


@pytest.mark.parametrize("ranks", [1, 3])
def test_on_every_store(root, ranks, now, pytestconfig):
    sample = 2 if store_of(root).is_remote else None if ranks == 1 else 12
    run_trials(root, ranks, now, pytestconfig, sample)


@pytest.mark.parametrize("ranks", [1, 3])
def test_on_a_bucket_in_memory(loopback_only, ranks, now, monkeypatch, pytestconfig):
    memory = Memory()
    monkeypatch.setattr(Bucket, "_client", lambda *_: memory)
    run_trials("s3://memory/runs", ranks, now, pytestconfig, None if ranks == 1 else 12)
