"""Work that must not grow with the ranks or the kept steps, counted in calls, bytes and objects."""

import copy
import gc
import itertools
import os
import threading
import time
import tracemalloc
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace import core
from utilspace.core import PerRank, load_tree
from utilspace.core._arrays.boxes import Box
from utilspace.core._formats.shards import writing
from utilspace.core._frameworks.protocol import Shard
from utilspace.core._runs import pending_save, replicas, reports
from utilspace.core._stores import folder as folder_store
from utilspace.core.backend import Group, adapter

pytestmark = pytest.mark.filterwarnings("ignore:.*(was saved per rank|is not exact)")

ROWS = 64
here = threading.local()


class Threads(Group):
    """Ranks that are threads. Without a barrier, all others say what this one does."""

    def __init__(self):
        self.rank, self.size = here.rank, here.size

    def all_gather(self, data):
        here.sent += len(data)
        if here.barrier is None:
            return [data] * self.size
        here.slots[self.rank] = data
        here.barrier.wait()
        parts = list(here.slots)
        here.barrier.wait()
        return parts


class Checkpoints(core.Checkpoints):
    _group = Threads


class Rows(np.ndarray):
    """An array of which each rank has some rows."""


def own_box():
    return Box((here.rank * ROWS // here.size, 0), (ROWS // here.size, 2))


@pytest.fixture(autouse=True)
def sharded_rows(monkeypatch):
    numpy, ordinary = adapter("numpy"), adapter("numpy").describe

    def describe(array):
        if not isinstance(array, Rows):
            return ordinary(array)
        shard = Shard(own_box(), np.asarray(array)[own_box().region], None)
        return ordinary(array)._replace(shards=[shard], sharding="rows")

    def boxes(spec, like):
        return [own_box()] if isinstance(like, Rows) else None

    monkeypatch.setitem(vars(numpy), "describe", describe)
    monkeypatch.setitem(vars(numpy), "boxes", boxes)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    yield
    gc.enable()  # the threads pause it over one another


@pytest.fixture
def files(monkeypatch):
    """The names that each rank opens, and the bytes of data files that it reads."""
    opened, read = defaultdict(list), Counter()
    open_file, read_into = folder_store._File.__init__, folder_store._File.read_into

    def opening(self, path):
        opened[getattr(here, "rank", None)].append(os.path.basename(path))
        open_file(self, path)

    def reading(self, target, offset):
        read[getattr(here, "rank", None)] += len(target)
        return read_into(self, target, offset)

    monkeypatch.setattr(folder_store._File, "__init__", opening)
    monkeypatch.setattr(folder_store._File, "read_into", reading)
    return opened, read


def on_ranks(size, work, alone=False):
    barrier, slots = None if alone else threading.Barrier(size, timeout=60), [b""] * size

    def main(rank):
        vars(here).update(rank=rank, size=size, barrier=barrier, slots=slots, sent=0)
        return work(rank)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(main, range(1 if alone else size)))


def sharded(count=20):
    arrays = [(np.arange(2.0 * ROWS).reshape(-1, 2) + i).view(Rows) for i in range(count)]
    for array in arrays:
        array.flags.writeable = False  # so that a resume returns the rank's rows
    return {"weights": arrays}


def differing(rank):
    return {"loss": rank / 2, "seen": PerRank(rank), "loader": {"order": np.arange(rank + 1)}}


def save(folder, size, tree_of):
    def work(rank):
        with Checkpoints(folder) as run:
            run.save(1, tree_of(rank))

    on_ranks(size, work)


def data_files(names):
    return [name.partition("-")[2] for name in names if name.endswith(".data")]


def test_a_rank_opens_only_its_own_file_and_that_once(tmp_path, files):
    opened, read = files
    amounts = []
    for size in 4, 64:
        save(tmp_path / str(size), size, lambda rank: sharded() | differing(rank))
        opened.clear(), read.clear()

        def work(rank, size=size):
            like = sharded() | differing(rank) | {"loss": -1.0}
            return Checkpoints(tmp_path / str(size)).resume(like)[1]

        for rank, tree in enumerate(on_ranks(size, work)):
            assert data_files(opened[rank]) == [f"{rank}.data"]
            assert (tree["loss"], tree["weights"][3][0, 0]) == (rank / 2, 3 + rank * 128 / size)
        amounts.append(max(read.values()))
    assert amounts[1] < amounts[0]


def test_on_fewer_ranks_each_opens_its_rows_and_two_trees(tmp_path, files):
    save(tmp_path, 64, lambda rank: sharded() | differing(rank))
    files[0].clear()
    trees = on_ranks(32, lambda rank: Checkpoints(tmp_path).resume(sharded())[1])
    assert trees[20]["weights"][1].tolist() == [[81, 82], [83, 84]]
    assert sorted(data_files(files[0][20])) == ["0.data", "1.data", "40.data", "41.data"]
    assert load_tree(tmp_path, select="loss") == [rank / 2 for rank in range(64)]


def test_the_memory_of_a_resume_does_not_grow_with_the_other_ranks(tmp_path):
    def peak_of(size):
        def work(rank):
            run, like = Checkpoints(tmp_path / str(size)), sharded(60) | differing(0)
            run.resume(like)  # for the imports and the caches
            like = sharded(60) | differing(0)
            tracemalloc.start()
            run.resume(like)
            return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

        save(tmp_path / str(size), size, lambda rank: sharded(60) | differing(rank))
        return on_ranks(size, work, alone=True)[0][0]

    assert peak_of(64) < 1.2 * peak_of(4)


def test_reports_and_index_do_not_grow_with_the_arrays(tmp_path, monkeypatch):
    sizes, index_contents = [], writing.index_contents

    def measuring(reports, *arguments):
        contents = index_contents(reports, *arguments)
        sizes.append(len(str([reports, contents])))
        return contents

    monkeypatch.setattr(pending_save, "index_contents", measuring)
    for count in 2, 200:
        save(tmp_path / str(count), 8, lambda rank, count=count: sharded(count) | differing(rank))
    assert sizes[1] < sizes[0] + 200


def test_replicas_are_written_once_and_by_few_ranks(tmp_path, monkeypatch, files):
    monkeypatch.setattr(replicas, "_MOST_WRITERS", 4)

    def tree(value):
        return [np.full(10_000, value * (i + 1.0)) for i in range(12)]

    save(tmp_path, 16, lambda rank: tree(1))
    shares = sorted(path.stat().st_size // 80_000 for path in tmp_path.glob("*/*.data"))
    assert shares == [0] * 12 + [3] * 4
    files[0].clear()
    found = on_ranks(16, lambda rank: Checkpoints(tmp_path).resume(tree(0))[1])
    assert np.array_equal(found, [tree(1)] * 16)
    assert max(len(data_files(names)) for names in files[0].values()) == 5


@pytest.mark.parametrize("kind", [float, np.array])
def test_a_value_known_to_differ_does_not_make_a_save_gather_the_tree(tmp_path, kind):
    def work(rank):
        with Checkpoints(tmp_path) as run:
            tree = {f"weight {number}": np.ones(2) for number in range(500)}
            run.save(1, tree | {"loss": kind(rank)})
            run.wait()
            here.sent = 0
            run.save(2, tree | {"loss": kind(rank + 1)})
            return here.sent

    assert max(on_ranks(2, work)) <= 512


def test_rank_0_does_not_try_each_missing_report_at_each_look(tmp_path, monkeypatch, files):
    looks, receive = itertools.count(), reports.Reports.receive
    has_looked = threading.Event()

    def looking(self):
        if next(looks) == 10:
            has_looked.set()
        return receive(self)

    def slow_disk(folder, token, rank, *arguments):
        while rank and not has_looked.is_set():
            time.sleep(0.01)
        return writing.write_rank(folder, token, rank, *arguments)

    monkeypatch.setattr(reports, "_TRUST_IN_LISTINGS", 0)
    monkeypatch.setattr(reports.Reports, "receive", looking)
    monkeypatch.setattr(pending_save, "write_rank", slow_disk)
    save(tmp_path, 16, lambda rank: sharded(2))
    assert sum(name.endswith(".report") for name in files[0][None]) <= 2 * (15 + next(looks))


def test_a_save_does_not_read_the_kept_steps(tmp_path, files):
    counts = []
    with core.Checkpoints(tmp_path, keep=2, keep_every=1, background=False) as run:
        for step in range(40):
            files[0].clear()
            run.save(step, None)
            counts.append(len(files[0][None]))
    assert counts[-1] == counts[3] < 10


def test_the_limit_on_shards_is_checked_before_any_data_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MAX_GRID_NUMBERS", 35)
    monkeypatch.setattr(writing, "store_data", pytest.fail)
    with pytest.raises(ValueError, match="one rank's shards is 36, past the limit of 35"):
        save(tmp_path, 4, lambda rank: sharded())


VALUES = st.sampled_from([0, 0.0, False, 1, [], [0], [0.0], np.zeros(1), np.ones(1), np.ones(2)])
PARTS = st.fixed_dictionaries({"a": VALUES}, optional={"b": st.lists(VALUES, max_size=1)})


@settings(max_examples=40, deadline=None)
@given(st.lists(PARTS, min_size=2, max_size=6), st.sampled_from([0, 1, 1024]))
def test_the_witnesses_show_all_that_every_rank_would(tmp_path_factory, trees, most):
    found = []
    distinct = sorted({list(map(repr, trees)).index(repr(tree)) for tree in trees})
    for choose in writing.choose_witnesses, lambda fingerprints: distinct:
        folder = tmp_path_factory.mktemp("run")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writing, "choose_witnesses", choose)
            patch.setattr("utilspace.core._formats.shards.witnesses._MOST_VALUES", most)
            save(folder, len(trees), lambda rank: core.tree_map(copy.copy, trees[rank]))
        found.append(load_tree(folder))
    assert repr(found[0]) == repr(found[1])
    each = [tree["a"] for tree in trees]
    assert repr(found[0]["a"]) == repr(each if len(set(map(repr, each))) > 1 else each[0])
