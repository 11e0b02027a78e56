import threading
import time
from contextlib import closing
from functools import partial

import pytest

from utilspace.core._formats import parallel

LARGE = 1 << 30


def test_an_error_comes_in_its_turn_and_no_job_outlives_it(monkeypatch):
    monkeypatch.setattr(parallel, "_thread_count", lambda: 3)
    started, finished, results = [], [], []

    def job(number):
        if number == 2:
            raise KeyError(number)
        started.append(threading.get_ident())
        time.sleep(0.01)  # it would be writing into the caller's array
        finished.append(number)
        return number

    jobs = ((LARGE, partial(job, number)) for number in range(100))
    with pytest.raises(KeyError), closing(parallel.in_order(jobs, LARGE)) as outcomes:
        results.extend(outcomes)
    assert results == [0, 1]
    assert 2 < len(started) == len(finished) < 10
    assert threading.get_ident() not in started


def test_batches_keep_the_order_of_their_jobs():
    sizes = [0, 40 << 20, 5, 20 << 20, 20 << 20, 1]
    jobs = [(size, lambda position=position: position) for position, size in enumerate(sizes)]
    assert parallel.in_batches(jobs, sum(sizes)) == [0, 1, 2, 3, 4, 5]
    assert parallel.in_batches([], 0) == []
