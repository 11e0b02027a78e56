import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core._metrics.text.bleu import scanner
from utilspace.core._metrics.text.bleu.tokenizers import TOKENIZERS

PIECES = [*"aA15.,.,-!$ \n\0\xa0\xffä٣„€中\U0001f600\ud800", "x" * 7, "x" * 15, "é" * 8]
LINES = st.lists(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), max_size=6)


def check(lines, tokenizer):
    sentences = [tokenizer.split(line) for line in lines]
    numbers, lengths = scanner.scan(lines, tokenizer)
    assert lengths.tolist() == list(map(len, sentences))
    tokens = [token for sentence in sentences for token in sentence]
    assert [tokens[number] for number in numbers] == tokens
    assert len(set(numbers.tolist())) == len(set(tokens))


@given(LINES)
def test_scanning_finds_the_tokens_of_splitting(lines):
    for tokenizer in TOKENIZERS.values():
        check(lines, tokenizer)


@pytest.mark.parametrize("collide", [False, True])
def test_tokens_that_are_nearly_equal(collide, monkeypatch):
    if collide:
        monkeypatch.setattr(scanner, "_MULTIPLIERS", np.zeros(2, np.uint64))
    words = ["x" * size + end for size in range(1, 20) for end in ("", "y", "\0", "\xff", "ÿy")]
    check([" ".join(words), " ".join(reversed(words))], TOKENIZERS["none"])
