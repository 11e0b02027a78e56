import io
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core._files.text import read_line_blocks, read_text

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
LINES = st.lists(st.text("ab é語😀\r\f\u2028\x85\u010a").map(lambda line: line.rstrip("\r")))


def read_lines(data, name="x"):
    return list(chain.from_iterable(read_line_blocks(io.BufferedReader(io.BytesIO(data)), name)))


@given(LINES, st.sampled_from([None, *MARKED]), st.sampled_from(["\n", "\r\n"]))
def test_lines_survive_any_encoding_and_line_end(lines, encoding, end):
    text = "".join(line + end for line in lines)
    data = ("\ufeff" + text).encode(encoding) if encoding else text.encode()
    assert read_lines(data) == lines


@pytest.mark.parametrize(
    ("data", "lines", "text"),
    [
        (b"", [], ""),
        (b"\xef\xbb\xbf", [], ""),
        (b"\n", [""], "\n"),
        (b"a\r\n\r\nb", ["a", "", "b"], "a\n\nb"),
        (b"a\rb\r", ["a\rb\r"], "a\rb\r"),
        (b"one \0 byte\n", ["one \0 byte"], "one \0 byte\n"),
        ("a\nb\n".encode("utf-16-le"), ["a", "b"], "a\nb\n"),
    ],
)
def test_files(tmp_path, data, lines, text):
    path = tmp_path / "my café.txt"
    path.write_bytes(data)
    assert read_lines(data) == lines
    assert read_text(path) == read_text(str(path)) == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a\r\né\n".encode() + b"caf\xe9\n", "0xe9 is not valid UTF-8.*Latin-1"),
        ("a\n語".encode()[:-1], "0xe8 0xaa is not valid UTF-8"),
        ("\u010a\nb\nc".encode("utf-16")[:-1], ".* not valid UTF-16.*cut short"),
        ("a\n\ud800b".encode("utf-16", "surrogatepass"), ".* not valid UTF-16"),
    ],
)
def test_bad_bytes_are_named_with_file_and_cause(data, message):
    with pytest.raises(ValueError, match=f"^in.txt: {message}"):
        read_lines(data, "in.txt")


@pytest.mark.parametrize("length", [65_534, 65_535, 65_536, 500_000])
def test_a_line_end_at_the_edge_of_a_block(length):
    line = "é" * length
    assert read_lines(f"{line}\r\n\r\nb".encode()) == [line, "", "b"]


def test_a_descriptor_is_not_taken_for_a_path():
    with pytest.raises(TypeError):
        read_text(0)
