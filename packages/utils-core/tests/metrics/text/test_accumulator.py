import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import (
    BleuStats,
    ChrfStats,
    WerStats,
    corpus_bleu,
    corpus_chrf,
    corpus_wer,
    load_tree,
    save_tree,
)

FIXTURES = Path(__file__).parent / "fixtures"
CORPUS_FUNCTIONS = {BleuStats: corpus_bleu, ChrfStats: corpus_chrf, WerStats: corpus_wer}
HYPOTHESES, REFERENCES = ["The cat sat on a mat."], ["the cat sat on the mat."]


@pytest.fixture(params=[BleuStats, ChrfStats, WerStats])
def kind(request):
    if request.param is WerStats:
        pytest.importorskip("rapidfuzz")
    return request.param


def shaped(kind, references):
    if kind is WerStats:
        return references
    return [references]


def filled(kind, hypotheses=HYPOTHESES, references=REFERENCES):
    stats = kind(lowercase=True)
    stats.update(hypotheses, shaped(kind, references))
    return stats


def test_shards_add_up_to_exactly_the_corpus_score(kind):
    rng = random.Random(0)
    hypotheses, references = (
        [" ".join(rng.choices("abAB.", k=rng.randrange(12))) for _ in range(500)] for _ in "hr"
    )
    total = kind(lowercase=True)
    for part in slice(0, 0), slice(0, 30), slice(30, 500):
        received = kind(lowercase=True)
        received.load_state_dict(filled(kind, hypotheses[part], references[part]).state_dict())
        total.merge(pickle.loads(pickle.dumps(received)))
    expected = CORPUS_FUNCTIONS[kind](hypotheses, shaped(kind, references), lowercase=True)
    assert total.score() == expected


def test_loading_replaces_what_was_added(kind):
    stats = filled(kind)
    state = stats.state_dict()
    stats.load_state_dict(kind(lowercase=True).state_dict())
    assert stats.score() == kind(lowercase=True).score()
    stats.load_state_dict({**state, "sums": np.array(state["sums"], np.int32)})
    assert json.loads(json.dumps(stats.state_dict())) == state


def test_a_new_accumulator_is_the_template_of_a_checkpoint(kind, tmp_path):
    save_tree(tmp_path / "c.npz", {"metric": filled(kind)})
    loaded = load_tree(tmp_path / "c.npz", like={"metric": kind(lowercase=True)})
    assert loaded["metric"].score() == filled(kind).score()


def test_the_state_keeps_a_varying_number_of_references():
    stats, loaded = ChrfStats(), ChrfStats()
    stats.update(["a", "b"], [["a", "b"], ["a", None]])
    loaded.load_state_dict(stats.state_dict())
    assert loaded.score().signature.startswith("nrefs:var|")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "Stats"}, "expected the state of a .*Stats, found metric='Stats'"),
        ({"version": 3}, "version 3"),
        ({"sums": [1, 2]}, r"sums from 0 up, found \[1, 2\]"),
        ({"settings": {}}, "not a whole state"),
    ],
)
def test_a_bad_state_changes_nothing(kind, change, message):
    stats = filled(kind)
    with pytest.raises(ValueError, match=message):
        stats.load_state_dict(kind(lowercase=True).state_dict() | change)
    assert stats.score() == filled(kind).score()


def test_other_settings_are_neither_loaded_nor_merged(kind):
    with pytest.raises(ValueError, match="lowercase is False here and True there"):
        kind().load_state_dict(filled(kind).state_dict())
    with pytest.raises(ValueError, match="lowercase is False here and True there"):
        kind().merge(filled(kind))


def test_metrics_do_not_mix():
    with pytest.raises(TypeError, match="cannot merge ChrfStats into BleuStats"):
        BleuStats().merge(ChrfStats())


def test_states_of_version_1_load(kind):
    stats = kind(lowercase=True)
    stats.load_state_dict(json.loads((FIXTURES / "states_v1.json").read_bytes())[kind.__name__])
    assert stats.score() == filled(kind).score()


@pytest.mark.parametrize("kind", [ChrfStats, WerStats], indirect=True)
def test_pickles_of_version_1_load(kind):
    stats, test = pickle.loads((FIXTURES / "chrf_wer_v1.pickle").read_bytes())[kind.__name__]
    assert stats.score() == filled(kind).score()
    assert (test.score, test.result.name) == (stats.score().score, stats.score().name)
    assert b"_metrics" not in pickle.dumps((stats, test))


def test_states_and_pickles_of_version_2_load():
    pytest.importorskip("rapidfuzz")
    states = json.loads((FIXTURES / "states_v2.json").read_bytes())
    pickled = pickle.loads((FIXTURES / "stats_v2.pickle").read_bytes())
    fresh = (
        BleuStats(tokenize=str.split),
        WerStats(normalize="basic"),
        WerStats(normalize=str.lower),
    )
    for stats, state, unpickled in zip(fresh, states, pickled, strict=True):
        stats.load_state_dict(state)
        assert stats.score() == unpickled.score() and stats.score().ref_len == 6
        unpickled.update(HYPOTHESES, shaped(type(stats), REFERENCES))
        assert unpickled.score().ref_len == 12
