"""The test matrix and the other checks. `nox --list` shows them; CONTRIBUTING.md explains."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nox
import nox.command

CURRENT = f"{sys.version_info.major}.{sys.version_info.minor}"
PYTHONS = sorted({"3.11", "3.12", "3.13", "3.14", CURRENT})
MEMBERS = ("core", "torch", "jax", "autograd")
CORE_WITH_EXTRAS = "core[hdf5,pickle,fast,wer,cloud,orbax]"
TORCH_CPU = "torch==2.13.0+cpu"
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
FLAVOURS = [nox.param("cpu", id="cpu"), nox.param("cuda", id="cuda", tags=["cuda"])]
# Tests that cover whichever distributions are installed, and so run in every leg.
EVERYWHERE = ("tests/contract", "tests/test_docstrings.py", "tests/test_imports.py")

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|venv"  # pip takes minutes longer
nox.options.error_on_missing_interpreters = True
nox.options.sessions = [
    *("lint", "walls", "api"),
    *(f"core-{CURRENT}", f"autograd-{CURRENT}", f"torch-{CURRENT}(cpu)", f"jax-{CURRENT}(cpu)"),
    "together",
]

# Packages are compiled on first import, not on install; without the cache every import would be.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_wheels: dict[str, str] = {}
_wheelhouse = tempfile.TemporaryDirectory()
_cpu_legs: list[str] = []  # where the backends' legs of this run have their packages


@nox.session(tags=["ci"])
def lint(session: nox.Session) -> None:
    """Run ruff on all code."""
    install(session, *group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session(tags=["ci"])
def walls(session: nox.Session) -> None:
    """Check the walls between and inside the distributions, and the repository's own tools."""
    install(session, *group("test"), *group("api"))
    session.run("python", "-m", "pytest", "-q", "tests/repository")  # -m puts tools/ on the path


@nox.session(tags=["ci"])
def api(session: nox.Session) -> None:
    """Hold the API against its record and the reference; `-- --update` records additions."""
    install_members(session, "core", tools="api")
    session.run("python", "-m", "tools.api_record", *session.posargs)
    session.run("python", "-m", "tools.reference", *session.posargs)


@nox.session
def types(session: nox.Session) -> None:
    """Run mypy --strict on the source; `together` does so too."""
    install_torch(session, "cpu")
    install_members(session, CORE_WITH_EXTRAS, "torch", "jax", "autograd", tools="types")
    run_mypy(session)


@nox.session(python=PYTHONS, tags=["ci"])
def core(session: nox.Session) -> None:
    """Test core with its extras; with `-- --full`, first with numpy alone under -O."""
    if is_full(session):
        install_members(session, "core")
        run_tests(session, "core", optimise=True)
    install_members(session, CORE_WITH_EXTRAS)
    check_flavours(session)
    run_tests(session, "core")


@nox.session(python=PYTHONS, tags=["ci"])
def autograd(session: nox.Session) -> None:
    """Test autograd with no framework installed."""
    install_members(session, "core", "autograd")
    check_flavours(session)
    run_tests(session, "autograd")


@nox.session(python=PYTHONS, tags=["ci"])
@nox.parametrize("flavour", FLAVOURS)
def torch(session: nox.Session, flavour: str) -> None:
    """Test utils-torch, and what core and autograd do with torch."""
    with discarded(session, if_=flavour == "cuda"):
        install_torch(session, flavour)
        install_members(session, "core", "torch", "autograd")
        install(session, *group("test-torch"))
        check_flavours(session, torch=flavour)
        lend_packages(session, flavour)
        run_tests(session, "torch", "core", "autograd", framework_only=not is_full(session))


@nox.session(python=PYTHONS, tags=["ci"])
@nox.parametrize("flavour", FLAVOURS)
def jax(session: nox.Session, flavour: str) -> None:
    """Test utils-jax, and what core and autograd do with JAX."""
    with discarded(session, if_=flavour == "cuda"):
        if flavour == "cuda":
            install(session, "jax[cuda13]")
            if not shutil.which("nvidia-smi"):
                session.env["JAX_PLATFORMS"] = "cpu"  # or the plugin logs a traceback
        install_members(session, "core", "jax", "autograd")
        install(session, *group("test-jax"))
        check_flavours(session, jax=flavour)
        lend_packages(session, flavour)
        run_tests(session, "jax", "core", "autograd", framework_only=not is_full(session))


@nox.session(python="3.11", tags=["ci"])
def oldest(session: nox.Session) -> None:
    """Test everything at the lower bounds that the distributions declare."""
    with discarded(session):
        install(session, *lower_bounds())
        install_members(session, CORE_WITH_EXTRAS, "torch", "jax", "autograd")
        check_flavours(session, torch="cuda", jax="cpu")
        run_tests(session, *MEMBERS)


@nox.session(tags=["ci"])
def smoke(session: nox.Session) -> None:
    """Try the main features of core and autograd; the workflow also does on Windows and macOS."""
    install_members(session, "core[wer]", "autograd")
    run_pytest(session, "tests/test_smoke.py")


@nox.session(tags=["ci"])
def syna(session: nox.Session) -> None:
    """Test autograd beside syna."""
    install(session, *group("syna"))
    install_members(session, "core", "autograd")
    check_flavours(session)
    session.run("python", "-c", "import syna")
    run_tests(session, "autograd")


@nox.session(tags=["ci"])
def together(session: nox.Session) -> None:
    """Run mypy --strict, the contract tests, the examples, the manual and the simulated GPU."""
    if len(_cpu_legs) == 2:  # borrow the frameworks, which those legs have compiled
        Path(site_packages(session), "legs.pth").write_text("\n".join(_cpu_legs))
        install_members(session, CORE_WITH_EXTRAS)
        check_flavours(session, torch="cpu", jax="cpu")
    else:
        install_everything(session)
    install(session, *group("types"))
    run_mypy(session)
    tests = "tests/contract", "tests/test_examples.py", "tests/test_manual.py"
    run_pytest(session, *tests, "-m", "not other_libraries")
    session.run("python", "-m", "tools.gpu_check", "--simulate")


@nox.session(name="install", tags=["ci"])
def install_routes(session: nox.Session) -> None:
    """Try each documented way to install, outside the checkout."""
    install(session, *group("test"), *group("types"), *group("packaging"))
    run_pytest(session, "tests/install")


@nox.session(tags=["ci"])
def coverage(session: nox.Session) -> None:
    """Require the tests to cover 95 % of each distribution's lines and branches."""
    install_everything(session)
    install(session, "coverage>=7.10.3", *group("syna"))
    session.env["COVERAGE_FILE"] = str(Path(session.create_tmp(), "coverage").resolve())
    # One run for all, since the backends' tests are what covers core's adapters.
    folders = [package_folder(session, member) for member in MEMBERS]
    tests = [f"packages/utils-{member}/tests" for member in MEMBERS]
    source = f"--source={','.join(folders)}"
    session.run("coverage", "erase")
    session.run("coverage", "run", source, "-m", "pytest", "-q", "-n", "auto", *tests)
    session.run("coverage", "combine", "--quiet")
    for folder in folders:
        session.run("coverage", "report", f"--include={folder}/*")


@nox.session(tags=["ci"])
def parity(session: nox.Session) -> None:
    """Compare with the four originals and sacreBLEU, and resume real libraries' loops."""
    install_everything(session)
    install(session, *group("originals"), *group("loops"))
    run_pytest(session, "tests/parity")
    run_pytest(session, "tests/test_manual.py", "-m", "other_libraries")


@nox.session(tags=["ci"])
def docs(session: nox.Session) -> None:
    """Build the manual into site/, failing on any warning."""
    install(session, *group("docs"))
    session.run("mkdocs", "build", "--strict", env={"NO_MKDOCS_2_WARNING": "1"})  # an advertisement


@nox.session
def bench(session: nox.Session) -> None:
    """Time ours against the originals and the fastest peers; `-- --help` lists the jobs."""
    install_everything(session)
    install(session, *group("originals"), *group("peers"))
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def release(session: nox.Session) -> None:
    """Check a tag, build both names into dist/ and test the wheel: `-- utils-jax-v1.0.1`."""
    install(session, "build")
    checked = session.run("python", "-m", "tools.release", *session.posargs, silent=True)
    member = str(checked).strip()
    session.run("python", "-m", "tools.index_names", member)
    if member == "root":  # its own wheel would name paths of this machine
        return
    session.run("python", "-m", "build", "--outdir", "dist", f"packages/utils-{member}")
    _wheels[member] = str(max(Path("dist").glob(f"utils_{member}-*.whl"), key=os.path.getmtime))
    if member == "torch":
        install_torch(session, "cpu")
    install_members(session, CORE_WITH_EXTRAS, member)
    session.posargs.clear()
    run_tests(session, member)


def group(name: str) -> tuple[str, ...]:
    """Return a dependency group of the root pyproject.toml."""
    return nox.project.dependency_groups(nox.project.load_toml(), name)


def install(session: nox.Session, *requirements: str) -> None:
    """Install without byte-compiling, which is most of the time that a framework takes."""
    session.install("--no-compile", *requirements)


def install_members(session: nox.Session, *members: str, tools: str = "test") -> None:
    """Install members such as "core[hdf5]" from their wheels, with a group of tools."""
    paths, requirements = [], []
    for member in members:
        name, bracket, extras = member.partition("[")
        if name not in _wheels:
            _wheels[name] = build_wheel(session, name)
        paths.append(_wheels[name])
        requirements.append(_wheels[name] + bracket + extras)
    session.install("--no-deps", "--force-reinstall", *paths)  # a reused environment has old ones
    servers = group("test-cloud") if tools == "test" and CORE_WITH_EXTRAS in members else ()
    install(session, *requirements, *group(tools), *servers)


def build_wheel(session: nox.Session, member: str) -> str:
    """Build a member's wheel, and return its path."""
    folder = Path(_wheelhouse.name, member)
    build = ["pip", "wheel", "--no-deps", "--wheel-dir"]
    if session.venv_backend == "uv":
        build = ["uv", "build", "--wheel", "--out-dir"]
    session.run(*build, str(folder), f"./packages/utils-{member}", silent=True, external=True)
    return str(next(folder.glob("*.whl")))


def install_torch(session: nox.Session, flavour: str) -> None:
    """Install torch before anything that would pull PyPI's build, which on Linux is CUDA's."""
    install(session, "pip")  # uv would not find a wheel through pip's mirror settings
    pip = ["python", "-m", "pip", "install", "--no-compile"]
    if flavour == "cuda" or sys.platform == "darwin":
        session.run_install(*pip, "torch", silent=True)
        return
    for index in ((), ("--index-url", TORCH_CPU_INDEX)):  # a mirror that has the wheel wins
        with contextlib.suppress(nox.command.CommandFailed):
            session.run_install(*pip, TORCH_CPU, "--retries", "1", *index, silent=True)
            return
    give_up = session.error if os.environ.get("CI") else session.skip
    give_up(
        f"{TORCH_CPU} for Python {session.python or CURRENT} is neither on your index nor to be "
        f"had from {TORCH_CPU_INDEX}. Use another Python, or the torch(cuda) leg, which also runs "
        "without a GPU"
    )


def install_everything(session: nox.Session) -> None:
    """Install all four distributions with core's extras, on CPU wheels."""
    install_torch(session, "cpu")
    install_members(session, CORE_WITH_EXTRAS, "torch", "jax", "autograd")
    install(session, *group("test-torch"), *group("test-jax"))
    check_flavours(session, torch="cpu", jax="cpu")


def lend_packages(session: nox.Session, flavour: str) -> None:
    """Offer a backend leg's packages to `together`, if that could use them."""
    if flavour == "cpu" and session.python == CURRENT:
        _cpu_legs.append(site_packages(session))


def site_packages(session: nox.Session) -> str:
    """Return the folder that a session installs into."""
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    return str(session.run("python", "-c", code, silent=True)).strip()


def package_folder(session: nox.Session, member: str) -> str:
    """Return where a member is installed."""
    code = f"import utilspace.{member} as m; print(*m.__path__)"
    return str(session.run("python", "-c", code, silent=True)).strip()


def lower_bounds() -> list[str]:
    """Pin each third-party requirement of the members to its lower bound."""
    pins = set()
    for member in MEMBERS:
        project = nox.project.load_toml(f"packages/utils-{member}/pyproject.toml")["project"]
        for items in (project["dependencies"], *project.get("optional-dependencies", {}).values()):
            pins |= {r.replace(">=", "==") for r in items if not r.startswith("utils-")}
    return sorted(pins)


def check_flavours(session: nox.Session, torch: str = "absent", jax: str = "absent") -> None:
    """Fail unless the environment really holds the wheels that the leg is about."""
    session.run("python", "-m", "tools.flavours", torch, jax)


def is_full(session: nox.Session) -> bool:
    """Tell whether `-- --full` asks each leg for all tests, even those that another leg runs."""
    return "--full" in session.posargs


def run_mypy(session: nox.Session) -> None:
    """Check the source of all members."""
    session.run("mypy", *(f"packages/utils-{member}/src" for member in MEMBERS))


def run_tests(
    session: nox.Session, *members: str, framework_only: bool = False, optimise: bool = False
) -> None:
    """Run the members' own tests and the shared ones."""
    arguments = [*(f"packages/utils-{member}/tests" for member in members), *EVERYWHERE]
    if framework_only:
        arguments += ["-m", "framework"]
    env = {}
    if optimise:
        env["PYTHONOPTIMIZE"] = "1"  # unlike the flag, the variable reaches the workers
    run_pytest(session, *arguments, env=env)


def run_pytest(session: nox.Session, *arguments: str, env: dict[str, str] | None = None) -> None:
    """Run pytest on all cores, with the arguments that follow `--` on the command line."""
    given = [argument for argument in session.posargs if argument != "--full"]
    pytest = ["python", "-P", "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal"]
    one_thread = {"OMP_NUM_THREADS": "1"}  # there is a worker on each core already
    session.run(*pytest, *arguments, *given, env=one_thread | (env or {}))


@contextlib.contextmanager
def discarded(session: nox.Session, if_: bool = True) -> Iterator[None]:
    """Delete the environment afterwards: with CUDA libraries it takes about 5 GB."""
    try:
        yield
    finally:
        if if_:
            shutil.rmtree(session.virtualenv.location)
