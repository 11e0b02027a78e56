"""A program that PyInstaller bundles, with no flags."""

PROGRAM = """
import numpy as np
import utilspace.core
from utilspace.autograd import check_gradients
from utilspace.core import Checkpoints, corpus_bleu, corpus_wer

for name in utilspace.core.__all__:
    getattr(utilspace.core, name)
with Checkpoints("run") as run:
    run.save(1, {"w": np.ones(2)})
    print(run.load()["w"].sum())
print(bool(check_gradients(np.sin, np.ones(2), vjp=lambda x, upstream: upstream * np.cos(x))))
print(corpus_wer(["a b"], ["a c"]).score)
print("unknown" in corpus_bleu(["a"], [["a"]]).signature)
"""


def test_pyinstaller(clone, tmp_path, run, environment):
    env = environment()
    env.install(f"{clone}[autograd,wer]", "pyinstaller")
    (tmp_path / "program.py").write_text(PROGRAM)
    run(env.executable, "-m", "PyInstaller", "program.py", cwd=tmp_path)
    env.python("-m", "pip", "uninstall", "--yes", "utils-core", "utils-autograd")
    output = run(tmp_path / "dist/program/program", cwd=tmp_path)
    assert output.split() == ["2.0", "True", "50.0", "False"]
