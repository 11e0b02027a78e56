import copy
import json
import math
import pickle
import random
import tracemalloc
import unicodedata
from importlib.metadata import version
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import BleuStats, corpus_bleu, sentence_bleu

HYPOTHESES = ["The cat sat on a mat.", "It was late."]
REFERENCES = ["The cat sat on the mat.", "It was very late."]


def test_every_field():
    bleu = corpus_bleu(HYPOTHESES, [REFERENCES])
    assert (bleu.counts, bleu.totals) == ([10, 6, 2, 1], [11, 9, 7, 5])
    assert (bleu.sys_len, bleu.ref_len) == (11, 12)
    assert bleu.precisions == pytest.approx([1000 / 11, 600 / 9, 200 / 7, 20])
    assert bleu.bp == pytest.approx(math.exp(-1 / 11))
    assert bleu.score == pytest.approx(100 * bleu.bp * (120 / 3465) ** 0.25)
    assert str(bleu) == (
        "BLEU = 39.39 90.9/66.7/28.6/20.0 (BP = 0.913 ratio = 0.917 hyp_len = 11 ref_len = 12)"
    )
    assert bleu.signature == (
        f"nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:utilspace-{version('utils-core')}"
    )


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"lowercase": True, "use_effective_order": True}, "|case:lc|eff:yes|"),
        ({"smooth_method": "floor"}, "|smooth:floor[0.10]|"),
        ({"smooth_method": "add-k", "smooth_value": 0.001}, "|smooth:add-k[0.001]|"),
        ({"smooth_method": "none", "smooth_value": 3}, "|smooth:none|"),
        ({"max_ngram_order": 2}, "|order:2|"),
        ({"tokenize": "intl"}, f"|unicode:{unicodedata.unidata_version}|"),
    ],
)
def test_the_signature_names_each_setting(options, part):
    assert part in corpus_bleu(HYPOTHESES, [REFERENCES], **options).signature


@pytest.mark.parametrize(
    ("method", "value", "precisions"),
    [
        ("exp", None, [3 / 5, 1 / 8, 1 / 12, 1 / 16]),
        ("none", None, [3 / 5, 0, 0, 0]),
        ("floor", None, [3 / 5, 0.1 / 4, 0.1 / 3, 0.1 / 2]),
        ("floor", 0, [3 / 5, 0, 0, 0]),
        ("add-k", None, [3 / 5, 1 / 5, 1 / 4, 1 / 3]),
        ("add-k", 2, [3 / 5, 2 / 6, 2 / 5, 2 / 4]),
        ("add-k", 0, [3 / 5, 0, 0, 0]),
    ],
)
def test_smoothing(method, value, precisions):
    bleu = corpus_bleu(["a x b y c"], [["a b c"]], smooth_method=method, smooth_value=value)
    assert bleu.precisions == pytest.approx([100 * precision for precision in precisions])
    assert bleu.score == pytest.approx(100 * math.prod(precisions) ** 0.25)


@pytest.mark.parametrize(
    ("hypothesis", "method", "counts", "totals"),
    [
        ("a b x c", "floor", [3, 1, 0, 0], [4, 3, 2, 1]),
        ("a b x c", "add-k", [3, 1.5, 0.5, 0.5], [4, 3.5, 2.5, 1.5]),
        ("w x y z", "add-k", [0, 0, 0, 0], [4, 3, 2, 1]),
    ],
)
def test_only_add_k_shows_in_the_counts(hypothesis, method, counts, totals):
    stats = BleuStats(smooth_method=method, smooth_value=0.5)
    stats.update([hypothesis], [["a b c"]])
    for bleu in stats.score(), stats.score():
        assert (bleu.counts, bleu.totals, bleu.sys_len, bleu.ref_len) == (counts, totals, 4, 3)


def test_a_precision_on_the_edge_of_rounding():
    bleu = corpus_bleu(["a"] * 23 + ["b"] * 57, [["a"] * 80])
    assert bleu.precisions[0] == 28.75
    assert " 28.8/" in str(bleu)


def test_effective_order_is_the_default_only_for_a_sentence():
    assert sentence_bleu("a b", ["a b"]).score == 100
    assert sentence_bleu("a b", ["a b"], use_effective_order=False).score == 0
    assert corpus_bleu(["a b"], [["a b"]]).score == 0
    assert corpus_bleu(["a b"], [["a b"]], use_effective_order=True).score == 100


@pytest.mark.parametrize(
    ("hypotheses", "references", "bp"),
    [([], [], 1), ([""], [""], 1), ([""], ["a"], 0), (["a"], [""], 1), (["w x y z"], ["a"], 1)],
)
def test_without_a_match(hypotheses, references, bp):
    bleu = corpus_bleu(hypotheses, [references], smooth_method="add-k")
    assert (bleu.score, bleu.precisions, bleu.bp) == (0, [0] * 4, bp)
    assert str(bleu).startswith("BLEU = 0.00")


def test_lowercase():
    assert corpus_bleu(["ÄB &AMP; c d"], [["äb & C D"]], lowercase=True).score == 100


def test_several_references_clip_by_the_best_single_one():
    assert corpus_bleu(["a a a b"], [["a a"], ["a b"]]).counts == [3, 2, 0, 0]


@pytest.mark.parametrize(
    ("references", "length", "count"),
    [
        (["a b c", "a"], 1, 2),
        (["a b c", "a b c d"], 3, 2),
        (["", "a b c d e"], 0, 2),
        ([None, "a b c d e"], 5, 1),
    ],
)
def test_the_closest_reference_gives_the_length(references, length, count):
    bleu = corpus_bleu(["a b"], [[reference] for reference in references])
    assert bleu.ref_len == length
    assert bleu.signature.startswith(f"nrefs:{count}|")


def test_a_varying_number_of_references():
    assert corpus_bleu(["a", "b"], [["a", "b"], [None, "c"]]).signature.startswith("nrefs:var|")


TEXT = st.text("aAb1. -\n", max_size=20)


@given(TEXT, TEXT, st.lists(st.none() | TEXT, max_size=2), st.booleans(), st.integers(1, 5))
def test_a_sentence_scores_as_a_corpus_of_one(hypothesis, first, rest, lowercase, order):
    options = {"lowercase": lowercase, "max_ngram_order": order, "use_effective_order": True}
    streams = [[reference] for reference in [*rest, first]]
    expected = sentence_bleu(hypothesis, [*rest, first], **options)
    assert corpus_bleu([hypothesis], streams, **options) == expected


def test_any_iterable_is_a_stream():
    expected = corpus_bleu(HYPOTHESES, [REFERENCES])
    assert corpus_bleu(iter(HYPOTHESES), iter([iter(REFERENCES)])) == expected
    assert corpus_bleu(np.array(HYPOTHESES), np.array([REFERENCES])) == expected


def test_memory_does_not_grow_with_the_corpus():
    line = "word " * 400
    corpus_bleu([line], [[line]])
    tracemalloc.start()
    try:
        assert corpus_bleu(repeat(line, 2000), [repeat(line, 2000)]).sys_len == 800_000
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("hypotheses", "references", "error", "message"),
    [
        (["a", "b"], ["a", "b"], TypeError, r"references\[0\] is of type str.*\[references\]"),
        (["a"], "a", TypeError, "references is of type str; pass a list of reference streams"),
        (["a"], None, TypeError, "references is of type NoneType"),
        (["a"], [], ValueError, "references is empty"),
        ("a", [["a"]], TypeError, "hypotheses is of type str; pass a list of strings"),
        ({"a"}, [["a"]], TypeError, "hypotheses is of type set"),
        ([["a"]], [["a"]], TypeError, r"hypotheses\[0\] is of type list.*' '.join\(tokens\)"),
        (["a"], [[["a"]]], TypeError, r"references\[0\]\[0\] is of type list"),
        ([["a", "b"]], [["a", "b"]], TypeError, r"hypotheses\[0\] is of type list"),
        (np.ones((2, 3)), np.ones((2, 3)), TypeError, r"hypotheses\[0\] is of type ndarray"),
        (["a", "b"], [[["a"]], [["b"]]], TypeError, r"references\[0\]\[0\] is of type list"),
        (["a b"], [["a", "b"]], ValueError, r"' '.join\(tokens\)"),
        (["a b c"] * 2, [["a", "b", "c"]] * 2, ValueError, r"' '.join\(tokens\)"),
        ([b"a"], [["a"]], TypeError, "decode it first"),
        (["a"] * 500 + [None], [["a"] * 501], TypeError, r"hypotheses\[500\] is of type NoneType"),
        (["a"], [[None]], ValueError, "every reference of sentence 0 is None"),
        (["a"], [["a"], []], ValueError, r"has 1 sentence but references\[1\] has 0; .*order$"),
        (["a"] * 900, [["a"] * 401], ValueError, r"900 sentences but .* has 401; .*order$"),
        (["a", "b"], [["a"], ["b"]], ValueError, r"zip_longest\(\*references\)"),
    ],
)
def test_the_usual_slips(hypotheses, references, error, message):
    with pytest.raises(error, match=message):
        corpus_bleu(hypotheses, references)


@pytest.mark.parametrize(
    ("hypothesis", "references", "error", "message"),
    [
        ("a", "a", TypeError, r"\[reference\] for a single one"),
        (["a"], ["a"], TypeError, "hypothesis is of type list"),
        ("a", [["a"]], TypeError, r"references\[0\] is of type list"),
        ("a", [None], ValueError, "references holds no sentence"),
    ],
)
def test_the_usual_slips_with_one_sentence(hypothesis, references, error, message):
    with pytest.raises(error, match=message):
        sentence_bleu(hypothesis, references)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenize": "spm"}, "tokenize is 'spm'; expected one of .*'13a'"),
        ({"smooth_method": "add_k"}, "'add-k'"),
        ({"smooth_method": "floor", "smooth_value": -1}, "smooth_value is -1"),
        ({"smooth_method": "floor", "smooth_value": math.nan}, "smooth_value is nan"),
        ({"max_ngram_order": 0}, "max_ngram_order is 0"),
    ],
)
def test_invalid_settings(options, message):
    with pytest.raises(ValueError, match=message):
        BleuStats(**options)


def test_shards_add_up_to_exactly_the_corpus_score():
    rng = random.Random(0)
    hypotheses, *references = (
        [" ".join(rng.choices("abAB.", k=rng.randrange(12))) for _ in range(1000)] for _ in range(3)
    )
    shards = [BleuStats(lowercase=True) for _ in range(4)]  # the last gets nothing
    for start in range(0, 1000, 70):
        batch = slice(start, start + 70)
        shards[start % 3].update(hypotheses[batch], [stream[batch] for stream in references])
    total = BleuStats(lowercase=True)
    for shard in shards:
        before = shard.score()
        assert total.merge(pickle.loads(pickle.dumps(shard))) is total
        assert BleuStats(lowercase=True).merge(shard).score() == shard.score() == before
    assert total.score() == corpus_bleu(hypotheses, references, lowercase=True)


@pytest.fixture
def stats():
    stats = BleuStats()
    stats.update(HYPOTHESES, [REFERENCES])
    return stats


def test_copies_and_scores_share_nothing(stats):
    twin = copy.copy(stats)
    twin.merge(twin)
    stats.score().counts.clear()
    assert (stats.score().counts[0], twin.score().counts[0]) == (10, 20)


def test_a_failed_update_adds_nothing(stats):
    before = stats.score()
    with pytest.raises(ValueError, match="1000 sentences"):
        stats.update(repeat("a", 1000), [repeat("a", 999), repeat("a", 999)])
    assert stats.score() == before


def test_only_the_same_settings_merge(stats):
    with pytest.raises(ValueError, match="tokenize is '13a' here and 'zh' there"):
        stats.merge(BleuStats(tokenize="zh"))
    with pytest.raises(TypeError, match="cannot merge BleuScore"):
        stats.merge(stats.score())
    BleuStats(smooth_method="add-k").merge(BleuStats(smooth_method="add-k", smooth_value=1))


def test_repr(stats):
    assert repr(stats).startswith("<BleuStats BLEU = 39.39 ")


def test_the_state_is_plain_and_names_no_private_module(stats):
    assert json.loads(json.dumps(stats.__getstate__())) == stats.__getstate__()
    assert b"_metrics" not in pickle.dumps((stats, stats.score()))


def test_pickles_of_version_1_load():
    path = Path(__file__).parent / "fixtures" / "bleu_v1.pickle"
    stats, result = pickle.loads(path.read_bytes())
    stats.update(HYPOTHESES[1:], [REFERENCES[1:]])
    options = {"lowercase": True, "smooth_method": "floor", "smooth_value": 0.2}
    assert stats.score() == corpus_bleu(HYPOTHESES, [REFERENCES], **options)
    assert (result.bleu.counts, result.low, result.p_value) == ([4, 3, 2, 1], 100, None)


def test_a_newer_state_is_refused(stats):
    with pytest.raises(ValueError, match="version 3"):
        stats.__setstate__({"version": 3})
