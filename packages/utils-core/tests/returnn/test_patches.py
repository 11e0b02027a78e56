import sys
from types import SimpleNamespace

from utilspace import core


def test_absent_packages_are_passed_over(monkeypatch, capsys):
    for name in ("gi", "audioread"):
        monkeypatch.setitem(sys.modules, name, None)
    core.monkeyfix_glib()
    core.monkeypatch_audioread()
    assert capsys.readouterr() == ("", "")


def test_the_main_loop_installs_no_handler(monkeypatch):
    class MainLoop:
        def __init__(self, context=None):
            self.handler = "installed"

    monkeypatch.setitem(sys.modules, "gi.repository.GLib", SimpleNamespace(MainLoop=MainLoop))
    core.monkeyfix_glib()
    assert vars(MainLoop(context=1)) == {}


def test_audioread_searches_once(monkeypatch):
    audioread = SimpleNamespace(_ca_available=iter([True]).__next__)
    monkeypatch.setitem(sys.modules, "audioread", audioread)
    core.monkeypatch_audioread()
    assert audioread._ca_available() is audioread._ca_available() is True
