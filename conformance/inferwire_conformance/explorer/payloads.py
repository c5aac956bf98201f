"""Payloads labelled with their exchange and offset, to detect lost, repeated or misrouted data."""

import collections
import re
from typing import AnyStr

# Characters of every length in UTF-8, and those that parsers like to treat specially.
_TEXT = '\U0001f600\u00e9\r\n\u20ac"\\\x00\ufeff\u2028\ufffd \n\n\r\te\u0301data: \x7f\x85%+&</>'
_ASCII = "abcdefghijklmnopqrstuvwxyz"
_NOT_UTF8 = b"\xff\x00\xc3\x28\x80\xed\xa0\x80\xfb\xef\xbe\r\n\xf0\x9f\x98\xc0\xaf"
_BYTES = {"ascii": _ASCII.encode(), "binary": _NOT_UTF8}

_LABEL = re.compile(rb"\[([a-z])\d{5}\]")
_UNFINISHED_CHARACTER = re.compile(
    rb"(?:[\xc0-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xff][\x80-\xbf]{0,2})\Z"
)


class PayloadGenerator:
    """Endless data for one direction of one exchange. Each kind has its own offset."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._positions = collections.Counter[str]()

    def generate_message(self, kind: str, size: int) -> bytes | str:
        """Return `size` characters of text, or `size` bytes for a binary `kind`."""
        if kind in ("binary", "encoded"):
            return self.generate_bytes(kind, size)
        return self._generate_slice(
            kind, size, _TEXT if kind == "text" else _ASCII, f"[{self._name}%05d]"
        )

    def generate_bytes(self, kind: str, size: int) -> bytes:
        """Return `size` bytes, which may end within a UTF-8 character."""
        filler = _BYTES.get(kind, _TEXT.encode())
        return self._generate_slice(kind, size, filler, f"[{self._name}%05d]".encode())

    def _generate_slice(self, kind: str, size: int, filler: AnyStr, label: AnyStr) -> AnyStr:
        period = len(filler + label % 0)
        first, skipped = divmod(self._positions[kind], period)
        self._positions[kind] += size
        numbers = range(first, first + size // period + 2)
        blocks = (filler + label % (number % 100_000) for number in numbers)
        return filler[:0].join(blocks)[skipped : skipped + size]


def to_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data


def find_exchange_labels(data: bytes) -> set[str]:
    """Return the names of the exchanges whose labels occur in `data`."""
    return {name.decode() for name in _LABEL.findall(data)}


def get_required_byte_count(data: bytes | bytearray) -> int:
    """Return the length of `data` without a trailing incomplete character (FLOW-2)."""
    unfinished = _UNFINISHED_CHARACTER.search(data[-3:])
    return len(data) - (len(unfinished[0]) if unfinished else 0)
