import random
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import WerStats, corpus_wer, parse_orthography

pytest.importorskip("rapidfuzz")


def counts(*args, **options):
    wer = corpus_wer(*args, **options)
    return wer.substitutions, wer.deletions, wer.insertions, wer.hits


def distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


# rapidfuzz alone would take some of these for each other.
TOKENS = st.lists(st.sampled_from(["a", 97, -1, -2, 0, 2**61 - 1, "", None, (1, 2)]), max_size=7)


@given(TOKENS, TOKENS)
def test_the_counts_are_those_of_a_cheapest_alignment(hypothesis, reference):
    substitutions, deletions, insertions, hits = found = counts([hypothesis], [reference])
    assert min(found) >= 0
    assert substitutions + deletions + insertions == distance(hypothesis, reference)
    assert hits + substitutions + deletions == len(reference)
    assert hits + substitutions + insertions == len(hypothesis)


@pytest.mark.parametrize("unit", ["word", "char"])
@given(st.text("abİ \t\xa0"), st.text("abİ \t\xa0"))
def test_a_string_counts_the_same_beside_sentences_of_tokens(unit, hypothesis, reference):
    alone = counts([hypothesis], [reference], unit=unit, lowercase=True)
    assert counts([hypothesis, []], [reference, []], unit=unit, lowercase=True) == alone


def test_the_rate_is_total_errors_over_total_length():
    wer = corpus_wer(["x", "a b c d e f g h i"], ["a", "a b c d e f g h i"])
    assert (wer.score, wer.ref_len) == (10, 10)
    assert str(wer) == "WER = 10.00 (sub = 1 del = 0 ins = 0 hits = 9 ref_len = 10)"
    assert wer.signature.startswith("nrefs:1|case:mixed|unit:word|version:utilspace-")
    assert corpus_wer(["x y z"], ["a"]).score == 300


def test_an_empty_reference_is_silence():
    assert corpus_wer(["a b", "uh"], ["a b", ""]).score == 50
    assert corpus_wer(["uh oh"], [""]).score == 200
    assert corpus_wer([""], [" "]).score == corpus_wer([], []).score == 0


@pytest.mark.parametrize(
    ("hypothesis", "reference", "options", "expected"),
    [
        ("Hello world.", "hello world", {}, (2, 0, 0, 0)),
        ("Hello world.", "hello world", {"lowercase": True}, (1, 0, 0, 1)),
        (["Hello", 1], ["hello", 1], {"lowercase": True}, (0, 0, 0, 2)),
        (" a   b \tc\n", "a b c", {}, (0, 0, 0, 3)),
        ("10\xa0km", "10 km", {}, (1, 1, 0, 0)),
        ("\xf6", "o\u0308", {}, (1, 0, 0, 0)),
        (" a  b\n", "a b", {"unit": "char"}, (0, 0, 1, 3)),
        ("कि", "की", {"unit": "char"}, (1, 0, 0, 1)),
        ("a b", ("a", "c"), {}, (1, 0, 0, 1)),
        (["a", " ", "b"], "a c", {"unit": "char"}, (1, 0, 0, 2)),
    ],
)
def test_units(hypothesis, reference, options, expected):
    assert counts([hypothesis], [reference], **options) == expected


@pytest.mark.parametrize("unit", ["word", "char"])
def test_parsed_orthography(unit):
    hypothesis, reference = parse_orthography("hi [noise]"), parse_orthography("hi [laugh]")
    assert counts([hypothesis], [reference], unit=unit) == (1, 0, 0, 4)


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax.numpy"])
def test_arrays_and_their_elements_are_compared_by_value(framework):
    rows = pytest.importorskip(framework).asarray([[1, 2, 3], [4, 5, -100]])
    assert counts(rows, [[1, 2, 3], [4, 5, 6]]) == (1, 0, 0, 5)
    assert counts([list(row) for row in rows], rows) == (0, 0, 0, 6)
    with pytest.raises(TypeError, match=r"hypotheses\[0\] is of type"):
        corpus_wer(rows[0], rows[0])


def test_an_hour_in_one_line():
    words = random.Random(0).choices(["one", "two", "three", "four"], k=10_000)
    heard = ["um", *words[:5000], "???", *words[5001:]]
    assert counts([" ".join(heard)], [" ".join(words)]) == (1, 0, 1, 9999)
    assert corpus_wer([" ".join(["um", *words])], [" ".join(words)], unit="char").insertions == 3


@pytest.mark.parametrize(
    ("hypotheses", "references", "error", "message"),
    [
        ("a b", ["a b"], TypeError, r"hypotheses is of type str; .*\[sentence\] for a single one"),
        (["a b"], "a b", TypeError, "references is of type str"),
        (["a", "b"], ["a"], ValueError, "has 2 sentences but references has 1;"),
        (["a", "b"], [["a", "b"]], ValueError, "Unlike for BLEU, references is a flat list"),
        (["a b"], [["a b"]], ValueError, "found 'a b'.*references is a flat list"),
        (["a"] * 500 + ["b c"], [["a"]] * 500 + [["b c"]], ValueError, "sentence 500 is a string"),
        ([[1, 2]], ["a b"], ValueError, "found 1. Pass both as strings or both as tokens"),
        ([["a"]], [[["a"]]], TypeError, "sentence 0 is not a sequence of hashable tokens"),
        (np.ones((1, 2, 2)), [[1]], TypeError, "not a sequence of hashable tokens"),
        ([b"a"], ["a"], TypeError, "decode it first"),
        (["a"], [float("nan")], TypeError, r"references\[0\] is of type float"),
        ([{"a"}], ["a"], TypeError, r"hypotheses\[0\] is of type set"),
        (["a"], [None], ValueError, "may be an empty string"),
    ],
)
def test_the_usual_slips(hypotheses, references, error, message):
    with pytest.raises(error, match=message):
        corpus_wer(hypotheses, references)


def test_nested_references_of_one_word_are_no_characters():
    with pytest.raises(
        ValueError, match="expected one char in each token of the other, found 'ab'"
    ):
        corpus_wer(["ab"], [["ab"]], unit="char")


def test_an_unknown_unit():
    with pytest.raises(ValueError, match=r"unit is 'chars'; expected one of \['word', 'char'\]"):
        WerStats(unit="chars")


def test_the_missing_extra_is_named_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidfuzz", None)
    with pytest.raises(ModuleNotFoundError, match="'wer' extra"):
        WerStats()
