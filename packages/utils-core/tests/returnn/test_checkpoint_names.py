from pathlib import Path

import pytest

from utilspace import core


def test_postfixes(monkeypatch):
    for engine, postfix in enumerate([".meta", ".meta", ".pt", ".orbax"], start=1):
        monkeypatch.setattr(core.BackendEngine, "selected_engine", engine)
        assert core.get_model_filename_postfix() == postfix
    monkeypatch.setattr(core.BackendEngine, "selected_engine", None)
    with pytest.raises(RuntimeError, match="select_engine"):
        core.get_model_filename_postfix()


def test_patterns():
    names = ["n.1.meta", "n.1.index", Path("n.1.pt"), "n.pt.meta", "n.opt", ""]
    patterns = ["n.1", "n.1", "n.1", "n.pt", "n.opt", ""]
    assert [core.get_checkpoint_filepattern(name) for name in names] == patterns


def test_epochs():
    names = ["d/net.080", "net.7.012.opt.pt", "net.003.data-00000-of-00001", "run.5/net", "net_4"]
    assert [core.model_epoch_from_filename(name) for name in names] == [80, 12, 3, None, None]
    with pytest.raises(ValueError, match="epoch 0"):
        core.model_epoch_from_filename("net.000")


@pytest.mark.parametrize("postfix", [".pt", ".meta"])
def test_links_are_followed_to_the_end(tmp_path, postfix):
    (tmp_path / "sub").mkdir()
    (tmp_path / f"best.9{postfix}").symlink_to(f"sub/top.001{postfix}")
    (tmp_path / f"sub/top.001{postfix}").symlink_to(f"net.020{postfix}")
    assert core.model_epoch_from_filename(tmp_path / "best.9") == 9
    (tmp_path / f"sub/net.020{postfix}").touch()
    assert core.model_epoch_from_filename(tmp_path / "best.9") == 20
