"""`utilspace wer`: the word or character error rate of text files."""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from typing import Any

from . import text_options

_DESCRIPTION = f"""\
Score transcripts by word or character error rate, with jiwer's counts.
{text_options.FILES}"""

_EXAMPLES = """\
examples:
  utilspace wer reference.txt -i transcript.txt
  utilspace wer reference.txt -i transcript.txt --unit char --json
  utilspace wer data/test/text -i decoded.txt --ids --show-errors
  utilspace wer reference.txt -i baseline.txt new.txt --paired-bs"""


def add_parser(subparsers: argparse._SubParsersAction[Any]) -> None:
    """Register the subcommand."""
    parser = subparsers.add_parser(
        "wer",
        help="score transcripts by word or character error rate",
        usage="%(prog)s REF [-i HYP ...] [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("references", nargs=1, metavar="REF", help="a file with the reference of each sentence")
    text_options.add_systems(parser)
    add("--unit", choices=["word", "char"], default="word", help="char gives CER (default: word)")
    add("-lc", "--lowercase", action="store_true", help="ignore case")
    add("--ids", action="store_true", help="pair lines of `utterance-id text` by their ids")
    add(
        "--show-errors",
        action="store_true",
        help="print the aligned sentences that have errors, and the commonest confusions",
    )
    text_options.add_outputs(parser)
    parser.set_defaults(run=_run, usage_error=parser.error)


def _run(args: argparse.Namespace) -> int:
    from .._metrics.text.wer import Wer
    from .alignments import ErrorReport
    from .text_hints import Hints, print_hints
    from .text_inputs import TextInputs
    from .text_output import render
    from .text_runner import corpus_of_files, score
    from .utterances import pair_by_id

    systems = text_options.system_paths(args)
    if args.show_errors and (args.json or args.score_only or args.format in ("json", "latex")):
        args.usage_error("--show-errors prints text; leave out --json, --format and --score-only")
    metric = Wer(args.unit, args.lowercase)
    with ExitStack() as stack:
        with TextInputs() as inputs:
            corpus = corpus_of_files(inputs, systems, args.references)
            ids = None
            if args.ids:
                corpus, ids = pair_by_id(corpus)
            reports = []
            if args.show_errors:
                reports.append(stack.enter_context(ErrorReport(metric, systems, ids)))
            hints = Hints(corpus)
            scores = score(args, [metric], corpus, inputs, [hints, *reports])
        for report in reports:
            report.print()
    if not args.quiet:
        print_hints(hints.messages([metric]))
        print_hints(hints.about_white_space())
        if not args.ids:
            print_hints(hints.about_ids())
    print(render(args, systems, scores))
    return 0
