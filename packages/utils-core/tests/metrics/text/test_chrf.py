import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import ChrfStats, corpus_chrf, sentence_chrf


def by_definition(pairs, orders, beta):
    precisions, recalls = [], []
    for n in range(1, orders + 1):
        own = wanted = matches = 0
        for pair in pairs:
            texts = ["".join(line.split()) for line in pair]
            a, b = (Counter(text[i : i + n] for i in range(len(text) - n + 1)) for text in texts)
            if b:
                own, wanted, matches = (
                    own + a.total(),
                    wanted + b.total(),
                    matches + (a & b).total(),
                )
        if own:
            precisions.append(matches / own)
            recalls.append(matches / wanted)
    if not any(precisions):
        return 0
    p, r = sum(precisions) / len(precisions), sum(recalls) / len(recalls)
    return 100 * (1 + beta**2) * p * r / (beta**2 * p + r)


LINES = st.text(st.sampled_from("ab \t\xa0\0\U0001f600\ud800"), max_size=9)


@given(
    st.lists(st.tuples(LINES, LINES), max_size=4), st.integers(1, 6), st.sampled_from([0, 0.5, 2])
)
def test_the_definition(pairs, orders, beta):
    hypotheses, references = [a for a, _ in pairs], [b for _, b in pairs]
    chrf = corpus_chrf(hypotheses, [references], char_order=orders, beta=beta)
    assert chrf.score == pytest.approx(by_definition(pairs, orders, beta))


def test_a_short_perfect_sentence_scores_100():
    assert sentence_chrf("ab", ["ab"]).score == corpus_chrf(["ab"], [["a b"]]).score == 100


def test_a_sentence_that_scores_0_still_counts_its_reference():
    for references in [["ab", "cd"]], [["ab", "cd"], ["ab", "ef"]], [["ab", None], [None, "cd"]]:
        chrf = corpus_chrf(["ab", ""], references)
        assert (chrf.precision, chrf.recall) == (100, 50)


def test_each_sentence_takes_its_best_reference_and_the_first_of_equals():
    best = corpus_chrf(["abc", "def"], [["abd", "x"], ["x", "deg"]])
    assert best.score == corpus_chrf(["abc", "def"], [["abd", "deg"]]).score
    assert corpus_chrf(["a", "b"], [["a", "x"], ["a", "xyz"]], char_order=1).recall == 50
    assert corpus_chrf(["a", "b"], [["a", "xyz"], ["a", "x"]], char_order=1).recall == 25


@pytest.mark.parametrize(
    ("word", "precision"), [("a,", 100), ("(a", 100), ("(a)", 50), ("„a“", 0), (",", 100)]
)
def test_a_word_loses_one_ascii_punctuation_mark(word, precision):
    chrf = sentence_chrf(word, ["a , ( ) „ “"], char_order=0, word_order=1)
    assert chrf.precision == precision


def test_vowel_signs_are_letters():
    assert sentence_chrf("कि", ["की"], char_order=1).score == 50
    assert sentence_chrf("कि", ["की"], char_order=0, word_order=1).score == 0


def test_the_name_and_the_signature_give_the_settings():
    chrf = corpus_chrf(
        ["AB", "c"], [["ab", "c"], ["x", None]], word_order=2, beta=0.5, lowercase=True
    )
    assert str(chrf) == "chrF0.5++ = 100.00"
    assert chrf.signature.startswith(
        "nrefs:var|case:lc|eff:yes|nc:6|nw:2|space:no|beta:0.5|version:"
    )
    assert corpus_chrf(["AB"], [["ab"]]).score == 0


def test_streams_of_many_chunks():
    hypotheses, references = ["a cat, too"] * 900 + ["x" * 30_000], ["a hat"] * 900 + ["x" * 20_000]
    expected = by_definition(list(zip(hypotheses, references, strict=True)), 6, 2)
    assert corpus_chrf(iter(hypotheses), [iter(references)]).score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("hypotheses", "references", "error", "message"),
    [
        (["a", "b"], ["a", "b"], TypeError, r"\[references\] if each has a single"),
        ("a", [["a"]], TypeError, "pass a list of strings"),
        (["a", "b"], [["a"], ["b"]], ValueError, r"zip_longest\(\*references\)"),
        ([["a"]], [["a"]], TypeError, r"such as ' '.join\(tokens\)$"),
    ],
)
def test_the_usual_slips(hypotheses, references, error, message):
    with pytest.raises(error, match=message):
        corpus_chrf(hypotheses, references)


def test_one_bare_reference():
    with pytest.raises(TypeError, match=r"\[reference\] for a single one"):
        sentence_chrf("a", "a")


@pytest.mark.parametrize(
    "options", [{"char_order": 0}, {"word_order": -1}, {"beta": 1e200}, {"beta": math.nan}], ids=str
)
def test_invalid_settings(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ChrfStats(**options)
