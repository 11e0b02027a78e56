"""Recognising text in a script that has no spaces between words."""

import re

_KANA = re.compile("[\u3040-\u30ff]")

# With more letters than this between spaces, on average, a text has not been segmented.
_SCRIPTS = {
    "Chinese": (re.compile("[\u3040-\u30ff\u3400-\u9fff]"), 3),  # or Japanese
    "Thai": (re.compile("[\u0e00-\u0e7f]"), 8),
    "Lao": (re.compile("[\u0e80-\u0eff]"), 8),
    "Khmer": (re.compile("[\u1780-\u17ff]"), 8),
}


def unsegmented_language(lines: list[str], reference: list[str]) -> str | None:
    """Name the language of lines without word breaks, if the reference is in their script too."""
    words = " ".join(lines).split()
    text, wanted = "".join(words), "".join(" ".join(reference).split())
    if text.isascii():
        return None
    has_no_spaces = len(words) <= len(lines) and len(words) < len(text)
    for language, (script, word_length) in _SCRIPTS.items():
        letters = len(script.findall(text))
        if 3 * letters <= len(text) or 3 * len(script.findall(wanted)) <= len(wanted):
            continue
        if has_no_spaces or letters > word_length * len(words):
            return "Japanese" if 10 * len(_KANA.findall(text)) > letters else language
    return None
