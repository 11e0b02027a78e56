import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import corpus_wer
from utilspace.core._metrics.text.normalizer import normalize_basic


@pytest.mark.parametrize(
    ("line", "normal"),
    [
        (" He left,\ton \u201ctrain\u201d one\u2026 ", "he left on train one"),
        ("Isn\u2019t it\u2014well-known and/or U.S.?", "isnt it well known and or us"),
        ("STRASSE Stra\xdfe spa\u0308t", "strasse strasse sp\xe4t"),
        ("3.5, 3,5 or 1,000 at 9:30. $5", "3.5 3,5 or 1000 at 9:30 $5"),
        ("किताब, कुतुब।", "किताब कुतुब"),
        ("วันนี้ปิด!", "วันนี้ปิด"),
        ("你好\uff0c世界\u2014\u2014再见。", "你好世界再见"),
        ("?! -", ""),
    ],
)
def test_basic(line, normal):
    assert normalize_basic(line) == normal


@given(st.text("aA\xdf\xe4 \t-/.,'中", max_size=12))
def test_case_and_final_punctuation_never_matter(line):
    normal = normalize_basic(line)
    assert normalize_basic(f'"{line.upper()}"!') == normal == normalize_basic(normal)


def test_in_an_error_rate():
    pytest.importorskip("rapidfuzz")
    wer = corpus_wer(["Hello, World!", "किताब"], ["hello world", "कुतुब"], normalize="basic")
    assert (wer.hits, wer.substitutions) == (2, 1)
    assert wer.signature.startswith("nrefs:1|case:lc|unit:word|norm:basic|")
    with pytest.raises(TypeError, match=r"hypotheses\[0\] is of type list; to be normalised"):
        corpus_wer([["a"]], [["a"]], normalize="basic")
    with pytest.raises(ValueError, match="normalize is 'whisper'"):
        corpus_wer([], [], normalize="whisper")
