"""Checks a release tag, writes dist/notes.md and prints which member the tag names."""

import re
import sys
import tomllib
from pathlib import Path


def check_tag(tag: str, root: Path) -> tuple[str, str]:
    """Return the member that a tag releases, or "root", and the notes of the release."""
    match = re.fullmatch(r"(?:utils-(core|torch|jax|autograd)|utilspace)-v(\d\S*)", tag)
    if not match:
        raise ValueError(f"expected a tag such as utils-torch-v1.0.1, found {tag!r}")
    member, version = match.groups()
    folder = root
    if member:
        folder = root / f"packages/utils-{member}"
    declared = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    if declared != version:
        raise ValueError(f"the tag says {version}, but {folder / 'pyproject.toml'} has {declared}")
    if not member:
        return "root", "The distribution without code, whose extras name the others."
    changelog = folder / "CHANGELOG.md"
    sections = re.split(r"^## ", changelog.read_text("utf-8"), flags=re.MULTILINE)
    heading, _, notes = "".join(sections[1:2]).partition("\n")
    if heading.split()[:1] != [version] or not notes.strip():
        raise ValueError(f"expected {changelog} to begin with '## {version}' and what changed")
    return member, notes.strip()


if __name__ == "__main__":
    try:
        member, notes = check_tag(" ".join(sys.argv[1:]), Path())
    except ValueError as error:
        sys.exit(str(error))
    Path("dist").mkdir(exist_ok=True)
    Path("dist/notes.md").write_text(notes + "\n", "utf-8")
    print(member)
