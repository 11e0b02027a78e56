"""What the start of the files shows: text that would get a wrong score, or a misleading one."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from .._metrics.text.bleu.metric import Bleu
from .._metrics.text.chrf import Chrf
from .._metrics.text.corpus import Corpus
from .._metrics.text.metric import Metric, Scored
from .._metrics.text.wer import Wer
from .unsegmented import unsegmented_language
from .utterances import apparent_id

_SAMPLE_CHARACTERS = 50_000  # of each file
_LONE_WHITE_SPACE = re.compile(r"\S[^\S ]\S")
_TOKENISED = re.compile(r" \.\s*\Z|\S@@ |\u2581")  # by Moses, subword-nmt or SentencePiece
_OR_FORCE = "or add --force to score the files as they are"


class Sample:
    """The first lines of each file, read ahead so that a refusal comes before any work.

    Attributes:
        corpus: The whole corpus, to be read in place of the one that was given.
    """

    def __init__(self, corpus: Corpus) -> None:
        streams = list(map(iter, corpus.streams))
        starts = list(map(_start, streams))
        self.corpus = corpus._replace(streams=list(map(chain, starts, streams)))
        self._files = [[line[:_SAMPLE_CHARACTERS] for line in lines] for lines in starts]
        self._systems, self._reference = self._files[: corpus.systems], self._files[corpus.systems]

    def refuse_ids(self, remedy: str) -> None:
        """Raise a ValueError if lines seem to have utterance ids, which would count as words."""
        if found := apparent_id(self._files):
            index, example = found
            raise ValueError(
                f"the lines of {self.corpus.names[index]} seem to have ids, such as {example!r}, "
                f"which would count as words; {remedy}, {_OR_FORCE}"
            )

    def refuse_unsegmented(self, metric: Metric[Scored]) -> None:
        """Raise a ValueError if the metric would take whole phrases for words."""
        if problem := self._about_segmentation(metric):
            raise ValueError(f"{problem}, {_OR_FORCE}")

    def hints(self, metrics: Sequence[Metric[Scored]], force: bool) -> Iterator[str]:
        """Yield the hints that apply to these metrics. As in sacreBLEU, `force` silences some."""
        for metric in metrics:
            if not force and (problem := self._about_segmentation(metric)):
                yield problem
            if not force and isinstance(metric, Bleu):
                yield from self._about_tokens(metric)
            if isinstance(metric, Wer):
                if metric.settings.normalize:
                    return
                yield from self._about_white_space()
                yield from self._about_case(metric)

        decomposed = self._files_where(lambda line: not unicodedata.is_normalized("NFC", line))
        if 0 < len(decomposed) < len(self._files):
            yield (
                f"{decomposed[0]} is not in Unicode's normal form NFC, unlike other files, so "
                "letters that look the same may not match; normalise all files alike"
            )

    def _about_segmentation(self, metric: Metric[Scored]) -> str | None:
        for name, lines in zip(reversed(self.corpus.names), reversed(self._files), strict=True):
            language = unsegmented_language(lines, self._reference)
            if language and (remedy := _remedy(metric, language)):
                return (
                    f"the lines of {name} look like {language}, which has no spaces between words, "
                    f"so {metric.name} takes whole phrases for words; try {remedy}"
                )
        return None

    def _about_tokens(self, metric: Bleu) -> Iterator[str]:
        if metric.settings.tokenize in ("none", "char"):
            return
        for name in self._files_where(_TOKENISED.search, self._systems):
            yield (
                f"{name} seems to be tokenised, which makes BLEU differ from that of others; "
                "detokenise it, or choose --tokenize none"
            )

    def _about_white_space(self) -> Iterator[str]:
        for name in self._files_where(_LONE_WHITE_SPACE.search):
            yield (
                f"{name} has tabs, no-break spaces or the like between words. As in jiwer, "
                "they count as letters; replace them by spaces"
            )

    def _about_case(self, metric: Wer) -> Iterator[str]:
        normalizing = Wer(metric.settings.unit, lowercase=False, normalize="basic")
        for name, lines in zip(self.corpus.names, self._systems, strict=False):
            # White space and Unicode's forms have hints of their own.
            count = min(len(lines), len(self._reference))
            pair = [list(map(_evened, side[:count])) for side in (lines, self._reference)]
            if 2 * _errors(normalizing, *pair) < _errors(metric, *pair):
                yield (
                    f"most errors of {name} are in case or punctuation; to leave those out, "
                    "try --normalize basic"
                )

    def _files_where(
        self, holds: Callable[[str], object], files: list[list[str]] | None = None
    ) -> list[str]:
        """Name the files in which something holds of more than a tenth of the lines."""
        return [
            name
            for name, lines in zip(self.corpus.names, files or self._files, strict=False)
            if 10 * sum(1 for line in lines if holds(line)) > len(lines)
        ]


def print_hints(messages: Iterable[str]) -> None:
    """Print each message on standard error."""
    if sys.stderr:  # without one, `print` would mix the hints into the results
        for message in messages:
            print(f"utilspace: hint: {message}", file=sys.stderr)


def _start(stream: Iterator[str]) -> list[str]:
    lines, room = [], _SAMPLE_CHARACTERS
    while room > 0 and (line := next(stream, None)) is not None:
        lines.append(line)
        room -= len(line) + 1
    return lines


def _evened(line: str) -> str:
    return unicodedata.normalize("NFC", " ".join(line.split()))


def _errors(metric: Wer, hypotheses: list[str], references: list[str]) -> int:
    result = metric.score_corpus(hypotheses, references)
    return result.substitutions + result.deletions + result.insertions


def _remedy(metric: Metric[Scored], language: str) -> str | None:
    """Say what to choose instead, if the metric splits the language only at spaces."""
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
