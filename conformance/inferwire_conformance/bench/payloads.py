"""Seeded, precomputed request and response bytes, in their wire encoding."""

import base64
import itertools
import random
import zlib
from collections.abc import Sequence

import attrs
import msgspec

EVENT_BYTES = 180
LAST_CHUNK = b"0\r\n\r\n"

_CHUNK_BYTES = 256 * 1024
# Like a real prompt, the text has quotes and line breaks for JSON to escape, and non-ASCII words.
_COMMON_WORDS = "the a of to in file test return function value error request model tool call user "
_WORDS = (*_COMMON_WORDS.split() * 8, '"name":', "`code`", "end.\n", "line\n", "café", "—")

Chunks = tuple[bytes | memoryview, ...]


def split_chunks(data: bytes) -> Chunks:
    view = memoryview(data)
    return tuple(
        view[offset : offset + _CHUNK_BYTES] for offset in range(0, len(view), _CHUNK_BYTES)
    )


def make_text(size: int, seed: int) -> bytes:
    """Return exactly `size` bytes of UTF-8. Blocks are numbered, so reordering is detected."""
    block = " ".join(random.Random(seed).choices(_WORDS, k=min(size, 4000))).encode()
    text = b"".join(b"%d %d %b" % (seed, n, block) for n in range(size // len(block) + 1))
    return text[:size].decode(errors="ignore").encode().ljust(size)


def make_random_bytes(size: int, seed: int) -> bytes:
    return random.Random(seed).randbytes(size)


def make_events(count: int, seed: int) -> list[bytes]:
    """Return `count` distinct Chat Completions server-sent events of `EVENT_BYTES` each."""
    start = b'data: {"id":"chat-%d-%d","object":"chat.completion.chunk","choices":[{"index":0,'
    end = '"delta":{"content":"%b token, café"},"finish_reason":null}]}\n\n'.encode()
    heads = (start % (seed, n) for n in range(count))
    return [head + end % (b"x" * (EVENT_BYTES - len(head) - len(end) + 2)) for head in heads]


def encode_http_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def encode_head(*headers: bytes) -> bytes:
    return b"\r\n".join([b"HTTP/1.1 200 OK", *headers, b"", b""])


_STREAM_HEADERS = (b"content-type: text/event-stream", b"transfer-encoding: chunked")
STREAM_HEAD = encode_head(*_STREAM_HEADERS)


def encode_websocket_frame(data: bytes, opcode: int = 1) -> bytes:
    size = len(data)
    if size < 126:
        length = bytes([size])
    else:
        length = b"\x7e" + size.to_bytes(2) if size < 1 << 16 else b"\x7f" + size.to_bytes(8)
    return bytes([0x80 | opcode]) + length + data


@attrs.frozen
class Request:
    body: bytes
    members: Chunks  # The `data` and `binary` members of its chunk, as JSON.

    @classmethod
    def from_body(cls, body: bytes, *, binary: bool = False) -> "Request":
        data = (base64.b64encode(body) if binary else body).decode()
        return cls(body, split_chunks(msgspec.json.encode({"data": data, "binary": binary})[1:-1]))


@attrs.frozen
class Response:
    body: bytes  # The bytes that the runtime must receive.
    wire: Chunks  # The HTTP response that the upstream writes.

    @classmethod
    def from_body(
        cls, body: bytes, content_type: bytes = b"text/plain; charset=utf-8"
    ) -> "Response":
        start = encode_head(b"content-type: " + content_type, b"content-length: %d" % len(body))
        return cls(body, split_chunks(start + body))

    @classmethod
    def from_parts(cls, parts: Sequence[bytes]) -> "Response":
        """Return a response with one HTTP chunk per part."""
        return cls(
            b"".join(parts),
            split_chunks(b"".join([STREAM_HEAD, *map(encode_http_chunk, parts), LAST_CHUNK])),
        )

    @classmethod
    def from_gzip_parts(cls, parts: Sequence[bytes]) -> "Response":
        """Return a gzip response that is flushed after each part, as streaming servers do."""
        gzip = zlib.compressobj(wbits=31)
        compressed = [gzip.compress(part) + gzip.flush(zlib.Z_SYNC_FLUSH) for part in parts]
        start = encode_head(*_STREAM_HEADERS, b"content-encoding: gzip")
        wire = itertools.chain(
            [start], map(encode_http_chunk, [*compressed, gzip.flush()]), [LAST_CHUNK]
        )
        return cls(b"".join(parts), split_chunks(b"".join(wire)))


@attrs.frozen
class Messages:
    """The messages with which a WebSocket upstream replies to one request."""

    texts: Sequence[bytes]
    wire: Chunks

    @classmethod
    def from_texts(cls, texts: Sequence[bytes]) -> "Messages":
        return cls(texts, split_chunks(b"".join(map(encode_websocket_frame, texts))))
