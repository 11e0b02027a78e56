"""The options that the commands for text metrics share."""

import argparse

FILES = """\
Files hold one sentence per line and may be gzipped; - is standard input.
Memory does not grow with them, except for the bootstrap and wer's --ids.
Hints and refusals go by the first 50,000 characters of each."""


def add_systems(parser: argparse.ArgumentParser) -> None:
    """Add the files of the systems, and the option to take them as they are."""
    parser.add_argument(
        "-i",
        "--input",
        nargs="+",
        action="extend",
        metavar="HYP",
        help="a file for each system, after the references (default: standard input)",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="score files that seem to have ids, or to lack spaces between words",
    )


def add_outputs(parser: argparse.ArgumentParser) -> None:
    """Add the significance test and the form of the output."""
    add = parser.add_argument_group("significance").add_argument
    add("-ci", "--confidence", action="store_true", help="add 95%% confidence intervals")
    add(
        "-pbs",
        "--paired-bs",
        action="store_true",
        help="add confidence intervals, and p-values against the first system",
    )
    add(
        "-pbsn",
        "-cin",
        "--paired-bs-n",
        "--confidence-n",
        type=int,
        default=1000,
        metavar="N",
        help="resamples (default: 1000)",
    )
    add("--seed", type=int, default=12345, metavar="N", help="of the resamples (default: 12345)")

    output = parser.add_argument_group("output")
    output.add_argument(
        "-b",
        "--score-only",
        action="store_true",
        help="print only the score; several as a list, or with -f text one to a line",
    )
    output.add_argument(
        "-w", "--width", type=int, metavar="N", help="decimals (default: 2, and 1 with -b)"
    )
    output.add_argument("-q", "--quiet", action="store_true", help="print no hints")
    add = output.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print an object, or for several scores a list")
    add("-f", "--format", choices=["text", "json", "latex"], help="(default: text)")


def system_paths(args: argparse.Namespace) -> list[str]:
    """Check the shared options, and return the files of the systems."""
    systems: list[str] = args.input or ["-"]
    if (systems + args.references).count("-") > 1:
        args.usage_error("standard input can be read only once; name the other files")
    if args.paired_bs_n < 1 or args.seed < 0:
        args.usage_error("--paired-bs-n must be at least 1, and --seed at least 0")
    if args.width is not None and not 0 <= args.width <= 20:
        args.usage_error(f"expected a --width from 0 to 20, found {args.width}")
    if args.score_only and args.paired_bs:
        args.usage_error("--score-only would hide the p-values of --paired-bs; choose one")
    return systems
