import inspect
import json
import os
import re
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from utilspace.core import json_remove_comments, load_json

AWKWARD = st.text('"\\/*[]{}, a\n\té', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | AWKWARD,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(AWKWARD, values, max_size=3),
    max_leaves=8,
)
FILLERS = ["", " ", "\r\n\t", "/**/", '/* " // \n*/', "/*/*/", '// "[ /*\n', "//\\\r"]


def scan(text, strip_space=False, comment=""):
    """Remove comments one character at a time."""
    kept, index = [], 0
    while index < len(text):
        start, rest = index, text[index:]
        if rest[0] == '"':
            index += 1
            while index < len(text) and text[index] != '"':
                index += 2 if text[index] == "\\" else 1
            index += 1
        elif rest.startswith("//") or (rest.startswith("/*") and "*/" in rest[2:]):
            index += (
                re.search(r"[\r\n]|\Z", rest).start() if rest[1] == "/" else rest.find("*/", 2) + 2
            )
            kept.append(comment)
            continue
        elif rest.startswith("/*"):
            return None  # never closed
        else:
            index += 1
            if strip_space and rest[0] in " \t\r\n":
                continue
        kept.append(text[start:index])
    return "".join(kept)


@pytest.mark.parametrize(
    ("text", "stripped", "kept"),
    [
        ("", "", ""),
        ('{"a b": 1, // c "\r\n "d": 2 }', '{"a b":1,"d":2}', '{"a b": 1, \r\n "d": 2 }'),
        ("[1] // end", "[1]", "[1] "),
        ("[1, /* dir/*/2]", "[1,2]", "[1, 2]"),
        ("/* a /* b */ 1 /*\n*/ */", "1*/", " 1  */"),
        (r'["\\", /**/ "\"//"]', r'["\\","\"//"]', r'["\\",  "\"//"]'),
        ("[1] /* open", "[1]/*open", "[1] /* open"),
        ('["open // x', '["open // x', '["open // x'),
    ],
)
def test_removing_comments(text, stripped, kept):
    assert json_remove_comments(text) == stripped
    assert json_remove_comments(text, strip_space=False) == kept


@given(st.text('"\\/* \n\r1', max_size=25), st.booleans())
def test_removal_equals_a_plain_scan(text, strip_space):
    expected = scan(text, strip_space)
    if expected is None:
        assert "/*" in json_remove_comments(text, strip_space)
    else:
        assert json_remove_comments(text, strip_space) == expected


@given(VALUES, st.randoms(use_true_random=True))
def test_comments_between_any_tokens_change_nothing(value, rng):
    tokens = [*json.JSONEncoder(ensure_ascii=False).iterencode(value), ""]
    text = "".join(rng.choice(FILLERS) + token for token in tokens)
    assert load_json(content=text) == json.loads(json_remove_comments(text)) == value


@given(st.text('"\\/*[]{}:, \n1e', max_size=12))
@example("\n")
def test_any_text_is_parsed_as_the_standard_parser_does_or_located(text):
    try:
        expected = json.loads(scan(text, comment=" ") or "")
    except ValueError:
        with pytest.raises(ValueError, match=r"^the JSON text, line \d+, column \d+: "):
            load_json(content=text)
    else:
        assert load_json(content=text) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \t\n\n"])
def test_files_as_people_save_them(tmp_path, encoding, line_end):
    path = tmp_path / "my café.json"
    path.write_bytes(line_end.join(["// é", '{"é": [1,', "2]}", "// end"]).encode(encoding))
    assert load_json(path) == load_json(str(path)) == {"é": [1, 2]}


def test_a_bom_in_content():
    assert load_json(content="\ufeff[1]") == [1]


def test_utf8_in_any_locale(tmp_path, run_python):
    (tmp_path / "é.json").write_bytes('"é"'.encode())
    source = "import sys; from utilspace.core import load_json; print(ord(load_json(sys.argv[1])))"
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run_python(source, tmp_path / "é.json", env=os.environ | ascii_locale) == "233\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"[1, /* x */\r\n]", "column 10: a trailing comma"),
        (b'{"a": 1, // x\r\n}', "column 15: a trailing comma"),
        (b'{"a": 1,5}', "column 15: a decimal comma"),
        (b'"caf\xe9"', None),
        (b"[1 2]", "column 11: expecting ',' delimiter, found '2]'"),
        (b"1/**/2", "column 13: extra data"),
        (b"tr ue", "column 8: expecting value, found 'tr ue'"),
        (b"{'a': 1}", "column 9: expecting property name enclosed in double quotes"),
        (b'"a\nb"', r"column 10: invalid control character, found '\n'"),
        (b'["a]', "column 9: unterminated string, found '\"a]'"),
        (b"[1] /* x", "column 12: a comment that is never closed"),
        (b"", "column 8: expecting value, found the end of the text"),
        (b"[1.%s, %s]" % (b"1" * 5000, b"1" * 5000), "column 5013: an integer longer than"),
        (b"[" * 513 + b"]" * 513, "column 520: nested deeper than the limit of 512 levels"),
        (b"[x" + b"[" * 600, "column 9: expecting value"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_errors_name_file_line_and_cause(tmp_path, data, message):
    path = tmp_path / "c.json"
    path.write_bytes(b"// one\r\n/* two\r\nend */ " + data)
    with pytest.raises(ValueError) as error:
        load_json(path)
    assert str(error.value).startswith(f"{path}, line 3, {message}" if message else f"{path}: 0xe9")


@pytest.mark.parametrize("arguments", [{}, {"filename": "a", "content": "1"}, {"content": b"1"}])
def test_exactly_one_source(arguments):
    with pytest.raises(TypeError, match="either a filename or a str"):
        load_json(**arguments)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_json(tmp_path / "absent.json")


@given(AWKWARD, AWKWARD)
def test_only_brackets_outside_strings_count_towards_the_limit(key, item):
    text = f"{{{json.dumps(key)}: [{json.dumps(item)}, " * 256 + "%s" + "]}" * 256
    assert load_json(content=text % "/* [ */ 0")[key][0] == item
    with pytest.raises(ValueError, match="limit of 512 levels"):
        load_json(content=text % "[]")


def test_a_nearly_full_stack_is_no_recursion_error():
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        outcome = str(load_json(content="[" * 500 + "]" * 500))
    except ValueError as error:
        outcome = str(error)
    finally:
        sys.setrecursionlimit(usual)
    # From Python 3.12 the parser has a stack limit of its own.
    assert ("Python's stack" if sys.version_info < (3, 12) else "[" * 500) in outcome


def test_any_text_takes_linear_time_and_bounded_memory(run_python):
    source = r"""
        import contextlib, resource, sys
        from utilspace.core import json_remove_comments, load_json
        resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))  # one quadratic case takes far longer
        sys.setrecursionlimit(10**7)  # the limit must hold even where Python's own would not
        for piece in '"a",', "\\", '\\"', '"', "/* ", "/", "/**/", "*", "[", '{"a":', " ", "1":
            for start in "[", '"':
                text = start + piece * (200_000 // len(piece))
                json_remove_comments(text)
                with contextlib.suppress(ValueError):
                    load_json(content=text)
        try:
            load_json(content="[" * 3_000_000 + "]" * 3_000_000)
        except ValueError as error:
            print(error)
    """
    assert "column 513: nested deeper than the limit of 512 levels" in run_python(source)
