import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import compute_bleu

FORMS = {
    "str": str,
    "list": list,
    "tuple": tuple,
    "iterator": iter,
    "ids": lambda text: [ord(char) for char in text],
    "negative": lambda text: [-ord(char) for char in text],
    "equal in 32 bits": lambda text: [ord(char) << 32 for char in text],
    "huge": lambda text: [ord(char) << 70 for char in text],
    "floats": lambda text: [ord(char) / 1000 for char in text],
    "array": lambda text: np.array([ord(char) for char in text], "int32"),
}


@pytest.mark.parametrize("container", [list, iter], ids=["few", "chunks"])
@pytest.mark.parametrize(
    ("references", "translations", "options", "score"),
    [
        (["abcde"], ["abcde"], {}, 1.0),
        (["abcde"], ["abxde"], {}, (4 / 5 * 2 / 4 / (2 * 3) / (4 * 2)) ** 0.25),
        (["abcdef"], ["abcd"], {}, np.exp(-0.5)),
        (["abcdef"], ["abcd"], {"use_bp": False}, 1.0),
        (["ab"], ["aaaa"], {"max_order": 1}, 0.25),
        (["abcd", "ef"], ["abcd", "fe"], {"max_order": 2}, 0.75**0.5),
        (["bc"], ["abc"], {}, 0.6389431),
        (["ab"], [""], {}, 0.0),
        (["a"], ["x"], {}, 0.0),
        ([""], ["a"], {}, 0.0),
        ([], [], {}, 0.0),
    ],
)
def test_scores(references, translations, options, score, container):
    for form in FORMS.values():
        corpora = [container(list(map(form, side))) for side in (references, translations)]
        result = compute_bleu(*corpora, **options)
        assert type(result) is np.float32
        assert result == pytest.approx(score, abs=1e-6)


SENTENCES = st.lists(st.sampled_from([0, 1, True, 1.0, 2, "2", -1, 2**32, None, (1,)]), max_size=9)


@given(st.lists(st.tuples(SENTENCES, SENTENCES), max_size=4))
def test_chunks_agree_with_single_sentences(pairs):
    references, translations = [a for a, _ in pairs], [b for _, b in pairs]
    assert compute_bleu(iter(references), translations) == compute_bleu(references, translations)


def test_matrices_of_many_rows():
    references = np.arange(6000).reshape(1000, 6)
    translations = references.copy()
    translations[:, -1] = -1
    assert compute_bleu(references, translations) == pytest.approx((2 / 6) ** 0.25)


def test_tensors_are_compared_by_value():
    rows = pytest.importorskip("torch").arange(12).reshape(2, 6)
    assert compute_bleu(rows, rows) == compute_bleu(list(rows), list(rows)) == 1


def test_a_long_repetitive_sentence():
    words = list(range(20_000))
    assert compute_bleu([words * 2], [words * 4]) == pytest.approx(0.5, abs=1e-4)


def test_memory_does_not_grow_with_the_corpus():
    corpus = [list(range(500))] * 1000
    compute_bleu(corpus[:20], corpus[:20])
    tracemalloc.start()
    try:
        assert compute_bleu(corpus, corpus) == 1
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("references", "translations"), [(2, 1), (0, 1), (400, 1300)])
def test_unequal_lengths(references, translations):
    with pytest.raises(ValueError, match=f"has {translations} sen.* has {references};"):
        compute_bleu([[1]] * references, [[1]] * translations)


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("references", [[[[1, 2], [1, 3]]], [1], [np.ones((2, 2))]])
def test_what_is_not_a_list_of_sentences(references, copies):
    with pytest.raises(TypeError, match="one reference for each translation"):
        compute_bleu(references * copies, [[1, 2]] * copies)


def test_order_below_one():
    with pytest.raises(ValueError, match="max_order is 0"):
        compute_bleu([[1]], [[1]], 0)


@pytest.mark.parametrize("sentences", [1, 9])
@pytest.mark.parametrize("last", [9, -100, 0.5])
@pytest.mark.parametrize("framework", ["numpy", "torch", "jax.numpy"])
def test_elements_of_arrays_are_compared_by_value(framework, last, sentences):
    row = pytest.importorskip(framework).asarray([5, 6, 7, last])

    def corpus(token):
        return [[token(row[index, ...]) for index in range(4)]] * sentences

    assert compute_bleu(corpus(lambda x: x), corpus(lambda x: x)) == 1
    assert compute_bleu(corpus(lambda x: x[None]), [[5, 6, 7, last]] * sentences) == 1
    assert compute_bleu(corpus(lambda x: (x, "a")), corpus(lambda x: (x, "a"))) == 1
    with pytest.raises(TypeError, match=r"expected one token, found an array of shape \(4,\)"):
        compute_bleu(corpus(lambda x: row), corpus(lambda x: row))
