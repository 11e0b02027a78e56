"""`compute_bleu` against RETURNN, BLEU and chrF against sacreBLEU, WER against jiwer."""

import random
import subprocess
import sys
import unicodedata

import jiwer
import pytest
import regex
import sacrebleu
from returnn.util import basic
from sacrebleu.significance import PairedTest

from utilspace.core import (
    ChrfStats,
    compute_bleu,
    corpus_bleu,
    corpus_chrf,
    corpus_wer,
    paired_bootstrap,
    sentence_bleu,
    sentence_chrf,
)

TOKENIZERS = ["13a", "none", "char", "intl", "zh"]
PIECES = [
    *"abAB019....,,,--'\"!$%&()*+/:;<=>?@[\\]^_`{|}~",
    *"       \t\n\r\f\x1c\x85\xa0\u2003\u2028\u3000\u200b\ufeff\0",
    *"äÄßİΣς\u0301٣½²„“—…€©中文。，かな한\U00020000\U0001f600\ud800",
    *("&amp;", "&quot;", "&lt;", "&gt;", "&AMP;", "amp;", "lt;", "<skipped>", "<skip", "ped>"),
    *("-\n", "1.5", "1,000", "...", "3-4", "the", "x" * 15, "x" * 16, "Donaudampfschifffahrt"),
]


def awkward_corpus(rng, sentences, streams):
    """Return streams whose sentences are variations of one another, so that n-grams match."""
    rows = []
    for _ in range(sentences):
        pool = rng.sample(PIECES, rng.choice([3, 8, 40]))
        pieces = rng.choices(pool, k=rng.randrange(30))
        rows.append(
            [
                "".join(p if rng.random() < 0.9 else rng.choice(["", *pool]) for p in pieces)
                for _ in range(streams)
            ]
        )
    return [list(stream) for stream in zip(*rows, strict=True)]


def counts(bleu):
    return bleu.counts, bleu.totals, bleu.sys_len, bleu.ref_len


def figures(bleu):
    return [bleu.score, bleu.bp, *bleu.precisions]


@pytest.mark.parametrize("token", [int, str])
@pytest.mark.parametrize("sentences", [1, 5, 30, 900])
def test_compute_bleu(sentences, token):
    rng = random.Random(sentences)
    for _ in range(max(3, 300 // sentences)):
        vocabulary = [token(n) for n in range(rng.choice([2, 6, 100]))]
        references, translations = (
            [rng.choices(vocabulary, k=rng.randrange(14)) for _ in range(sentences)] for _ in "rt"
        )
        for corpus in references, translations:  # without any match, the original is wrong
            corpus[0].append(vocabulary[0])
        options = rng.randint(1, 6), rng.random() < 0.7
        expected = basic.compute_bleu(references, translations, *options)
        assert compute_bleu(references, translations, *options) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("references", "lowercase"), [(1, False), (3, False), (2, True)])
@pytest.mark.parametrize("tokenize", TOKENIZERS)
def test_counts_of_awkward_text(tokenize, references, lowercase):
    rng = random.Random(f"{tokenize} {references}")
    hypotheses, *streams = awkward_corpus(rng, 2000, 1 + references)
    for stream in streams[1:]:
        stream[::7] = [None] * len(stream[::7])
    options = {"tokenize": tokenize, "lowercase": lowercase}
    metric = sacrebleu.BLEU(**options, effective_order=True, force=True)
    ours, theirs = (
        corpus_bleu(hypotheses, streams, **options),
        metric.corpus_score(hypotheses, streams),
    )
    assert counts(ours) == counts(theirs)
    assert str(ours) == str(theirs)
    for hypothesis, *known in zip(hypotheses, *streams, strict=True):
        expected = metric.sentence_score(hypothesis, [each for each in known if each is not None])
        assert counts(sentence_bleu(hypothesis, known, **options)) == counts(expected), hypothesis


@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh"])
def test_every_character(tokenize):
    classes = regex.compile(r"(?P<N>\p{N})|(?P<P>\p{P})|(?P<S>\p{S})")

    def same_in_both_unicode_versions(char):
        ours, theirs = unicodedata.category(char)[0], classes.match(char)
        return theirs.lastgroup == ours if theirs else ours not in "NPS"

    codes = [*range(0x20100), *range(0x20100, sys.maxunicode + 1, 101)]
    chars = [c for c in map(chr, codes) if tokenize != "intl" or same_in_both_unicode_versions(c)]
    metric = sacrebleu.BLEU(tokenize=tokenize)
    for start in range(0, len(chars), 64):
        line = " ".join(f"a{char}a 1{char}1 1.{char}" for char in chars[start : start + 64])
        expected = len(metric.tokenizer(line.rstrip()).split())
        assert corpus_bleu([line], [[""]], tokenize=tokenize).sys_len == expected, ascii(line)


@pytest.mark.parametrize("effective", [False, True])
@pytest.mark.parametrize("value", [None, 0, 0.5])
@pytest.mark.parametrize("method", ["exp", "none", "floor", "add-k"])
def test_smoothing(method, value, effective):
    rng = random.Random(0)
    options = {"smooth_method": method, "smooth_value": value}
    for _ in range(100):
        hypothesis, reference = (" ".join(rng.choices("abcd", k=rng.randrange(8))) for _ in "hr")
        options["max_ngram_order"] = rng.choice([1, 2, 4, 4, 6])
        metric = sacrebleu.BLEU(**options, effective_order=effective)
        theirs = metric.corpus_score([hypothesis], [[reference]])
        ours = corpus_bleu([hypothesis], [[reference]], **options, use_effective_order=effective)
        assert counts(ours) == counts(theirs)
        assert figures(ours) == [min(theirs.score, 100), *figures(theirs)[1:]]
        assert ours.signature.startswith(str(metric.get_signature()).partition("version:")[0])


@pytest.mark.parametrize(("sentences", "n_samples"), [(25, 99), (501, 1000)])
@pytest.mark.parametrize("name", ["BLEU", "chrF2++"])
def test_bootstrap(name, sentences, n_samples, monkeypatch):
    monkeypatch.delenv("SACREBLEU_SEED", raising=False)
    *systems, first, second = awkward_corpus(random.Random(sentences), sentences, 5)
    if name == "BLEU":
        metrics, metric = {name: sacrebleu.BLEU(references=[first, second], force=True)}, None
    else:
        metrics = {name: sacrebleu.CHRF(references=[first, second], word_order=2)}
        metric = ChrfStats(word_order=2)
    named = [(str(index), system) for index, system in enumerate(systems)]
    _, table = PairedTest(named, metrics, None, test_type="bs", n_samples=n_samples)()
    results = paired_bootstrap(systems, [first, second], metric=metric, n_samples=n_samples)
    for ours, theirs in zip(results, table[name], strict=True):
        assert ours.p_value == theirs.p_value
        assert ours.score == pytest.approx(theirs.score, abs=1e-9)
        # sacreBLEU scores its resamples in single precision.
        assert ours.mean == pytest.approx(theirs.mean, abs=1e-4)
        assert (ours.high - ours.low) / 2 == pytest.approx(theirs.ci, abs=1e-4)


@pytest.mark.parametrize(
    ("references", "options"),
    [
        (1, {}),
        (1, {"word_order": 2}),
        (3, {"word_order": 2, "lowercase": True}),
        (3, {"char_order": 2, "beta": 1}),  # many references tie
        (2, {"char_order": 0, "word_order": 3, "beta": 3}),
    ],
)
def test_chrf_of_awkward_text(references, options):
    rng = random.Random(f"{references} {options}")
    hypotheses, *streams = awkward_corpus(rng, 2000, 1 + references)
    for stream in streams[1:]:
        stream[::7] = [None] * len(stream[::7])
    metric = sacrebleu.CHRF(**options)
    ours = corpus_chrf(hypotheses, streams, **options)
    theirs = metric.corpus_score(hypotheses, streams)
    assert ours.score == pytest.approx(theirs.score, abs=1e-9)
    assert str(ours) == str(theirs)
    assert ours.signature.startswith(str(metric.get_signature()).partition("version:")[0])
    for hypothesis, *known in list(zip(hypotheses, *streams, strict=True))[:600]:
        expected = metric.sentence_score(hypothesis, [each for each in known if each is not None])
        score = sentence_chrf(hypothesis, known, **options).score
        assert score == pytest.approx(expected.score, abs=1e-9), hypothesis


def edits(result):
    return result.substitutions, result.deletions, result.insertions, result.hits


@pytest.mark.parametrize(
    ("unit", "process", "rate"),
    [("word", jiwer.process_words, "wer"), ("char", jiwer.process_characters, "cer")],
)
def test_error_rates_of_awkward_text(unit, process, rate):
    hypotheses, references = awkward_corpus(random.Random(unit), 5000, 2)
    hypotheses.append(" ".join(hypotheses))  # long enough for another method of alignment
    references.append(" ".join(references))
    ours, theirs = corpus_wer(hypotheses, references, unit=unit), process(references, hypotheses)
    assert edits(ours) == edits(theirs)
    assert ours.score == pytest.approx(100 * getattr(theirs, rate), abs=1e-9)
    for hypothesis, reference in zip(hypotheses[:-1], references, strict=False):
        ours = corpus_wer([hypothesis], [reference], unit=unit)
        theirs = process([reference], [hypothesis])
        assert edits(ours) == edits(theirs), (hypothesis, reference)
        assert ours.score == pytest.approx(100 * getattr(theirs, rate), abs=1e-9)


@pytest.mark.parametrize(
    "flags",
    [
        "-b",
        "-b -w 4 -lc -m chrf bleu",
        "-b -f text -l en-zh -m bleu chrf --chrf-word-order 2 --chrf-lowercase",
        "-b -tok char --confidence",
    ],
)
def test_the_bare_scores_of_the_command(flags, tmp_path, monkeypatch):
    monkeypatch.delenv("SACREBLEU_SEED", raising=False)
    monkeypatch.delenv("SACREBLEU_FORMAT", raising=False)
    (tmp_path / "ref").write_text("The cat sat on the mat.\nIt was very late, 中文.\n", "utf-8")
    (tmp_path / "hyp").write_text("the cat sat on a mat.\nIt was late, 中国.\n", "utf-8")

    def output(*program):
        command = [sys.executable, "-m", *program, "ref", "-i", "hyp", *flags.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    assert output("utilspace.core", "bleu") == output("sacrebleu")


def test_functions_give_the_scores_of_text_that_went_through_them():
    def function(line):
        return line.replace("a", " a ").replace(".", "")

    hypotheses, references = awkward_corpus(random.Random(0), 300, 2)
    changed = [[function(line) for line in lines] for lines in (hypotheses, references)]
    theirs = sacrebleu.corpus_bleu(changed[0], changed[1:], tokenize="none", force=True)
    assert counts(corpus_bleu(hypotheses, [references], tokenize=function)) == counts(theirs)
    wer = corpus_wer(hypotheses, references, normalize=function)
    assert wer.score == pytest.approx(100 * jiwer.wer(changed[1], changed[0]))
