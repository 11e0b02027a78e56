"""`utilspace inspect`: what a checkpoint holds."""

import argparse
from typing import Any

_EXAMPLES = """\
examples:
  utilspace inspect checkpoint.npz
  utilspace inspect model.safetensors --depth 3
  utilspace inspect runs/a --select optimizer --non-finite
  utilspace inspect features.h5 --json

Arrays are read one at a time, and their checksums are verified on the way.
From 16 MB on, a terminal shows the progress.

Tied tensors count once in the total, and once in each subtotal that has one.
--non-finite changes neither the total nor the exit code. Arrays of Python
objects, packed safetensors tensors and unknown objects in another tool's step
are listed unread; `diff` and `convert` refuse them.

In a state dict, KEY may be the start of dotted keys, and --depth counts each
part of such a key. If the KEY a.b could mean two parts, it means the one that
is printed that way; the other is "['a.b']".

--json has `total`, and `leaves` or, with --depth, `subtotals`. Their fields:
  total       leaves, size (in elements), nbytes, nonfinite
  a leaf      path, shape, dtype, size, nbytes, min, max, nonfinite, tied_to,
              value (a short repr of what is no array)
  a subtotal  path, leaves, size, nbytes, dtypes, min, max, nonfinite, value"""


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "inspect",
        help="summarise a checkpoint or another file of arrays",
        description="List the path, shape, dtype, size, range and non-finite count of every leaf.",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "file",
        metavar="FILE",
        help="npz, safetensors, torch.save or HDF5, or the folder of a run, a model, DCP or Orbax",
    )
    parser.add_argument("--select", metavar="KEY", help="only this part, such as model.encoder")
    parser.add_argument("--depth", type=depth, metavar="N", help="subtotals, N levels down")
    parser.add_argument("--non-finite", action="store_true", help="only rows with NaN or infinity")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def depth(text: str) -> int:
    """Parse an option's value; argparse puts this function's name in its message."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def _run(args: argparse.Namespace) -> int:
    from .array_files import open_tree
    from .inspection import report_leaves, report_subtotals, summarize_file

    with open_tree(args.file, args.select) as tree:
        found = summarize_file(tree)
    if args.depth is None:
        print(report_leaves(found, non_finite=args.non_finite, as_json=args.json))
    else:
        print(report_subtotals(found, args.depth, non_finite=args.non_finite, as_json=args.json))
    return 0
