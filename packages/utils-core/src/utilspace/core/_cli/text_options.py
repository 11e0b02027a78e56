"""The options that the commands for text metrics share."""

import argparse


def add_inputs(parser: argparse.ArgumentParser) -> None:
    """Add the files of references and of systems."""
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


def add_outputs(parser: argparse.ArgumentParser) -> None:
    """Add the significance test and the form of the output."""
    add = parser.add_argument
    add(
        "--paired-bs",
        action="store_true",
        help="add confidence intervals, and p-values against the first system",
    )
    add("--paired-bs-n", type=int, default=1000, metavar="N", help="resamples (default: 1000)")
    add("--seed", type=int, default=12345, metavar="N", help="of the resamples (default: 12345)")
    add("--json", action="store_true", help="print an object, or for several systems a list")
