import io
import itertools
import os
import queue
import sys
import threading
import time
import types
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import threaded_generator

DEADLINE = 60


class Source:
    """Counts without end, and tells how far it has got, on which thread, and if it was closed."""

    def __init__(self):
        self.made = 0
        self.closed = threading.Event()

    def __iter__(self):
        self.thread = threading.current_thread()
        try:
            for self.made in itertools.count(1):
                yield self.made
        finally:
            self.closed.set()

    def wait_until_made(self, count):
        give_up = time.monotonic() + DEADLINE
        while self.made < count and time.monotonic() < give_up:
            time.sleep(0.001)


class FailsToClose(itertools.islice):
    def close(self):
        raise OSError("cannot close")


@settings(max_examples=50)
@given(st.lists(st.integers()), st.sampled_from([-1, 0, 1, 2, 16, 10**12]))
def test_items_arrive_in_order(items, maxsize):
    assert list(threaded_generator(items, maxsize)) == items


@pytest.mark.parametrize("item", [None, np.ones(2), mock.ANY, ValueError(), StopIteration()])
def test_items_are_not_looked_at(item):
    first, second = threaded_generator([item, item])
    assert first is item and second is item


def test_the_first_next_starts_one_named_daemon():
    source = Source()
    items = threaded_generator(source)
    assert source.made == 0
    next(items)
    assert (source.thread.name, source.thread.daemon) == (repr(source), True)


def test_the_name_does_not_list_the_items():
    class Dataset(list):
        def __iter__(self):
            yield threading.current_thread().name

    [name] = threaded_generator(Dataset(["an item"]))
    assert "Dataset object" in name and "an item" not in name


def test_the_thread_gets_the_callers_cuda_device(monkeypatch):
    current = threading.local()
    cuda = types.SimpleNamespace(
        is_initialized=lambda: True,
        current_device=lambda: getattr(current, "device", 0),
        set_device=lambda device: setattr(current, "device", device),
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    cuda.set_device(3)
    assert list(threaded_generator(cuda.current_device() for _ in range(1))) == [3]


def test_the_exit_waits_for_a_busy_source_but_not_for_a_blocked_one(run_python):
    source = """
        import atexit, threading, time
        from utilspace.core import threaded_generator

        def source(work):
            yield 1
            work()
            yield from range(99)

        def compute():
            end = time.process_time() + 0.1
            while time.process_time() < end:
                pass
            print("computed")

        @atexit.register
        def read_on():
            try:
                list(busy)
            except RuntimeError as error:
                print(error.__cause__)

        busy = threaded_generator(source(compute))
        blocked = threaded_generator(source(threading.Event().wait))
        next(blocked), next(busy)
    """
    assert run_python(source, timeout=25) == "computed\nthe program is exiting\n"


@pytest.mark.parametrize("maxsize", [1, 3])
def test_the_thread_runs_just_so_far_ahead(maxsize):
    source = Source()
    items = threaded_generator(source, maxsize)
    for taken in range(1, 4):
        assert next(items) == taken
        source.wait_until_made(taken + maxsize + 1)
    items.close()
    source.thread.join(DEADLINE)
    assert source.made == 3 + maxsize + 1


def test_without_a_limit_the_thread_never_waits():
    done = threading.Event()
    items = threaded_generator(itertools.chain(range(1000), iter(done.set, None)), maxsize=0)
    next(items)
    assert done.wait(DEADLINE)


def test_an_item_is_not_held_back_for_the_next():
    inbox = queue.SimpleQueue()
    items = threaded_generator(iter(inbox.get, None))
    for n in range(3):
        inbox.put(n)
        assert next(items) == n
    inbox.put(None)
    assert list(items) == []


@pytest.mark.parametrize("error", [KeyError("shard"), SystemExit(0), KeyboardInterrupt()])
def test_a_failure_arrives_after_the_good_items(error):
    def source():
        yield from range(5)
        raise error

    items = threaded_generator(source(), 2, "loader")
    assert list(itertools.islice(items, 5)) == [0, 1, 2, 3, 4]
    with pytest.raises(RuntimeError, match=f"loader: {type(error).__name__}") as caught:
        next(items)
    assert caught.value.__cause__ is error
    assert "loader" not in [thread.name for thread in threading.enumerate()]


def test_bad_arguments():
    with pytest.raises(RuntimeError, match="not iterable"):
        next(threaded_generator(3))
    with pytest.raises(TypeError, match="NoneType"):
        next(threaded_generator([1], maxsize=None))


@pytest.mark.parametrize("maxsize", [0, 1, 16])
@pytest.mark.parametrize("how", ["close", "drop", "throw"])
def test_leaving_early_ends_the_thread_and_closes_the_source(how, maxsize):
    source = Source()
    items = threaded_generator(source, maxsize)
    next(items)
    if how == "close":
        items.close()
    elif how == "drop":
        del items
    else:
        with pytest.raises(KeyError):
            items.throw(KeyError())
    source.thread.join(DEADLINE)
    assert source.closed.is_set() and not source.thread.is_alive()


def test_a_file_can_be_read_again_in_the_next_epoch():
    file = io.StringIO("a\nb\n")
    for _ in range(2):
        file.seek(0)
        assert list(threaded_generator(file)) == ["a\n", "b\n"]


def test_leaving_early_closes_a_source_that_the_thread_has_finished_with():
    file = io.StringIO("a\nb\n")
    items = threaded_generator(file, thread_name="finished")
    next(items)
    for thread in threading.enumerate():
        if thread.name == "finished":
            thread.join(DEADLINE)
    items.close()
    assert file.closed


@pytest.mark.parametrize("maxsize", [2.0, 1e3, float("inf")])
def test_the_size_may_be_a_float(maxsize):
    assert list(threaded_generator(range(9), maxsize)) == list(range(9))


def test_closing_does_not_wait_for_a_blocked_source():
    blocked, release, closed = threading.Event(), threading.Event(), threading.Event()

    def source():
        try:
            yield 1
            blocked.set()
            release.wait()
            yield 2
        finally:
            closed.set()

    items = threaded_generator(source())
    next(items)
    assert blocked.wait(DEADLINE)
    items.close()
    assert not closed.is_set()
    release.set()
    assert closed.wait(DEADLINE)


def test_a_failure_to_close_is_reported_when_the_consumer_has_left(monkeypatch):
    reports, release = queue.SimpleQueue(), threading.Event()
    monkeypatch.setattr(threading, "excepthook", reports.put)
    blocks_at_the_second = (not n or release.wait() for n in itertools.count())
    items = threaded_generator(FailsToClose(blocks_at_the_second, None))
    next(items)
    items.close()
    release.set()
    assert str(reports.get(timeout=DEADLINE).exc_value) == "cannot close"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error_and_does_not_hang(run_python):
    source = """
        import itertools, os
        from utilspace.core import threaded_generator
        items = threaded_generator(itertools.count(), thread_name="loader")
        next(items)
        if os.fork():
            os.wait()
        else:
            try:
                list(items)
            except RuntimeError as error:
                print(error)
    """
    assert "'loader' did not survive a fork" in run_python(source, timeout=DEADLINE)
