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
    from .._checkpoints.matching import ABSENT, pair_up
    from .._trees.walk import format_path
    from .array_files import open_tree

    code = 0
    with open_tree(args.first) as first, open_tree(args.second) as second:
        for keys, a, b in pair_up(first, second):
            if a is ABSENT or b is ABSENT:
                difference = f"only in {args.second if a is ABSENT else args.first}"
            else:
                difference = _compare(a, b, args.rtol, args.atol)
            if difference:
                print(f"{format_path(keys)}: {difference}")
                code = 1
    return code


def _compare(first: Any, second: Any, rtol: float, atol: float) -> str:
    from .._arrays.conversion import array_kind, dtype_name
    from .._trees.comparisons import tree_differences
    from .array_files import read_leaf

    (a, stored_a), (b, stored_b) = read_leaf(first), read_leaf(second)
    parts = []
    both_arrays = bool(array_kind(a) and array_kind(b))
    if both_arrays:  # the files' dtypes count, whatever NumPy had to make of them
        names = [s.dtype if s else dtype_name(x) for x, s in ((a, stored_a), (b, stored_b))]
        if names[0] != names[1]:
            parts.append(f"dtype {names[0]} vs {names[1]}")
    lines = tree_differences(a, b, rtol=rtol, atol=atol, check_dtypes=not both_arrays)
    return "; ".join(parts + [line.partition(": ")[2] for line in lines])
