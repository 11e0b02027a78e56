"""Hints about text that gets a right but misleading score, judged by the start of the corpus."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

from .._metrics.text.bleu.metric import Bleu
from .._metrics.text.chrf import Chrf
from .._metrics.text.corpus import Chunk, Corpus
from .._metrics.text.metric import Metric, Scored
from .._metrics.text.wer import Wer

_SAMPLE_CHARACTERS = 50_000  # of each file
_LONE_WHITE_SPACE = re.compile(r"\S[^\S ]\S")
_UTTERANCE_ID = re.compile(r"[A-Za-z_-]\d|\d[_-]|^0\d")  # utt7, 19-198-0001, 007, but not 7

_HAN = re.compile("[\u3400-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")
_THAI = re.compile("[\u0e00-\u0e7f]")

# With more characters than this between spaces, on average, a text has not been segmented.
_WORD_LENGTHS = {"Chinese": 3, "Japanese": 3, "Thai": 8}


class Hints:
    """Keeps the first lines of each file, and says what is odd about them."""

    def __init__(self, corpus: Corpus) -> None:
        self._names = corpus.names
        self._systems = corpus.systems
        self._samples: list[list[str]] = [[] for _ in corpus.names]
        self._room = _SAMPLE_CHARACTERS

    def add(self, chunk: Chunk) -> None:
        """Keep a chunk's lines, until there are enough."""
        if self._room <= 0:
            return
        for sample, lines in zip(self._samples, chunk.systems + chunk.references, strict=True):
            sample += [line[:_SAMPLE_CHARACTERS] for line in lines]
        self._room -= sum(len(line) + 1 for line in chunk.references[0])

    def messages(self, metrics: Sequence[Metric[Scored]]) -> Iterator[str]:
        """Yield the hints that apply to these metrics."""
        language = _unsegmented_language(self._samples[self._systems])
        for metric in metrics:
            remedy = _remedy(metric, language)
            if remedy:
                yield (
                    f"the references look like {language}, which has no spaces between words, so "
                    f"{metric.name} takes whole phrases for words; try {remedy}"
                )

        decomposed = self._files_where(lambda line: not unicodedata.is_normalized("NFC", line))
        if 0 < len(decomposed) < len(self._names):
            yield (
                f"{decomposed[0]} is not in Unicode's normal form NFC, unlike other files, so "
                "letters that look the same may not match; normalise all files alike"
            )

    def about_white_space(self) -> Iterator[str]:
        """Name the files with tabs or the like, which do not separate words in an error rate."""
        for name in self._files_where(_LONE_WHITE_SPACE.search):
            yield (
                f"{name} has tabs, no-break spaces or the like between words. As in jiwer, "
                "they count as letters; replace them by spaces"
            )

    def about_ids(self) -> Iterator[str]:
        """Name the files whose lines seem to start with utterance ids."""
        for name, lines in zip(self._names, self._samples, strict=True):
            starts = [line.split(maxsplit=1)[0] for line in lines if line.strip()]
            all_differ = len(starts) > 1 and len(set(starts)) == len(starts)
            if all_differ and all(
                start.isascii() and _UTTERANCE_ID.search(start) for start in starts
            ):
                yield (
                    f"the lines of {name} seem to start with ids, such as {starts[0]!r}, which "
                    "were scored as text; try --ids"
                )

    def _files_where(self, holds: Callable[[str], object]) -> list[str]:
        """Name the files in which something holds of more than a tenth of the lines."""
        names = []
        for name, lines in zip(self._names, self._samples, strict=True):
            if 10 * sum(1 for line in lines if holds(line)) > len(lines):
                names.append(name)
        return names


def print_hints(messages: Iterable[str]) -> None:
    """Print each message on standard error."""
    if sys.stderr:  # without one, `print` would mix the hints into the results
        for message in messages:
            print(f"utilspace: hint: {message}", file=sys.stderr)


def _unsegmented_language(lines: list[str]) -> str | None:
    """Return "Chinese", "Japanese" or "Thai" if the lines are mostly that, without word breaks."""
    words = " ".join(lines).split()
    text = "".join(words)
    han, kana, thai = (len(script.findall(text)) for script in (_HAN, _KANA, _THAI))
    if 3 * (han + kana + thai) <= len(text):
        return None
    if thai > han + kana:
        language = "Thai"
    elif 10 * kana > han:
        language = "Japanese"
    else:
        language = "Chinese"
    has_no_spaces = len(words) <= len(lines) and len(words) < len(text)
    if has_no_spaces or han + kana + thai > _WORD_LENGTHS[language] * len(words):
        return language
    return None


def _remedy(metric: Metric[Scored], language: str | None) -> str | None:
    """Say what to choose instead, if the metric splits the language only at spaces."""
    if language is None:
        return None
    if isinstance(metric, Bleu) and metric.settings.tokenize != "char":
        if language != "Chinese":
            return "--tokenize char"
        if metric.settings.tokenize != "zh":
            return "--tokenize zh"
    if isinstance(metric, Chrf) and metric.settings.word_order:
        return "--word-order 0"
    if isinstance(metric, Wer) and metric.settings.unit == "word":
        return "--unit char"
    return None
