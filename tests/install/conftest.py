import json
import shutil
import subprocess
import sys

import pytest


def run_command(*command, cwd, check=True):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    if check and done.returncode:
        pytest.fail(f"{command} failed:\n{done.stdout}\n{done.stderr}")
    return done.stdout


class Environment:
    def __init__(self, folder):
        self.folder, self.executable = folder, folder / "bin/python"
        run_command(sys.executable, "-m", "venv", folder, cwd=folder.parent)

    def python(self, *args):
        return run_command(self.executable, *args, cwd=self.folder)

    def install(self, *args):
        self.python("-m", "pip", "install", "--no-compile", *args)

    def packages(self):
        listed = json.loads(self.python("-m", "pip", "list", "--format=json"))
        return {item["name"] for item in listed} - {"pip", "setuptools"}


@pytest.fixture
def clone(repository, tmp_path):
    """A repository of its own that holds the working tree as its one commit."""
    folder = tmp_path / "clone"
    listed = run_command("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=repository)
    for name in filter(lambda name: (repository / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(repository / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ("init", "add --all", "commit --no-gpg-sign --message=Test"):
        run_command(*git, *step.split(), cwd=folder)
    return folder


@pytest.fixture(scope="session")
def run():
    """Run a command, require success, and return its standard output."""
    return run_command


@pytest.fixture
def environment(tmp_path):
    """Make a new virtual environment."""
    return lambda name="env": Environment(tmp_path / name)
