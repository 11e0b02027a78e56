import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import parse_orthography, parse_orthography_into_symbols

texts = st.text("[[]]  aß(é\t\n\u00a0\u2028\x00", max_size=24)


def by_character(text, upper_case_special, word_based):
    """The documented rule, one character at a time."""
    symbols, depth, attach = [], 0, False
    for char in text:
        if depth:
            depth += {"[": 1, "]": -1}.get(char, 0)
            symbols[-1] += char.upper() if upper_case_special else char
        elif word_based and char.isspace():
            attach = False
        elif attach and char != "[":
            symbols[-1] += char
        else:
            symbols.append(char)
            depth, attach = int(char == "["), word_based
    return symbols


@pytest.mark.parametrize(
    ("text", "options", "symbols"),
    [
        ("", {}, []),
        (" a  [uh]é", {}, [" ", "a", " ", " ", "[UH]", "é"]),
        ("[a [b] c]d]e[f", {}, ["[A [B] C]", "d", "]", "e", "[F"]),
        ("[uh]", {"upper_case_special": False}, ["[uh]"]),
        ("[a]", {"square_brackets_for_specials": False}, ["[", "a", "]"]),
        (" ab  [c d]\tef ", {"word_based": True}, ["ab", "[C D]", "ef"]),
        ("a[x]b [y][z]", {"word_based": True}, ["a", "[X]b", "[Y]", "[Z]"]),
        ("a[x y]", {"word_based": True, "square_brackets_for_specials": False}, ["a[x", "y]"]),
    ],
)
def test_symbols(text, options, symbols):
    assert parse_orthography_into_symbols(text, **options) == symbols


@pytest.mark.parametrize(
    ("text", "options", "symbols"),
    [
        ("", {}, ["[END]"]),
        (" (a) {} \t[b]\n", {}, ["a", " ", "[B]", "[END]"]),
        ("(a)-b", {"remove_chars": "-b", "prefix": ["<s>"], "postfix": ()}, ["<s>", "(", "a", ")"]),
        (" a  b ", {"collapse_spaces": False, "postfix": ()}, list("a  b")),
        (" a ", {"collapse_spaces": False, "final_strip": False, "postfix": ()}, list(" a ")),
        (" a ", {"final_strip": False, "postfix": ()}, ["a"]),
        ("one  two ", {"word_based": True}, ["one", "two", "[END]"]),
    ],
)
def test_cleaning(text, options, symbols):
    assert parse_orthography(text, **options) == symbols


@settings(max_examples=300)
@given(texts, st.booleans(), st.booleans())
def test_symbols_follow_the_rule(text, upper, words):
    assert parse_orthography_into_symbols(text, upper, words) == by_character(text, upper, words)


@given(texts)
def test_cleaning_follows_the_rule(text):
    clean = " ".join(text.replace("(", "").split())
    assert parse_orthography(text) == [*by_character(clean, True, False), "[END]"]


def test_all_white_space_is_collapsed():
    spaces = filter(str.isspace, map(chr, range(sys.maxunicode + 1)))
    assert {tuple(parse_orthography(f"a{space}b", postfix=())) for space in spaces} == {(*"a b",)}


def test_the_prefix_is_not_extended():
    prefix = ["<s>"]
    assert parse_orthography("a", prefix) == ["<s>", "a", "[END]"]
    assert prefix == ["<s>"]


@pytest.mark.parametrize("parse", [parse_orthography, parse_orthography_into_symbols])
@pytest.mark.parametrize("text", [b"ab", ["ab"], None])
def test_only_text_is_taken(parse, text):
    with pytest.raises(TypeError, match=f"found {type(text).__name__}"):
        parse(text)


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match="words"):
        parse_orthography("a", words=True)


@pytest.mark.parametrize(
    ("opening", "closing", "count"),
    [("a", "a", 1), ("[", "]", 1), ("[[]", "", 1), ("[]", "", 10**6)],
)
def test_huge_words_and_deep_brackets_do_not_blow_up(opening, closing, count):
    start = time.process_time()
    symbols = parse_orthography(opening * 10**6 + closing * 10**6, postfix=(), word_based=True)
    assert time.process_time() - start < 10  # growing a word by characters takes far longer
    assert len(symbols) == count
