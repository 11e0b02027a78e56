"""The lock, JSON with comments, and the text readers."""

import random
from collections.abc import Iterator
from functools import partial

from utilspace import core

from ..harness import Call, Options, Race, job


@job
def lock(options: Options) -> Iterator[Race]:
    """Take and release a lock that nobody else wants."""
    import filelock
    from returnn.util import basic

    ours = core.LockFile(options.scratch, "ours")
    original = basic.LockFile(str(options.scratch), "original")
    peer = filelock.FileLock(options.scratch / "peer")

    def cycle(take: Call, release: Call) -> None:
        take()
        release()

    yield Race(
        "LockFile, uncontended lock and unlock",
        partial(cycle, ours.lock, ours.unlock),
        {
            "filelock": partial(cycle, peer.acquire, peer.release),
            "RETURNN": partial(cycle, original.lock, original.unlock),
        },
    )


@job
def load_json(options: Options) -> Iterator[Race]:
    """Strip and parse a network's configuration, with two comments to a layer."""
    import pyjson5
    from returnn.util import basic

    small, large = _configuration(4_000), _configuration(1_000_000)
    yield Race(
        "load_json, 4 kB",
        partial(core.load_json, content=small),
        {
            "RETURNN": partial(basic.load_json, content=small),
            "pyjson5": partial(pyjson5.loads, small),
        },
    )
    yield Race(
        "load_json, 1 MB",
        partial(core.load_json, content=large),
        {"pyjson5": partial(pyjson5.loads, large)},
    )


@job
def load_txt_vector(options: Options) -> Iterator[Race]:
    """Read a number per line."""
    from returnn.util import basic

    def write(count: int) -> str:
        rng, path = random.Random(0), options.scratch / f"{count}.txt"
        path.write_text("".join(f"{rng.gauss(0, 1):e}\n" for _ in range(count)))
        return str(path)

    name, path = "load_txt_vector, 100,000 values", write(100_000)
    yield Race(
        name, partial(core.load_txt_vector, path), {"RETURNN": partial(basic.load_txt_vector, path)}
    )


def _configuration(size: int) -> str:
    rng, layers = random.Random(0), []
    while size > 0:
        index = len(layers)
        layer = (
            f'  // layer {index}\n  "layer{index}": {{"class": "linear", '
            f'"from": ["layer{index - 1}"], "n_out": {rng.randrange(2048)}, /* tuned */ '
            f'"dropout": {rng.random():.2f}, "init": "s3://models/{index}"}}'
        )
        layers.append(layer)
        size -= len(layer) + 2
    return "{\n" + ",\n".join(layers) + "\n}\n"
