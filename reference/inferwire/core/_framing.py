"""`Content-Length` framing: splits the link's byte stream into JSON-RPC messages."""

import io
import re

import attrs

from ._errors import PARSE_ERROR, RemoteProtocolError
from ._limits import Limits

_HEADER_BYTES = 8192  # The maximum size of a header block. A real one has about 25 bytes.
_EXCERPT_BYTES = 4096
_match_usual_header = re.compile(rb"Content-Length: (\d{1,19})\r\n\r\n").match
_is_header = re.compile(rb"(?:[\w-]+:[^\r\n]*\r\n)+\r\n").fullmatch
_find_lengths = re.compile(rb"(?im)^content-length:[ \t]*(.*?)\r").findall


@attrs.frozen
class Oversize:
    """A frame that `FrameDecoder` skipped because it exceeds `frame_bytes`.

    Attributes:
        length: The size of its body in bytes.
        excerpt: The body's first and last 4096 bytes, from which its ids may be recovered.
    """

    length: int
    excerpt: bytes = attrs.field(repr=False)


class FramingError(RemoteProtocolError):
    """A header block is invalid. The next frame cannot be located, so the link is lost.

    Attributes:
        frames: The frames that the same `feed` call completed before the invalid header.
    """

    def __init__(self, message: str, frames: list[bytes | Oversize]) -> None:
        super().__init__(message, PARSE_ERROR)
        self.frames = frames


def encode_frame(body: bytes) -> bytes:
    """Return `body`, a JSON-RPC message in UTF-8, with its header block in front (LINK-1)."""
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class FrameDecoder:
    """An incremental parser of frames, which accepts any split of the stream (LINK-2).

    Args:
        frame_bytes: The maximum size of a body. A larger one is skipped without being stored.
    """

    def __init__(self, frame_bytes: int = Limits().frame_bytes) -> None:
        self._frame_bytes = frame_bytes
        self._header = b""  # An incomplete header block.
        self._length = 0  # The Content-Length of the current body.
        self._remaining_bytes = 0  # Zero while a header block is expected.
        self._body = io.BytesIO()

    def feed(self, data: bytes) -> list[bytes | Oversize]:
        """Parse `data`, the next bytes of the stream.

        Returns:
            The body of each frame that is now complete, or an `Oversize` in its place.

        Raises:
            FramingError: A header block is invalid. Do not use the decoder again.
        """
        frames: list[bytes | Oversize] = []
        data, self._header = self._header + data, b""
        offset = 0
        while offset < len(data):
            if not self._remaining_bytes:
                # A shortcut for the usual case: a plain header, and a whole body within the limit.
                if header := _match_usual_header(data, offset):
                    start, length = header.end(), int(header[1])
                    if start + length <= len(data) and length <= self._frame_bytes:
                        offset = start + length
                        frames.append(data[start:offset])
                        continue
                blank_line_index = data.find(b"\r\n\r\n", offset, offset + _HEADER_BYTES)
                if blank_line_index < 0:
                    if len(data) - offset >= _HEADER_BYTES:
                        raise FramingError("a frame's header does not end", frames)
                    self._header = data[offset:]
                    break
                start = blank_line_index + 4
                self._length = self._remaining_bytes = _parse_length(data[offset:start], frames)
                offset = start
            chunk = data[offset : offset + self._remaining_bytes]
            offset += len(chunk)
            self._remaining_bytes -= len(chunk)
            if self._length > self._frame_bytes:
                self._retain_prefix_and_suffix(chunk)
                if not self._remaining_bytes:
                    frames.append(Oversize(self._length, self._take_body()))
            elif len(chunk) == self._length:
                frames.append(chunk)
            else:
                self._body.write(chunk)
                if not self._remaining_bytes:
                    frames.append(self._take_body())
        return frames

    def _retain_prefix_and_suffix(self, chunk: bytes) -> None:
        retained = self._take_body() + chunk
        self._body.write(retained[:_EXCERPT_BYTES] + retained[_EXCERPT_BYTES:][-_EXCERPT_BYTES:])

    def _take_body(self) -> bytes:
        body, self._body = self._body, io.BytesIO()
        return body.getvalue()


def _parse_length(header: bytes, frames: list[bytes | Oversize]) -> int:
    match _is_header(header) and _find_lengths(header):
        case [length] if len(length) < 20 and length.rstrip().isdigit():
            return int(length)
    raise FramingError("a frame's header needs exactly one decimal Content-Length", frames)
