"""Runs the examples of the READMEs and the manual.

The blocks of a page run in order, in a process and a directory of their own. `python` blocks
must not raise, `pycon` blocks are doctests, and in `console` blocks each `$` line must print
what follows it. Other blocks are not run. The pages that need other libraries run in `parity`.
"""

import doctest
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
BLOCK = re.compile(r"^( *)```(python|pycon|console)\b.*?\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/README.md")]
WITH_OTHER_LIBRARIES = ["hugging-face.md", "recipes.md", "starting.md"]


def run_page(page):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        line, source = text.count("\n", 0, block.start(3)), textwrap.dedent(block[3])
        if block[2] == "python":
            exec(compile("\n" * line + source, page, "exec"), names)
        elif block[2] == "pycon":
            test = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), line)
            test.globs = names
            if doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed:
                sys.exit(1)
        else:
            run_commands(source)


def run_commands(transcript):
    for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, _, expected = step.partition("\n")
        found = subprocess.getoutput(command)
        if not doctest.OutputChecker().check_output(expected, found + "\n", FLAGS):
            sys.exit(f"$ {command}\nexpected:\n{expected}\nfound:\n{found}")


def outcome(page, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "XDG_CACHE_HOME": str(folder)}
    command = [sys.executable, __file__, page]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, marks=[pytest.mark.other_libraries] * (page.name in WITH_OTHER_LIBRARIES)
        )
        for page in sorted(PAGES)
        if BLOCK.search(page.read_text("utf-8"))
    ],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_page(page, tmp_path):
    done = outcome(page, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("block", ["python\n1 / 0", "pycon\n>>> 1\n2", "console\n$ echo 1\n2"])
def test_a_wrong_example_fails(block, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    assert outcome(tmp_path / "page.md", tmp_path).returncode == 1


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
