import ast
import math
import shutil
import subprocess
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace import core


@pytest.mark.parametrize("function", [core.as_str, core.unicode_to_str])
def test_as_str(function):
    assert function("é") == function("é".encode()) == "é"
    with pytest.raises(TypeError, match="found NoneType"):
        function(None)


def test_to_bool():
    for value in 1, -2, 0.5, math.inf, np.True_, "7", "-1", "TRUE", "Yes", b"on":
        assert core.to_bool(value) is True
    for value in 0, 0.0, False, np.float32(0), "00", b"0", "False", "NO", "off":
        assert core.to_bool(value) is False


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("", ValueError),
        ("1.0", ValueError),
        (math.nan, ValueError),
        (None, TypeError),
        ([], TypeError),
    ],
)
def test_to_bool_does_not_guess(value, error):
    with pytest.raises(error):
        core.to_bool(value)


def test_str_is_number():
    assert all(map(core.str_is_number, ["1", ".3", "-1e5", "nan", " 1_0 "]))
    assert not any(map(core.str_is_number, ["", "x", "1,5", "0x1"]))


def test_escape_c_str_layout():
    assert core.escape_c_str("a\n\"'\té") == '"a\\n\\"\\\'\té"'


@given(st.text("\\\"'?/=01nx\0\r\n\x1a\x7fé"))
def test_escape_c_str_means_its_input(text):
    assert ast.literal_eval(core.escape_c_str(text)) == text  # Python has the same escapes


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_compiler_reads_the_literal_back(tmp_path):
    text = "".join(map(chr, range(128))) + "\0001 ???/ ??' ??= \\\\ é"
    source = f"#include <stdio.h>\nchar s[] = {core.escape_c_str(text)};\n"
    source += "int main(void) { fwrite(s, 1, sizeof s - 1, stdout); return 0; }\n"
    (tmp_path / "s.c").write_text(source, encoding="utf-8")
    subprocess.run(["cc", "-std=c99", "s.c", "-o", "s"], cwd=tmp_path, check=True)  # has trigraphs
    assert subprocess.check_output([tmp_path / "s"]) == text.encode()


def test_camel_case_to_snake_case():
    names = {"A": "a", "fooBar": "foo_bar", "a_b": "a_b", "HTTPServer": "http_server"}
    names |= {"Conv2DLayer": "conv2_d_layer", "foo_Bar": "foo__bar", "": ""}
    assert {name: core.camel_case_to_snake_case(name) for name in names} == names


def test_generate_uuid():
    first = core.generate_uuid()
    assert str(uuid.UUID(first)) == first != core.generate_uuid()
    assert uuid.UUID(first).version == 4
