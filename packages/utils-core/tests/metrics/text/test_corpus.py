"""Arguments that would give a score, but cannot have been meant."""

import numpy as np
import pytest

from utilspace.core import compute_bleu, corpus_bleu, corpus_chrf, corpus_wer, parse_orthography

pytest.importorskip("rapidfuzz")


class DataFrame:
    """As pandas' does, it yields the names of its columns."""

    columns = ("text",)

    def __iter__(self):
        return iter(self.columns)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (corpus_bleu, (DataFrame(), [["a"]])),
        (corpus_chrf, (["a"], [DataFrame()])),
        (corpus_wer, (["a"], DataFrame())),
        (corpus_wer, (["a"], [DataFrame()])),
        (compute_bleu, (DataFrame(), DataFrame())),
    ],
)
def test_a_table_is_refused(function, arguments):
    with pytest.raises(TypeError, match="is a whole DataFrame; pass one of its columns"):
        function(*arguments)


@pytest.mark.parametrize("function", [corpus_wer, compute_bleu])
@pytest.mark.parametrize(
    "nested",
    [[["the cat sat"]], [["yes", "no", "turn on the light"]], np.full((20, 1), "the cat sat")],
    ids=["one", "mostly words", "a column"],
)
def test_whole_sentences_are_no_tokens(function, nested):
    for arguments in (nested, [["a"]] * len(nested)), ([["a"]] * len(nested), nested):
        with pytest.raises(ValueError, match="expected tokens, found whole sentences"):
            function(*arguments)


@pytest.mark.parametrize(
    "tokens", [["to", "New York"], [" the", " cat"], parse_orthography("[a long pause]"), [" "]]
)
def test_tokens_may_have_spaces(tokens):
    assert (corpus_wer([tokens], [tokens]).score, compute_bleu([tokens], [tokens])) == (0, 1)
