"""The names for an index, against a local one that also holds another project's utils-core."""

import json
import shutil
import sys
import zipfile

import pytest


def write_wheel(folder, name, version, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requires]
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")


@pytest.fixture
def index(clone, tmp_path, run):
    """The URL of a simple index, which is all that the installers may use."""
    members = ["core", "torch", "jax", "autograd", "root"]
    run(sys.executable, "-m", "tools.index_names", *members, cwd=clone)
    files = clone / "dist/index"
    for wheel in files.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            [name] = [name for name in archive.namelist() if name.endswith("/METADATA")]
            metadata = archive.read(name).decode()
        assert "utils-core" not in metadata
        assert "Private ::" not in metadata
    run(sys.executable, "-m", "pip", "download", "--only-binary=:all:", "numpy", cwd=files)
    write_wheel(files, "utils-core", "1.5")
    write_wheel(files, "first-library", "1", ["utilspace-autograd>=2.0,<3"])
    write_wheel(files, "second-library", "1", ["utilspace-core>=2.0", "utilspace[autograd]~=2.0"])
    write_wheel(files, "third-library", "1", ["utilspace-torch", "utilspace-jax"])
    for name in ("torch", "jax", "jaxlib", "isal"):  # only their names matter here
        write_wheel(files, name, "2.4")
    for file in files.iterdir():
        project = tmp_path / "simple" / file.name.partition("-")[0].replace("_", "-")
        project.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, project)
        with open(project / "index.html", "a") as page:
            page.write(f'<a href="{file.name}">{file.name}</a>\n')
    return (tmp_path / "simple").as_uri()


def test_libraries_install_together_and_never_take_the_other_project(
    index, clone, tmp_path, run, environment
):
    libraries = ["first-library", "second-library", "third-library"]
    by_pip, by_uv = environment("pip"), environment("uv")
    by_pip.python("-m", "pip", "--isolated", "install", "--no-compile", "-i", index, *libraries)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--no-config", "--no-cache"]
    run(*uv, "--python", by_uv.executable, "--index-url", index, *libraries, cwd=tmp_path)

    ours = {f"utilspace{member}" for member in ("", "-core", "-torch", "-jax", "-autograd")}
    for env in (by_pip, by_uv):
        assert env.packages() == {*ours, *libraries, "numpy", "torch", "jax", "jaxlib", "isal"}
        env.python("-m", "pip", "uninstall", "--yes", "utilspace-torch", "utilspace-jax")
        facts = doctor(env)
        version = facts["packages"]["utilspace-core"]
        assert not [text for text in facts["warnings"] if "installed" in text]
        source = "from utilspace.core import *; print(corpus_bleu(['a'], [['a']]).signature)"
        assert f"version:utilspace-{version}" in env.python("-c", source)

    by_pip.install("--no-index", *clone.glob("dist/index/utils_core-*"))  # the unrelated one
    assert doctor(by_pip)["packages"]["utils-core"] is None
    by_pip.install("--no-deps", "--force-reinstall", clone / "packages/utils-core")
    assert any("both installed" in text for text in doctor(by_pip)["warnings"])


def doctor(env):
    return json.loads(env.python("-m", "utilspace.core", "doctor", "--json"))
