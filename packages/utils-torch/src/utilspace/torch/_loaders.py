"""A `DataLoader` whose batches depend on the step alone."""

import functools
import multiprocessing
import random
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, get_worker_info

from utilspace.core import batch_indices, get_rank
from utilspace.core.backend import worker_shield


def step_loader(
    dataset: Dataset[Any] | Sequence[Any],
    batch_size: int,
    *,
    seed: int = 0,
    start: int = 0,
    **options: Any,
) -> DataLoader[Any]:
    """Return an endless `DataLoader` that resumes exactly at any step, with nothing to save.

    It loads the examples that `batch_indices` names. While a batch is loaded and collated, the
    global generators of Python, NumPy and torch are seeded from the seed, the step and the rank.
    So random augmentations repeat with any number of workers, and the training loop's own random
    numbers are not disturbed. The workers survive the signals that `Preemption` catches.

    Args:
        dataset: Anything with a length and integer indexing.
        batch_size: The size of the global batch, which is shared out among the ranks.
        seed: The same on all ranks.
        start: The number of steps already done. Each `iter` of the loader starts there.
        **options: `shuffle`, `rank` and `world_size` as for `batch_indices`, and options of
            `DataLoader` such as `num_workers`, `collate_fn` and `pin_memory`.

    Raises:
        TypeError: If the dataset is an `IterableDataset`.
        ValueError: For `sampler`, `batch_sampler`, `generator` and `in_order=False`, which would
            take the order away from the step, and for what `batch_indices` refuses.

    Examples:
        >>> loader = step_loader(range(10), 4, start=2, shuffle=False)
        >>> next(iter(loader))
        tensor([8, 9, 0, 1])
    """
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        raise TypeError(
            f"expected a dataset with a length and indexing, found {type(dataset).__name__}"
        )
    for name in ("sampler", "batch_sampler", "generator"):
        if options.pop(name, None) is not None:
            raise ValueError(f"step_loader takes no {name}: the seed and the step decide a batch")
    if not options.get("in_order", True):
        raise ValueError("step_loader needs in_order=True: each batch belongs to one step")
    options.pop("drop_last", None)  # every batch is full
    order = {key: options.pop(key) for key in ("shuffle", "rank", "world_size") if key in options}
    steps = _Steps(len(dataset), batch_size, seed=seed, start=start, **order)
    batches = _Batches(dataset, options.pop("collate_fn", None) or default_collate)
    if options.get("num_workers"):
        options["worker_init_fn"] = functools.partial(
            _init_worker, worker_shield(), dataset, options.get("worker_init_fn")
        )
        if options.get("multiprocessing_context") is None and _start_method() == "forkserver":
            # The fork server would die of a signal to the whole job, and take the workers along.
            options["multiprocessing_context"] = "spawn"
    # Without a generator of its own, each `iter` would draw from the global one.
    generator = torch.Generator().manual_seed(steps.seeds(0)[0])
    return DataLoader(
        batches, batch_size=None, sampler=steps, collate_fn=_as_is, generator=generator, **options
    )


class _Request(NamedTuple):
    """What the sampler sends to a worker for one step."""

    indices: list[int]
    seeds: list[int]


class _Steps:
    """The sampler. It takes the arguments of `batch_indices`."""

    def __init__(self, size: int, batch_size: int, **order: Any) -> None:
        self._batch_indices = functools.partial(batch_indices, size, batch_size, **order)
        self._batch_indices()  # bad arguments fail here rather than at the first step
        self._seed = order["seed"]
        self._start = order["start"]
        self._rank = order.get("rank")

    def __iter__(self) -> Iterator[_Request]:
        for step, indices in enumerate(self._batch_indices(), self._start):
            yield _Request(indices.tolist(), self.seeds(step))

    def seeds(self, step: int) -> list[int]:
        """Return one seed for each library, since equal ones give NumPy and torch equal streams."""
        rank = self._rank
        if rank is None:
            rank = get_rank()
        sequence = np.random.SeedSequence(self._seed, spawn_key=(rank, step))
        return [int(word) for word in sequence.generate_state(3)]


class _Batches(Dataset[Any]):
    """A dataset of whole batches, so that a random `collate_fn` is seeded too."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], object]) -> None:
        self.dataset = dataset
        self._collate = collate

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, request: _Request) -> object:
        with _seeded(*request.seeds):
            if getattr(self.dataset, "__getitems__", None):
                examples = self.dataset.__getitems__(request.indices)
            else:
                examples = [self.dataset[index] for index in request.indices]
            return self._collate(examples)


@contextmanager
def _seeded(python_seed: int, numpy_seed: int, torch_seed: int) -> Iterator[None]:
    """Seed the global generators for a block. Unlike `isolate_rng`, this never starts CUDA."""
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call, unused-ignore]
        generators += torch.cuda.default_generators
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    torch_states = [generator.get_state() for generator in generators]
    try:
        random.seed(python_seed)
        np.random.seed(numpy_seed)
        for generator in generators:
            generator.manual_seed(torch_seed)
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)


def _init_worker(
    shield: Callable[[], None],
    dataset: object,
    worker_init_fn: Callable[[int], None] | None,
    worker_id: int,
) -> None:
    shield()
    # A `worker_init_fn` expects to find its own dataset there. The record is frozen.
    object.__setattr__(get_worker_info(), "dataset", dataset)
    if worker_init_fn is not None:
        worker_init_fn(worker_id)


def _start_method() -> str:
    """Return the start method in force, without fixing it as `get_start_method()` does."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def _as_is(batch: object) -> object:
    return batch
