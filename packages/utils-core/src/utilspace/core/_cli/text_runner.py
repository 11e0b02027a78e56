"""Scoring the files of a command line with any text metric, and printing the results."""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial

from .._metrics.text.bootstrap import BootstrapScore, bootstrap_systems
from .._metrics.text.corpus import Corpus
from .._metrics.text.metric import Metric, Score, Scored
from .._text.tables import format_table
from .text_inputs import TextInputs

_WHAT_COUNTS = " (an empty line is a sentence too, and only LF or CRLF ends a line)"


def run_metric(
    args: argparse.Namespace, metric: Metric[Score], details: Callable[[Score], dict[str, str]]
) -> int:
    """Score and print. `details` gives the cells that follow a score in the table, by heading."""
    systems = args.input or ["-"]
    paths = systems + args.references
    if paths.count("-") > 1:
        args.usage_error("standard input can be read only once; name the other files")
    if args.paired_bs_n < 1 or args.seed < 0:
        args.usage_error("--paired-bs-n must be at least 1, and --seed at least 0")

    tests: list[BootstrapScore[Score]] = []
    with TextInputs() as inputs:
        streams = [inputs.lines(path) for path in paths]
        corpus = Corpus(streams, inputs.names, len(systems), _WHAT_COUNTS)
        if args.paired_bs:
            on_progress = partial(inputs.show, "resampling")
            tests = bootstrap_systems(metric, corpus, args.paired_bs_n, args.seed, on_progress)
            results = [test.result for test in tests]
        else:
            results = metric.score_systems(corpus)
        if not inputs.lines_read:
            raise ValueError(f"there is nothing to score: {' and '.join(inputs.names)} are empty")

    if args.json:
        print(_as_json(systems, results, tests))
        return 0
    if tests:
        print(_as_table(systems, metric.name, results, [_test_cells(test) for test in tests]))
    elif len(results) > 1:
        print(_as_table(systems, metric.name, results, [details(result) for result in results]))
    else:
        print(results[0])
    print(results[0].signature)
    return 0


def _as_json(
    systems: list[str], results: Sequence[Scored], tests: Sequence[BootstrapScore[Scored]]
) -> str:
    objects = []
    for system, result in zip(systems, results, strict=True):
        objects.append({"system": system, **vars(result)})
    for fields, test in zip(objects, tests, strict=False):
        fields.update(mean=test.mean, low=test.low, high=test.high, p_value=test.p_value)
    if len(objects) == 1:
        return json.dumps(objects[0], indent=2)
    return json.dumps(objects, indent=2)


def _test_cells(test: BootstrapScore[Scored]) -> dict[str, str]:
    p_value = "baseline"
    if test.p_value is not None:
        p_value = f"{test.p_value:.4g}"
    return {"95% interval": f"{test.low:.2f} to {test.high:.2f}", "p-value": p_value}


def _as_table(
    systems: list[str], name: str, results: Sequence[Scored], details: list[dict[str, str]]
) -> str:
    rows = [["system", name, *details[0]]]
    for system, result, cells in zip(systems, results, details, strict=True):
        rows.append([system, f"{result.score:.2f}", *cells.values()])
    return format_table(rows, right=range(1, len(rows[0])))
