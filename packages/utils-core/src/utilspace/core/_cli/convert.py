"""`utilspace convert`: a checkpoint, or a part of it, in another format."""

import argparse
import os
import re
from typing import Any

_EXAMPLES = """\
examples:
  utilspace convert checkpoint.npz model.safetensors --select model
  utilspace convert pytorch_model.bin model.safetensors
  utilspace convert runs/a latest.npz
  utilspace convert runs/a hub/ --select model --dtype bfloat16 --max-shard-size 5GB

Arrays are read one at a time, and TARGET is replaced whole or not at all. It
is no more readable to others than SOURCE, and may replace or hide SOURCE only
if nothing would be lost. A name of another format, such as .pt, is refused.
Orbax takes memory for an array's largest chunk too. A file from torch.save is
mapped, so its pages count as resident.

TARGET is a model's folder, as `from_pretrained` loads it, if it is a folder
already, ends in a slash, or a shard size is given. Its config.json is kept,
and the model must hold only arrays. Where old shards have their names, new
ones get a suffix such as -2. A tied weight is written under all its names, so
`safetensors.torch.load_model` needs strict=False.

A folder, a selected part and a file of one module get the keys of the bare
model, and refuse weights that differ by rank, except in npz. A submodule of
your own called `module` keeps its name if utilspace 2 saved the model itself.
In any other state dict, `module.` goes if the model has nothing beside it.

--dtype leaves lone numbers and an optimizer's `step` alone. From a run, a
PerRank becomes the list of all ranks' values, and the random states are left
behind. HDF5's strings get a fixed width, and its ragged rows are refused."""

_FLOATS = ("bfloat16", "float16", "float32", "float64")
_SHARD_BYTES = 5 * 10**9

# Names under which people expect a format that we do not write.
_OTHER_FORMATS = (
    *(".pt", ".pth", ".bin", ".pkl", ".h5", ".hdf5", ".json"),
    *(".npy", ".gguf", ".onnx", ".msgpack", ".keras", ".safetensor"),
)


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "convert",
        help="write a checkpoint, or a part of it, as npz, safetensors or a model's folder",
        description="Write what SOURCE holds as `save_tree` would, or export a model's weights.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("source", metavar="SOURCE", help="any file or folder that `inspect` reads")
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="a folder; or safetensors if it ends in .safetensors, else npz",
    )
    parser.add_argument("--select", metavar="KEY", help="only this part, such as model.encoder")
    parser.add_argument("--dtype", choices=_FLOATS, help="cast floats to this")
    parser.add_argument(
        "--max-shard-size", type=size, metavar="SIZE", help="such as 500MB or 2GiB (default: 5GB)"
    )
    parser.set_defaults(run=_run)


def size(text: str) -> int:
    """Parse an option's value; argparse puts this function's name in its message."""
    match = re.fullmatch(r"([0-9.]+) ?(?:([KMGT])(I?))?B?", text.upper())
    if match is None:
        raise ValueError(text)
    power = " KMGT".index(match[2] or " ")
    count = round(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if count < 1:
        raise ValueError(text)
    return int(count)


def _run(args: argparse.Namespace) -> int:
    from .conversion import Conversion, convert

    job = Conversion(args.source, args.target, args.select, args.dtype, _shard_bytes(args))
    try:
        convert(job)
    except TypeError as error:  # a value that the target's format cannot hold
        raise ValueError(str(error)) from None
    return 0


def _shard_bytes(args: argparse.Namespace) -> int | None:
    """Return the size of a shard if the target is a folder, and None if it is a file."""
    from .._stores.lookup import store_of

    target, given = args.target, args.max_shard_size
    if target.endswith(("/", os.sep)) or store_of(target).is_folder(target):
        return int(given or _SHARD_BYTES)
    if target.lower().endswith(_OTHER_FORMATS):
        raise ValueError(
            f"expected a target that ends in .npz or .safetensors, found {target}; "
            "no other format is written"
        )
    return int(given) if given else None
