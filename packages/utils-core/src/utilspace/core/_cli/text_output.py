"""The scores of the text commands as lines, tables, JSON or LaTeX."""

import argparse
import json
from typing import Any

from .._metrics.text.bleu.formula import BleuScore
from .._metrics.text.bootstrap import BootstrapScore
from .._metrics.text.chrf import ChrfScore
from .._metrics.text.metric import Scored
from .._metrics.text.wer import WerScore
from .._text.tables import format_table
from .text_runner import Scores

_LATEX_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "^": r"\^{}",
        "~": r"\~{}",
    }
)


def render(args: argparse.Namespace, systems: list[str], metrics: list[Scores]) -> str:
    """Return the output that the options ask for."""
    if args.score_only:
        return _bare(args, metrics)
    if args.json or args.format == "json":
        return _json(args, systems, metrics)
    decimals = _decimals(args, default=2)
    if args.format == "latex":
        return "\n\n".join(_latex(args, systems, scores, decimals) for scores in metrics)
    return "\n\n".join(_text(args, systems, scores, decimals) for scores in metrics)


def _decimals(args: argparse.Namespace, default: int) -> int:
    return default if args.width is None else int(args.width)


def _bare(args: argparse.Namespace, metrics: list[Scores]) -> str:
    """Print as sacreBLEU's `-b` does, since scripts parse it."""
    decimals = _decimals(args, default=1)
    lines = []
    for scores in metrics:
        for system, result in enumerate(scores.results):
            line = f"{result.score:.{decimals}f}"
            if scores.tests:
                test = scores.tests[system]
                margin = (test.high - test.low) / 2
                line += f" (μ = {test.mean:.{decimals}f} ± {margin:.{decimals}f})"
            lines.append(line)
    if len(lines) == 1 or args.confidence or args.format in ("text", "latex"):
        return "\n".join(lines)
    return "[\n" + ",\n".join(lines) + "\n]"


def _json(args: argparse.Namespace, systems: list[str], metrics: list[Scores]) -> str:
    objects = []
    for scores in metrics:
        for index, (system, result) in enumerate(zip(systems, scores.results, strict=True)):
            fields: dict[str, Any] = {"system": system, **vars(result)}
            if args.format == "json" or len(metrics) > 1:
                fields["name"] = scores.name  # a `BleuScore` has none
            if args.width is not None:
                fields["score"] = round(result.score, args.width)
            if scores.tests:
                test = scores.tests[index]
                fields.update(mean=test.mean, low=test.low, high=test.high)
                if args.paired_bs:
                    fields["p_value"] = test.p_value
            objects.append(fields)
    return json.dumps(objects[0] if len(objects) == 1 else objects, indent=2)


def _text(args: argparse.Namespace, systems: list[str], scores: Scores, decimals: int) -> str:
    first = scores.results[0]
    if len(systems) == 1 and not scores.tests:
        # Every result prints as `NAME = 12.34`, with its details after that.
        text = str(first).replace(f"= {first.score:.2f}", f"= {first.score:.{decimals}f}", 1)
    else:
        rows = _rows(args, systems, scores, decimals)
        text = format_table(rows, right=range(1, len(rows[0])))
    return f"{text}\n{first.signature}"


def _latex(args: argparse.Namespace, systems: list[str], scores: Scores, decimals: int) -> str:
    rows = _rows(args, systems, scores, decimals)
    heading, *body = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in rows
    )
    lines = [r"\begin{tabular}{l" + "r" * (len(rows[0]) - 1) + "}", r"\toprule", heading]
    lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, f"% {scores.results[0].signature}"])


def _rows(
    args: argparse.Namespace, systems: list[str], scores: Scores, decimals: int
) -> list[list[str]]:
    if scores.tests:
        details = [_test_cells(test, args.paired_bs, decimals) for test in scores.tests]
    else:
        details = [_detail_cells(result) for result in scores.results]
    rows = [["system", scores.name, *details[0]]]
    for system, result, cells in zip(systems, scores.results, details, strict=True):
        rows.append([system, f"{result.score:.{decimals}f}", *cells.values()])
    return rows


def _test_cells(test: BootstrapScore[Scored], paired: bool, decimals: int) -> dict[str, str]:
    cells = {"95% interval": f"{test.low:.{decimals}f} to {test.high:.{decimals}f}"}
    if paired:
        cells["p-value"] = "baseline" if test.p_value is None else f"{test.p_value:.4g}"
    return cells


def _detail_cells(result: Scored) -> dict[str, str]:
    cells = {}
    if isinstance(result, BleuScore):
        cells["precisions"] = "/".join(f"{precision:.1f}" for precision in result.precisions)
        cells["BP"] = f"{result.bp:.3f}"
    elif isinstance(result, ChrfScore):
        cells["precision"] = f"{result.precision:.1f}"
        cells["recall"] = f"{result.recall:.1f}"
    elif isinstance(result, WerScore):
        cells["sub"] = str(result.substitutions)
        cells["del"] = str(result.deletions)
        cells["ins"] = str(result.insertions)
        cells["ref_len"] = str(result.ref_len)
    return cells
