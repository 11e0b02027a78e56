"""Kaldi's text files: lines of `utterance-id text`, in any order."""

from collections.abc import Iterable

from .._metrics.text.corpus import Corpus

_NAMED = 10  # ids in a message
_WHAT_COUNTS = " (an id alone on its line is an empty text, and only LF or CRLF ends a line)"


def pair_by_id(corpus: Corpus) -> tuple[Corpus, list[str]]:
    """Return the texts in the order of the reference, and their ids.

    Raises:
        ValueError: A file has an id twice, or its ids are not those of the reference.
    """
    *systems, reference = map(_read, corpus.streams, corpus.names)
    reference_name = corpus.names[-1]
    for name, system in zip(corpus.names, systems, strict=False):
        problems = []
        missing = [key for key in reference if key not in system]
        if missing:
            problems.append(f"{name} lacks ids of {reference_name}: {_listed(missing)}")
        extra = [key for key in system if key not in reference]
        if extra:
            problems.append(f"{reference_name} lacks ids of {name}: {_listed(extra)}")
        if problems:
            raise ValueError("; ".join(problems) + _WHAT_COUNTS)
    streams = [[texts[key] for key in reference] for texts in [*systems, reference]]
    return Corpus(streams, corpus.names, corpus.systems), list(reference)


def _read(lines: Iterable[str], name: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    doubled = []
    for number, line in enumerate(lines, 1):
        # In Kaldi a tab ends a word. Files joined by `cat` keep their byte order marks.
        fields = line.removeprefix("\ufeff").replace("\t", " ").split(maxsplit=1)
        if not fields:
            continue
        key, *text = fields
        if key in texts:
            doubled.append(f"{key!r} (again on line {number})")
        texts[key] = "".join(text)
    if doubled:
        raise ValueError(f"{name}: expected each id once, found {_shortened(doubled)}")
    return texts


def _listed(ids: list[str]) -> str:
    return _shortened([repr(key) for key in ids])


def _shortened(items: list[str]) -> str:
    text = ", ".join(items[:_NAMED])
    if len(items) > _NAMED:
        text += f" and {len(items) - _NAMED:,} more"
    return text
