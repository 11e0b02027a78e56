"""`utilspace diff`: where two checkpoints differ."""

import argparse
from typing import Any

_EXAMPLES = """\
examples:
  utilspace diff step-100.npz step-200.npz
  utilspace diff --rtol 1e-5 --atol 1e-8 torch.npz jax.npz

The exit code is 0 if the files agree, 1 if they differ, and 2 if one cannot be read."""


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "diff",
        help="list the leaves in which two files differ",
        description="Compare two files leaf by leaf: paths, dtypes, shapes and values.\n"
        "NaN equals NaN. Each file is from save_tree, any .npz, or HDF5.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("first", metavar="A")
    parser.add_argument("second", metavar="B")
    parser.add_argument("--rtol", type=tolerance, default=0.0, help="relative to B (default: 0)")
    parser.add_argument("--atol", type=tolerance, default=0.0, help="absolute (default: 0)")
    parser.set_defaults(run=_run, error_code=2)


def tolerance(text: str) -> float:
    """Parse an option's value; argparse puts this function's name in its message."""
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)


def _run(args: argparse.Namespace) -> int:
    from dataclasses import replace

    from .._trees.differences import Tolerance, compare_leaves
    from .._trees.pairs import ABSENT, pair_leaves
    from .._trees.walk import format_path
    from .array_files import is_array, open_tree, read_leaf

    allowed = Tolerance(args.rtol, args.atol)

    def compare(a: Any, b: Any) -> str:
        if a is ABSENT:
            return f"only in {args.second}"
        if b is ABSENT:
            return f"only in {args.first}"
        difference = compare_leaves(read_leaf(a), read_leaf(b), allowed)
        # The dtypes in the files count, whatever NumPy had to make of them.
        if is_array(a) and is_array(b) and a.spec.dtype_name != b.spec.dtype_name:
            difference = replace(difference, dtypes=(a.spec.dtype_name, b.spec.dtype_name))
        return str(difference)

    code = 0
    with open_tree(args.first) as first, open_tree(args.second) as second:
        for keys, a, b in pair_leaves(first, second):
            text = compare(a, b)
            if text:
                print(f"{format_path(keys)}: {text}")
                code = 1
    return code
