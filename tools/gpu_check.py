"""Run the tests marked `gpu`, and time how long a save blocks the loop. It takes under 10 minutes.

From a checkout, with pytest and either torch, JAX or both: `python -m tools.gpu_check`.
"""

import argparse
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Seconds for each stage, so that even one that hangs keeps the whole under ten minutes.
TESTS = {"torch": 330, "jax": 100}
TIMING = 75
TAKES_A_DEVICE = r"def test\w+\([^)]*\bdevice\b"  # that fixture has the mark
# No plugin and no hypothesis, so that a machine which has them runs what a bare one does.
PYTEST = "import sys, pytest; sys.modules['hypothesis'] = None; sys.exit(pytest.main())"


def run(arguments: list[str], seconds: float, output: object = None) -> bool:
    """Run Python on the checkout's source, and tell whether it succeeded in time."""
    sources = os.pathsep.join(map(str, ROOT.glob("packages/*/src")))
    env = os.environ | {
        "PYTHONPATH": sources,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=output, process_group=0) as process:
        try:
            return process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            print(f"stopped after {seconds} seconds", file=sys.stderr)
            return False
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # with the ranks that it has started


def test(framework: str, simulate: bool) -> bool:
    """Run a framework's tests. Only their own files are collected, since others import more."""
    files = []
    for name in "core", "autograd", framework:
        sign = rf'mark\.gpu\("{framework}"' + (f"|{TAKES_A_DEVICE}" if name == "torch" else "")
        paths = sorted(ROOT.glob(f"packages/utils-{name}/tests/**/test_*.py"))
        files += [str(path) for path in paths if re.search(sign, path.read_text("utf-8"))]
    options = ["-q", "-ra", "-m", "gpu", "-W", "ignore::pytest.PytestConfigWarning"]
    if not simulate:
        options.append("--require-gpu")
    elif framework == "torch":
        options.append("--simulate-gpu")
    return run(["-P", "-c", PYTEST, *options, *files], TESTS[framework])


def main() -> int:
    """Run the stages, each in a process of its own, so that torch and JAX take turns on a card."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulate", action="store_true", help="use the simulated GPU, as CI does")
    parser.add_argument("--megabytes", type=float, help="the state to time; 1200 by default")
    parser.add_argument("--folder", help="where to write it; a temporary folder by default")
    options = parser.parse_args()
    megabytes = options.megabytes or (2 if options.simulate else 1200)
    outcomes = {}
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        table = Path(folder, "table.md").resolve()
        with open(table, "w") as rows:
            for name in filter(importlib.util.find_spec, TESTS):
                timing = ["-m", "tools.gpu_timing", name, str(table.parent / name), str(megabytes)]
                timing += ["simulate"] if options.simulate else []
                outcomes[f"{name}'s tests"] = test(name, options.simulate)
                outcomes[f"{name}'s timing"] = run(timing, TIMING, rows)
        print(f"\nA state of {megabytes:g} MB in 300 arrays:")
        print("\n| Device | The loop is blocked by | ms | Times the bare copy |\n|---|---|---|---|")
        print(table.read_text())
    failed = [name for name, passed in outcomes.items() if not passed]
    if not outcomes:
        failed = ["expected torch or JAX, found neither"]
    print(f"Failed: {', '.join(failed)}" if failed else f"Passed: {', '.join(outcomes)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
