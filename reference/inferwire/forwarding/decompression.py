"""Decodes `Content-Encoding` as a body streams, in chunks of bounded size."""

import codecs
import functools
import importlib.util
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from ..core import Headers
from ..errors import UpstreamError

_MAX_CHUNK_BYTES = 256 * 1024
_SLICE_BYTES = 16 * 1024
_MAX_CODINGS = 5  # Each allocates its own window, and real servers apply one.


class _Decompressor(Protocol):
    """Decompresses one stream, such as one gzip member."""

    @property
    def finished(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes) -> Iterator[bytes]: ...


class _Zlib:
    def __init__(self, first_byte: int, *, gzip: bool) -> None:
        # Some servers send "deflate" without the zlib wrapper that RFC 9110 asks for.
        bits = 31 if gzip else 15 if first_byte & 0x0F == 8 else -15
        self._inflater = zlib.decompressobj(bits)

    @property
    def finished(self) -> bool:
        return self._inflater.eof

    @property
    def unused_data(self) -> bytes:
        return self._inflater.unused_data

    def decompress(self, data: bytes) -> Iterator[bytes]:
        while not self.finished:
            snapshot = self._inflater.copy()
            try:
                chunk = self._inflater.decompress(data, _MAX_CHUNK_BYTES)
            except zlib.error:
                # zlib discards a failed call's output, which is the whole answer if only the
                # checksum is wrong. Repeat the call a byte at a time, up to the same error.
                steps = (snapshot.decompress(data[i : i + 1]) for i in range(len(data)))
                yield from filter(None, steps)
                raise
            if not chunk:
                return
            yield chunk
            data = self._inflater.unconsumed_tail


class _Brotli:
    unused_data = b""  # The library raises an error for trailing data.

    def __init__(self, first_byte: int) -> None:
        import brotli  # type: ignore[import-not-found, import-untyped, unused-ignore]

        self._decompressor = brotli.Decompressor()

    @property
    def finished(self) -> bool:
        return bool(self._decompressor.is_finished())

    def decompress(self, data: bytes) -> Iterator[bytes]:
        while chunk := self._decompressor.process(data, output_buffer_limit=_MAX_CHUNK_BYTES):
            yield chunk
            data = b""


class _Zstd:
    def __init__(self, first_byte: int) -> None:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd  # type: ignore[import-not-found, unused-ignore]

        self._decompressor: Any = zstd.ZstdDecompressor()

    @property
    def finished(self) -> bool:
        return bool(self._decompressor.eof)

    @property
    def unused_data(self) -> bytes:
        return bytes(self._decompressor.unused_data)

    def decompress(self, data: bytes) -> Iterator[bytes]:
        while not self.finished and (
            chunk := self._decompressor.decompress(data, _MAX_CHUNK_BYTES)
        ):
            yield chunk
            data = b""


_DECOMPRESSORS: dict[str, Callable[[int], _Decompressor]] = {
    "gzip": functools.partial(_Zlib, gzip=True),
    "x-gzip": functools.partial(_Zlib, gzip=True),
    "deflate": functools.partial(_Zlib, gzip=False),
    "br": _Brotli,
    "zstd": _Zstd,
}


_PACKAGES = {
    "br": "brotli",
    "zstd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
# The possible first bytes of a stream. Brotli has no signature, and raw deflate is told from text.
_FIRST_BYTES = {
    "gzip": b"\x1f",
    "x-gzip": b"\x1f",
    "zstd": b"\x28",
    "deflate": bytes(b for b in range(256) if b & 0x0F == 8 or not 32 <= b < 127),
}


@functools.cache
def get_accept_encoding() -> bytes:
    """Return the runtime's `accept-encoding`, less the codings whose package is missing."""
    return ",".join(filter(_is_available, ("zstd", "gzip", "deflate", "br"))).encode()


@functools.cache
def _is_available(name: str) -> bool:
    try:
        return name not in _PACKAGES or importlib.util.find_spec(_PACKAGES[name]) is not None
    except ImportError:
        return False


class _Coding:
    def __init__(self, name: str, *, optional: bool) -> None:
        if not _is_available(name):
            raise UpstreamError(f"the upstream's {name} body needs the package {_PACKAGES[name]}")
        self.name = name
        self.decompressor: _Decompressor | None = None
        self._checks_first_byte = optional and name in _FIRST_BYTES
        self._is_identity = False

    def decompress(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for data in chunks:
            if data and self._checks_first_byte:
                self._checks_first_byte = False
                self._is_identity = data[0] not in _FIRST_BYTES[self.name]
            if self._is_identity:
                yield data
                continue
            # A gzip or zstd body may be several streams, one after another.
            while data:
                if self.decompressor is None or self.decompressor.finished:
                    self.decompressor = _DECOMPRESSORS[self.name](data[0])
                try:
                    yield from self.decompressor.decompress(data)
                except Exception as error:  # Each library has its own exception class.
                    message = f"the upstream's {self.name} body is corrupt: {error}"
                    raise UpstreamError(message) from None
                data = self.decompressor.unused_data
            yield b""


def _select_codings(values: list[str]) -> list[str]:
    """Return the codings to decode for the distinct `content-encoding` headers `values`."""
    names = [name.strip() for name in ",".join(values).lower().split(",")]
    names = [name for name in names if name not in ("", "identity")]
    if not all(name in _DECOMPRESSORS for name in names):
        return [name for name in values[:1] if name in _DECOMPRESSORS]
    if len(names) > _MAX_CODINGS:
        raise UpstreamError(f"the upstream's body has more than {_MAX_CODINGS} codings")
    return names


class BodyDecoder:
    """Turns one response body into what the runtime would have read with no provider.

    Args:
        names: Its codings, in the order of their use.
        optional: Skip a coding if the data does not begin like a stream in that coding.
        repair_text: Replace invalid UTF-8 with U+FFFD.
    """

    def __init__(
        self, names: list[str], *, optional: bool = False, repair_text: bool = False
    ) -> None:
        self._codings = [_Coding(name, optional=optional) for name in reversed(names)]
        self._text = codecs.getincrementaldecoder("utf-8")("replace") if repair_text else None

    @classmethod
    def for_response(cls, method: str, status: int, headers: Headers) -> "BodyDecoder | None":
        """Return a decoder, and remove from `headers` those that describe the encoded body.

        Returns None, and changes nothing, if the body is to be relayed as it is.

        Raises:
            UpstreamError: The body has too many codings, or one whose package is missing.
        """
        values = list(dict.fromkeys(headers.get("content-encoding", ())))
        # Alone, the runtime shows an error page in any charset. From a provider it takes only
        # UTF-8, and otherwise retries and hides both the status and the page (HTTP-6).
        is_error = status >= 300
        if not (values or is_error) or method == "HEAD" or status in (204, 304):
            return None
        if not (names := _select_codings(values)) and not is_error:
            return None
        if names:
            del headers["content-encoding"]
        headers.pop("content-length", None)
        # The runtime decodes only a first header that is exactly one coding's name, and takes any
        # other body as it is. A body that it could read that way must still be readable here.
        return cls(names, optional=names != values or names == ["x-gzip"], repair_text=is_error)

    def decode(self, data: bytes) -> Iterable[bytes]:
        """Yield the decoded chunks of `data`. Raises UpstreamError if it is corrupt.

        An empty chunk is a point at which to let other tasks run: input that decodes to nothing
        can still take a long time.
        """
        # Sliced, because each stream that ends copies all the input after it to `unused_data`.
        chunks: Iterable[bytes] = (
            data[start : start + _SLICE_BYTES] for start in range(0, len(data), _SLICE_BYTES)
        )
        for coding in self._codings:
            chunks = coding.decompress(chunks)
        if text := self._text:
            return (text.decode(chunk).encode() for chunk in chunks)
        return chunks

    def finish_body(self) -> bytes:
        """Return the last bytes, at the end of the body. Raises UpstreamError if truncated."""
        for coding in self._codings:
            if coding.decompressor is not None and not coding.decompressor.finished:
                raise UpstreamError(f"the upstream's {coding.name} body is truncated")
        return self._text.decode(b"", final=True).encode() if self._text else b""
