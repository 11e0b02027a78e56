"""What `utilspace bleu` and `utilspace chrf` share: all but the default of `--metrics`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from .._metrics.text.bleu.settings import SMOOTH_METHODS, TOKENIZER_NAMES, Settings
from . import text_options

if TYPE_CHECKING:
    from .._metrics.text.metric import Metric, Scored

USAGE = "%(prog)s REF [REF ...] [-i HYP ...] [options]"

# For these languages sacreBLEU chooses a tokeniser that we lack.
_MECAB_LANGUAGES = ("ja", "ko")


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    """Add the options, under sacreBLEU's names too."""
    add = parser.add_argument
    add("references", nargs="+", metavar="REF", help="a file with one reference for each sentence")
    text_options.add_systems(parser)
    add(
        "-m",
        "--metrics",
        nargs="+",
        choices=["bleu", "chrf"],
        default=[command],
        help=f"what to compute (default: {command})",
    )
    add("-lc", "--lowercase", action="store_true", help="ignore case")

    add = parser.add_argument_group("BLEU").add_argument
    add("-tok", "--tokenize", choices=TOKENIZER_NAMES, help="how to split sentences (default: 13a)")
    add("-l", "--language-pair", metavar="SRC-TRG", help="a target of zh makes zh the default")
    add(
        "-s",
        "--smooth-method",
        choices=SMOOTH_METHODS,
        default="exp",
        help="for orders without a match (default: %(default)s)",
    )
    add(
        "-sv",
        "--smooth-value",
        type=float,
        metavar="X",
        help="for floor (default: 0.1) and add-k (1)",
    )

    add = parser.add_argument_group("chrF").add_argument
    add(
        "-cc",
        "--char-order",
        "--chrf-char-order",
        type=int,
        default=6,
        metavar="N",
        help="the longest character n-grams (default: 6)",
    )
    add(
        "-cw",
        "--word-order",
        "--chrf-word-order",
        type=int,
        default=0,
        metavar="N",
        help="the longest word n-grams; 2 gives chrF++ (default: 0)",
    )
    add("--beta", "--chrf-beta", type=float, default=2, metavar="X", help="weight of recall (2)")
    add(
        "--chrf-lowercase",
        action="store_true",
        help="ignore case in chrF, which the bleu command's -lc leaves alone, as in sacreBLEU",
    )
    text_options.add_outputs(parser)
    parser.set_defaults(run=_run, usage_error=parser.error, default_metric=command)


def _run(args: argparse.Namespace) -> int:
    from .text_inputs import TextInputs
    from .text_output import render
    from .text_runner import corpus_of_files, score
    from .text_sample import Sample, print_hints

    systems = text_options.system_paths(args)
    try:
        metrics = _metrics(args)
    except ValueError as error:
        args.usage_error(str(error))
    with TextInputs() as inputs:
        sample = Sample(corpus_of_files(inputs, systems, args.references))
        if not args.force:
            sample.refuse_ids("cut them off")
            if "bleu" in args.metrics and _chosen_tokenizer(args) is None:
                sample.refuse_unsegmented(metrics[0])
        scores = score(args, metrics, sample.corpus, inputs)
    if not args.quiet:
        print_hints(sample.hints(metrics, args.force))
        if args.lowercase and "chrf" in args.metrics and not _lowercases_chrf(args):
            print_hints(["as in sacreBLEU, -lc leaves chrF case-sensitive; add --chrf-lowercase"])
    print(render(args, systems, scores))
    return 0


def _metrics(args: argparse.Namespace) -> list[Metric[Scored]]:
    """Return the chosen metrics, in sacreBLEU's order."""
    from .._metrics.text.bleu.metric import Bleu
    from .._metrics.text.chrf import Chrf

    metrics: list[Metric[Scored]] = []
    if "bleu" in args.metrics:
        tokenize = _chosen_tokenizer(args) or "13a"
        settings = Settings.checked(tokenize, args.lowercase, args.smooth_method, args.smooth_value)
        metrics.append(Bleu(settings))
    if "chrf" in args.metrics:
        metrics.append(Chrf(args.char_order, args.word_order, args.beta, _lowercases_chrf(args)))
    return metrics


def _lowercases_chrf(args: argparse.Namespace) -> bool:
    return bool(args.chrf_lowercase or (args.lowercase and args.default_metric == "chrf"))


def _chosen_tokenizer(args: argparse.Namespace) -> str | None:
    tokenize: str | None = args.tokenize
    language_pair = args.language_pair
    if tokenize or language_pair is None:
        return tokenize
    source, _, target = language_pair.partition("-")
    if not source or not target:
        raise ValueError(f"expected a language pair such as en-de, found {language_pair!r}")
    if target in _MECAB_LANGUAGES:
        raise ValueError(
            f"for {language_pair} sacreBLEU tokenises with MeCab, which is not offered here; "
            "choose a tokeniser, such as --tokenize char, or use chrF"
        )
    return "zh" if target == "zh" else None
