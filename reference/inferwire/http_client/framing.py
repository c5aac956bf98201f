"""Removes the transfer framing from a response body.

h11 can do this, but makes an event for each chunk, which is most of the cost of a fast event
stream, and rejects chunk lines that the runtime accepts.
"""

import itertools
import re
from typing import Protocol

_MAX_LINE_BYTES = 16 * 1024
_MAX_BATCHED_CHUNK_BYTES = 2048
_MAX_LINES_PER_READ = 1000
_is_size_line = re.compile(rb"([0-9a-fA-F]+)[ \t]*(?:;[^\r\n]*)?").fullmatch
_is_hexadecimal = re.compile(rb"[0-9a-fA-F]*").fullmatch


class BodyFramingError(Exception):
    """The body's framing is invalid, or the connection closed before its end."""


class BodyParser(Protocol):
    complete: bool
    has_surplus: bool  # Bytes followed the body, so the connection must not be reused.
    is_slow: bool  # The last data took long to parse, so read less, and let other tasks run.

    def parse_data(self, data: bytes, output: list[bytes]) -> None:
        """Append the content in `data` to `output`, even if BodyFramingError is then raised."""

    def parse_eof(self) -> None:
        """Handle the close of the connection. Raises BodyFramingError if that is too early."""


class CloseDelimitedParser:
    complete = False
    has_surplus = True
    is_slow = False

    def parse_data(self, data: bytes, output: list[bytes]) -> None:
        output.append(data)

    def parse_eof(self) -> None:
        self.complete = True


class ContentLengthParser:
    def __init__(self, length: int) -> None:
        self.complete = not length
        self.has_surplus = self.is_slow = False
        self._remaining_bytes = length

    def parse_data(self, data: bytes, output: list[bytes]) -> None:
        output.append(content := data[: self._remaining_bytes])
        self._remaining_bytes -= len(content)
        self.complete, self.has_surplus = not self._remaining_bytes, len(content) < len(data)

    def parse_eof(self) -> None:
        raise BodyFramingError(
            f"the connection closed {self._remaining_bytes} bytes before its end"
        )


class ChunkedParser:
    """RFC 9112, section 7.1. Extensions and trailers are discarded."""

    def __init__(self) -> None:
        self.complete = False
        self.has_surplus = self.is_slow = False
        self._partial_line = b""
        self._remaining_bytes = 0  # Of the current chunk.
        self._expects_chunk_end = False
        self._in_trailers = False

    def parse_data(self, data: bytes, output: list[bytes]) -> None:
        data, self._partial_line = self._partial_line + data, b""
        offset, line_count, may_batch = 0, 0, len(data) > _MAX_BATCHED_CHUNK_BYTES
        while offset < len(data) and not self.complete:
            if self._remaining_bytes:
                output.append(content := data[offset : offset + self._remaining_bytes])
                offset += len(content)
                self._remaining_bytes -= len(content)
                continue
            line_count += 1
            self.is_slow = line_count > _MAX_LINES_PER_READ
            line_end = data.find(b"\n", offset, offset + _MAX_LINE_BYTES)
            if line_end < 0:
                self._partial_line = data[offset:]
                if len(self._partial_line) >= _MAX_LINE_BYTES:
                    raise BodyFramingError(f"a chunk line exceeds {_MAX_LINE_BYTES} bytes")
                return
            line, offset = data[offset:line_end], line_end + 1
            if line[-1:] != b"\r":
                raise BodyFramingError("a chunk line does not end with CRLF")
            if self._expects_chunk_end:
                if len(line) > 1:
                    raise BodyFramingError("a chunk is longer than its size")
                self._expects_chunk_end = False
                if may_batch and len(output[-1] if output else b"") < _MAX_BATCHED_CHUNK_BYTES:
                    data, offset, may_batch = _parse_batch(data[offset:], output), 0, False
            elif self._in_trailers:
                self.complete = len(line) == 1
            elif size_line := _is_size_line(line, 0, len(line) - 1):
                self._remaining_bytes = int(size_line[1], 16)
                self._in_trailers = not self._remaining_bytes
                self._expects_chunk_end = not self._in_trailers
            else:
                raise BodyFramingError("a chunk size is not a hexadecimal number")
        self.has_surplus = offset < len(data)

    def parse_eof(self) -> None:
        raise BodyFramingError("the connection closed before the last chunk")


def _parse_batch(data: bytes, output: list[bytes]) -> bytes:
    """Take the whole chunks at the start of `data` with no loop in Python, and return the rest.

    This is six times faster for small chunks. It takes nothing unless lines alternate between a
    size and content of that size, so content that holds CRLF is left to the caller.
    """
    lines = data.split(b"\r\n")
    count = max(0, (len(lines) - 1) // 2 - 1)  # One fewer, which could be the last chunk.
    sizes, contents = lines[0 : 2 * count : 2], lines[1 : 2 * count : 2]
    if not (all(sizes) and all(contents) and _is_hexadecimal(b"".join(sizes))):
        return data
    if list(map(int, sizes, itertools.repeat(16))) != list(map(len, contents)):
        return data
    output += contents
    return b"\r\n".join(lines[2 * count :])
