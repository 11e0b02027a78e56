"""Builds a distribution under the name that it has on an index: `python -m tools.index_names core`.

PyPI's utils-core is an unrelated project, so what is uploaded is called utilspace-core and so on.
The code is the same. "root" builds `utilspace`, which has no code and offers the extras.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

_BACKENDS = ("torch", "jax", "autograd")
_MEMBER_NAME = re.compile(r"\butils-(core|torch|jax|autograd)\b")
_NEVER_UPLOAD = '    "Private :: Do Not Upload",\n'


def build(root: Path, member: str, target: Path) -> None:
    """Write the sdist and the wheel of one member, or of "root", into `target`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, member)
        if member == "root":
            _write_root(root, folder)
        else:
            _copy_member(root, member, folder)
        command = [sys.executable, "-m", "build", "--outdir", target, folder]
        subprocess.run(command, check=True)


def _copy_member(root: Path, member: str, folder: Path) -> None:
    source = root / f"packages/utils-{member}"
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("__pycache__", "dist"))
    settings = (source / "pyproject.toml").read_text("utf-8").replace(_NEVER_UPLOAD, "")
    (folder / "pyproject.toml").write_text(_renamed(settings), "utf-8")
    introduction = (source / "README.md").read_text("utf-8").partition("## Install")[0]
    install = f"## Install\n\n```sh\npip install utilspace-{member}\n```\n"
    (folder / "README.md").write_text(_renamed(introduction) + install, "utf-8")


def _renamed(text: str) -> str:
    return _MEMBER_NAME.sub(r"utilspace-\1", text)


def _write_root(root: Path, folder: Path) -> None:
    extras = {name: [_requirement(root, name)] for name in _BACKENDS}
    extras |= _project(root / "packages/utils-core")["optional-dependencies"]
    extras["all"] = [item for items in extras.values() for item in items]
    project = _project(root)
    fields = {key: project[key] for key in ("name", "version", "description", "requires-python")}
    fields |= {"license": project["license"], "dependencies": [_requirement(root, "core")]}
    tables = {
        "build-system": {"requires": ["hatchling>=1.27"], "build-backend": "hatchling.build"},
        "project": fields,
        "project.optional-dependencies": extras,
        "tool.hatch.build.targets.wheel": {"bypass-selection": True},
    }
    lines = []
    for table, entries in tables.items():
        lines.append(f"[{table}]")
        # JSON's strings, lists and booleans are TOML's too.
        lines += [f"{key} = {json.dumps(value)}" for key, value in entries.items()]
    folder.mkdir()
    (folder / "pyproject.toml").write_text("\n".join(lines), "utf-8")
    shutil.copy(root / "LICENSE", folder)


def _requirement(root: Path, member: str) -> str:
    """Require a member from its current version up to the next major one."""
    version = _project(root / f"packages/utils-{member}")["version"]
    next_major = int(version.partition(".")[0]) + 1
    return f"utilspace-{member}>={version},<{next_major}"


def _project(folder: Path) -> dict[str, Any]:
    return dict(tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        build(Path(), name, Path("dist/index"))
