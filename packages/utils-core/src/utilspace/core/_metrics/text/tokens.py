"""Sentences that are given as tokens: lists, or rows of any framework's arrays."""

import math
import re
import reprlib
from collections.abc import Hashable, Iterable
from itertools import chain, islice
from typing import Any, cast

import numpy as np

_SAMPLE = 100  # tokens
_WORD = re.compile(r"\[[^][]*\]|\S+")  # `parse_orthography` makes one token of `[long pause]`


def token_list(sentence: Iterable[Hashable]) -> list[Hashable]:
    """Return the tokens as a list, which may be `sentence` itself."""
    if type(sentence) is list:
        return sentence
    return list(sentence.tolist()) if hasattr(sentence, "tolist") else list(sentence)


def refuse_sentences(sentences: Iterable[Iterable[Hashable]], advice: str) -> None:
    """Refuse tokens that are mostly sentences. A few with spaces, such as "New York", may be."""
    tokens = list(islice(chain.from_iterable(sentences), _SAMPLE))
    spaced = [token for token in tokens if isinstance(token, str) and " " in token]
    further_words = sum(max(len(_WORD.findall(token)) - 1, 0) for token in spaced)
    if 2 * further_words > len(tokens):
        example = reprlib.repr(max(spaced, key=len))
        raise ValueError(f"expected tokens, found whole sentences such as {example}. {advice}")


def by_value(tokens: list[Hashable]) -> list[Hashable]:
    """Replace elements of arrays by their values, since a tensor is hashed by its identity.

    Raises:
        TypeError: A token is an array of more than one element.
    """
    types = set(map(type, tokens))
    if any(_is_array(kind) or issubclass(kind, tuple) for kind in types):
        return list(map(_value, tokens))
    return tokens


def _is_array(kind: type) -> bool:
    return hasattr(kind, "item") and hasattr(kind, "shape") and not issubclass(kind, np.generic)


def _value(token: Any) -> Hashable:
    if isinstance(token, tuple):
        return tuple(map(_value, token))
    if _is_array(type(token)):
        if math.prod(token.shape) != 1:
            raise TypeError(f"expected one token, found an array of shape {tuple(token.shape)}")
        token = token.item()
    return cast(Hashable, token)
