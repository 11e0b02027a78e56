"""`utilspace diff`: where two checkpoints differ."""

import argparse
import sys
from typing import Any

_EXAMPLES = """\
examples:
  utilspace diff step-100.npz step-200.npz
  utilspace diff --rtol 1e-5 --atol 1e-8 torch.npz jax.npz
  utilspace diff --select model runs/a runs/b

The exit code is 0 if the files agree, 1 if they differ, and 2 if one cannot be read."""


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "diff",
        help="list the leaves in which two files differ",
        description="Compare two files leaf by leaf: paths, dtypes, shapes and values.\n"
        "NaN equals NaN. A and B are anything that `inspect` reads.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("first", metavar="A")
    parser.add_argument("second", metavar="B")
    parser.add_argument("--rtol", type=tolerance, default=0.0, help="relative to B (default: 0)")
    parser.add_argument("--atol", type=tolerance, default=0.0, help="absolute (default: 0)")
    parser.add_argument("--select", metavar="KEY", help="only this part of both")
    parser.set_defaults(run=_run, error_code=2)


def tolerance(text: str) -> float:
    """Parse an option's value; argparse puts this function's name in its message."""
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)


def _run(args: argparse.Namespace) -> int:
    from .._checkpoints.stored import as_containers
    from .._trees.differences import Tolerance
    from .._trees.pairs import ABSENT, pair_leaves
    from .._trees.walk import format_path
    from .array_files import compare_stored, expect_leaves, open_tree, stored_size, total_size
    from .progress import Progress

    allowed = Tolerance(args.rtol, args.atol)
    leaves = differing = 0
    with (
        open_tree(args.first, args.select) as first,
        open_tree(args.second, args.select) as second,
        Progress("comparing", total_size(first)) as progress,
    ):
        pairs = list(pair_leaves(as_containers(first), as_containers(second)))
        expect_leaves(a for _, a, b in pairs if b is not ABSENT)
        expect_leaves(b for _, a, b in pairs if a is not ABSENT)
        for keys, a, b in pairs:
            if a is ABSENT:
                text = f"only in {args.second}"
            elif b is ABSENT:
                text = f"only in {args.first}"
            else:
                text = compare_stored(a, b, allowed)
            leaves += 1
            if text:
                differing += 1
                progress.wipe()
                print(f"{format_path(keys)}: {text}")
            progress.advance(stored_size(a))
    if not differing:
        return 0
    print(end="", flush=True)  # so that the count comes last if stdout and stderr share a file
    if sys.stderr:
        print(f"{differing:,} of {leaves:,} leaves differ", file=sys.stderr)
    return 1
