import collections
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import batch_indices, eval_batches


def first(count, *args, **options):
    return np.array(list(itertools.islice(batch_indices(*args, **options), count)))


@settings(max_examples=20)
@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 2**64 - 1))
def test_each_epoch_visits_every_example_once(size, batch_size, seed):
    epochs = first(size, size, batch_size, seed=seed).reshape(batch_size, size)
    assert (np.sort(epochs) == np.arange(size)).all()


@pytest.mark.parametrize("world_size", [1, 2, 3, 7])
def test_any_ranks_resume_at_any_step(world_size):
    unbroken = first(700, 1000, 7, seed=5)  # longer than what is computed at once
    parts = [
        first(100, 1000, 7, seed=5, start=600, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    assert (np.concatenate(parts, axis=1) == unbroken[600:]).all()
    assert parts[0].shape[1] - parts[-1].shape[1] in (0, 1)


def test_the_order_never_changes():
    """Stored runs resume on it."""
    assert first(2, 10, 5).tolist() == [[4, 7, 2, 6, 0], [8, 9, 3, 1, 5]]
    assert first(1, 10**15, 2, seed=2**63, start=10**15).tolist() == [
        [448571830997151, 416499473320105]
    ]


def test_orders_are_evenly_spread_over_epochs_and_seeds():
    counts = collections.Counter(map(tuple, first(4800, 4, 4).tolist()))
    chi_square = sum((count - 200) ** 2 / 200 for count in counts.values())
    assert len(counts) == 24 and chi_square < 49.7  # p = 0.001
    orders = np.concatenate([first(3, 50, 50, seed=seed) for seed in range(3)])
    assert len(np.unique(orders, axis=0)) == 9


def test_neighbours_are_separated():
    [order] = first(1, 10_000, 10_000)
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.04
    assert len(np.unique(np.diff(order))) > 5000


def test_the_launcher_gives_the_rank(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert first(2, 6, 4, shuffle=False).tolist() == [[2, 3], [0, 1]]
    assert first(1, 6, 4, shuffle=False, world_size=1).tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"size": 0}, ValueError, "size to be from 1 .* found 0"),
        ({"batch_size": 2.0}, TypeError, "batch_size to be an integer, found 2.0"),
        ({"seed": -1}, ValueError, "seed"),
        ({"start": -1}, ValueError, "start"),
        ({"offset": -1}, ValueError, "offset"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank to be from 0 to 1, found 2"),
        ({"world_size": 3}, ValueError, "each of the 3 ranks, found 2"),
    ],
)
def test_bad_arguments_fail_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        batch_indices(**{"size": 4, "batch_size": 2, **options})


def test_a_run_that_changes_its_batch_size_neither_skips_nor_repeats():
    small, large = first(5, 37, 3, seed=1), first(4, 37, 8, seed=1, offset=15)
    assert [*small.flat, *large.flat] == first(1, 37, 47, seed=1)[0].tolist()
    assert (first(2, 37, 8, seed=1, offset=15, start=2) == large[2:]).all()


@given(st.integers(0, 60), st.integers(1, 5), st.integers(0, 20))
def test_an_evaluation_sees_each_example_once_and_in_order(size, world_size, more):
    batch_size = world_size + more
    ranks = [
        list(eval_batches(size, batch_size, rank=rank, world_size=world_size))
        for rank in range(world_size)
    ]
    assert {len(batches) for batches in ranks} == {-(-size // batch_size)}
    seen = []
    for indices, valid in itertools.chain.from_iterable(zip(*ranks, strict=True)):
        assert (indices.dtype, valid.dtype) == (np.int64, bool)
        assert indices.shape == valid.shape == (-(-batch_size // world_size),)
        assert set(indices) <= set(range(size))
        seen += indices[valid].tolist()
    assert seen == list(range(size))


def test_an_evaluation_asks_the_launcher_and_checks_at_the_call(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    [(indices, valid)] = eval_batches(3, 4)
    assert (indices.tolist(), valid.tolist()) == ([2, 0], [True, False])
    with pytest.raises(ValueError, match="each of the 2 ranks, found 1"):
        eval_batches(3, 1)
