"""Tokenising many lines at once with array operations, without a string for each token."""

import functools
import sys

import numpy as np
from numpy.typing import NDArray

from ..ngrams import Integers, number_tokens
from .tokenizers import DASH, DIGIT, SOLO, SPACE, STOP, Tokenizer

Bytes = NDArray[np.uint8]

_SPACE, _DIGIT, _SOLO, _STOP, _DASH = map(ord, (SPACE, DIGIT, SOLO, STOP, DASH))
_LINE_END = ord("\n")  # this and a space are the only kinds below "!"
_ACTS_AS_DIGIT = np.isin(np.arange(128), [_DIGIT, _LINE_END])

# A token shorter than this is held exactly in two words, padded with a byte that UTF-8 never uses.
_WIDTH = 16
_PADDING = np.frombuffer(
    b"".join(bytes(size).ljust(_WIDTH, b"\xff") for size in range(_WIDTH + 1)), np.uint64
).reshape(-1, 2)
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


def scan(lines: list[str], tokenizer: Tokenizer) -> tuple[Integers, Integers]:
    """Number the tokens that `tokenizer.split` would find, and count those of each line."""
    text = "\n".join(["", *lines, ""])
    line_ends = np.fromiter(map(len, ["", *lines]), np.int64, len(lines) + 1).cumsum()
    line_ends += np.arange(len(line_ends))
    kinds = _classify(text, tokenizer)
    kinds[line_ends] = _SPACE if tokenizer.padded else _LINE_END
    starts, ends = _token_edges(kinds)
    lengths = np.diff(starts.searchsorted(line_ends))

    data = text.encode("utf-8", "surrogatepass")
    if len(data) > len(text):
        # From characters to bytes: only bytes that continue a character are below -64.
        offsets = (np.frombuffer(data, np.int8) >= -64).nonzero()[0]
        starts, ends = offsets[starts], offsets[ends]
    return _number_spans(data, starts, ends), lengths


@functools.cache
def _kind_table(tokenizer: Tokenizer) -> Bytes:
    """Return the kinds by code point; 0 stands for one that has not been met."""
    return np.zeros(sys.maxunicode + 1, np.uint8)


def _classify(text: str, tokenizer: Tokenizer) -> Bytes:
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    table = _kind_table(tokenizer)
    kinds = table.take(codes)
    if not kinds.all():
        for code in set(codes[kinds == 0].tolist()):
            table[code] = ord(tokenizer.kinds[code])
        kinds = table.take(codes)
    return kinds


def _token_edges(kinds: Bytes) -> tuple[Integers, Integers]:
    """Return where tokens start and end, in a text that opens and closes with a line end."""
    visible = kinds > _SPACE
    alone = kinds == _SOLO
    alone[_split_stops(kinds)] = True
    alone[1:] |= (kinds[1:] == _DASH) & (kinds[:-1] == _DIGIT)
    joins = visible & ~alone
    cut = ~(joins[:-1] & joins[1:])
    return (cut & visible[1:]).nonzero()[0] + 1, (cut & visible[:-1]).nonzero()[0] + 1


def _split_stops(kinds: Bytes) -> Integers:
    """Return the positions of the stops that are tokens of their own.

    The first rule of `Tokenizer.split` takes every other stop of a run, beginning with the second
    if a digit leads up to it. The next rule takes all that remain, except one before a digit. An
    unpadded line end acts as a digit, since it offers neither rule a character to match.
    """
    stops = (kinds == _STOP).nonzero()[0]
    before, after = kinds[stops - 1], kinds[stops + 1]
    run_starts = np.maximum.accumulate(np.where(before == _STOP, 0, stops))
    passed_over = ((stops - run_starts) % 2 == 0) == _ACTS_AS_DIGIT[kinds[run_starts - 1]]
    split: Integers = stops[~(passed_over & _ACTS_AS_DIGIT[after])]
    return split


def _number_spans(data: bytes, starts: Integers, ends: Integers) -> Integers:
    """Number the spans of `data`, so that those with equal bytes get the same number."""
    sizes = np.minimum(ends - starts, _WIDTH)
    windows = np.ndarray(len(data), f"V{_WIDTH}", data + bytes(_WIDTH), strides=(1,))
    words = windows[starts].view(np.uint64).reshape(-1, 2)
    words |= _PADDING.take(sizes, axis=0)
    low, high = words.T

    # Each slot of a hash table keeps the index of one span, which numbers all equal spans.
    bits = len(starts).bit_length() + 2
    hashes = (low * _MULTIPLIERS[0] + high) * _MULTIPLIERS[1]
    slots = (hashes >> np.uint64(64 - bits)).view(np.int64)
    table = np.empty(1 << bits, np.int32)
    table[slots] = np.arange(len(starts), dtype=np.int32)
    numbers: Integers = table.take(slots).astype(np.int64)

    # Spans that are too long, or whose hash collides with another, go through a dictionary.
    other_low, other_high = words.take(numbers, axis=0).T
    rest = ((low != other_low) | (high != other_high) | (sizes == _WIDTH)).nonzero()[0]
    spans = zip(starts[rest].tolist(), ends[rest].tolist(), strict=True)
    numbers[rest] = rest[number_tokens([data[start:end] for start, end in spans])]
    return numbers
