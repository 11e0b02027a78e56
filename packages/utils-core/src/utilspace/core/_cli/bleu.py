"""`utilspace bleu`: standard BLEU of text files."""

from __future__ import annotations

import argparse
from typing import Any

from . import text_options, translation

_DESCRIPTION = f"""\
Score untokenised translations with standard BLEU, equal to sacreBLEU's.
{text_options.FILES}"""

_EXAMPLES = """\
examples:
  utilspace bleu reference.txt -i output.txt
  translate < source.txt | utilspace bleu reference.txt --json
  utilspace bleu first.txt second.txt.gz -i output.txt --tokenize zh
  utilspace bleu reference.txt -i output.txt -m bleu chrf -b -w 2
  utilspace bleu reference.txt -i baseline.txt new.txt --paired-bs"""


def add_parser(subparsers: argparse._SubParsersAction[Any]) -> None:
    """Register the subcommand."""
    parser = subparsers.add_parser(
        "bleu",
        help="score translations with BLEU",
        usage=translation.USAGE,
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    translation.add_options(parser, "bleu")
