"""Seeding the global random generators, and saving and restoring their state."""

import contextlib
import operator
import random
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from utilspace import core

_VERSION = 1  # of the tree that `get_rng_state` returns
_ACCELERATORS = ("cuda", "mps", "xpu")


def seed_all(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch (on every device) with one number.

    A `DataLoader` draws its workers' seeds from torch's generator, so workers and epochs differ
    from each other while two runs agree. Generators that you made yourself, such as those of
    `numpy.random.default_rng`, are not affected.

    Raises:
        TypeError: If `seed` is not an integer.
        ValueError: If it is not between 0 and 2**32 - 1.

    Examples:
        >>> import random
        >>> seed_all(0)
        >>> random.randrange(100)
        49
    """
    seed = operator.index(seed)
    if not 0 <= seed < 2**32:
        raise ValueError(f"expected a seed between 0 and 2**32 - 1, found {seed}")
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def get_rng_state() -> dict[str, Any]:
    """Return the state of the global generators of Python, NumPy and torch, on every device.

    It is a tree that `save_tree` can store, and its structure does not depend on what has been
    drawn, so it also serves in `load_tree`'s `like`. Where there is a GPU, this initialises CUDA.

    Examples:
        >>> import torch
        >>> state = get_rng_state()
        >>> first = torch.rand(3)
        >>> set_rng_state(state)
        >>> torch.equal(first, torch.rand(3))
        True
    """
    version, words, gauss = random.getstate()
    devices = {
        kind: [getattr(torch, kind).get_rng_state(i) for i in range(_device_count(kind))]
        for kind in _ACCELERATORS
    }
    return {
        "version": _VERSION,
        "python": {
            "version": version,
            "words": np.array(words, np.uint32),
            "has_gauss": gauss is not None,
            "gauss": gauss or 0.0,
        },
        "numpy": np.random.get_state(legacy=False),
        "torch": {"cpu": torch.get_rng_state(), **devices},
    }


def set_rng_state(state: Mapping[str, Any]) -> None:
    """Put the generators back where `get_rng_state` found them.

    The state may have been loaded by any backend's `load_tree`, and moved to any device. If it
    comes from a machine with another number of GPUs, those that both have are restored, with a
    warning.

    Raises:
        ValueError: If `state` is not such a state, or comes from a newer release. The
            generators then stay as they were.
    """
    # This also starts CUDA, which would otherwise apply a queued seed after the queued state.
    before = get_rng_state()
    try:
        if state["version"] > _VERSION:
            raise ValueError(f"its version is {state['version']}, so upgrade utils-torch")
        _restore(core.to_numpy(state))
    except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as e:
        _restore(before)
        raise ValueError(f"expected a result of get_rng_state(); {type(e).__name__}: {e}") from e
    for kind in _ACCELERATORS:
        saved, here = len(state["torch"][kind]), len(before["torch"][kind])
        if saved != here:
            message = f"the RNG state is of {saved} {kind} devices, but there are {here} here"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


@contextlib.contextmanager
def isolate_rng() -> Iterator[None]:
    """Undo, on any exit, whatever a block has drawn from or done to the global generators.

    Use it around evaluation or sampling that must not change the course of training. It works
    as a decorator too.

    Examples:
        >>> import random
        >>> seed_all(0)
        >>> with isolate_rng():
        ...     seed_all(1)
        ...     noise = random.random()
        >>> random.randrange(100)
        49
    """
    state = get_rng_state()
    try:
        yield
    finally:
        _restore(state)


def _restore(state: Mapping[str, Any]) -> None:
    python = state["python"]
    gauss = None
    if python["has_gauss"]:
        gauss = float(python["gauss"])
    random.setstate((int(python["version"]), tuple(python["words"].tolist()), gauss))
    np.random.set_state(state["numpy"])
    torch.set_rng_state(_as_bytes(state["torch"]["cpu"]))
    for kind in _ACCELERATORS:
        for i, saved in enumerate(state["torch"][kind][: _device_count(kind)]):
            getattr(torch, kind).set_rng_state(_as_bytes(saved), i)


def _as_bytes(saved: ArrayLike) -> torch.Tensor:
    """Copy to the CPU, whatever torch's default device; NumPy's array may be read-only."""
    return torch.from_numpy(np.asarray(saved).copy())


def _device_count(kind: str) -> int:
    module = getattr(torch, kind)
    if _is_in_bad_fork(module):
        return 0
    # `torch.mps` counts only what is usable, and in torch 2.4 has no `is_available`.
    if kind != "mps" and not module.is_available():
        return 0
    return int(module.device_count())


def _is_in_bad_fork(module: object) -> bool:
    """Tell whether this process was forked from one that had started the accelerator."""
    check = getattr(module, "_is_in_bad_fork", None)
    if check is None:  # it is private; loader workers are the forks that matter
        return torch.utils.data.get_worker_info() is not None
    return bool(check())
