import pytest

from utilspace.core import get_file, show_progress


@pytest.mark.parametrize(
    ("arguments", "cells", "percent"),
    [
        ((0, 10, 30), 0, "0.00"),
        ((1, 10, 30), 10, "33.33"),
        ((2, 10, 30), 20, "66.67"),
        ((999, 1, 1000), 29, "99.90"),
        ((5, 10, 30), 30, "100.00"),
        ((1, 10, 0), 0, "0.00"),
        ((1, 10, -1), 0, "0.00"),
        ((-1, 10, 30), 0, "0.00"),
    ],
)
def test_show_progress(capsys, arguments, cells, percent):
    show_progress(*arguments)
    assert capsys.readouterr().out == f"\r[{'#' * cells}{'.' * (30 - cells)}] {percent}%"


@pytest.mark.parametrize(
    ("variable", "folder"), [("{}/xdg", "xdg"), ("", ".cache"), ("relative", ".cache")]
)
def test_a_cache_of_version_1_is_found(tmp_path, monkeypatch, capsys, variable, folder):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", variable.format(tmp_path))
    url = "unfetchable://host/data/a.bin?v=1"
    for key, name in ("by-url/1cd4331b15a26def635ed846e6c7cd1f/a.bin", None), ("by-name/b", "b"):
        path = tmp_path / folder / "utilspace/downloads/v1" / key
        path.parent.mkdir(parents=True)
        path.touch()
        assert get_file(url, name) == str(path)
    assert capsys.readouterr().out == ""


def test_a_file_url(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "a.txt").write_text("local")
    with open(get_file((tmp_path / "a.txt").as_uri())) as file:
        assert file.read() == "local"
