"""The `utilspace` command: its subcommands, and how a run ends."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .._python.extras import core_version
from . import bleu, chrf, convert, diff, doctor, inspect, wer

_EXAMPLES = """\
examples:
  utilspace bleu reference.txt -i output.txt
  utilspace chrf reference.txt -i output.txt
  utilspace wer reference.txt -i transcript.txt --show-errors
  utilspace doctor
  utilspace inspect checkpoint.npz
  utilspace diff before.npz after.npz
  utilspace convert checkpoint.npz model.safetensors --select model

Each command has its own --help. After Ctrl-C the exit code is 130, and after
a closed pipe 141; neither prints anything."""

# What a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Parser(argparse.ArgumentParser):
    """Keeps the layout of examples, and reports a usage error in one line."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see '{self.prog} --help')\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code.

    That is 0 for success, 2 for wrong usage, and for any other error the subcommand's
    `error_code`: 1, unless it chose another with `set_defaults`.
    """
    # Escape characters that the locale cannot encode.
    stdout = sys.stdout
    if isinstance(stdout, io.TextIOWrapper) and (
        stdout.errors == "strict" or stdout.encoding == "ascii"
    ):
        stdout.reconfigure(errors="backslashreplace")
    args = argparse.Namespace(error_code=1)
    try:
        code = _run(argv, args)
        print(end="", flush=True)  # a failed write must show here, not at exit
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_unwritable_output()
        return _PIPE_CLOSED
    except (OSError, ValueError, ImportError, MemoryError) as error:
        _drop_unwritable_output()
        if sys.stderr:  # without one, `print` would mix the error into the results
            print(f"utilspace: error: {_one_line(error)}", file=sys.stderr)
        return int(args.error_code)
    return code


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the command, with every subcommand added."""
    parser = _Parser(
        prog="utilspace",
        description="Score translations and transcripts, look into and convert checkpoints,\n"
        "and describe this machine.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"utilspace {core_version()}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (bleu, chrf, wer, doctor, inspect, diff, convert):
        command.add_parser(subparsers)
    return parser


def _run(argv: Sequence[str] | None, args: argparse.Namespace) -> int:
    try:
        build_parser().parse_args(argv, args)
        return int(args.run(args))
    except SystemExit as stop:  # how argparse ends after --help, --version or a usage error
        return int(stop.code or 0)


def _drop_unwritable_output() -> None:
    """Keep Python from failing once more when it flushes standard output at exit."""
    try:
        print(end="", flush=True)
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        text = str(error) or type(error).__name__
    return " ".join(line.strip() for line in text.splitlines())
