"""`utilspace inspect`: what a checkpoint holds."""

import argparse
from typing import Any

_EXAMPLES = """\
examples:
  utilspace inspect checkpoint.npz
  utilspace inspect features.h5 | grep float64

Arrays are read one at a time, and an npz file's checksums are verified on the way."""


def add_parser(subparsers: Any) -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "inspect",
        help="summarise a checkpoint, an npz file or an HDF5 file",
        description="List the path, shape, dtype, size, range and non-finite count of every leaf.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("file", metavar="FILE", help="from save_tree, any .npz, or HDF5")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from dataclasses import replace

    from .._formats.errors import PickledArrayError
    from .._trees.summaries import LeafSummary, TreeSummary, summarize_leaf
    from .._trees.walk import format_path, leaves_with_paths
    from .array_files import is_array, open_tree, read_leaf

    def summarize(path: str, leaf: Any) -> LeafSummary:
        try:
            value = read_leaf(leaf)
        except PickledArrayError:
            return LeafSummary(path, None, "object", value="pickled, not read")
        summary = summarize_leaf(path, value)
        if is_array(leaf):  # as it is in the file, whatever NumPy had to make of it
            return replace(summary, dtype=leaf.spec.dtype_name, nbytes=leaf.spec.nbytes)
        return summary

    with open_tree(args.file) as tree:
        rows = [summarize(format_path(keys), leaf) for keys, leaf in leaves_with_paths(tree)]
    print(TreeSummary(tuple(rows)))
    return 0
