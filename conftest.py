"""Test settings shared by all distributions."""

import functools
import inspect
import re
import subprocess
import sys
import textwrap

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

FRAMEWORK = re.compile(r"torch|jax|syna|ml_dtypes|bfloat16|float8")


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail GPU tests instead of skipping them"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test that names a framework, so that a backend's leg can run only those."""
    source_of = functools.cache(inspect.getsource)
    for item in items:
        words = [item.nodeid, *item.fixturenames, source_of(item.function)]
        if FRAMEWORK.search(" ".join(words)):
            item.add_marker("framework")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Fail a test that is skipped here for want of a framework, and that no leg would select."""
    report = yield
    if not report.skipped or item.get_closest_marker("framework"):
        return report
    if re.search(f"could not import '({FRAMEWORK.pattern})", str(report.longrepr)):
        report.outcome = "failed"
        report.longrepr = "this test needs a framework: add @pytest.mark.framework"
    return report


@functools.cache
def has_gpu(framework):
    # A leg without the framework skips its tests even under --require-gpu.
    module = pytest.importorskip(framework)
    return module.cuda.is_available() if framework == "torch" else module.default_backend() == "gpu"


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        if not has_gpu(*mark.args):
            give_up = pytest.fail if item.config.getoption("--require-gpu") else pytest.skip
            give_up(f"{mark.args[0]} sees no GPU")


@pytest.fixture
def run_python():
    """Run source text in a new interpreter, require success, and return its standard output."""

    def run(source, *args, **options):
        optimise = ["-O"] if sys.flags.optimize else []
        command = [sys.executable, *optimise, "-c", textwrap.dedent(source), *map(str, args)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        if done.returncode:
            pytest.fail(f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}")
        return done.stdout

    return run
