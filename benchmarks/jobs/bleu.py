"""BLEU of tokens and of raw text, and the paired bootstrap."""

import functools
import itertools
import logging
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from utilspace.core import compute_bleu, corpus_bleu, paired_bootstrap, sentence_bleu

from ..harness import Call, Growth, Options, Race, job

_LETTERS = "eeeeeeeennnnniiiisssrrraaatttddhhuullccggmmoobwfkzpvüäößj"
_SENTENCES = 3000


@job
def token_bleu(options: Options) -> Iterator[Race | Growth]:
    """Race `compute_bleu` on one sentence, a test set and a large corpus."""
    import sacrebleu
    from nltk.translate import bleu_score
    from returnn.util import basic

    def race(name: str, refs: Any, hyps: Any, *, peers: bool = False) -> Race:
        rivals: dict[str, Call] = {"RETURNN": lambda: basic.compute_bleu(refs, hyps)}
        if peers:
            metric = sacrebleu.BLEU(tokenize="none", force=True)
            lines = [" ".join(hyp) for hyp in hyps], [[" ".join(ref) for ref in refs]]
            wrapped = [[ref] for ref in refs]
            rivals["sacrebleu"] = lambda: metric.corpus_score(*lines).score / 100
            rivals["nltk"] = lambda: bleu_score.corpus_bleu(wrapped, hyps)
        return Race(
            f"compute_bleu, {name}",
            lambda: compute_bleu(refs, hyps),
            rivals,
            agree=_same_token_bleu,
        )

    references, system, _ = _texts(tuple(options.corpus))
    refs, hyps = _split(references, _SENTENCES), _split(system, _SENTENCES)
    ref, hyp = next(
        (ref, hyp)
        for ref, hyp in zip(refs, hyps, strict=True)
        if len(hyp) == 25
        and corpus_bleu([" ".join(hyp)], [[" ".join(ref)]], tokenize="none").counts[3]
    )
    yield race("one 25-token sentence", [ref], [hyp], peers=True)
    yield race("3,000 sentences of str", refs, hyps, peers=True)
    ids: dict[str, int] = {}
    numbered = [[[ids.setdefault(w, len(ids)) for w in s] for s in side] for side in (refs, hyps)]
    yield race("3,000 sentences of int", *numbered)
    yield race("100,000 sentences of str", _split(references, 100_000), _split(system, 100_000))
    yield Growth(
        "compute_bleu, 3,000 sentences",
        lambda scale: functools.partial(compute_bleu, refs * scale, hyps * scale),
    )


@job
def text_bleu(options: Options) -> Iterator[Race | Growth]:
    """Race `corpus_bleu`, `sentence_bleu` and `paired_bootstrap` on raw text."""
    import bleuscore
    import sacrebleu
    from sacrebleu.significance import PairedTest

    logging.getLogger("sacrebleu").setLevel(logging.ERROR)
    references, first, second = _texts(tuple(options.corpus))
    wrapped = [[reference] for reference in references]
    yield Race(
        f"corpus_bleu, 13a, {len(first):,} sentences",
        lambda: corpus_bleu(first, [references]).score,
        {
            "sacrebleu": lambda: sacrebleu.corpus_bleu(first, [references]).score,
            "bleuscore": lambda: 100 * bleuscore.compute(wrapped, first)["bleu"],
        },
        agree=math.isclose,
        before=_clear_tokeniser_caches,
    )
    yield Growth(
        "corpus_bleu",
        lambda scale: functools.partial(corpus_bleu, first * scale, [references * scale]),
    )

    pairs = list(zip(first, wrapped, strict=True))[:200]
    yield Race(
        "sentence_bleu, 13a",
        lambda: sum(sentence_bleu(*pair).score for pair in pairs),
        {"sacrebleu": lambda: sum(sacrebleu.sentence_bleu(*pair).score for pair in pairs)},
        agree=math.isclose,
        before=_clear_tokeniser_caches,
        per=len(pairs),
    )

    def their_bootstrap() -> Any:
        metrics = {"BLEU": sacrebleu.BLEU(references=[references])}
        test = PairedTest([("first", first), ("second", second)], metrics, None, test_type="bs")
        return test()[1]["BLEU"][1]

    yield Race(
        "paired_bootstrap, two systems, 1,000 resamples",
        lambda: paired_bootstrap([first, second], [references])[1],
        {"sacrebleu": their_bootstrap},
        agree=lambda a, b: a.p_value == b.p_value and math.isclose(a.mean, b.mean, rel_tol=1e-6),
        before=_clear_tokeniser_caches,
    )
    yield Growth(
        "paired_bootstrap",
        lambda scale: functools.partial(
            paired_bootstrap, [first * scale, second * scale], [references * scale]
        ),
    )


def _same_token_bleu(ours: float, theirs: float) -> bool:
    if type(ours) is type(theirs):
        return math.isclose(ours, theirs, rel_tol=1e-6)
    # nltk counts one n-gram for a sentence that is too short to have any.
    return math.isclose(ours, theirs, rel_tol=1e-2)


def _clear_tokeniser_caches() -> None:
    """Make sacreBLEU tokenise afresh, as it does in a new process."""
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
    from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

    Tokenizer13a.__call__.cache_clear()
    TokenizerRegexp.__call__.cache_clear()


def _split(lines: list[str], count: int) -> list[list[str]]:
    return [line.split() for line in itertools.islice(itertools.cycle(lines), count)]


@functools.cache
def _texts(paths: Sequence[Path]) -> list[list[str]]:
    """Return a reference and two systems' outputs, read or generated."""
    if paths:
        return [path.read_text("utf-8-sig").removesuffix("\n").split("\n") for path in paths]
    # Like German news: Zipf's law, long rare words, punctuation, numbers, and BLEU near 27.
    rng = random.Random(0)
    words = [_word(rng, rank) for rank in range(1, 30_000)]
    weights = list(itertools.accumulate(1 / (rank + 2) for rank in range(1, 30_000)))

    def draw(count: int) -> list[str]:
        return rng.choices(words, cum_weights=weights, k=count)

    def translated(sentence: list[str]) -> list[str]:
        result: list[str] = []
        while len(result) < len(sentence):
            result += sentence[len(result) : len(result) + int(rng.expovariate(0.55))]
            result += draw(1)
        return result

    sentences = [draw(2 + int(rng.gammavariate(3, 5.5))) for _ in range(_SENTENCES)]
    sides = sentences, map(translated, sentences), map(translated, sentences)
    return [[" ".join(sentence).rstrip(",") + "." for sentence in side] for side in sides]


def _word(rng: random.Random, rank: int) -> str:
    word = "".join(rng.choices(_LETTERS, k=2 + int(rng.uniform(0.3, 1.3) * math.log(rank))))
    number = f"{rng.randrange(100)}{rng.choice(',.-')}{rng.randrange(100)}"
    forms = {word: 56, word.title(): 30, f"{word},": 8, f"„{word}“": 1, f"({word})": 1}
    forms |= {f"{word}-{word[::-1].title()}": 2, number: 2}
    if rank < 30:
        return word
    return rng.choices(list(forms), list(forms.values()))[0]
