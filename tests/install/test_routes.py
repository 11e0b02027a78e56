"""The documented ways to install, each in a new environment outside the checkout."""

import shutil
import sys
import zipfile

MEMBERS = ["core", "torch", "jax", "autograd"]


def test_wheels_built_from_the_sdists(clone, tmp_path, run, environment):
    for member in MEMBERS:
        run(sys.executable, "-m", "build", "-o", tmp_path, f"packages/utils-{member}", cwd=clone)
    wheels = {member: next(tmp_path.glob(f"utils_{member}-*.whl")) for member in MEMBERS}
    for member, wheel in wheels.items():
        with zipfile.ZipFile(wheel) as archive:
            files = [name for name in archive.namelist() if ".dist-info/" not in name]
        assert all(name.startswith(f"utilspace/{member}/") for name in files)
        assert f"utilspace/{member}/py.typed" in files
    quickstart = shutil.copy(clone / "examples/quickstart.py", tmp_path)
    shutil.rmtree(clone)

    env = environment()
    env.install(wheels["core"], wheels["autograd"])
    assert env.packages() == {"numpy", "utils-core", "utils-autograd"}
    assert "BLEU after" in env.python(quickstart)

    env.install("--no-deps", wheels["torch"], wheels["jax"])
    (tmp_path / "downstream.py").write_text(
        "from utilspace import autograd, core, jax, torch\n"
        "reveal_type(core.hms(1))\n"
        "reveal_type(torch.generate_uuid())\n"
        "reveal_type(jax.StopWatch().seconds())\n"
        "reveal_type(autograd.array_equal(1, 1))\n"
        "core.hsm(1)\n"
        "core.BleuStats(tokenize='13A', smooth_method='Exp')\n"
        "core.WerStats(unit='words', normalize='Basic')\n"
    )
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", env.executable]
    report = run(*mypy, "downstream.py", cwd=tmp_path, check=False).replace("builtins.", "")
    types = [line.split('"')[1] for line in report.splitlines() if "Revealed" in line]
    assert types == ["str", "str", "float", "bool"], report
    assert 'has no attribute "hsm"' in report
    assert "Found 5 errors" in report

    env.python("-m", "pip", "uninstall", "--yes", "utils-torch")
    source = """
from importlib.util import find_spec
from utilspace import autograd, core, jax
print(find_spec("utilspace.torch"), core.hms(61), autograd.pair(2), jax.StopWatch.__name__)
"""
    assert env.python("-c", source) == "None 0:01:01 (2, 2) StopWatch\n"


def test_a_git_url_twice_at_one_commit(clone, tmp_path, monkeypatch, run, environment):
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "cache"))
    commit = run("git", "rev-parse", "HEAD", cwd=clone).strip()
    requirement = f"utilspace[autograd] @ git+file://localhost{clone}@{commit}"
    for name in ("first", "second"):  # the second takes the root's wheel from pip's cache
        env = environment(name)
        env.install(requirement)
        assert env.packages() == {"numpy", "utilspace", "utils-core", "utils-autograd"}
        assert list(tmp_path.glob("cache/**/utilspace-*.whl"))
    assert "BLEU after" in env.python(clone / "examples/quickstart.py")
    assert f"{commit}#subdirectory=packages/utils-core" in env.python("-m", "pip", "freeze")


def test_the_root_gives_just_what_each_extra_names(clone, environment):
    env = environment()
    env.install(clone)
    assert env.packages() == {"numpy", "utilspace", "utils-core"}

    source = "from importlib.metadata import requires; print(*requires('utilspace'), sep='\\n')"
    extras = {}
    for line in env.python("-c", source).splitlines():
        name = line.replace(">", " ").replace("@", " ").split()[0]
        assert not name.startswith("utils-") or f"{clone.as_uri()}/packages/{name}" in line
        extras.setdefault(line.partition("extra == ")[2].strip("'\""), set()).add(name)
    assert extras == {
        "": {"utils-core"},
        **{backend: {f"utils-{backend}"} for backend in MEMBERS[1:]},
        "hdf5": {"h5py"},
        "orbax": {"tensorstore"},
        "pickle": {"cloudpickle"},
        "fast": {"isal"},
        "wer": {"rapidfuzz"},
        "cloud": {"obstore", "botocore"},
        "all": {
            "utils-torch",
            "utils-jax",
            "utils-autograd",
            "h5py",
            "cloudpickle",
            "isal",
            "rapidfuzz",
            "tensorstore",
            "obstore",
            "botocore",
        },
    }


def test_a_library_that_names_two_members_by_url(clone, tmp_path, run, environment):
    commit = run("git", "rev-parse", "HEAD", cwd=clone).strip()
    page = (clone / "docs/installing.md").read_text("utf-8")
    recipe = page.split("```toml\n")[1].partition("```")[0]
    recipe = recipe.replace("REPO", f"file://localhost{clone}").replace("COMMIT", commit)
    (tmp_path / "library").mkdir()
    (tmp_path / "library/pyproject.toml").write_text(recipe.replace("torch", "autograd"))
    env = environment()
    env.install(tmp_path / "library")
    assert env.packages() == {"numpy", "utils-core", "utils-autograd", "my-library"}
