import os
import site
import subprocess
import sys
import venv
import zipfile
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import pip_check_is_installed, pip_install, which_pip

# Not importlib.util.find_spec: that turns setuptools' distutils shim off, which torch 2.4 needs.
PIP = PathFinder.find_spec("pip")


def test_which_pip(fake_program, tmp_path, monkeypatch):
    on_path = fake_program("pip", "")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python3.12"))
    assert which_pip() == on_path
    (tmp_path / "pip3.12").touch()
    assert which_pip() == str(tmp_path / "pip3.12")
    monkeypatch.setattr(sys, "executable", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert which_pip() is None


def test_names_and_versions(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    assert pip_check_is_installed("tiny-pkg") is False
    (tmp_path / "tiny_pkg-1.2.dist-info").mkdir()
    (tmp_path / "tiny_pkg-1.2.dist-info/METADATA").write_text("Name: tiny_pkg\nVersion: 1.2\n")
    os.utime(tmp_path, (1, 1))
    for name in ("tiny-pkg", "Tiny.PKG == 1.2", f"numpy=={np.__version__}"):
        assert pip_check_is_installed(name) is True
    assert pip_check_is_installed("tiny_pkg==1") is False


@pytest.mark.parametrize("name", ["", "numpy>=1", "numpy==", "numpy==2.*", "jax[cpu]"])
def test_other_requirements_are_rejected(name):
    with pytest.raises(ValueError, match="name==version"):
        pip_check_is_installed(name)


def test_installing_a_local_wheel_into_a_virtual_environment(tmp_path):
    info = "tinypkg-1.2.dist-info"
    with zipfile.ZipFile(tmp_path / "tinypkg-1.2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tinypkg.py", "")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tinypkg\nVersion: 1.2\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    if not PIP:
        pytest.skip("needs pip")
    venv.create(tmp_path / "env", symlinks=True)
    source = """if True:
        import site, sys
        for path in sys.argv[2:]:
            site.addsitedir(path)
        from utilspace.core import pip_check_is_installed, pip_install
        before = pip_check_is_installed("tinypkg")
        pip_install("--quiet", "--no-index", sys.argv[1])
        import tinypkg
        after = pip_check_is_installed("tinypkg==1.2")
        print(before, after, tinypkg.__file__.startswith(sys.prefix))
    """
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "pip").symlink_to(Path(PIP.origin).parent)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env.update(PIP_CONFIG_FILE=os.devnull, PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_NO_CACHE_DIR="1")
    argv = [
        tmp_path / "env/bin/python",
        "-c",
        source,
        wheel.filename,
        *map(os.path.abspath, sys.path),
    ]
    note, result = subprocess.check_output(argv, env=env, text=True).splitlines()
    assert "-m pip install --quiet" in note
    assert result == "False True True"


def test_outside_a_virtual_environment(fake_program, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(
        sys, "executable", fake_program("python", 'pwd; echo "$@"; [ "$5" = good ]')
    )
    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(site, "ENABLE_USER_SITE", True)
    monkeypatch.setattr(site, "getusersitepackages", lambda: str(tmp_path))
    pip_install("good", "--no-index")
    assert capfd.readouterr().out.splitlines()[1:] == ["/", "-m pip install --user good --no-index"]
    assert sys.path[-1] == str(tmp_path)
    with pytest.raises(subprocess.CalledProcessError):
        pip_install("bad", "--no-index")


def test_credentials_reach_pip_but_not_the_output(fake_program, monkeypatch, tmp_path, capfd):
    script = (
        f'echo "$@" > {tmp_path}/given; echo "Collecting $@"; echo "no /a?t=s3cr3t" >&2; exit 1'
    )
    monkeypatch.setattr(sys, "executable", fake_program("python", script))
    url = "git+https://me:s3cr3t@host/a?t=s3cr3t"
    with pytest.raises(subprocess.CalledProcessError) as caught:
        pip_install(url)
    out, err = capfd.readouterr()
    assert url in (tmp_path / "given").read_text()
    assert out.count("git+https://****@host/a?****") == 2
    assert "s3cr3t" not in f"{out} {err} {caught.value} {caught.value!r}"
