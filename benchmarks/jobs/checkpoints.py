"""Saving and loading npz files and checkpoints. Loads read from the page cache."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from utilspace.core import load_tree, save_tree

from ..harness import Figure, Options, Race, job

Arrays = dict[str, Any]


def weights(megabytes: int) -> Arrays:
    """Return layers of 4 MB: a matrix and a bias each."""
    rng = np.random.default_rng(0)
    arrays = {}
    for layer in range(megabytes // 4):
        arrays[f"W{layer}"] = rng.standard_normal((1000, 999), np.float32) * np.float32(0.02)
        arrays[f"b{layer}"] = rng.standard_normal(1000, np.float32) * np.float32(0.02)
    return arrays


def ids_and_masks() -> Arrays:
    """Return 32 MB that compress well: token ids, padding masks and pruned weights."""
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((4000, 1000), np.float32) * np.float32(0.02)
    return {
        "ids": np.minimum(rng.zipf(1.2, (4000, 500)), 32_000).astype(np.int32),
        "mask": np.arange(1000) < rng.integers(100, 1000, (8000, 1)),
        "pruned": np.where(rng.random(dense.shape) < 0.1, dense, np.float32(0)),
    }


def _same(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)


def _npz_rows(name: str, data: Arrays, folder: Path) -> Iterator[Race | Figure]:
    from nerva_jax import utilities as nerva

    from utilspace.jax import load_dict_from_npz, save_dict_to_npz

    ours, original = str(folder / "ours.npz"), str(folder / "nerva.npz")
    yield Race(
        f"save_dict_to_npz, {name}",
        partial(save_dict_to_npz, ours, data),
        {"nerva-jax": partial(nerva.save_dict_to_npz, original, data)},
        agree=lambda *_: _same(nerva.load_dict_from_npz(ours), data),
    )
    size, their_size = os.path.getsize(ours) / 1e6, os.path.getsize(original) / 1e6
    yield Figure(
        f"npz file size, {name}",
        f"{size:.1f} MB",
        "nerva-jax",
        f"{their_size:.1f} MB",
        their_size / size,
    )
    yield Race(
        f"load_dict_from_npz, {name}",
        partial(load_dict_from_npz, ours),
        {"nerva-jax": partial(nerva.load_dict_from_npz, original)},
        agree=_same,
    )


@job
def npz(options: Options) -> Iterator[Race | Figure]:
    """Compressed npz files; nerva-jax calls numpy's own writer and reader."""
    yield from _npz_rows("100 MB of weights", weights(100), options.scratch)
    yield from _npz_rows("32 MB of ids and masks", ids_and_masks(), options.scratch)


def _model() -> Any:
    """Return a module with 400 MB of float32 in 300 tensors."""
    import torch

    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(816, 816) for _ in range(150)))


@job
def saving(options: Options) -> Iterator[Race]:
    """Tree files of 400 MB, by elapsed time, since the disk is the limit."""
    import torch
    from safetensors import torch as safetensors

    tensors = _model().state_dict()
    ours, theirs = options.scratch / "ours.npz", options.scratch / "theirs"

    def synced(save: Callable[[Arrays, Path], None]) -> None:
        save(tensors, theirs)
        with theirs.open("r+b") as file:
            os.fsync(file.fileno())

    def remove_files() -> None:
        for path in options.scratch.iterdir():
            path.unlink()
        os.sync()

    for path, rival, save in (
        (ours, "torch.save", torch.save),
        (ours.with_suffix(".safetensors"), "safetensors", safetensors.save_file),
    ):
        yield Race(
            f"save_tree to {path.suffix}, 400 MB, elapsed",
            partial(save_tree, path, tensors),
            {f"{rival} and fsync": partial(synced, save)},
            agree=lambda *_, path=path: _same(load_tree(path), tensors),
            before=remove_files,
            clock=time.perf_counter,
        )


@job
def loading(options: Options) -> Iterator[Race]:
    """Tree files of 400 MB in 300 tensors, by CPU time."""
    import torch
    from safetensors import torch as safetensors

    from utilspace.torch import load_tree

    model = _model()
    ours, pickled, peer = (options.scratch / name for name in ("a.npz", "b.pt", "c.safetensors"))
    expected = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    save_tree(ours, expected)
    torch.save(expected, pickled)
    safetensors.save_file(expected, peer)
    os.sync()
    torch_load = partial(torch.load, pickled, weights_only=True)

    def fills_the_model(*_: object) -> bool:
        for parameter in model.parameters():
            parameter.detach().zero_()
        return _same(load_tree(ours, like=model).state_dict(), expected)

    def touch(tensors: Arrays) -> dict[str, float]:
        return {key: tensor.sum().item() for key, tensor in tensors.items()}

    yield Race(
        "load_tree, 400 MB", partial(load_tree, ours), {"torch.load": torch_load}, agree=_same
    )
    yield Race(
        "load_tree into a live model, 400 MB",
        partial(load_tree, ours, like=model),
        {"torch.load and load_state_dict": lambda: model.load_state_dict(torch_load())},
        agree=fills_the_model,
    )
    yield Race(
        "load_tree with mmap=True, 400 MB, every byte touched",
        lambda: touch(load_tree(ours, mmap=True)),
        {"safetensors, which verifies nothing": lambda: touch(safetensors.load_file(peer))},
        agree=lambda ours, theirs: all(np.isclose(ours[k], theirs[k], atol=1e-3) for k in theirs),
    )
