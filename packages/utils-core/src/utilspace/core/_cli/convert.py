"""`utilspace convert`: a checkpoint, or a part of it, in another format."""

import argparse
from typing import Any

_EXAMPLES = """\
examples:
  utilspace convert checkpoint.npz model.safetensors --select model
  utilspace convert pytorch_model.bin model.safetensors
  utilspace convert runs/a latest.npz

Arrays are read one at a time, and TARGET is replaced whole or not at all."""

# Names under which people expect a format that we do not write.
_OTHER_FORMATS = (
    *(".pt", ".pth", ".bin", ".pkl", ".h5", ".hdf5", ".json"),
    *(".npy", ".gguf", ".onnx", ".msgpack", ".keras", ".safetensor"),
)


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "convert",
        help="write a checkpoint, or a part of it, as npz or safetensors",
        description="Write what SOURCE holds as `save_tree` would, keeping every dtype and value.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("source", metavar="SOURCE", help="any file or folder that `inspect` reads")
    parser.add_argument(
        "target", metavar="TARGET", help="safetensors if it ends in .safetensors, else npz"
    )
    parser.add_argument("--select", metavar="KEY", help="only this part, such as model.encoder")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from .array_files import open_tree
    from .conversion import write_converted

    if args.target.lower().endswith(_OTHER_FORMATS):
        raise ValueError(
            f"expected a target that ends in .npz or .safetensors, found {args.target}; "
            "no other format is written"
        )
    with open_tree(args.source, args.select) as tree:
        try:
            write_converted(args.target, tree)
        except TypeError as error:  # a value that the target's format cannot hold
            raise ValueError(str(error)) from None
    return 0
