"""Runs the benchmarks and prints a Markdown table."""

import argparse
import importlib
import multiprocessing
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

from . import jobs
from .harness import JOBS, Options


def main() -> None:
    """Run the jobs named on the command line, or all of them."""
    # One BLAS thread, set before any job module imports numpy.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for module in pkgutil.iter_modules(jobs.__path__):
        importlib.import_module(f"{jobs.__name__}.{module.name}")

    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(JOBS)}")
    parser.add_argument(
        "--corpus",
        nargs=3,
        type=Path,
        default=(),
        metavar=("REF", "HYP1", "HYP2"),
        help="a reference and two system outputs, a sentence per line (default: generated)",
    )
    parser.add_argument("--turns", type=int, default=Options.turns, help="the best one counts")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="draw the charts there")
    args = parser.parse_args()
    for name in args.jobs:
        if name not in JOBS:
            parser.error(f"unknown job {name!r}; expected one of {', '.join(JOBS)}")

    print("| Workload | Ours | Compared with | Theirs | Ratio |\n|---|---|---|---|---|")
    sys.stdout.flush()
    for name in args.jobs or JOBS:
        # A process per job: memory that an earlier one freed would spare the next its page faults.
        with tempfile.TemporaryDirectory() as scratch:
            options = Options(Path(scratch), args.corpus, args.turns, args.charts)
            process = multiprocessing.get_context("fork").Process(target=run, args=(name, options))
            process.start()
            process.join()
        if process.exitcode:
            sys.exit(f"the job {name} failed")


def run(name: str, options: Options) -> None:
    """Print the rows of one job."""
    for measurement in JOBS[name](options):
        for figure in measurement.measure(options):
            print("|", " | ".join(figure.cells()), "|", flush=True)


main()
