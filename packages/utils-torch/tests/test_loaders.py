import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from utilspace.torch import (
    assert_trees_close,
    batch_indices,
    get_rng_state,
    seed_all,
    step_loader,
    threaded_generator,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork"),  # other tests have started threads
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
FORK = {"multiprocessing_context": "fork"}


class Augmented:
    opened_by = -1

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(())])


def mix_up(examples):
    return torch.stack(examples), torch.rand(())


def seeds(examples):
    return random.getrandbits(32), int(np.random.get_state()[1][0]), torch.initial_seed()


def first(count, loader):
    return list(itertools.islice(loader, count))


def load(count, **options):
    return first(count, step_loader(Augmented(), 4, collate_fn=mix_up, **options))


def test_batches_are_those_of_batch_indices():
    order = {"seed": 3, "start": 2, "rank": 1, "world_size": 2}
    loader = step_loader(list(range(10)), 6, drop_last=True, **order)
    expected = [indices.tolist() for indices in first(5, batch_indices(10, 6, **order))]
    for _ in range(2):
        assert [batch.tolist() for batch in first(5, loader)] == expected


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, **FORK}, {"num_workers": 3, **FORK}])
def test_a_resume_repeats_the_augmentations_with_any_workers(options):
    seed_all(0)
    unbroken = load(7)
    seed_all(1)
    assert_trees_close(load(4, start=3, **options), unbroken[3:], rtol=0, atol=0)


def test_seeds_steps_ranks_and_libraries_draw_different_numbers():
    batches = [*load(3), *load(3, seed=1)]
    batches += [*load(3, seed=2, rank=0, world_size=2), *load(3, seed=2, rank=1, world_size=2)]
    draws = torch.cat([examples[:, 1:].flatten() for examples, _ in batches]).tolist()
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, **FORK}])
def test_the_global_generators_are_left_alone(options):
    before = get_rng_state()
    load(3, **options)
    with pytest.raises(ZeroDivisionError):
        first(1, step_loader(Augmented(), 2, collate_fn=lambda _: 1 / 0))
    assert_trees_close(get_rng_state(), before, rtol=0, atol=0)


def test_worker_init_fn_and_batched_reads_reach_the_dataset():
    class Table(Augmented):
        def __getitems__(self, indices):
            return [self.opened_by] * len(indices)

    def open_table(worker_id):
        get_worker_info().dataset.opened_by = worker_id

    loader = step_loader(Table(), 2, num_workers=2, worker_init_fn=open_table, **FORK)
    assert [batch.tolist() for batch in first(2, loader)] == [[0, 0], [1, 1]]


def test_the_loader_shows_the_callers_dataset():
    dataset = Augmented()
    loader = step_loader(dataset, 4, start=2, shuffle=False, collate_fn=mix_up)
    assert loader and loader.dataset is dataset and loader.collate_fn is mix_up
    with pytest.raises(TypeError, match="no end"):
        len(loader)


def test_the_seeds_never_change():
    """Stored runs resume on them."""
    loader = step_loader(range(4), 2, seed=1, start=5, rank=1, world_size=2, collate_fn=seeds)
    assert first(1, loader) == [(1833016632, 2765770782, 2246638483)]


def test_replicas_of_one_data_rank_augment_alike(monkeypatch):
    alone = load(2)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert_trees_close(load(2, world_size=1), alone, rtol=0, atol=0)


def test_a_stop_iteration_does_not_end_the_training():
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        first(1, step_loader(range(4), 2, collate_fn=lambda _: next(iter([]))))


def test_the_default_device_does_not_matter():
    with torch.device("meta"):
        assert first(1, step_loader(range(4), 2, shuffle=False, collate_fn=list)) == [[0, 1]]


def test_only_workers_load_for_another_thread():
    def in_a_thread(**options):
        loader = step_loader(Augmented(), 4, collate_fn=mix_up, **options)
        return list(threaded_generator(batch for _ in range(1) for batch in first(2, loader)))

    with pytest.raises(RuntimeError, match=r"main thread.* pass num_workers=1"):
        in_a_thread()
    assert_trees_close(in_a_thread(num_workers=1, **FORK), load(2), rtol=0, atol=0)


def test_a_loader_that_is_rebuilt_from_its_attributes_is_refused():
    """As accelerate and Lightning's Fabric rebuild one."""
    loader = step_loader(range(4), 2)
    with pytest.raises(TypeError, match=r"cannot be rebuilt, as accelerator\.prepare"):
        first(1, DataLoader(loader.dataset, batch_sampler=loader.batch_sampler))


def test_after_an_offset_the_examples_go_on_with_new_seeds():
    before, after = load(2), load(3, offset=8)
    examples = torch.cat([batch for batch, _ in before + after])
    assert examples[:, 0].tolist() == next(batch_indices(10, 20)).tolist()
    assert len(examples[:, 1].unique()) == 20
    assert_trees_close(load(1, offset=8, start=2), after[2:], rtol=0, atol=0)


@pytest.mark.parametrize("context", [None, "forkserver"])
def test_spawn_replaces_the_fork_server(monkeypatch, context):
    monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none: "forkserver")
    monkeypatch.setattr(DataLoader, "__iter__", lambda inner: iter([inner.multiprocessing_context]))
    [used] = first(1, step_loader(range(4), 2, num_workers=1, multiprocessing_context=context))
    assert used.get_start_method() == "spawn"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0]}, "no sampler"),
        ({"batch_sampler": [[0]]}, "no batch_sampler"),
        ({"generator": torch.Generator()}, "no generator"),
        ({"in_order": False}, "in_order"),
        ({"drop_last": False}, "use eval_batches"),
        ({"start": -1}, "start"),
    ],
)
def test_options_that_would_break_the_order_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        step_loader(range(4), 2, **options)


def test_a_stream_is_refused():
    class Stream(IterableDataset):
        def __iter__(self):
            yield 1

    with pytest.raises(TypeError, match="length and indexing, found Stream"):
        step_loader(Stream(), 2)


@pytest.mark.gpu("torch")
def test_augmentations_on_the_gpu_repeat_and_leave_its_generator_alone():
    def noise(examples):
        return torch.rand(2, device="cuda")

    before = get_rng_state()
    unbroken = first(3, step_loader(range(4), 2, collate_fn=noise))
    resumed = first(1, step_loader(range(4), 2, start=2, collate_fn=noise))
    assert torch.equal(resumed[0], unbroken[2]) and not torch.equal(unbroken[1], unbroken[2])
    assert_trees_close(get_rng_state(), before, rtol=0, atol=0)


@pytest.mark.gpu("torch")
def test_prefetching_keeps_the_current_gpu():
    last = torch.cuda.device_count() - 1
    with torch.cuda.device(last):
        [batch] = threaded_generator(torch.ones(1, device="cuda") for _ in range(1))
    assert batch.device.index == last
