"""A `DataLoader` whose batches depend on the step alone."""

import functools
import multiprocessing
import random
import threading
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from utilspace.core import batch_indices, get_rank
from utilspace.core.backend import adapter, worker_shield


def step_loader(
    dataset: Dataset[Any] | Sequence[Any],
    batch_size: int,
    *,
    seed: int = 0,
    start: int = 0,
    offset: int = 0,
    **options: Any,
) -> DataLoader[Any]:
    """Return an endless `DataLoader` that resumes exactly at any step, with nothing to save.

    It loads the examples that `batch_indices` names. While a batch is loaded and collated, the
    global generators of Python, NumPy and torch are seeded from the seed, the step and the rank.
    So random augmentations repeat with any number of workers, and the training loop's own random
    numbers are not disturbed. The workers survive the signals that `Preemption` catches; to that
    end they are spawned where the start method is `forkserver`.

    Without workers, it borrows the generators of the process while it loads. They belong to the
    main thread, so it then raises `RuntimeError` in any other, as under `threaded_generator`. Use
    workers also if a thread of yours draws from those generators while the main one loads.

    It already gives each rank its share, so keep it out of `accelerator.prepare` and the like.
    A loader that they rebuild from it would not resume, and raises `TypeError` at its first batch.

    Args:
        dataset: Anything with a length and integer indexing.
        batch_size: The size of the global batch, which is shared out among the ranks.
        seed: The same on all ranks.
        start: The number of steps already done. Each `iter` of the loader starts there.
        offset: The number of examples used before batch 0, as for `batch_indices`.
        **options: `shuffle`, `rank` and `world_size` as for `batch_indices`, and options of
            `DataLoader` such as `num_workers`, `collate_fn` and `pin_memory`.

    Raises:
        TypeError: If the dataset is an `IterableDataset`.
        ValueError: For `sampler`, `batch_sampler`, `generator` and `in_order=False`, which would
            take the order away from the step, for `drop_last=False`, since there is no last batch,
            and for what `batch_indices` refuses.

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
    if not options.pop("drop_last", True):
        raise ValueError(
            "step_loader never ends and fills every batch, so it cannot honour drop_last=False; "
            "to see each example once, use eval_batches"
        )
    steps = _Steps(
        len(dataset),
        batch_size,
        seed=seed,
        start=start,
        offset=offset,
        shuffle=options.pop("shuffle", True),
        rank=options.pop("rank", None),
        world_size=options.pop("world_size", None),
    )
    return _StepLoader(dataset, steps, **options)


class _Request(NamedTuple):
    """What a worker is sent for one step."""

    indices: list[int]
    seeds: list[int]


@dataclass
class _Steps:
    """The arguments of `batch_indices`. It stands where a `DataLoader` has its batch sampler."""

    size: int
    batch_size: int
    seed: int
    start: int
    offset: int
    shuffle: bool
    rank: int | None
    world_size: int | None

    def __post_init__(self) -> None:
        batch_indices(**vars(self))  # bad arguments fail here rather than at the first step

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> NoReturn:
        # Only a loader that was rebuilt from the attributes of ours asks for plain indices.
        raise TypeError(
            "a step_loader cannot be rebuilt, as accelerator.prepare and Fabric.setup_dataloaders "
            "do: the copy would not resume exactly. It already gives each rank its share, so use "
            "it as it is, and move its batches with move_to_device"
        )

    def requests(self) -> Iterator[_Request]:
        """Give each batch its seeds. Resumed runs rely on these, so they must never change."""
        rank = self.rank
        if rank is None and self.world_size != 1:
            rank = get_rank()
        # After a change of batch size the steps count from 0 again, and need seeds of their own.
        phase = (int(self.offset),) if self.offset else ()
        for step, indices in enumerate(batch_indices(**vars(self)), self.start):
            key = (int(rank or 0), step, *phase)
            sequence = np.random.SeedSequence(int(self.seed), spawn_key=key)
            # One seed for each library, since equal ones give NumPy and torch equal streams.
            yield _Request(indices.tolist(), sequence.generate_state(3).tolist())


class _StepLoader(DataLoader[Any]):
    """Shows the caller's dataset and options, while an inner loader fetches whole batches."""

    def __init__(self, dataset: Any, steps: _Steps, **options: Any) -> None:
        super().__init__(dataset, batch_sampler=steps, **options)
        self._steps = steps
        self._options = options

    def __len__(self) -> int:
        raise TypeError("a step_loader has no end, and so no length; zip it with a range of steps")

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Any:
        if not self.num_workers:
            return self._start()
        context = self.multiprocessing_context
        method = _start_method(context)
        if method == "forkserver":  # a server that already runs would die of the job's signal
            context = method = "spawn"
        with worker_shield(method) as shield:
            init = functools.partial(_init_worker, shield, self.dataset, self.worker_init_fn)
            return self._start(worker_init_fn=init, multiprocessing_context=context)

    def _start(self, **worker_options: Any) -> object:
        options = self._options | worker_options
        options.update(num_workers=self.num_workers, collate_fn=_as_is)
        # Without a generator of its own, `iter` would draw from the global one.
        generator = torch.Generator().manual_seed(int(self._steps.seed))
        batches = _Batches(self.dataset, self.collate_fn)
        requests = self._steps.requests()
        loader = DataLoader(batches, None, sampler=requests, generator=generator, **options)
        with torch.device("cpu"):  # where that generator is, whatever the default device
            return iter(loader)


class _Batches(Dataset[Any]):
    """A dataset of whole batches, so that a random `collate_fn` is seeded too."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], object]) -> None:
        self.dataset = dataset
        self._collate = collate

    def __getitem__(self, request: _Request) -> object:
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError(
                "without workers, step_loader must run in the main thread: it seeds the generators "
                "that all threads share, which would change the random numbers of the others; "
                "pass num_workers=1 or more, which also prefetches"
            )
        try:
            with _seeded(*request.seeds):
                return self._collate(self._examples(request.indices))
        except StopIteration as error:  # it would pass for the end of the training
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error

    def _examples(self, indices: list[int]) -> Any:
        if getattr(self.dataset, "__getitems__", None):
            return self.dataset.__getitems__(indices)
        return [self.dataset[index] for index in indices]


@contextmanager
def _seeded(python_seed: int, numpy_seed: int, torch_seed: int) -> Iterator[None]:
    """Seed the global generators for a block. Unlike `isolate_rng`, this never starts CUDA."""
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call, unused-ignore]
        generators += torch.cuda.default_generators
    others = [(each, each.get()) for each in adapter("numpy").generators().values()]
    torch_states = [generator.get_state() for generator in generators]
    try:
        random.seed(python_seed)
        np.random.seed(numpy_seed)
        for generator in generators:
            generator.manual_seed(torch_seed)
        yield
    finally:
        for other, its_state in others:
            other.set(its_state)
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


def _start_method(context: BaseContext | None) -> str:
    """Return the start method in force, without fixing the default as `get_start_method()` does."""
    if context is not None:
        return context.get_start_method()
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def _as_is(batch: object) -> object:
    return batch
