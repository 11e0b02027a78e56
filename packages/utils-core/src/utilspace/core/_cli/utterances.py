"""Transcripts with utterance ids, in any order: Kaldi's `id text`, or sclite's `text (id)`."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._metrics.text.corpus import Corpus

_NAMED = 10  # ids in a message
_WHAT_COUNTS = " (an id alone on its line is an empty text, and only LF or CRLF ends a line)"

_ID_AT_END = re.compile(r"\(\s*([^\s()]+)\s*\)\Z")
_LIKE_AN_ID = re.compile(r"[A-Za-z_-]\d|\d[_-]|^0\d|\w_\w")  # utt7, 19-198-0001, 007, but not 7
_SURELY_AN_ID = re.compile(r"^utt|_|-.*-")  # but not MP3 or COVID-19
_ALTERNATIVES = re.compile(r"\{[^{}/]*/[^{}]*\}")
_MANY = 20  # sentences, of which two would start with the same word
_FEW = 3  # first words, which would not form a series by chance
_COUNTER = re.compile(r".*\d.*|.")  # a number or a single letter


class Utterance(NamedTuple):
    """A line, taken apart."""

    id: str
    text: str


def pair_by_id(corpus: Corpus, force: bool) -> tuple[Corpus, list[str]]:
    """Return the texts in the order of the reference, and their ids. Files may differ in layout.

    Raises:
        ValueError: A file has an id twice, or its ids are not those of the reference. Unless
            forced, also if it has sclite's alternatives.
    """
    files = zip(corpus.streams, corpus.names, strict=True)
    *systems, reference = (_read(lines, name, force) for lines, name in files)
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


def apparent_id(files: Sequence[list[str]]) -> tuple[int, str] | None:
    """Return the index of a file whose lines seem to have ids, and one of those."""
    files = [list(_numbered(lines).values()) for lines in files]
    for split in _sclite, _kaldi:
        found = [_if_all_differ(list(map(split, lines))) for lines in files]
        ids = [{utterance.id for utterance in utterances} for utterances in found]
        # A first word or a last remark that is new on every line, and that all files agree on.
        shared = len(set.intersection(*ids))
        for index, utterances in enumerate(found):
            enough = 2 if split is _sclite else _FEW if _are_a_series(utterances) else _MANY
            if utterances and (shared >= enough or _have_ids(utterances, split is _sclite)):
                return index, utterances[0].id
    return None


def _read(lines: Iterable[str], name: str, force: bool) -> dict[str, str]:
    numbered = _numbered(lines)
    is_sclite = _is_sclite(list(numbered.values()))
    texts: dict[str, str] = {}
    doubled = []
    for number, line in numbered.items():
        utterance = _sclite(line) if is_sclite else _kaldi(line)
        if utterance is None:
            raise ValueError(
                f"{name}, line {number}: expected an (id) at the end, as on the others"
            )
        if is_sclite and not force and (choice := _ALTERNATIVES.search(line)):
            raise ValueError(
                f"{name}, line {number}: sclite's alternatives, such as {choice[0]}, are not "
                "supported; keep one of them, or add --force to count it all as words"
            )
        if utterance.id in texts:
            doubled.append(f"{utterance.id!r} (again on line {number})")
        texts[utterance.id] = utterance.text
    if doubled:
        raise ValueError(f"{name}: expected each id once, found {_shortened(doubled)}")
    return texts


def _numbered(lines: Iterable[str]) -> dict[int, str]:
    """Return the lines that are neither blank nor sclite's comments, by their numbers."""
    # In both layouts a tab ends a word. Files joined by `cat` keep their byte order marks.
    cleaned = (line.removeprefix("\ufeff").replace("\t", " ").strip() for line in lines)
    return {n: line for n, line in enumerate(cleaned, 1) if line and not line.startswith(";;")}


def _kaldi(line: str) -> Utterance:
    key, *text = line.split(maxsplit=1)
    return Utterance(key, "".join(text))


def _sclite(line: str) -> Utterance | None:
    found = _ID_AT_END.search(line)
    return Utterance(found[1], line[: found.start()]) if found else None


def _is_sclite(lines: list[str]) -> bool:
    """Tell whether most lines end in an id, and not in a remark such as `u1 yes (laughs)`."""
    ends = [utterance for utterance in map(_sclite, lines) if utterance]
    if 2 * len(ends) < len(lines):
        return False
    has_ids_in_front = _mostly_like_ids([_kaldi(line).id for line in lines])
    return _mostly_like_ids([end.id for end in ends]) or (
        2 * len(ends) > len(lines) and not has_ids_in_front
    )


def _if_all_differ(lines: Sequence[Utterance | None]) -> list[Utterance]:
    """Return the utterances if nearly each line has an id of its own, and most have text too."""
    utterances = [utterance for utterance in lines if utterance]
    differ = 10 * len({utterance.id for utterance in utterances}) >= 9 * len(lines)
    have_text = 2 * sum(1 for utterance in utterances if utterance.text) >= len(lines)
    return utterances if differ and have_text else []


def _have_ids(utterances: list[Utterance], in_brackets: bool) -> bool:
    """Tell whether the ids look like ids, and the words beside them do not."""
    if not _mostly_like_ids([utterance.id for utterance in utterances]):
        return False
    if in_brackets:
        return True
    if len(utterances) == 1 and not _SURELY_AN_ID.search(utterances[0].id):
        return False
    return not _mostly_like_ids([word for _, text in utterances for word in text.split()])


def _are_a_series(utterances: list[Utterance]) -> bool:
    """Tell whether the ids are numbered, lettered or of one stem, and the text is not like them."""
    ids = sorted({utterance.id for utterance in utterances})
    stem = os.path.commonprefix(ids)  # noqa: RUF071 (these are no paths)
    are_numbered = all(re.search(r"\d", key) for key in ids)
    are_lettered = all(key.lower() == stem.lower() + chr(97 + n) for n, key in enumerate(ids))
    share_a_stem = len(stem) >= 3 and len(ids) >= 6  # more than "the", "then", "there" and "they"
    words = [word for _, text in utterances for word in text.split()]
    alike = sum(1 for word in words if word.isascii() and _COUNTER.fullmatch(word))
    return (are_numbered or are_lettered or share_a_stem) and 2 * alike < len(words)


def _mostly_like_ids(words: list[str]) -> bool:
    count = sum(1 for word in words if word.isascii() and _LIKE_AN_ID.search(word))
    return 10 * count >= 9 * len(words) > 0


def _listed(ids: list[str]) -> str:
    return _shortened([repr(key) for key in ids])


def _shortened(items: list[str]) -> str:
    text = ", ".join(items[:_NAMED])
    if len(items) > _NAMED:
        text += f" and {len(items) - _NAMED:,} more"
    return text
