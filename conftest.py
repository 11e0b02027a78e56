"""Test settings shared by all distributions."""

import contextlib
import functools
import importlib.util
import inspect
import os
import re
import subprocess
import sys
import textwrap
import uuid

import pytest

with contextlib.suppress(ImportError):  # the tests marked `gpu` need only pytest
    import hypothesis

    hypothesis.settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    hypothesis.settings.load_profile("seeded")

# Or each process that starts JAX would take 75 % of a GPU, which torch and other workers share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

FRAMEWORK = re.compile(r"torch|jax|syna|ml_dtypes|bfloat16|float8")

# Without keys, a cloud's client asks metadata addresses. So every test, and every process that it
# starts, has dummy keys and a closed port of this machine in place of the user's settings.
NOWHERE = "http://127.0.0.1:9"
for name in list(os.environ):
    if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
        del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret",
    AWS_REGION="us-east-1",
    AWS_ENDPOINT_URL=NOWHERE,
    AWS_METADATA_ENDPOINT=NOWHERE,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AZURE_CONFIG_DIR=os.devnull,
    AZURE_STORAGE_ACCOUNT="testing",
    AZURE_STORAGE_KEY="dGVzdGluZy1zZWNyZXQ=",
    AZURE_STORAGE_SERVICE_ENDPOINT=NOWHERE,
    AZURE_MSI_ENDPOINT=NOWHERE,
    GOOGLE_BEARER_TOKEN="testing-secret",
    GOOGLE_BASE_URL=NOWHERE,
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
)

MOTO = """
import logging, os, sys, threading
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

app, lock = create_backend_app("s3"), threading.Lock()

def one_at_a_time(environ, respond):  # or a conditional put would not be atomic
    with lock:
        return list(app(environ, respond))

logging.getLogger("werkzeug").disabled = True
server = make_server("127.0.0.1", 0, one_at_a_time, threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.port, flush=True)
sys.stdin.read()  # so that it ends with the tests, however they do
os._exit(0)
"""


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail GPU tests instead of skipping them"
    )
    parser.addoption(
        "--simulate-gpu", action="store_true", help="give torch a simulated GPU; use with -m gpu"
    )
    parser.addoption("--s3-port", type=int, help="use this S3 server of 127.0.0.1, and not moto")
    parser.addoption("--azurite-port", type=int, help="also use this Azurite of 127.0.0.1")
    parser.addoption("--trials", type=int, help="pause a writer this often before each call")


def pytest_configure(config):
    if config.getoption("--simulate-gpu"):
        path = config.rootpath / "tools" / "simulated_gpu.py"
        spec = importlib.util.spec_from_file_location("simulated_gpu", path)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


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
    is_portable = "gpu" in item.fixturenames  # it does not spell out "cuda"
    for mark in item.iter_markers("gpu"):
        if mark.args == ("torch",) and is_portable and item.config.getoption("--simulate-gpu"):
            continue
        if not has_gpu(*mark.args):
            give_up = pytest.fail if item.config.getoption("--require-gpu") else pytest.skip
            give_up(f"{mark.args[0]} sees no GPU")


@pytest.fixture
def gpu(pytestconfig):
    """The name of torch's GPUs, real or simulated."""
    return "sim" if pytestconfig.getoption("--simulate-gpu") else "cuda"


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu("torch"))])
def device(request, gpu):
    """The name of each kind of device that torch is tested on."""
    return gpu if request.param == "gpu" else "cpu"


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


@pytest.fixture
def loopback_only(monkeypatch):
    """Send every request for another host to a proxy that does not exist."""
    pytest.importorskip("obstore")
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        for spelling in name, name.upper():
            monkeypatch.setenv(spelling, "127.0.0.1" if name == "no_proxy" else NOWHERE)


@pytest.fixture(scope="session")
def s3_server(request):
    """The endpoint of an S3 server on loopback, which has the bucket "tests"."""
    pytest.importorskip("obstore")
    port, process = request.config.getoption("--s3-port"), None
    if port is None:
        pytest.importorskip("moto")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", MOTO], **pipes)
        port = int(process.stdout.readline())
    endpoint = f"http://127.0.0.1:{port}"
    session = pytest.importorskip("botocore.session").Session()
    direct = pytest.importorskip("botocore.config").Config(proxies={})
    client = session.create_client("s3", endpoint_url=endpoint, config=direct)
    with contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
        client.create_bucket(Bucket="tests")
    yield endpoint
    if process is not None:
        process.communicate()


@pytest.fixture
def s3(s3_server, loopback_only, monkeypatch):
    """The URL of an empty folder in a bucket."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture
def az(request, loopback_only, monkeypatch):
    """The same in the container "tests" of an Azurite, as CONTRIBUTING.md starts one."""
    port = request.config.getoption("--azurite-port")
    monkeypatch.setenv("AZURE_STORAGE_SERVICE_ENDPOINT", f"http://127.0.0.1:{port}/testing")
    return f"az://tests/{uuid.uuid4().hex}"
