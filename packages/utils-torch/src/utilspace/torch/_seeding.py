"""Seeding the global random generators, and saving and restoring their state."""

import contextlib
import operator
import random
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from utilspace import core
from utilspace.core import backend  # its names load on first use, and `seed_all` needs none

_VERSION = 1  # of the tree that `get_rng_state` returns
_ACCELERATORS = ("cuda", "xpu", "mps")
_ON_EACH_DEVICE = [f"{kind}:" for kind in _ACCELERATORS]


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
    generators = backend.adapter("torch").generators(wanted=_ON_EACH_DEVICE)
    states = {"cpu": generators["torch"].get()} | {
        kind: [each.get() for name, each in generators.items() if name.startswith(kind)]
        for kind in _ACCELERATORS
    }
    others = {name: each.get() for name, each in backend.adapter("numpy").generators().items()}
    return {"version": _VERSION, **others, "torch": core.tree_map(torch.from_numpy, states)}


def set_rng_state(state: Mapping[str, Any]) -> None:
    """Put the generators back where `get_rng_state` found them.

    The state may have been loaded by any backend's `load_tree`, and moved to any device. If it
    comes from a machine with another number of GPUs, those that both have are restored, with a
    warning.

    Draws repeat only if they come in the same order, which two threads that share a generator do
    not ensure.

    Raises:
        ValueError: If `state` is not such a state, or comes from a newer release. The
            generators then stay as they were.
    """
    before = get_rng_state()
    try:
        if state["version"] > _VERSION:
            raise ValueError(f"its version is {state['version']}, so upgrade utils-torch")
        _restore(state)
    except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as e:
        _restore(before)
        raise ValueError(f"expected a result of get_rng_state(); {type(e).__name__}: {e}") from e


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
    arrays = core.to_numpy({name: state[name] for name in ("python", "numpy", "torch")})
    for name, generator in backend.adapter("numpy").generators().items():
        generator.set(arrays[name])
    generators = backend.adapter("torch").generators(wanted=_ON_EACH_DEVICE)
    generators["torch"].set(arrays["torch"]["cpu"])
    for kind in _ACCELERATORS:
        saved, here = arrays["torch"][kind], [name for name in generators if name.startswith(kind)]
        for name, of_one in zip(here, saved, strict=False):
            generators[name].set(of_one)
        if len(saved) != len(here):
            found = f"{len(saved)} {kind} devices, but there are {len(here)} here"
            warnings.warn(f"the RNG state is of {found}", RuntimeWarning, stacklevel=3)
