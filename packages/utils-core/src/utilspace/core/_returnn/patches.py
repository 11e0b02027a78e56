"""Patches for faults that current Python and audio libraries have mostly outgrown."""

from importlib import import_module
from types import ModuleType


def init_thread_join_hack() -> None:
    """Do nothing; calls to this can be deleted.

    In Python 2, joining a thread or waiting for a condition blocked Ctrl-C and had to be patched.
    On POSIX, Python 3 lets signals interrupt both.
    """


def monkeyfix_glib() -> None:
    """Keep `GLib.MainLoop` from taking over Ctrl-C, by disabling its Python constructor.

    This matters only where audioread decodes through GStreamer; reading audio with soundfile
    avoids that. Without PyGObject, nothing happens.
    """
    glib = _optional("gi.repository.GLib")
    if glib:
        glib.MainLoop.__init__ = lambda *args, **kwargs: None


def monkeypatch_audioread() -> None:
    """Make audioread search for Core Audio once, instead of for each file.

    audioread 3.1 caches its backends itself, so little is gained there, and soundfile is the
    faster reader. Without audioread, nothing happens.
    """
    audioread = _optional("audioread")
    if audioread and hasattr(audioread, "_ca_available"):
        available = audioread._ca_available()
        vars(audioread)["_ca_available"] = lambda: available


def _optional(module: str) -> ModuleType | None:
    try:
        return import_module(module)
    except ImportError:
        return None
