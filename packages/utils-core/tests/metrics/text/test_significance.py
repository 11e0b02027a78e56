import random
import tracemalloc

import numpy as np
import pytest

from utilspace.core import (
    BleuStats,
    ChrfStats,
    WerStats,
    corpus_bleu,
    corpus_chrf,
    corpus_wer,
    paired_bootstrap,
)
from utilspace.core._metrics.text import bootstrap
from utilspace.core._metrics.text.corpus import Chunk

rng = random.Random(0)
REFERENCES = [" ".join(rng.choices("abcdefgh", k=rng.randrange(4, 15))) for _ in range(60)]


def system(error_rate):
    return [
        " ".join("x" if rng.random() < error_rate else word for word in reference.split())
        for reference in REFERENCES
    ]


BASELINE, SIMILAR, BETTER = system(0.3), system(0.3), system(0.05)


def test_each_resample_is_scored_as_a_corpus():
    draws = np.random.default_rng(7).integers(60, size=(80, 60))
    samples = np.array(
        [
            [corpus_bleu(np.take(lines, draw), [np.take(REFERENCES, draw)]).score for draw in draws]
            for lines in (BASELINE, SIMILAR)
        ]
    )
    results = paired_bootstrap([BASELINE, SIMILAR], [REFERENCES], n_samples=80, seed=7)
    for result, sample in zip(results, np.sort(samples), strict=True):
        assert (result.low, result.high) == (sample[2], sample[-3])
        assert result.mean == pytest.approx(sample.mean())
    sizes = abs(samples[1] - samples[0])
    observed = abs(results[1].bleu.score - results[0].bleu.score)
    assert results[1].p_value == (sum(sizes - sizes.mean() >= observed) + 1) / 81


def test_verdicts():
    baseline, similar, better, same = paired_bootstrap(
        [BASELINE, SIMILAR, BETTER, BASELINE], [REFERENCES]
    )
    assert (baseline.p_value, better.p_value, same.p_value) == (None, 1 / 1001, 1)
    assert similar.p_value > 0.05
    assert baseline.low < baseline.bleu.score < baseline.high < better.low
    assert better.bleu.score == corpus_bleu(BETTER, [REFERENCES]).score
    assert better.bleu.signature.startswith("nrefs:1|bs:1000|seed:12345|case:mixed|")


def test_only_the_seed_decides(monkeypatch):
    def run(seed):
        return paired_bootstrap([iter(BASELINE)], [iter(REFERENCES)], n_samples=50, seed=seed)

    global_state = np.random.get_state()[1].copy()
    expected = run(1)
    monkeypatch.setattr(bootstrap, "_BLOCK", 7)
    assert run(1) == expected
    assert run(2)[0].mean != expected[0].mean
    assert (np.random.get_state()[1] == global_state).all()


def test_settings_reach_the_resamples():
    (result,) = paired_bootstrap(
        [["AB"]], [["a b"]], tokenize="char", lowercase=True, max_ngram_order=2, n_samples=1
    )
    assert (result.bleu.score, result.low, result.high) == (100, 100, 100)


def test_short_and_long_sentences_in_different_chunks():
    lines = ["a"] * 400 + ["a " * 70_000]
    assert paired_bootstrap([lines], [lines], n_samples=2)[0].bleu.sys_len == 70_400


@pytest.mark.parametrize(
    ("systems", "options", "error", "message"),
    [
        (BASELINE, {}, TypeError, r"systems\[0\] is of type str.*\[baseline, system, ...\]"),
        ({"a": BASELINE}, {}, TypeError, "systems is of type dict"),
        ([], {}, ValueError, "systems is empty"),
        ([BASELINE, BETTER[1:]], {}, ValueError, r"60 sentences but systems\[1\] has 59"),
        ([BASELINE], {"n_samples": 0}, ValueError, "n_samples is 0"),
        ([BASELINE], {"seed": -1}, ValueError, "seed is -1"),
        (
            [BASELINE],
            {"metric": ChrfStats},
            TypeError,
            r"ChrfStats\(\) or WerStats\(\), found <class",
        ),
        (
            [BASELINE],
            {"metric": ChrfStats(), "lowercase": True},
            TypeError,
            "give them to the metric",
        ),
    ],
)
def test_bad_arguments(systems, options, error, message):
    with pytest.raises(error, match=message):
        paired_bootstrap(systems, [REFERENCES], **options)


def test_an_empty_corpus():
    with pytest.raises(ValueError, match="at least one sentence"):
        paired_bootstrap([[]], [[]])


def test_bleu_as_a_metric_gives_the_same():
    stats = BleuStats(max_ngram_order=2)
    stats.update(["unrelated"], [["text"]])
    before = stats.score()
    (test,) = paired_bootstrap([BASELINE], [REFERENCES], metric=stats, n_samples=9)
    assert [test] == paired_bootstrap([BASELINE], [REFERENCES], max_ngram_order=2, n_samples=9)
    assert (test.result, test.score, stats.score()) == (test.bleu, test.bleu.score, before)


@pytest.mark.parametrize("name", ["chrF", "CER"])
def test_other_metrics(name):
    def score(draw, lines):
        if name == "CER":
            return corpus_wer(np.take(lines, draw), np.take(REFERENCES, draw), unit="char").score
        return corpus_chrf(np.take(lines, draw), [np.take(REFERENCES, draw)], word_order=2).score

    if name == "CER":
        pytest.importorskip("rapidfuzz")
        metric, references = WerStats(unit="char"), REFERENCES
    else:
        metric, references = ChrfStats(word_order=2), [REFERENCES]
    systems = [BASELINE, BETTER, BASELINE]
    tests = paired_bootstrap(systems, references, metric=metric, n_samples=9, seed=7)
    draws = np.random.default_rng(7).integers(60, size=(9, 60))
    for test, lines in zip(tests, systems, strict=True):
        sample = [score(draw, lines) for draw in draws]
        assert (test.score, test.low, test.high) == (
            score(range(60), lines),
            min(sample),
            max(sample),
        )
    assert [test.p_value for test in tests] == [None, 0.1, 1]


def test_the_result_does_not_depend_on_the_blocks_of_rows(monkeypatch):
    whole = paired_bootstrap([BASELINE, BETTER], [REFERENCES], n_samples=40)
    monkeypatch.setattr(bootstrap, "_ROWS", 7)
    assert paired_bootstrap([BASELINE, BETTER], [REFERENCES], n_samples=40) == whole


def test_resampling_makes_no_copy_of_all_rows_as_floats():
    lines = ["ab"] * 50_000
    as_floats = len(lines) * 18 * 8
    test = bootstrap.Bootstrap(ChrfStats()._metric, n_samples=2, seed=0)
    for _ in range(50):
        test.add(Chunk([lines[:1000]], [lines[:1000]]))
    tracemalloc.start()
    try:
        (result,) = test.results()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.low == 100
    assert peak < as_floats * 0.7


def test_a_corpus_of_many_chunks_is_resampled_as_a_whole():
    pytest.importorskip("rapidfuzz")
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 20, 12_000)
    lengths[9_000] = 300  # only one part of the table needs more than a byte
    errors = rng.integers(lengths + 1)
    references = ["a " * n for n in lengths]
    hypotheses = ["b " * k + "a " * (n - k) for n, k in zip(lengths, errors, strict=True)]
    [found] = paired_bootstrap([hypotheses], references, metric=WerStats(), n_samples=20, seed=1)
    draws = np.random.default_rng(1).integers(12_000, size=(20, 12_000))
    scores = 100 * errors[draws].sum(axis=1) / lengths[draws].sum(axis=1)
    assert found.score == pytest.approx(100 * errors.sum() / lengths.sum(), abs=1e-9)
    assert (found.low, found.high) == pytest.approx((scores.min(), scores.max()), abs=1e-9)
