"""A caller's function as BLEU's tokeniser, or as WER's normaliser."""

import copy
import functools
import json
import pickle
import threading

import pytest

from utilspace.core import (
    BleuStats,
    WerStats,
    corpus_bleu,
    corpus_wer,
    load_tree,
    paired_bootstrap,
    save_tree,
    sentence_bleu,
)

HYPOTHESES, REFERENCES = ["The cat sat on a mat.", ""], ["the cat sat on the mat.", "It was late."]


class Replacer:
    """Like MeCab's tagger, it can be neither copied nor pickled."""

    def __init__(self, old="."):
        self.old, self.lock = old, threading.Lock()

    def __call__(self, line):
        return line.replace(self.old, " ")


@pytest.fixture(params=["tokenize", "normalize"])
def filled(request):
    if request.param == "normalize":
        pytest.importorskip("rapidfuzz")

    def filled(function=None, stats=None):
        if request.param == "normalize":
            stats = stats or WerStats(normalize=function)
            stats.update(HYPOTHESES, REFERENCES)
        else:
            stats = stats or BleuStats(tokenize=function or "13a")
            stats.update(HYPOTHESES, [REFERENCES])
        return stats

    return filled


@pytest.mark.parametrize(
    "function",
    [list, " ".join, lambda line: map(ord, line.replace(" ", ""))],
    ids=["list", "string", "ids"],
)
def test_tokens_may_be_a_list_a_string_or_ids(function):
    references = [REFERENCES, ["A cat", None]]
    for score in (
        functools.partial(corpus_bleu, HYPOTHESES, references),
        functools.partial(sentence_bleu, HYPOTHESES[0], REFERENCES),
        lambda **options: paired_bootstrap([HYPOTHESES], references, **options)[0].result,
    ):
        found, wanted = (score(tokenize=t, lowercase=True) for t in (function, "char"))
        assert (found.score, found.counts) == (wanted.score, wanted.counts) and found.score


def test_a_missing_reference_has_no_tokens():
    bleu = corpus_bleu(["a"], [[""], [None]], tokenize=lambda line: ["<s>", *line])
    assert bleu.counts[0] == 0


def test_a_normaliser_sees_both_sides_before_case_goes():
    pytest.importorskip("rapidfuzz")
    wer = corpus_wer(["aXb"], ["AXB c"], normalize=Replacer("X"), lowercase=True)
    assert (wer.hits, wer.deletions) == (2, 1)


@pytest.mark.parametrize("result", [None, b"a", {"input_ids": [1]}, [["a"]], [0.5]], ids=repr)
def test_other_results_are_refused(filled, result):
    with pytest.raises(TypeError, match=r"expected lambda\[.*\] to return"):
        filled(lambda line: result)


def test_the_signature_names_the_function(filled):
    for function, name in (Replacer(), "Replacer"), (functools.partial(str.lower), "str.lower"):
        assert f":{name}[" in filled(function).score().signature


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (str.lower, None),
        (str.lower, str.upper),
        (Replacer("."), Replacer(",")),
        (lambda line: line.replace("qq", ""), lambda line: line.replace("zz", "")),
    ],
)
def test_only_the_same_function_merges_and_loads(filled, first, second):
    with pytest.raises(ValueError, match="different settings"):
        filled(first).merge(filled(second))
    with pytest.raises(ValueError, match="different settings"):
        filled(first).load_state_dict(filled(second).state_dict())
    with pytest.raises(ValueError, match="different settings"):
        reduced(filled(first), filled(second))


def reduced(*ranks):
    """Do as `all_reduce` on rank 0: load each rank's plain state into a copy, and merge those."""
    parts = [copy.deepcopy(ranks[0]) for _ in ranks]
    for part, stats in zip(parts, ranks, strict=True):
        part.__setstate__(json.loads(json.dumps(stats.__getstate__())))
    return functools.reduce(type(parts[0]).merge, parts)


def test_copies_sums_and_checkpoints_keep_the_function(filled, tmp_path):
    one = filled(Replacer())
    save_tree(tmp_path / "a.npz", one)
    loaded = load_tree(tmp_path / "a.npz", like=filled(Replacer()))
    twice = filled(Replacer()).merge(one).score()
    for stats in copy.copy(one), copy.deepcopy(one), loaded, reduced(one):
        assert filled(stats=stats).score() == twice
    assert reduced(one, filled(Replacer())).score() == twice


def test_a_pickle_has_the_function_if_it_can_and_the_counts_anyway(filled):
    data = pickle.dumps(filled(str.lower))
    assert b"_metrics" not in data
    assert filled(stats=pickle.loads(data)).score() == filled(stats=filled(str.lower)).score()
    bare = pickle.loads(pickle.dumps(filled(Replacer())))
    assert filled(Replacer()).merge(bare).score() == filled(stats=filled(Replacer())).score()
    with pytest.raises(ValueError, match="could not be pickled"):
        filled(stats=bare)
