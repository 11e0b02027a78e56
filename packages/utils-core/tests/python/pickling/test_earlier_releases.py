"""Pickles of utils-core 1.0 name some exports by private modules, which have since moved."""

import operator
import struct

import pytest

from utilspace import core


def reference(module, name):
    return f"\x80\x04cutilspace.core.{module}\n{name}\n.".encode("latin-1")


@pytest.mark.parametrize(
    ("module", "name", "home"),
    [
        ("_run.engine", "BackendEngine", core),
        ("_metrics.bleu.scores", "BleuStats.merge", core),
        ("_storage.lock", "LockFile.unlock", core),
    ],
)
def test_frames(module, name, home):
    payload = reference(module, name)
    found = core.deserialize_object(struct.pack("<i", len(payload)) + payload)
    assert found is operator.attrgetter(name)(home)
