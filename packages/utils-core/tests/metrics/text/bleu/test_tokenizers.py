import pytest

from utilspace.core import corpus_bleu, sentence_bleu
from utilspace.core._metrics.text.bleu.tokenizers import TOKENIZERS


@pytest.mark.parametrize(
    ("tokenize", "line", "tokens"),
    [
        ("13a", "It's 1,000.5 km (a-b), 3-4.", "It's 1,000.5 km ( a-b ) , 3 - 4 ."),
        ("13a", ".5 a.b „x“", ". 5 a . b „x“"),
        ("13a", "1..5 1...5 a..5 a...5", "1 . . 5 1 . . .5 a . .5 a . . . 5"),
        ("13a", "&quot;a&amp;lt;b&gt; &amp;quot;", '" a < b > & quot ;'),
        ("13a", "a<skipped>b c-\nd e\nf g-\n", "ab cd e f g-"),
        ("13a", "a\xa0b\u2028c\x1cd\u200be\0", "a b c d\u200be\0"),
        ("none", " a.b,\u3000&amp; c-\nd ", "a.b, &amp; c- d"),
        ("char", "añ b\U0001f600\ud800", "a ñ b \U0001f600 \ud800"),
        ("intl", "„it's“ 5€ 1-2 ٣.٤ &amp;", "„ it ' s “ 5 € 1-2 ٣.٤ & amp ;"),
        ("intl", ".5 5. ", ".5 5."),
        ("intl", " .5", ". 5"),
        ("zh", " .5 中文abc。a—b 5.", ".5 中 文 abc 。 a — b 5."),
        ("zh", "a\U00020000b &lt; かな", "a\U00020000b & lt ; かな"),
    ],
)
def test_tokens(tokenize, line, tokens):
    tokenizer, expected = TOKENIZERS[tokenize], tokens.split(" ")
    assert tokenizer.split(*tokenizer.clean([line.rstrip()])) == expected
    assert sentence_bleu(line, [line], tokenize=tokenize).sys_len == len(expected)
    assert corpus_bleu([line], [[line]], tokenize=tokenize).sys_len == len(expected)


@pytest.mark.parametrize("tokenize", sorted(TOKENIZERS))
def test_composed_and_decomposed_accents_do_not_match(tokenize):
    composed, decomposed = "\xf6", "o\u0308"
    assert corpus_bleu([composed], [[composed]], tokenize=tokenize).counts[0] == 1
    assert corpus_bleu([decomposed], [[composed]], tokenize=tokenize).counts[0] == 0
