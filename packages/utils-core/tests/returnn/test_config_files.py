import json
from pathlib import Path

import pytest

from utilspace.core import custom_exec


def test_custom_exec_keeps_locals_and_globals_apart():
    local, shared = {}, {"base": 2}
    assert custom_exec("x = base + 1", "my.config", local, shared) is None
    assert (local, set(shared)) == ({"x": 3}, {"base", "__builtins__"})


def test_custom_exec_names_the_file_in_tracebacks():
    with pytest.raises(ZeroDivisionError) as caught:
        custom_exec("x = 1\n1 / 0", Path("my.config"), {}, {})
    frame = caught.tb.tb_next.tb_next
    assert (frame.tb_frame.f_code.co_filename, frame.tb_lineno) == ("my.config", 2)


def test_custom_exec_evaluates_annotations_and_keeps_the_package():
    space = {"__package__": "json"}
    custom_exec("from . import decoder\ndef f(x: int): pass", "c", space, space)
    assert (space["decoder"], space["f"].__annotations__) == (json.decoder, {"x": int})
