"""Content codings."""

import gzip
import sys
import zlib
from collections.abc import Callable

import brotli

from ..harness import EVENT, EVENT_STREAM, CaseContext, ScriptedExchange, UpstreamRequest
from .common import EVERY_BYTE, KIB, MIB, make_text, split_header_values
from .group import CaseGroup

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

group = CaseGroup()

_TEXT = make_text(8 * KIB).encode()
_COMPRESS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "deflate": zlib.compress,
    "br": lambda data: bytes(brotli.compress(data, quality=1)),
    "zstd": zstd.compress,
}
_CODING_ROWS = {name: (name, name) for name in _COMPRESS}


def _compress_in_two_parts(coding: str, first: bytes, second: bytes) -> tuple[bytes, bytes]:
    """Compress both inputs as one stream, flushed so that the first part decodes to `first`."""
    if coding == "br":
        br = brotli.Compressor()
        return br.process(first) + br.flush(), br.process(second) + br.finish()
    if coding == "zstd":
        zs = zstd.ZstdCompressor()
        return zs.compress(first, zs.FLUSH_BLOCK), zs.compress(second, zs.FLUSH_FRAME)
    z = zlib.compressobj(wbits=31 if coding == "gzip" else 15)
    return z.compress(first) + z.flush(zlib.Z_SYNC_FLUSH), z.compress(second) + z.flush()


def _select_rule(request: UpstreamRequest, coding: str) -> str:
    """Decoding is a MUST only for a coding that the provider asked for."""
    offers = [
        offer.lower().split(";")
        for offer in split_header_values(request.headers.get("accept-encoding", []))
    ]
    refused = [["q=0"], [" q=0"]]
    is_offered = any(name.strip() == coding and rest not in refused for name, *rest in offers)
    return "CODING-1" if is_offered else "CODING-5"


async def _assert_decoded(
    context: CaseContext,
    sent: bytes,
    header: str,
    body: bytes,
    status: int = 200,
    rule: str | None = None,
) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(sent, status=status, headers=[("Content-Encoding", header)])
    rule = rule or _select_rule(request, header)
    await _expect_no_compressed_data(context, exchange, sent, rule)
    await exchange.expect_clean_end(body, status=status, rule=rule)


async def _expect_no_compressed_data(
    context: CaseContext, exchange: ScriptedExchange, sent: bytes, rule: str
) -> None:
    await context.wait_until(lambda: exchange.body[2:] or exchange.ended, "decoded data", rule=rule)
    if exchange.body[:3] == sent[:3]:
        context.fail("decoded data", "the compressed bytes", rule=rule, at=exchange.last_index)


@group.parametrize(
    "coding.decoded", "CODING-1 CODING-5", "A response in {} is decoded", _CODING_ROWS
)
async def check_decoded(context: CaseContext, coding: str) -> None:
    await _assert_decoded(context, _COMPRESS[coding](_TEXT), coding, _TEXT)


@group.parametrize(
    "coding.streamed", "CODING-1 CODING-5", "A stream in {} is decoded as it comes", _CODING_ROWS
)
async def check_streamed(context: CaseContext, coding: str) -> None:
    first, second = _compress_in_two_parts(coding, EVENT, _TEXT)
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response(headers=[*EVENT_STREAM, ("Content-Encoding", coding)])
    request.send(first, packet_bytes=5)
    await _expect_no_compressed_data(context, exchange, first, _select_rule(request, coding))
    await exchange.expect_body(EVENT, rule=_select_rule(request, coding))
    request.send(second)
    request.finish()
    await exchange.expect_clean_end(EVENT + _TEXT, rule=_select_rule(request, coding))


@group.parametrize(
    "coding.gzip-body",
    "CODING-1 CODING-5",
    "A gzip body is decoded when it {}",
    {
        "error-status": ("belongs to an error response", 400, lambda: _TEXT),
        "binary": ("holds bytes that are not text", 200, lambda: EVERY_BYTE),
        "expanding": ("expands a thousandfold", 200, lambda: b"a" * 4 * MIB),
        "empty": ("holds nothing", 200, lambda: b""),
    },
)
async def check_gzip_body(context: CaseContext, status: int, make: Callable[[], bytes]) -> None:
    body = make()
    await _assert_decoded(context, _COMPRESS["gzip"](body), "gzip", body, status)


@group.case("coding.headers-agree", "CODING-3", "The head describes a gzip body as it is delivered")
async def check_headers_agree(context: CaseContext) -> None:
    compressed = _COMPRESS["gzip"](_TEXT)
    exchange, request = await context.start_forwarded_exchange()
    request.respond(compressed, headers=[("Content-Encoding", "gzip")])
    await exchange.expect_clean_end()
    head = await exchange.wait_for_head()
    codings = [name for name in head.headers.get("content-encoding", []) if name != "identity"]
    expected_codings = ["gzip"] if exchange.body == compressed else []
    context.expect_equal("content-encoding", codings, expected_codings, at=head.index)
    length = [str(len(exchange.body))]
    context.expect_equal(
        "content-length", head.headers.get("content-length", length), length, at=head.index
    )


@group.case(
    "coding.unknown", "CODING-3", "A body in an unknown coding passes unchanged, with its header"
)
async def check_unknown(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(EVERY_BYTE, headers=[("Content-Encoding", "novelty")])
    await exchange.expect_clean_end(EVERY_BYTE)
    head = await exchange.wait_for_head()
    context.expect_equal(
        "content-encoding", head.headers.get("content-encoding"), ["novelty"], at=head.index
    )


@group.case("coding.nothing-to-decode", "HTTP-6", "The response to a HEAD has nothing to decode")
async def check_nothing_to_decode(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange("", method="HEAD")
    request.send_head(200, [("Content-Encoding", "gzip"), ("Content-Length", "50")])
    await exchange.expect_clean_end(b"")


@group.parametrize(
    "coding.damaged",
    "CODING-4 CODING-5",
    "Gzip data that {} ends in failure",
    {
        "truncated": ("stops short", lambda data: data[:-20]),
        "checksum": ("has a wrong checksum", lambda data: data[:-8] + b"\0\0\0\0" + data[-4:]),
        "not-gzip": ("is not gzip at all", lambda data: b"plain text, and no header"),
    },
)
async def check_damaged(context: CaseContext, corrupt: Callable[[bytes], bytes]) -> None:
    exchange, request = await context.start_forwarded_exchange()
    compressed = _COMPRESS["gzip"](_TEXT)
    request.respond(corrupt(compressed), headers=[("Content-Encoding", "gzip")])
    await _expect_no_compressed_data(context, exchange, compressed, _select_rule(request, "gzip"))
    await exchange.expect_failure()


@group.parametrize(
    "coding.truncated",
    "CODING-4 CODING-5",
    "Data in {} that stops short ends in failure",
    {name: row for name, row in _CODING_ROWS.items() if name != "gzip"},
)
async def check_truncated(context: CaseContext, coding: str) -> None:
    await _assert_decoding_fails(context, coding, _compress_in_two_parts(coding, _TEXT, _TEXT)[0])


@group.parametrize(
    "coding.corrupt",
    "CODING-4 CODING-5",
    "Data in {} that turns corrupt ends in failure",
    _CODING_ROWS,
)
async def check_corrupt(context: CaseContext, coding: str) -> None:
    await _assert_decoding_fails(
        context, coding, _compress_in_two_parts(coding, _TEXT, _TEXT)[0] + b"\xff" * 64
    )


async def _assert_decoding_fails(context: CaseContext, coding: str, sent: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(sent, headers=[("Content-Encoding", coding)])
    await _expect_no_compressed_data(context, exchange, sent, _select_rule(request, coding))
    await exchange.expect_failure()


@group.parametrize(
    "coding.consistent",
    "CODING-3",
    "The head describes a body in {} as it is delivered, whatever its status",
    _CODING_ROWS | {"unknown-outer": ("gzip and then an unknown coding", "gzip, novelty")},
    since="0.2",
)
async def check_consistent(context: CaseContext, coding: str) -> None:
    sent = _COMPRESS[coding](_TEXT) if coding in _COMPRESS else _TEXT
    for status in 200, 429, 500:
        exchange, request = await context.start_forwarded_exchange()
        request.respond(sent, status=status, headers=[("Content-Encoding", coding)])
        await exchange.expect_clean_end(status=status, rule="CODING-3")
        head = await exchange.wait_for_head()
        if exchange.body not in (sent, _TEXT):
            continue  # An undecoded error body may have been changed under HTTP-17.
        codings = split_header_values(head.headers.get("content-encoding", []))
        expected = split_header_values([coding]) if exchange.body == sent else []
        actual = [name for name in codings if name != "identity"]
        context.expect_equal("content-encoding", actual, expected, at=head.index)
        length = [str(len(exchange.body))]
        actual = head.headers.get("content-length", length)
        context.expect_equal("content-length", actual, length, at=head.index)


@group.parametrize(
    "coding.last-byte",
    "CODING-4 CODING-5",
    "Data in {} that lacks only its last byte ends in failure",
    _CODING_ROWS,
    since="0.2",
)
async def check_last_byte(context: CaseContext, coding: str) -> None:
    await _assert_decoding_fails(context, coding, _COMPRESS[coding](_TEXT)[:-1])


@group.parametrize(
    "coding.bytewise",
    "CODING-1 CODING-5",
    "An error response in {} that arrives one byte at a time is decoded",
    _CODING_ROWS,
    since="0.2",
)
async def check_bytewise(context: CaseContext, coding: str) -> None:
    sent = _COMPRESS[coding](EVENT * 3)
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response(status=503, headers=[("Content-Encoding", coding)])
    request.send(sent, packet_bytes=1)
    request.finish()
    await exchange.expect_clean_end(EVENT * 3, status=503, rule=_select_rule(request, coding))


@group.parametrize(
    "coding.large",
    "CODING-1 CODING-5",
    "A body in {} that expands to 3 MiB is decoded",
    {name: row for name, row in _CODING_ROWS.items() if name != "gzip"},
    since="0.2",
    long=True,
)
async def check_large(context: CaseContext, coding: str) -> None:
    body = b"a" * 3 * MIB
    await _assert_decoded(context, _COMPRESS[coding](body), coding, body)
