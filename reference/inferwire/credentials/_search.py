"""Substring search whose cost does not grow with the number of patterns."""

import itertools
import string
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Literal, TypeVar

from ._encodings import encode_utf8

_Value = TypeVar("_Value")

MIN_TOKEN_LENGTH = 12
_MAX_TOKEN_LENGTH = 16_384  # A longer token is an encoded file, such as an image.
_MAX_LINEAR_SEARCH = 40
_TOKEN_CHARACTERS = (string.ascii_letters + string.digits + "_-+/=.%\\").encode()
_TOKEN_MASK = bytes(byte in _TOKEN_CHARACTERS for byte in range(256))
_LONG_TOKEN = b"\1" * MIN_TOKEN_LENGTH


def count_common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Return the number of leading characters or items that are equal."""
    return _count_equal(min(len(first), len(second)), lambda a, b: first[a:b] == second[a:b])


def count_common_suffix(first: str, second: str, limit: int) -> int:
    """Return the number of trailing characters that are equal, up to `limit`."""
    return _count_equal(limit, lambda a, b: first[-b : -a or None] == second[-b : -a or None])


def _count_equal(limit: int, is_equal: Callable[[int, int], bool]) -> int:
    """Bisect, without comparing a range again once it is known to be equal."""
    if not (limit and is_equal(0, 1)):
        return 0
    low, high = (limit if is_equal(0, limit) else 0), limit
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if is_equal(low, middle) else (low, middle - 1)
    return low


def extract_long_tokens(text: str) -> str:
    """Return the runs of `text` that could be a key or a fragment of one, separated by spaces."""
    data = encode_utf8(text)
    mask = data.translate(_TOKEN_MASK)
    if (start := mask.find(_LONG_TOKEN)) < 0:
        return ""
    mask, tokens = mask + b"\0", set()
    while start >= 0:
        end = mask.find(0, start)
        if end - start <= _MAX_TOKEN_LENGTH:
            tokens.add(data[start:end])
        start = mask.find(_LONG_TOKEN, end)
    return b" ".join(tokens).decode()


class AnchorIndex(Generic[_Value]):
    """Maps ASCII substrings (anchors) to values, and finds the anchors that a text contains.

    A few anchors are searched for one by one. For many, the text is read as integers of a fixed
    width, such as 8 bytes: at any alignment, one of them lies within an anchor's last 15 bytes.
    """

    def __init__(
        self, integer_format: Literal["Q", "I", "B"], max_values: int | None = None
    ) -> None:
        self._max_values = max_values  # Per anchor, and also the anchors tried per integer.
        self._format = integer_format
        self._width = struct.calcsize(integer_format)
        self.min_anchor_length = 2 * self._width - 1
        self._values: dict[str, set[_Value]] = {}
        self._anchors_by_integer: dict[int, list[str]] = {}

    def add(self, anchor: str, value: _Value) -> None:
        if anchor not in self._values:
            for integer in self._get_suffix_integers(anchor):
                self._anchors_by_integer.setdefault(integer, []).append(anchor)
        self._values.setdefault(anchor, set()).add(value)

    def remove(self, anchor: str, value: _Value) -> None:
        self._values[anchor].remove(value)
        if not self._values[anchor]:
            del self._values[anchor]
            for integer in self._get_suffix_integers(anchor):
                self._anchors_by_integer[integer].remove(anchor)
                if not self._anchors_by_integer[integer]:
                    del self._anchors_by_integer[integer]

    def search(self, text: str) -> list[tuple[int, str, _Value]]:
        """Return the offset of each anchor in `text`, with the anchor and each of its values."""
        if len(self._values) > _MAX_LINEAR_SEARCH:
            found = self._find_by_integers(text)
        elif anchors := [anchor for anchor in self._values if anchor in text]:
            found = [
                (offset, a) for a in anchors for offset in _iter_offsets(text, a, 0, len(text))
            ]
        else:
            return []
        return [
            (offset, anchor, value)
            for offset, anchor in found
            for value in itertools.islice(self._values[anchor], self._max_values)
        ]

    def _find_by_integers(self, text: str) -> list[tuple[int, str]]:
        integers = self._split_integers(text)
        if not (present := self._anchors_by_integer.keys() & integers):
            return []
        found = set()
        for index in itertools.compress(itertools.count(), map(present.__contains__, integers)):
            end = index * self._width + self.min_anchor_length
            for anchor in self._anchors_by_integer[integers[index]][: self._max_values]:
                start = max(0, end - self._width - len(anchor))
                found |= {(offset, anchor) for offset in _iter_offsets(text, anchor, start, end)}
        return list(found)

    def _get_suffix_integers(self, anchor: str) -> set[int]:
        suffix = anchor[-self.min_anchor_length :]
        return {self._split_integers(suffix[start:])[0] for start in range(self._width)}

    def _split_integers(self, text: str) -> memoryview:
        data = text.encode("ascii", "replace")  # One byte for each character.
        return memoryview(data)[: len(data) - len(data) % self._width].cast(self._format)


def _iter_offsets(text: str, substring: str, start: int, end: int) -> Iterator[int]:
    while (start := text.find(substring, start, end)) >= 0:
        yield start
        start += 1
