"""The request body."""

from collections.abc import Callable
from typing import Any

from ..harness import ANSWER, PROMPT, CaseContext, ScriptedExchange
from .common import BUFFER_SIZES, EVERY_BYTE, MIB, MULTIBYTE, make_random_bytes, make_text
from .group import CaseGroup
from .transports import parametrize_transports

group = CaseGroup()


@group.parametrize(
    "body.exact",
    "BODY-1",
    "The upstream gets exactly {}",
    {
        "text": ("one text chunk that also ends the body", [PROMPT]),
        "empty": ("nothing for a POST with an empty body", [""]),
        "separate-end": ("the data before an empty last chunk", [PROMPT, ""]),
        "multibyte": ("the UTF-8 of text beyond ASCII", [MULTIBYTE]),
        "binary": ("every byte value of a binary chunk", [EVERY_BYTE]),
        "mixed": ("the bytes of text and binary chunks together", ["é", b"\xff\x00", ""]),
        "padding": ("the bytes of binary chunks that are each padded", [b"a", b"bc", b"def", b"g"]),
        "empty-between": ("the data around empty chunks", ["", "one", "", b"", "two"]),
        "empty-binary-end": ("the data before an empty binary last chunk", ["one", b""]),
        "split-character": ("a character split across binary chunks", [b"\xf0\x9f", b"\x98\x80"]),
        "base64-lookalike": ("text that looks like base64", ["aGVsbG8="]),
        "line-endings": ("each kind of line ending and outer space", [" a\r\nb\rc\n", "\n "]),
        "controls": ("null and other control characters", ["a\x00b\x1b\x7f\u2028"]),
        "byte-order-mark": ("a byte order mark at each chunk's start", ["\ufeffa", "\ufeffb"]),
        "unparsed-json": ("JSON as it was spelled", ['{ "b":1.0, "a":"\\u0041", "a":1e400 }']),
        "repeats": ("equal chunks, each of them", ["ha", "ha", "ha"]),
    },
)
async def check_exact(context: CaseContext, chunks: list[bytes | str]) -> None:
    exchange = context.start_exchange()
    await context.send_sequentially(exchange, chunks, end=True)
    body = b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)
    await context.assert_round_trip(exchange, body)


@group.case("body.absent-flags", "BODY-1", "Flags that are absent are false")
async def check_absent_flags(context: CaseContext) -> None:
    exchange = context.start_exchange()
    exchange.send_chunk(data="b25l")
    await context.wait_for_acknowledgements()
    exchange.send_chunk(data=" two", end=True)
    await context.assert_round_trip(exchange, "b25l two")


@group.case(
    "body.other-charset", "BODY-1", "Text is sent as UTF-8 whatever charset the content type names"
)
async def check_other_charset(context: CaseContext) -> None:
    headers = {"content-type": ["text/plain; charset=iso-8859-1"]}
    await context.assert_round_trip(context.send_request("é", headers=headers), "é")


@group.case("body.burst-in-order", "BODY-1", "A burst of small chunks keeps its order")
async def check_burst_in_order(context: CaseContext) -> None:
    chunks = [f"{number}," for number in range(400)]
    exchange = context.start_exchange()
    for chunk in chunks:
        exchange.send(chunk)
    exchange.end()
    await context.assert_round_trip(exchange, "".join(chunks))


@group.case("body.large-then-small", "BODY-1", "A small chunk does not overtake a large one")
async def check_large_then_small(context: CaseContext) -> None:
    large = make_text(MIB)
    exchange = context.send_request(large, end=False)
    exchange.send("small")
    exchange.end()
    await context.assert_round_trip(exchange, large + "small")


@group.case(
    "body.slow-upstream",
    "BODY-1",
    "A large binary body arrives at an upstream that is slow to read",
)
async def check_slow_upstream(context: CaseContext) -> None:
    body = make_random_bytes(6 * MIB)
    context.upstream.reads_immediately = False
    exchange = context.send_request(body)
    await context.wait_until(lambda: context.upstream.connections or exchange.ended, "a connection")
    await context.pause(0.1)
    context.upstream.resume_reading()
    await context.assert_round_trip(exchange, body)


@group.parametrize(
    "body.incomplete-after",
    "BODY-2",
    "The request stays incomplete after {}",
    {
        "start": ("its start", []),
        "whole-json": ("a chunk that holds a whole JSON document", [PROMPT]),
        "empty-chunk": ("an empty chunk without end", ["one", ""]),
    },
)
async def check_incomplete_after(context: CaseContext, chunks: list[str]) -> None:
    exchange = context.start_exchange()
    await context.send_sequentially(exchange, chunks)
    await context.expect_request_stays_incomplete()
    exchange.send("\n", end=True)
    await context.assert_round_trip(exchange, "".join(chunks) + "\n")


@group.case("body.end-of-another", "BODY-2", "One exchange's end does not complete another's body")
async def check_end_of_another(context: CaseContext) -> None:
    unfinished = context.send_request("half", end=False)
    await context.assert_round_trip(context.send_request(), rule="ISOLATE-2")
    unfinished.send(" and half", end=True)
    await context.assert_round_trip(unfinished, "half and half")


@group.case(
    "body.before-start",
    "BODY-3",
    "A whole body that comes before its start is served",
    violates_spec=True,
)
async def check_before_start(context: CaseContext) -> None:
    exchange = context.create_exchange()
    exchange.send(PROMPT, end=True)
    await context.wait_for_quiescence()
    exchange.start()
    await context.assert_round_trip(exchange)


@group.case(
    "body.around-start",
    "BODY-3",
    "Chunks on both sides of their start keep their order",
    violates_spec=True,
)
async def check_around_start(context: CaseContext) -> None:
    exchange = context.create_exchange()
    await context.send_sequentially(exchange, ["one ", b"two "])
    exchange.start()
    await context.send_sequentially(exchange, ["three"], end=True)
    await context.assert_round_trip(exchange, "one two three")


@group.case(
    "body.cancel-before-start",
    "BODY-3",
    "A cancel that comes before its start still cancels",
    violates_spec=True,
)
async def check_cancel_before_start(context: CaseContext) -> None:
    exchange = context.create_exchange()
    exchange.send("half")
    exchange.cancel()
    await context.wait_for_acknowledgements()
    exchange.start()
    await context.expect_request_stays_incomplete()


@group.case(
    "body.orphans",
    "BODY-3",
    "Many chunks that never get a start leave no hole in a body",
    violates_spec=True,
)
async def check_orphans(context: CaseContext) -> None:
    exchange = context.create_exchange()
    exchange.send("early ")
    for _ in range(1100):
        context.create_exchange().send("orphan")
    await context.send_sequentially(exchange, ["late"], end=True)
    exchange.start()
    await context.wait_until(
        lambda: exchange.ended or any(request.complete for request in context.upstream_requests),
        "the request is served, or fails",
        progress=lambda: context.link.bytes_received,
    )
    if exchange.failed:
        context.expect_no_complete_request()
    else:
        await context.assert_round_trip(exchange, "early late")


@group.case(
    "body.data-after-end", "BODY-4", "Data that follows the end is dropped", violates_spec=True
)
async def check_data_after_end(context: CaseContext) -> None:
    exchange = context.send_request()
    await context.send_sequentially(exchange, ["extra"])
    await context.assert_round_trip(exchange)


@group.case(
    "body.second-end", "BODY-4", "A second end does not disturb the response", violates_spec=True
)
async def check_second_end(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    exchange.send("extra", end=True)
    await context.finish_stream(exchange, request)
    context.expect_request_count(1)


@group.case(
    "body.end-after-cancel", "BODY-4", "An end after a cancel completes nothing", violates_spec=True
)
async def check_end_after_cancel(context: CaseContext) -> None:
    exchange = context.send_request("half", end=False)
    exchange.cancel()
    await context.send_sequentially(exchange, [" and half"], end=True)
    await context.expect_request_stays_incomplete()


@group.case(
    "body.chunk-after-exchange",
    "BODY-4",
    "A chunk for a finished exchange goes nowhere",
    violates_spec=True,
)
async def check_chunk_after_exchange(context: CaseContext) -> None:
    finished, request = await context.start_forwarded_exchange()
    request.respond(ANSWER)
    await finished.expect_clean_end(ANSWER)
    finished.send("stale", end=True)
    await context.assert_round_trip(context.send_request())
    context.expect_request_count(2)


@group.parametrize(
    "body.unusable",
    "BODY-5",
    "A chunk with {} fails its exchange",
    {
        "base64-alphabet": ("characters outside base64", {"data": "b25l!!!!", "binary": True}),
        "base64-length": ("base64 that is cut short", {"data": "b25lI", "binary": True}),
        "surrogate": ("an unpaired surrogate", {"data": "a\ud83db"}),
        "number": ("a number as its data", {"data": 12}),
        "no-data": ("no data field", {}),
    },
    violates_spec=True,
)
async def check_unusable(context: CaseContext, fields: dict[str, Any]) -> None:
    exchange = context.send_request("before ", end=False)
    exchange.send_chunk(**fields)
    await context.send_sequentially(exchange, [" after"], end=True)
    await context.expect_rejection(exchange)


@group.case(
    "body.unusable-message",
    "BODY-5",
    "A WebSocket message of invalid base64 fails",
    violates_spec=True,
    needs="websocket",
)
async def check_unusable_message(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.send_chunk(data="b25l!!!!", binary=True)
    await context.wait_until(
        lambda: exchange.ended or socket.messages, "a response that ends in failure"
    )
    context.expect_equal("the messages at the upstream", socket.messages, [])
    await exchange.expect_failure()


@group.parametrize(
    "body.exactly",
    "BODY-1",
    "The upstream gets exactly {}",
    {
        "flag-per-chunk": ("text that follows a binary chunk", lambda: [b"\xff", "aGk=", b"\xfe"]),
        "astral-text": (
            "a long run of four-byte characters",
            lambda: ["a" + MULTIBYTE[-1] * 100_000],
        ),
        "unnormalized": ("text in no normal form", lambda: ["e\u0301\ufffd\uffff\ufb01", "\u0301"]),
        "buffer-sizes": (
            "chunks that each fill a common buffer",
            lambda: list(map(make_random_bytes, BUFFER_SIZES)),
        ),
        "whitespace": ("a body of only whitespace", lambda: [" ", "\r\n"]),
        "chunked-lookalike": ("text that looks like a last chunk", lambda: ["0\r\n\r\n", "more"]),
    },
    since="0.2",
)
async def check_exactly(context: CaseContext, make_chunks: Callable[[], list[bytes | str]]) -> None:
    await check_exact(context, make_chunks())


@group.parametrize(
    "body.awaits-end",
    "BODY-2",
    "{} stays incomplete until its end",
    {
        "get": ("A GET", {"method": "GET"}, ""),
        "delete": ("A DELETE with no data so far", {"method": "DELETE"}, ""),
        "content-length": (
            "A body that has reached its content-length",
            {"headers": {"content-length": [str(len(PROMPT))]}},
            PROMPT,
        ),
        "large": ("A body of 1 MiB", {}, "x" * MIB),
    },
    since="0.2",
)
async def check_awaits_end(context: CaseContext, fields: dict[str, Any], data: str) -> None:
    context.send_request(data, end=False, **fields)
    await context.expect_request_stays_incomplete()


@group.case(
    "body.early-interleaved",
    "BODY-3",
    "Many early chunks of several ids keep their ids and their order",
    violates_spec=True,
    since="0.2",
)
async def check_early_interleaved(context: CaseContext) -> None:
    exchanges = [context.create_exchange() for _ in range(3)]
    for number in range(40):
        for exchange in exchanges:
            await context.send_sequentially(exchange, [f"{exchange.id}:{number},"])
    for exchange in reversed(exchanges):
        exchange.start()
        await context.send_sequentially(exchange, [""], end=True)
        await _expect_whole_or_failed(
            context, exchange, "".join(f"{exchange.id}:{number}," for number in range(40))
        )


async def _expect_whole_or_failed(
    context: CaseContext, exchange: ScriptedExchange, body: str
) -> None:
    request = await context.wait_for_upstream_request_or_end(exchange)
    await context.wait_until(
        lambda: exchange.ended or (request and request.complete), "it is served, or fails"
    )
    if request and request.complete:
        await request.expect_complete(body.encode())


@group.parametrize(
    "body.early-overflow",
    "BODY-3",
    "A body has no hole after {}",
    {
        "ids": ("11,100 other ids that never start", 11_100, "x"),
        "bytes": ("160 MiB of chunks that never start", 160, "x" * MIB),
    },
    violates_spec=True,
    long=True,
    since="0.2",
)
async def check_early_overflow(context: CaseContext, count: int, data: str) -> None:
    exchange = context.create_exchange()
    exchange.send("early ")
    for _ in range(count):
        await context.send_sequentially(context.create_exchange(), [data])
    exchange.start()
    await context.send_sequentially(exchange, ["late"], end=True)
    await _expect_whole_or_failed(context, exchange, "early late")


@group.parametrize(
    "body.invalid-last",
    "BODY-5",
    "A last chunk with {} fails its exchange",
    {
        "url-alphabet": ("URL-safe base64", {"data": "-_8=", "binary": True}),
        "inner-padding": ("padding inside its base64", {"data": "YQ==YQ==", "binary": True}),
        "low-surrogate": ("an unpaired low surrogate", {"data": "a\ude00"}),
        "null": ("null as its data", {"data": None}),
    },
    violates_spec=True,
    since="0.2",
)
async def check_invalid_last(context: CaseContext, fields: dict[str, Any]) -> None:
    exchange = context.send_request("before ", end=False)
    exchange.send_chunk(end=True, **fields)
    await context.expect_rejection(exchange)


@group.case(
    "body.message-after-end",
    "BODY-4",
    "A WebSocket message that follows the end is dropped",
    violates_spec=True,
    needs="websocket",
    since="0.2",
)
async def check_message_after_end(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.send("last", end=True)
    await context.send_sequentially(exchange, ["extra"])
    await socket.expect_closed()
    await socket.expect_messages(["last"])


@parametrize_transports(
    group,
    "body.early-cancel",
    "BODY-3",
    "A cancel that precedes its start leaves nothing open at the upstream",
    violates_spec=True,
    since="0.2",
)
async def check_early_cancel(context: CaseContext, transport: str) -> None:
    exchange = context.create_exchange(transport=transport)
    if transport == "http":
        exchange.send(PROMPT, end=True)
    exchange.cancel()
    await context.wait_for_acknowledgements()
    exchange.start()
    await context.wait_for_quiescence()
    for request in context.upstream_requests:
        await request.connection.expect_closed()
