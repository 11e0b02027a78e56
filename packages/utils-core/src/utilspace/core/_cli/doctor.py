"""`utilspace doctor`: what to paste into a bug report."""

import argparse
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .diagnosis import Backend, Facts, Resource

_DESCRIPTION = """\
Show the versions, frameworks, CPUs, memory and GPUs that a job would have here, and warn of
usual mistakes. Of the environment, only Slurm's sizes and the rank variables are printed.
torch and jax each start in a process of their own, so one that crashes is reported too.
The exit code is 0 whatever is found."""

_EXAMPLES = """\
examples:
  utilspace doctor
  srun --cpus-per-task=4 utilspace doctor --json"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Add the subcommand."""
    parser = subparsers.add_parser(
        "doctor",
        help="describe this installation and machine, for a bug report",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=30.0,
        metavar="SECONDS",
        help="how long torch and jax may each take to start (default: 30)",
    )
    parser.set_defaults(run=_run)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= 86400:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected seconds, above 0 and up to 86400, found {text!r}")


def _run(arguments: argparse.Namespace) -> int:
    import json

    from .._text.tables import format_table
    from .diagnosis import diagnose

    facts = diagnose(arguments.timeout)
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return 0
    print(format_table(list(_rows(facts))), end="\n\n")
    print("\n".join(f"Warning: {warning}" for warning in facts["warnings"]) or "No warnings.")
    return 0


def _rows(facts: "Facts") -> Iterator[tuple[str, str]]:
    from .._text.units import human_bytes_size

    yield "Python", facts["python"]
    yield "Platform", facts["platform"]
    for name, version in facts["packages"].items():
        if version:
            yield name, version
        elif not facts["packages"].get(name.replace("utils-", "utilspace-")):
            yield name, "not installed"
    for name, backend in facts["backends"].items():
        yield name, _backend(backend)
    yield "Processor", facts["cpus"]["model"] or "unknown"
    yield "CPUs", _resource(facts["cpus"], str)
    yield "Memory", _resource(facts["memory"], human_bytes_size)
    yield "GPUs", _gpus(facts["gpus"]["installed"], facts["gpus"]["visible"])
    yield from facts["variables"].items()


def _backend(backend: "Backend") -> str:
    if backend["status"] == "missing":
        return "not installed"
    parts = []
    if backend["version"]:
        parts.append(backend["version"])
    if backend["flavour"]:
        parts.append(f"{backend['flavour']} wheel")
    if backend["devices"]:
        parts.append(f"devices: {', '.join(backend['devices'])}")
    if backend["error"]:
        parts.append(f"broken: {backend['error']}")
    return "; ".join(parts)


def _resource(resource: "Resource", show: Callable[[int], str]) -> str:
    if resource["usable"] is None:
        return "unknown"
    limits = ", ".join(f"{source} {show(limit)}" for source, limit in resource["limits"].items())
    return f"{show(resource['usable'])} usable, limited by {resource['limited_by']} ({limits})"


def _gpus(installed: list[str], visible: list[str]) -> str:
    text = ", ".join(visible) or "none"
    if visible != installed:
        text += f" (the machine has {', '.join(installed)})"
    return text
