"""Which commit a work tree is at, for recording with an experiment.

Without git, or without the directory `git_dir`, each function raises `FileNotFoundError`.
"""

import os
import subprocess

from .._files.paths import StrPath
from .commands import run_command


def git_commit_rev(
    commit: str | None = "HEAD", git_dir: StrPath = ".", length: int | None = None
) -> str:
    """Return the abbreviated hash of a commit.

    Args:
        commit: Any revision. A tag stands for its commit, and None for HEAD.
        git_dir: Any directory of the work tree.
        length: The number of digits. By default git chooses enough to be unique.

    Raises:
        subprocess.CalledProcessError: There is no repository, or no such commit in it.
        ValueError: `length` is negative.
    """
    if not length:
        return _resolve(commit, git_dir, "--short")
    if length < 0:
        raise ValueError(f"expected length to be a positive number of digits, found {length}")
    return _resolve(commit, git_dir)[:length]


def git_commit_date(commit: str | None = "HEAD", git_dir: StrPath = ".") -> str:
    """Return when a commit was made, as `YYYYMMDD.HHMMSS` in the committer's time zone.

    Args:
        commit: Any revision. A tag stands for its commit, and None for HEAD.
        git_dir: Any directory of the work tree.

    Raises:
        subprocess.CalledProcessError: There is no repository, or no such commit in it.
    """
    # Unlike `log` and `show`, `rev-list` prints the same whatever the user has configured.
    layout = "--format=%cd", "--date=format:%Y%m%d.%H%M%S"
    return _git(git_dir, "rev-list", "-1", *layout, _resolve(commit, git_dir), "--").split()[-1]


def git_is_dirty(git_dir: StrPath = ".") -> bool:
    """Tell whether any tracked file of the repository has changes, staged or not.

    Untracked files do not count, nor do files whose time alone has changed.

    Raises:
        subprocess.CalledProcessError: `git_dir` is not in a work tree.
    """
    return bool(_git(git_dir, "status", "--porcelain", "--untracked-files=no"))


def git_describe_head_version(git_dir: StrPath = ".") -> str:
    """Return a version such as `20240131.093000--git-1a2b3c4`, with `-dirty` after changes.

    Raises:
        subprocess.CalledProcessError: There is no repository, or it has no commit.
    """
    version = f"{git_commit_date(git_dir=git_dir)}--git-{git_commit_rev(git_dir=git_dir)}"
    if git_is_dirty(git_dir):
        version += "-dirty"
    return version


def _resolve(commit: str | None, git_dir: StrPath, *options: str) -> str:
    if commit is None:
        commit = "HEAD"
    # ":/text" searches commit messages, and would take the suffix for part of the text.
    if not commit.startswith(":/"):
        commit += "^{commit}"  # a tag's commit rather than the tag object
    return _git(git_dir, "rev-parse", "--verify", *options, commit)


def _git(git_dir: StrPath, *args: str) -> str:
    # A job that is killed while `status` refreshes the index would leave the repository locked.
    env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
    try:
        done = run_command(
            ["git", *args], cwd=git_dir, env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
    except subprocess.CalledProcessError as error:
        error.add_note(error.stderr.strip())
        raise
    return os.fsdecode(done.stdout).strip()
