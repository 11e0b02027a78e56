"""Transcriptions as lists of characters or words, with special symbols in square brackets."""

from collections.abc import Iterable


def parse_orthography_into_symbols(
    orthography: str,
    upper_case_special: bool = True,
    word_based: bool = False,
    square_brackets_for_specials: bool = True,
) -> list[str]:
    """Split a transcription into characters or words, keeping each `[special]` in one piece.

    Brackets nest. One that is never closed takes in the rest of the text, and one that closes
    nothing means nothing. Nothing is cleaned up or added: `parse_orthography` does that.

    Args:
        orthography: The text.
        upper_case_special: Whether to upper-case what is inside brackets.
        word_based: Whether to give words, separated by any white space, instead of characters.
            `[` starts a new word, while text right after `]` stays attached.
        square_brackets_for_specials: If false, brackets are ordinary characters.

    Raises:
        TypeError: The text is no `str`.

    Examples:
        >>> parse_orthography_into_symbols("so [uh] no")
        ['s', 'o', ' ', '[UH]', ' ', 'n', 'o']
        >>> parse_orthography_into_symbols("so[long pause], no", word_based=True)
        ['so', '[LONG PAUSE],', 'no']
    """
    if not isinstance(orthography, str):
        raise _not_text(orthography)
    start = orthography.find("[")
    if start < 0 or not square_brackets_for_specials:
        return _split(orthography, word_based)
    symbols = _split(orthography[:start], word_based)
    while start >= 0:
        end = _end_of_special(orthography, start)
        special = orthography[start:end]
        if upper_case_special:
            special = special.upper()
        start = orthography.find("[", end)
        text = orthography[end:] if start < 0 else orthography[end:start]
        if word_based:
            attached, *words = f"]{text}".split()  # what touches the bracket stays with it
            symbols += [special + attached[1:], *words]
        else:
            symbols.append(special)
            symbols += text
    return symbols


def parse_orthography(
    orthography: str,
    prefix: Iterable[str] = (),
    postfix: Iterable[str] = ("[END]",),
    remove_chars: Iterable[str] = "(){}",
    collapse_spaces: bool = True,
    final_strip: bool = True,
    **kwargs: bool,
) -> list[str]:
    """Clean a transcription, split it into symbols, and put a prefix and a postfix around them.

    Args:
        orthography: The text.
        prefix: Symbols to put first.
        postfix: Symbols to put last.
        remove_chars: Characters to drop, wherever they stand, before anything else.
        collapse_spaces: Whether each run of white space becomes one space, or none at either end.
        final_strip: Whether to strip both ends even without `collapse_spaces`.
        **kwargs: Options of `parse_orthography_into_symbols`.

    Raises:
        TypeError: The text is no `str`.

    Examples:
        >>> parse_orthography(" (a)  [noise]")
        ['a', ' ', '[NOISE]', '[END]']
        >>> parse_orthography("good morning", prefix=["<s>"], postfix=[], word_based=True)
        ['<s>', 'good', 'morning']
    """
    if not isinstance(orthography, str):
        raise _not_text(orthography)
    for char in remove_chars:
        orthography = orthography.replace(char, "")
    if collapse_spaces:
        orthography = " ".join(orthography.split())
    elif final_strip:
        orthography = orthography.strip()
    return [*prefix, *parse_orthography_into_symbols(orthography, **kwargs), *postfix]


def _split(text: str, word_based: bool) -> list[str]:
    return text.split() if word_based else list(text)


def _end_of_special(text: str, start: int) -> int:
    """Return the position after the `]` that matches the `[` at `start`, or the text's length."""
    depth = 0
    while True:
        closing = text.find("]", start)
        if closing < 0:
            return len(text)
        depth += text.count("[", start, closing) - 1
        start = closing + 1
        if depth == 0:
            return start


def _not_text(found: object) -> TypeError:
    return TypeError(f"expected the orthography as a str, found {type(found).__name__}")
