"""BLEU, chrF, error rates, and the paired bootstrap."""

import functools
import itertools
import logging
import math
import operator
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from utilspace.core import (
    compute_bleu,
    corpus_bleu,
    corpus_chrf,
    corpus_wer,
    paired_bootstrap,
    sentence_chrf,
)

from ..harness import Options, Race, job

_LETTERS = "eeeeeeeennnnniiiisssrrraaatttddhhuullccggmmoobwfkzpvüäößj"
_SENTENCES = 3000


@job
def token_bleu(options: Options) -> Iterator[Race]:
    """Race `compute_bleu` on a test set of words and of ids."""
    from returnn.util import basic

    references, system, _ = _texts(tuple(options.corpus))
    words = [[line.split() for line in side[:_SENTENCES]] for side in (references, system)]
    ids: dict[str, int] = {}
    numbers = [[[ids.setdefault(w, len(ids)) for w in s] for s in side] for side in words]
    for kind, corpora in ("str", words), ("int", numbers):
        yield Race(
            f"compute_bleu, {len(words[0]):,} sentences of {kind}",
            functools.partial(compute_bleu, *corpora),
            {"RETURNN": functools.partial(basic.compute_bleu, *corpora)},
            agree=functools.partial(math.isclose, rel_tol=1e-6),
        )


@job
def text_bleu(options: Options) -> Iterator[Race]:
    """Race `corpus_bleu` and `paired_bootstrap` on raw text."""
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


@job
def chrf(options: Options) -> Iterator[Race]:
    """Race `corpus_chrf`."""
    import fastchrf
    import sacrebleu

    references, system, _ = _texts(tuple(options.corpus))
    yield Race(
        f"corpus_chrf, {len(system):,} sentences",
        lambda: corpus_chrf(system, [references]).score,
        {"sacrebleu": lambda: sacrebleu.corpus_chrf(system, [references]).score},
        agree=math.isclose,
    )

    # fastchrf scores sentences only, from the same n-gram counts. So its scores are held against
    # ours of each sentence, while our corpus score is what is timed.
    batches = [[line] for line in system], [[line] for line in references]
    expected = [sentence_chrf(a, [b]).score for a, b in zip(system, references, strict=True)]
    yield Race(
        f"corpus_chrf against a score for each of {len(system):,} sentences",
        lambda: corpus_chrf(system, [references]).score,
        {"fastchrf": lambda: fastchrf.pairwise_chrf(*batches)},
        agree=lambda _, theirs: np.allclose(np.ravel(theirs), expected),
    )


@job
def wer(options: Options) -> Iterator[Race]:
    """Race `corpus_wer` by word and by character."""
    import jiwer

    references, system, _ = _texts(tuple(options.corpus))
    counts = operator.attrgetter("substitutions", "deletions", "insertions", "hits")
    for unit, process in ("word", jiwer.process_words), ("char", jiwer.process_characters):
        yield Race(
            f"corpus_wer by {unit}, {len(system):,} sentences",
            functools.partial(corpus_wer, system, references, unit=unit),
            {"jiwer": functools.partial(process, references, system)},
            agree=lambda ours, theirs: counts(ours) == counts(theirs),
        )


def _clear_tokeniser_caches() -> None:
    """Make sacreBLEU tokenise afresh, as it does in a new process."""
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
    from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

    Tokenizer13a.__call__.cache_clear()
    TokenizerRegexp.__call__.cache_clear()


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
