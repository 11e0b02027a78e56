"""Sentences that are given as tokens: lists, or rows of any framework's arrays."""

import math
from collections.abc import Hashable, Iterable
from typing import Any, cast

import numpy as np


def token_list(sentence: Iterable[Hashable]) -> list[Hashable]:
    """Return the tokens as a list, which may be `sentence` itself."""
    if type(sentence) is list:
        return sentence
    return list(sentence.tolist()) if hasattr(sentence, "tolist") else list(sentence)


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
