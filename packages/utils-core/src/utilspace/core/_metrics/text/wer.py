"""Word and character error rates, with jiwer's counts."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._python.extras import import_extra
from .accumulator import Accumulator
from .corpus import Chunk, Corpus, Sentence, refuse_table, require_stream
from .functions import TextFunction
from .metric import Metric, case_field
from .ngrams import Integers
from .normalizer import normalize_basic
from .tokens import by_value, refuse_sentences, token_list

Unit = Literal["word", "char"]
Normalize = Literal["basic"] | Callable[[str], str] | None
Transcript = str | Iterable[Hashable]
Transcripts = Iterable[Transcript]
Units = Sequence[Hashable]

_NAMES = {"word": "WER", "char": "CER"}
_FLAT = "a flat list with one string, or one list of tokens, for each sentence"
_NOT_NESTED = f". Unlike for BLEU, references is {_FLAT}"

# As in jiwer, a lone tab or no-break space does not end a word.
_BETWEEN_WORDS = re.compile(r"\s{2,}| ")


@dataclass(frozen=True)
class WerScore:
    """An error rate, with the counts of the alignment that it came from.

    Attributes:
        score: Errors per 100 units of the references: 0 is perfect, and there is no upper limit.
            If all references are empty, each insertion counts 100.
        substitutions: Units of the references for which the hypotheses have another.
        deletions: Units of the references that the hypotheses lack.
        insertions: Units that only the hypotheses have.
        hits: Units of the references that the hypotheses have right.
        ref_len: All units of the references.
        name: `WER` or `CER`.
        signature: The settings and our version. Report it with the score.

    Examples:
        >>> print(corpus_wer(["it was light"], ["it was very late"]))
        WER = 50.00 (sub = 1 del = 1 ins = 0 hits = 2 ref_len = 4)
    """

    __module__ = "utilspace.core"

    score: float
    substitutions: int
    deletions: int
    insertions: int
    hits: int
    ref_len: int
    name: str
    signature: str

    def __str__(self) -> str:
        return (
            f"{self.name} = {self.score:.2f} (sub = {self.substitutions} del = {self.deletions} "
            f"ins = {self.insertions} hits = {self.hits} ref_len = {self.ref_len})"
        )


def corpus_wer(
    hypotheses: Transcripts,
    references: Transcripts,
    *,
    unit: Unit = "word",
    lowercase: bool = False,
    normalize: Normalize = None,
) -> WerScore:
    """Return the word or character error rate: all errors over the length of all references.

    The counts are jiwer's. By default punctuation and case count. An empty reference is silence,
    so all of its hypothesis is inserted. Streams are read once, so they may be generators. Needs
    the `wer` extra.

    Args:
        hypotheses: One item for each sentence: a string, or a sequence of hashable tokens such as
            a row of ids or the result of `parse_orthography`. Tokens are compared as they are,
            whatever the `unit`; with a string, only if each of them is one unit.
        references: One item for each hypothesis. The list is flat, unlike that of `corpus_bleu`.
        unit: How a string is split, once white space is stripped from its ends: `"word"` at
            spaces, `"char"` into code points, spaces included. As in jiwer, a lone tab or no-break
            space does not end a word.
        lowercase: Whether to ignore case, in tokens too.
        normalize: What is first done to every string. `"basic"` folds case, drops punctuation and
            evens out white space and Unicode's forms. Dashes and slashes separate words; accents,
            vowel signs, symbols and the marks in `3.5` or `9:30` stay. Or a function from text to
            text, such as Whisper's normaliser. The signature has its name, and a checksum of its
            result for one fixed sentence.

    Raises:
        TypeError: An argument is one bare string or a whole DataFrame, an item is neither text nor
            tokens, or tokens come with `normalize`.
        ValueError: The lists differ in length, a setting is not valid, or a list is nested so that
            its sentences would count as tokens.
        ModuleNotFoundError: rapidfuzz is not installed.

    Examples:
        >>> hypotheses = ["the cat sat on a mat", "it was late"]
        >>> references = ["the cat sat on the mat", "it was very late"]
        >>> wer = corpus_wer(hypotheses, references)
        >>> wer.score, wer.substitutions, wer.deletions
        (20.0, 1, 1)
        >>> corpus_wer([[5, 7, 7]], [[5, 7]]).insertions
        1
        >>> corpus_wer(["It was late."], ["IT WAS LATE"], normalize="basic").score
        0.0
    """
    return Wer(unit, lowercase, normalize).score_corpus(hypotheses, references)


class WerStats(Accumulator[WerScore]):
    """Adds up batches, shards or ranks to exactly the `corpus_wer` of them all.

    It takes the settings of `corpus_wer`, and holds four integers however much text it has seen.

    Examples:
        >>> first, second = WerStats(), WerStats()
        >>> first.update(["the cat sat on a mat"], ["the cat sat on the mat"])
        >>> second.update(["it was late"], ["it was very late"])
        >>> first.merge(second).score().score
        20.0
    """

    __module__ = "utilspace.core"
    _kind = "WerStats"

    def __init__(
        self, *, unit: Unit = "word", lowercase: bool = False, normalize: Normalize = None
    ) -> None:
        super().__init__(Wer(unit, lowercase, normalize))
        _levenshtein()  # a missing extra must show now, not at the first evaluation

    @staticmethod
    def _metric_from(settings: dict[str, Any]) -> Metric[WerScore]:
        return Wer(**settings)

    def update(self, hypotheses: Transcripts, references: Transcripts) -> None:
        """Add a batch, given as to `corpus_wer`.

        Raises:
            TypeError: As for `corpus_wer`. After any error, nothing of the batch has been added.
            ValueError: As for `corpus_wer`.
        """
        self._update(hypotheses, references)


class _Settings(NamedTuple):
    unit: str
    lowercase: bool
    normalize: str | None  # "basic", or a `TextFunction`


class Wer(Metric[WerScore]):
    """A row holds the substitutions, deletions, insertions and hits."""

    settings: _Settings
    width = 4

    def __init__(self, unit: str, lowercase: bool, normalize: Normalize = None) -> None:
        if unit not in _NAMES:
            raise ValueError(f"unit is {unit!r}; expected one of {list(_NAMES)}")
        if not callable(normalize) and normalize not in (None, "basic"):
            raise ValueError(f"normalize is {normalize!r}; expected 'basic', a function or None")
        normalizer = TextFunction.of(normalize) if callable(normalize) else normalize
        self.settings = _Settings(str(unit), bool(lowercase), normalizer)
        self.name = _NAMES[unit]

    def corpus(self, systems: Mapping[str, Any], references: Any) -> Corpus:
        """Take one flat stream of references."""
        streams = {**systems, "references": references}
        for name, stream in streams.items():
            require_stream(stream, name, f"{_FLAT}: [sentence] for a single one")
        return Corpus(list(streams.values()), list(streams), len(systems), _NOT_NESTED)

    def check_sentence(self, sentence: object, name: str) -> None:
        """Take strings and sequences of tokens."""
        if isinstance(sentence, str):
            return
        if isinstance(sentence, bytes | bytearray):
            raise TypeError(f"{name} is of type {type(sentence).__name__}; decode it first")
        refuse_table(sentence, name)
        is_scalar = not isinstance(sentence, Iterable) or getattr(sentence, "ndim", None) == 0
        if is_scalar or isinstance(sentence, Mapping | Set):
            raise TypeError(f"{name} is of type {type(sentence).__name__}; pass {_FLAT}")
        if self.settings.normalize:
            raise TypeError(
                f"{name} is of type {type(sentence).__name__}; to be normalised, pass each "
                "sentence as one string"
            )

    def rows(self, chunk: Chunk) -> Integers:
        """Align each hypothesis with its reference."""
        editops = _levenshtein().editops
        (references,) = chunk.references
        counts = []
        for wanted, *outputs in self._comparable([references, *chunk.systems], chunk.start):
            for output in outputs:
                edits = editops(wanted, output)
                # Count the hits by applying the edits to a string of `=`: each hit leaves one.
                # That is many times quicker than a loop over the edits.
                hits = edits.apply("=" * len(wanted), "x" * len(output)).count("=")
                insertions = len(edits) - (len(wanted) - hits)
                substitutions = len(output) - hits - insertions
                deletions = len(wanted) - hits - substitutions
                counts.append((substitutions, deletions, insertions, hits))
        return np.array(counts, np.int64).reshape(len(references), -1, 4).swapaxes(0, 1)

    def formula(self, sums: Sequence[float]) -> float:
        """Return the errors per 100 units of the references."""
        substitutions, deletions, insertions, hits = sums
        errors = substitutions + deletions + insertions
        return 100 * errors / max(substitutions + deletions + hits, 1)

    def result(self, sums: list[int], signature: str) -> WerScore:
        """Return the rate with its counts."""
        substitutions, deletions, insertions, hits = sums
        return WerScore(
            score=self.formula(sums),
            substitutions=substitutions,
            deletions=deletions,
            insertions=insertions,
            hits=hits,
            ref_len=substitutions + deletions + hits,
            name=self.name,
            signature=signature,
        )

    def signature_fields(self) -> list[str]:
        """Name the case, the unit, and any normaliser."""
        unit, lowercase, normalize = self.settings
        fields = [case_field(lowercase or normalize == "basic"), f"unit:{unit}"]
        return [*fields, f"norm:{normalize}"] if normalize else fields

    def align(self, hypothesis: str, reference: str) -> Iterator[tuple[str, str]]:
        """Yield the units of the reference and the hypothesis in pairs; a gap is empty."""
        wanted, output = self._split(reference), self._split(hypothesis)
        for _, start, end, output_start, output_end in _levenshtein().opcodes(wanted, output):
            yield from zip_longest(wanted[start:end], output[output_start:output_end], fillvalue="")

    def _split(self, line: str) -> Sequence[str]:
        if self.settings.normalize:
            line = self._normalized(line)
        if self.settings.lowercase:
            line = line.lower()
        line = line.strip()
        if self.settings.unit == "char":
            return line
        if line.isprintable():  # so it has no white space but spaces
            return line.split()
        return _BETWEEN_WORDS.split(line)

    def _normalized(self, line: str) -> str:
        function = self.settings.normalize
        result = function(line) if isinstance(function, TextFunction) else normalize_basic(line)
        if not isinstance(result, str):
            raise TypeError(f"expected {function} to return text, found {type(result).__name__}")
        return result

    def _comparable(self, streams: list[list[Sentence]], start: int) -> Iterator[Sequence[Units]]:
        """Return the units of each sentence in all streams, in a form that rapidfuzz takes."""
        if all(set(map(type, stream)) == {str} for stream in streams):
            return zip(*(map(self._split, stream) for stream in streams), strict=True)
        streams = [[x if isinstance(x, str) else token_list(x) for x in items] for items in streams]
        if start == 0:  # the start tells, and a short last chunk might mislead
            rows = (row for row in zip(*streams, strict=True) if str not in map(type, row))
            for items in zip(*rows, strict=True):
                refuse_sentences(items, f"Unlike for BLEU, each argument is {_FLAT}")
        return map(self._numbered, zip(*streams, strict=True), count(start))

    def _numbered(self, items: Sequence[Transcript], position: int) -> list[Units]:
        # rapidfuzz compares hashes, which would make "a" equal to 97. Numbers are exact.
        numbers: dict[Hashable, int] = {}
        numbered: list[Units] = []
        for item in items:
            try:
                units = self._units(item)
                numbered.append([numbers.setdefault(unit, len(numbers)) for unit in units])
            except TypeError as error:
                raise TypeError(
                    f"sentence {position} is not a sequence of hashable tokens ({error}); "
                    f"pass {_FLAT}"
                ) from error
        has_text = [isinstance(item, str) for item in items]
        if any(has_text) and not all(has_text):
            self._require_units(numbers, position)
        return numbered

    def _units(self, item: Transcript) -> Units:
        if isinstance(item, str):
            return self._split(item)
        tokens = by_value(token_list(item))
        return list(map(_lowered, tokens)) if self.settings.lowercase else tokens

    def _require_units(self, tokens: Iterable[Hashable], position: int) -> None:
        """Refuse tokens that no string is split into, since they could never match."""
        for token in tokens:
            if not isinstance(token, str):
                fits = False
            elif self.settings.unit == "char":
                fits = len(token) == 1
            else:
                fits = self._split(token) == [token]
            if not fits:
                raise ValueError(
                    f"sentence {position} is a string on one side, so expected one "
                    f"{self.settings.unit} in each token of the other, found {token!r}. Pass "
                    f"both as strings or both as tokens{_NOT_NESTED}"
                )


def _lowered(token: Hashable) -> Hashable:
    return token.lower() if isinstance(token, str) else token


def _levenshtein() -> Any:
    return import_extra("rapidfuzz", "WER").distance.Levenshtein
