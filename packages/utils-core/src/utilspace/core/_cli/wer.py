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
  utilspace wer reference.trn -i transcript.trn --ids --normalize basic
  utilspace wer data/test/text -i decoded.txt --ids --show-errors
  utilspace wer reference.txt -i baseline.txt new.txt --paired-bs

--ids refuses sclite's alternatives, such as { um / uh }, unless you add --force."""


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
    add("--unit", choices=["word", "char"], help="char gives CER (default: word)")
    add("-lc", "--lowercase", action="store_true", help="ignore case")
    add("--normalize", choices=["basic"], help="ignore case and punctuation")
    add("--ids", action="store_true", help="pair lines of `id text` or `text (id)` by their ids")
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
    from .text_inputs import TextInputs
    from .text_output import render
    from .text_runner import corpus_of_files, score
    from .text_sample import Sample, print_hints
    from .utterances import pair_by_id

    systems = text_options.system_paths(args)
    if args.show_errors and (args.json or args.score_only or args.format in ("json", "latex")):
        args.usage_error("--show-errors prints text; leave out --json, --format and --score-only")
    metric = Wer(args.unit or "word", args.lowercase, args.normalize)
    with ExitStack() as stack:
        with TextInputs() as inputs:
            corpus = corpus_of_files(inputs, systems, args.references)
            ids = None
            if args.ids:
                corpus, ids = pair_by_id(corpus, args.force)
            sample = Sample(corpus)
            if not args.force and not args.ids:
                sample.refuse_ids("try --ids")
            if not args.force and not args.unit:
                sample.refuse_unsegmented(metric)
            reports = []
            if args.show_errors:
                reports.append(stack.enter_context(ErrorReport(metric, systems, ids)))
            scores = score(args, [metric], sample.corpus, inputs, reports)
        for report in reports:
            report.print()
    if not args.quiet:
        print_hints(sample.hints([metric], args.force))
    print(render(args, systems, scores))
    return 0
