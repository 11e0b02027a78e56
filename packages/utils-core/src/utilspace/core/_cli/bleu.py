"""`utilspace bleu`: standard BLEU of text files."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from .._metrics.text.bleu.settings import SMOOTH_METHODS, TOKENIZER_NAMES, Settings
from . import text_options

if TYPE_CHECKING:
    from .._metrics.text.bleu.formula import BleuScore

_DESCRIPTION = """\
Score translations with standard BLEU, equal to sacreBLEU's. Files hold one
untokenised sentence per line and may be gzipped; - is standard input."""

_EXAMPLES = """\
examples:
  utilspace bleu reference.txt -i output.txt
  translate < source.txt | utilspace bleu reference.txt --json
  utilspace bleu first.txt second.txt.gz -i output.txt --tokenize zh
  utilspace bleu reference.txt -i baseline.txt new.txt --paired-bs"""


def add_parser(subparsers: argparse._SubParsersAction[Any]) -> None:
    """Register the subcommand."""
    parser = subparsers.add_parser(
        "bleu",
        help="score translations against references",
        usage="%(prog)s REF [REF ...] [-i HYP ...] [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    text_options.add_inputs(parser)
    add = parser.add_argument
    add(
        "--tokenize",
        choices=TOKENIZER_NAMES,
        default="13a",
        help="how to split sentences (default: %(default)s)",
    )
    add("--lowercase", action="store_true", help="ignore case")
    add(
        "--smooth-method",
        choices=SMOOTH_METHODS,
        default="exp",
        help="for orders without a match (default: %(default)s)",
    )
    add("--smooth-value", type=float, metavar="X", help="for floor (default: 0.1) and add-k (1)")
    text_options.add_outputs(parser)
    parser.set_defaults(run=_run, usage_error=parser.error)


def _run(args: argparse.Namespace) -> int:
    from .._metrics.text.bleu.metric import Bleu
    from .text_runner import run_metric

    try:
        settings = Settings.checked(
            args.tokenize, args.lowercase, args.smooth_method, args.smooth_value
        )
    except ValueError as error:
        args.usage_error(str(error))
    return run_metric(args, Bleu(settings), _details)


def _details(bleu: BleuScore) -> dict[str, str]:
    precisions = "/".join(f"{precision:.1f}" for precision in bleu.precisions)
    return {"precisions": precisions, "BP": f"{bleu.bp:.3f}"}
