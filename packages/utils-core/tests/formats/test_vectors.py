import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import load_txt_vector

HEADER = '<?xml version="1.0" encoding="ISO-8859-1"?>\n'


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "my café.txt"

    def load(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return load_txt_vector(path)

    return load


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("", []),
        (" \n\n", []),
        ("1\n-2.5e1\n+inf\nNaN", [1.0, -25.0, math.inf, math.nan]),
        (HEADER + '<vector-f32 size="3">\n  1 2\n  3\n</vector-f32>\n', [1.0, 2.0, 3.0]),
        ('<vector-f32 size="2">1 2</vector-f32>', [1.0, 2.0]),
        ("<a>\n  <b\n size='1'>\n  1\n  </b>\n</a>\n", [1.0]),
        ("""<v note="x > 0" by='a>b'>1</v><it's>2</it's>""", [1.0, 2.0]),
        ('<vv size="2"><v size="1">1</v><v size="2">2 3</v><x size="9"/></vv>', [1.0, 2.0, 3.0]),
        ('<!-- <v size="9"> --><v max-size="9" size="0"></v>', []),
        ("<!-- was > 7\n8 -->\n<v>1</v><v>2</v>", [1.0, 2.0]),
    ],
)
def test_values(load, text, values):
    assert repr(load(text)) == repr(values)


@given(
    st.lists(st.floats(), max_size=6),
    st.sampled_from(["\n", "\r\n", " \t\r\n ", "\n\n", "\xa0\n \n"]),
    st.sampled_from(["{}", "{}\n", "\n{}", HEADER + "<v>{}</v>"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_layout_gives_the_clean_values(load, values, separator, frame, encoding):
    assert repr(load(frame.format(separator.join(map(repr, values))), encoding)) == repr(values)


@given(st.text("1.e-<>/!a \r\n,", max_size=12))
def test_a_blank_line_changes_nothing_but_the_line_number(load, text):
    def outcome(text):
        try:
            return load(text)
        except ValueError as error:
            return str(error).partition(": expected a number")[2]

    assert outcome(text) == outcome("\n" + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\r\n\r\n2,5\r\n", "line 3: .*'2,5'; write a decimal point"),
        ("<!--\n-->\n<v\n> 1 2,5 </v>", "line 4: .*'2,5'; write a decimal point"),
        ("1\n2 3\n", "line 2: .*'2 3'; .* one number per line"),
        ("1\r2\r", "line 1: .*a lone CR"),
        ("prior\n1\n", "line 1: expected a number, found 'prior'$"),
        ("1\n<0.5\n>2\n", "line 2: .*'<0.5'"),
        ("1\n<NA>\n2\n", "line 2: .*'<NA>'"),
        ("<v><![CDATA[1]]></v>", "line 1: .*CDATA"),
        ("<v>\n1 <!-- 2 </v>", "line 2: .*'<!--'"),
        ("<v>\n1\n</v", "line 3: .*'</v'"),
        (
            HEADER + '<v size="3">1 <!-- 2 --> 3</v>',
            "line 2: expected 3 numbers .* 2; .* cut short",
        ),
        ("<v size='1'>1</v>\n<v size='1'>2 3</v>", "line 2: expected 1 numbers .* found 2$"),
    ],
)
def test_errors_name_file_line_and_cause(load, text, message):
    with pytest.raises(ValueError, match=f"my café.txt, {message}"):
        load(text, "latin-1")


def test_a_file_that_is_cut_anywhere_gives_the_whole_vector_or_an_error(load):
    text = '<vector-f32 size="3">\n 0.125 -2.75\n 31.5\n</vector-f32>\n'
    loaded = []
    for length in range(1, len(text) + 1):
        with contextlib.suppress(ValueError):
            loaded.append(load(text[:length]))
    assert loaded == [[0.125, -2.75, 31.5]] * 3


def test_undecodable_bytes_are_named(load):
    with pytest.raises(ValueError, match=r"my café\.txt: 0xb0 is not valid UTF-8"):
        load("1\n2°\n", "latin-1")


def test_no_text_blows_up_in_time_or_gives_a_long_error(tmp_path, run_python):
    source = r"""
        import pathlib, resource
        from utilspace.core import load_txt_vector
        resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))  # one quadratic case takes far longer
        for piece in "<!--", "<a", "<", "<a>", "<a'", "<a '>", "1", "1 ", "\n":
            pathlib.Path("v").write_text(piece * (400_000 // len(piece)) + "x")
            try:
                load_txt_vector("v")
            except ValueError as error:
                print(len(str(error)) < 200)
    """
    assert run_python(source, cwd=tmp_path).split() == ["True"] * 9
