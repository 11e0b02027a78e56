"""`utilspace chrf`: chrF or chrF++ of text files."""

from __future__ import annotations

import argparse
from typing import Any

from . import text_options, translation

_DESCRIPTION = f"""\
Score untokenised translations with chrF or chrF++, equal to sacreBLEU's.
{text_options.FILES}"""

_EXAMPLES = """\
examples:
  utilspace chrf reference.txt -i output.txt
  utilspace chrf first.txt second.txt.gz -i output.txt --word-order 2
  utilspace chrf reference.txt -i baseline.txt new.txt --paired-bs"""


def add_parser(subparsers: argparse._SubParsersAction[Any]) -> None:
    """Register the subcommand."""
    parser = subparsers.add_parser(
        "chrf",
        help="score translations with chrF",
        usage=translation.USAGE,
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    translation.add_options(parser, "chrf")
