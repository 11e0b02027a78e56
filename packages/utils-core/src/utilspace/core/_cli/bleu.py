"""`utilspace bleu`: standard BLEU of text files."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._metrics.text.bleu.formula import BleuScore
    from .._metrics.text.bootstrap import BootstrapResult

_DESCRIPTION = """\
Score translations with standard BLEU, equal to sacreBLEU's. Files hold one
untokenised sentence per line and may be gzipped; - is standard input."""

_EXAMPLES = """\
examples:
  utilspace bleu reference.txt -i output.txt
  translate < source.txt | utilspace bleu reference.txt --json
  utilspace bleu first.txt second.txt.gz -i output.txt --tokenize zh
  utilspace bleu reference.txt -i baseline.txt new.txt --paired-bs"""

_WHAT_COUNTS = " (an empty line is a sentence too, and only LF or CRLF ends a line)"


def add_parser(subparsers: argparse._SubParsersAction[Any]) -> None:
    """Register the subcommand."""
    parser = subparsers.add_parser(
        "bleu",
        help="score translations against references",
        usage="%(prog)s REF [REF ...] [-i HYP ...] [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("references", nargs="+", metavar="REF", help="a file with one reference for each sentence")
    add(
        "-i",
        "--input",
        nargs="+",
        action="extend",
        metavar="HYP",
        help="a file for each system, after the references (default: standard input)",
    )
    add(
        "--tokenize",
        choices=["13a", "none", "char", "intl", "zh"],
        default="13a",
        help="how to split sentences (default: %(default)s)",
    )
    add("--lowercase", action="store_true", help="ignore case")
    add(
        "--smooth-method",
        choices=["exp", "none", "floor", "add-k"],
        default="exp",
        help="for orders without a match (default: %(default)s)",
    )
    add("--smooth-value", type=float, metavar="X", help="for floor (default: 0.1) and add-k (1)")
    add(
        "--paired-bs",
        action="store_true",
        help="add confidence intervals, and p-values against the first system",
    )
    add("--paired-bs-n", type=int, default=1000, metavar="N", help="resamples (default: 1000)")
    add("--seed", type=int, default=12345, metavar="N", help="of the resamples (default: 12345)")
    add("--json", action="store_true", help="print an object, or for several systems a list")
    parser.set_defaults(run=_run, usage_error=parser.error)


def _run(args: argparse.Namespace) -> int:
    from .._metrics.text.bleu.scores import score_systems
    from .._metrics.text.bleu.settings import Settings
    from .._metrics.text.bootstrap import bootstrap_systems
    from .._metrics.text.corpus import Corpus
    from .text_inputs import TextInputs

    systems = args.input or ["-"]
    paths = systems + args.references
    if paths.count("-") > 1:
        args.usage_error("standard input can be read only once; name the other files")
    if args.paired_bs_n < 1 or args.seed < 0:
        args.usage_error("--paired-bs-n must be at least 1, and --seed at least 0")
    try:
        settings = Settings.checked(
            args.tokenize, args.lowercase, args.smooth_method, args.smooth_value, False, 4
        )
    except ValueError as error:
        args.usage_error(str(error))

    tests: list[BootstrapResult] = []
    with TextInputs() as inputs:
        streams = [inputs.lines(path) for path in paths]
        corpus = Corpus(streams, inputs.names, len(systems), _WHAT_COUNTS)
        if args.paired_bs:
            tests = bootstrap_systems(
                corpus,
                settings,
                args.paired_bs_n,
                args.seed,
                lambda share: inputs.show("resampling", share),
            )
            scores = [test.bleu for test in tests]
        else:
            scores = score_systems(corpus, settings)
        if not inputs.lines_read:
            raise ValueError(f"there is nothing to score: {' and '.join(inputs.names)} are empty")
    render = _as_json if args.json else _as_text
    print(render(systems, scores, tests))
    return 0


def _as_json(systems: list[str], scores: list[BleuScore], tests: list[BootstrapResult]) -> str:
    objects = [{"system": name, **vars(bleu)} for name, bleu in zip(systems, scores, strict=True)]
    for fields, test in zip(objects, tests, strict=False):
        fields.update(mean=test.mean, low=test.low, high=test.high, p_value=test.p_value)
    return json.dumps(objects if len(objects) > 1 else objects[0], indent=2)


def _as_text(systems: list[str], scores: list[BleuScore], tests: list[BootstrapResult]) -> str:
    if len(scores) == 1 and not tests:
        return f"{scores[0]}\n{scores[0].signature}"
    columns = {"BLEU": [f"{bleu.score:.2f}" for bleu in scores]}
    if tests:
        columns["95% interval"] = [f"{test.low:.2f} to {test.high:.2f}" for test in tests]
        columns["p-value"] = ["baseline", *(f"{test.p_value:.4g}" for test in tests[1:])]
    else:
        columns["precisions"] = ["/".join(f"{p:.1f}" for p in bleu.precisions) for bleu in scores]
        columns["BP"] = [f"{bleu.bp:.3f}" for bleu in scores]
    width = max(map(len, ["system", *systems]))
    lines = [name.ljust(width) for name in ["system", *systems]]
    for heading, values in columns.items():
        cells = [heading, *values]
        width = max(map(len, cells))
        lines = [f"{line}  {cell:>{width}}" for line, cell in zip(lines, cells, strict=True)]
    return "\n".join([*lines, scores[0].signature])
