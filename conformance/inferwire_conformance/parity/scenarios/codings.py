"""Content codings."""

import gzip
import sys
import zlib
from collections.abc import Callable, Iterator

import brotli

from ..context import EVENT_STREAM, ModelCall
from ..scenario import CHAT, RECOVERED, Scenario, Script, expect, format_failure
from .scripts import ERROR_BODY, respond_with

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstd.compress,
}


def _respond_with_coding(coding: str, encode: Callable[[bytes], bytes]) -> Script:
    async def respond(call: ModelCall) -> None:
        headers = [EVENT_STREAM, ("Content-Encoding", coding)]
        call.request.respond(encode(call.body), headers=headers)

    return respond


def _truncate_output(encode: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
    return lambda body: encode(body)[:60]


def _compress_in_two_frames(body: bytes) -> bytes:
    return zstd.compress(body[:100]) + zstd.compress(body[100:])


async def _flush_after_first_token(call: ModelCall) -> None:
    compressor = zlib.compressobj(wbits=31)
    call.request.start_chunked_response(headers=[EVENT_STREAM, ("Content-Encoding", "gzip")])
    call.request.send(compressor.compress(call.chunks[0]) + compressor.flush(zlib.Z_SYNC_FLUSH))
    await call.context.wait_until(lambda: call.context.turn.streamed_text)
    call.request.finish(compressor.compress(b"".join(call.chunks[1:])) + compressor.flush())


def make_scenarios() -> Iterator[Scenario]:
    for coding, compress in _COMPRESSORS.items():
        yield Scenario(
            f"coding.{coding}",
            "CODING-5",
            f"the response is compressed with {coding}",
            scripts=[_respond_with_coding(coding, compress)],
        )
        yield Scenario(
            f"coding.{coding}-truncated",
            "CODING-4",
            f"{coding} data is cut short",
            expect(RECOVERED, CHAT, CHAT),
            [_respond_with_coding(coding, _truncate_output(compress))],
            faulty_upstream=True,
        )
    yield Scenario(
        "coding.gzip-incremental",
        "CODING-5",
        "a gzipped stream pauses after the first token",
        scripts=[_flush_after_first_token],
    )
    yield Scenario(
        "coding.zstd-frames",
        "CODING-5",
        "a zstd response has two frames",
        scripts=[_respond_with_coding("zstd", _compress_in_two_frames)],
    )
    for name, coding in ("identity", "identity"), ("unknown", "utf-8"), ("empty", ""):
        yield Scenario(
            f"coding.{name}",
            "CODING-3",
            f"an uncompressed response has content-encoding: {coding!r}",
            scripts=[_respond_with_coding(coding, bytes)],
        )
    for name, condition, body in (
        ("error", "an error's body is gzipped", gzip.compress(ERROR_BODY)),
        ("empty-error", "an empty error body is labelled as gzip", b""),
    ):
        yield Scenario(
            f"coding.gzip-{name}",
            "CODING-5",
            condition,
            expect(format_failure(400), CHAT),
            [respond_with(400, [("Content-Encoding", "gzip")], body)],
        )
    faults: dict[str, tuple[str, Callable[[bytes], bytes]]] = {
        "no-trailer": ("lacks only its trailer", lambda body: gzip.compress(body)[:-8]),
        "bad-checksum": ("has a wrong checksum", lambda body: gzip.compress(body)[:-8] + bytes(8)),
        "trailing-data": ("is followed by other bytes", lambda body: gzip.compress(body) + b"junk"),
    }
    for name, (fault, encode) in faults.items():
        yield Scenario(
            f"coding.gzip-{name}",
            "CODING-5",
            f"gzip data {fault}",
            scripts=[_respond_with_coding("gzip", encode)],
            faulty_upstream=True,
        )
    yield Scenario(
        "coding.gzip-mislabelled",
        "CODING-4",
        "an uncompressed response is labelled as gzip",
        expect(RECOVERED, CHAT, CHAT),
        [_respond_with_coding("gzip", bytes)],
        faulty_upstream=True,
    )
