"""Acknowledgements and the flow of a response."""

import gzip
from collections.abc import Callable

from ..harness import ANSWER, EVENT, EVENT_STREAM, CaseContext, ScriptedExchange
from ..harness.connection import UpstreamConnection
from ..harness.websocket import encode_websocket_message
from .common import BUFFER_SIZES, KIB, MIB, expect_upstream_closed, keep_sending, make_text
from .group import CaseGroup

group = CaseGroup()

# Far more than the buffers of two sockets and any reasonable read-ahead.
_UNBOUNDED_BYTES = 64 * MIB


# In these cases it is the monitor that sees a second frame in flight.


@group.case(
    "flow.data-waits-for-head", "FLOW-1", "The first chunk waits for the head's acknowledgement"
)
async def check_data_waits_for_head(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange(hold=True)
    request.respond(ANSWER)
    await exchange.wait_for_held_frame()
    await context.release_when_quiescent(exchange)
    await exchange.expect_clean_end(ANSWER)


@group.parametrize(
    "flow.waits",
    "FLOW-1",
    "{} waits for the previous chunk's acknowledgement",
    {
        "data": ("A chunk", lambda request: request.send(EVENT)),
        "end": ("The end", lambda request: request.finish()),
    },
)
async def check_waits(context: CaseContext, send_event: Callable[..., None]) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    frames = exchange.frame_count
    send_event(request)
    await context.release_when_quiescent(exchange)
    await context.wait_until(lambda: exchange.frame_count > frames, "the next frame", rule="FLOW-2")


@group.case(
    "flow.large-body-in-steps", "FLOW-1 HTTP-6", "The pieces of a large body go one at a time"
)
async def check_large_body_in_steps(context: CaseContext) -> None:
    body = make_text(3 * MIB).encode()
    exchange, request = await context.start_forwarded_exchange(hold=True)
    request.respond(body)
    for _ in range(3):
        await exchange.wait_for_held_frame()
        await context.wait_for_quiescence()
        exchange.acknowledge_held_frames()
    exchange.release_acknowledgements()
    await exchange.expect_clean_end(body, rule="HTTP-6")


@group.case(
    "flow.messages-wait", "FLOW-1 WS-3", "WebSocket messages go one at a time", needs="websocket"
)
async def check_messages_wait(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send("one", "two", "three")
    for _ in range(2):
        await exchange.wait_for_held_frame(rule="WS-3")
        await context.wait_for_quiescence()
        exchange.acknowledge_held_frames()
    await exchange.expect_messages(["one", "two", "three"], rule="WS-3")


@group.case(
    "flow.message-waits-for-head",
    "FLOW-1 WS-3",
    "A message waits for the 101 head's acknowledgement",
    needs="websocket",
)
async def check_message_waits_for_head(context: CaseContext) -> None:
    exchange, request = await context.start_handshake()
    exchange.hold_acknowledgements()
    request.accept_websocket().send("hello")
    await exchange.wait_for_head(101, rule="WS-1")
    await context.release_when_quiescent(exchange)
    await exchange.expect_messages(["hello"], rule="WS-3")


@group.case(
    "flow.close-waits",
    "FLOW-1",
    "The end of a WebSocket waits for its last message",
    needs="websocket",
)
async def check_close_waits(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send("last")
    await exchange.wait_for_held_frame(rule="WS-3")
    exchange.end()
    await context.release_when_quiescent(exchange)
    await exchange.wait_for_end(rule="WS-7")


@group.case("flow.event-by-event", "FLOW-2", "Each event is relayed before the next is sent")
async def check_event_by_event(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    for count in range(2, 6):
        request.send(EVENT)
        await exchange.expect_body(EVENT * count)


@group.parametrize(
    "flow.at-once",
    "FLOW-2",
    "Data is relayed at once {}",
    {
        "half-line": ("in the middle of a line", [*EVENT_STREAM, ("Transfer-Encoding", "chunked")]),
        "json": (
            "when it is not an event stream",
            [("Content-Type", "application/json"), ("Transfer-Encoding", "chunked")],
        ),
        "known-length": ("when the body has a length", [("Content-Length", "100")]),
        "until-close": ("when the body runs until the connection closes", EVENT_STREAM),
    },
)
async def check_at_once(context: CaseContext, headers: list[tuple[str, str]]) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.send_head(200, headers)
    request.send(b"d")
    await exchange.expect_body(b"d")


@group.case(
    "flow.queue-drains",
    "FLOW-2",
    "Data that came while a frame was in flight follows its acknowledgement",
)
async def check_queue_drains(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange(hold=True)
    request.send(EVENT)
    await exchange.wait_for_held_frame()
    request.send(EVENT * 2, packet_bytes=len(EVENT))
    await context.release_when_quiescent(exchange)
    await exchange.expect_body(EVENT * 4)


@group.case(
    "flow.text-before-half-character",
    "FLOW-2",
    "Only the incomplete character is held back, not the text before it",
)
async def check_text_before_half_character(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    request.send(b"whole \xf0\x9f")
    await context.wait_until(
        lambda: exchange.body.startswith(EVENT + b"whole "), "the text 'whole '"
    )


_REPLIES: dict[str, dict[str, object]] = {
    "FLOW-3": {"result": {"accepted": False}},
    "FLOW-4": {"error": {"code": -32603, "message": "Internal error"}},
}


async def _assert_stops_at_head(context: CaseContext, rule: str) -> None:
    exchange, request = await context.start_forwarded_exchange()
    exchange.reply_with(_REPLIES[rule])
    request.start_chunked_response(headers=EVENT_STREAM)
    keep_sending(context, lambda: request.send(EVENT), request.connection)
    await expect_upstream_closed(context, exchange, request.connection)


async def _assert_stops_at_chunk(context: CaseContext, rule: str) -> None:
    exchange, request = await context.start_streaming_exchange()
    exchange.reply_with(_REPLIES[rule])
    keep_sending(context, lambda: request.send(EVENT), request.connection)
    await expect_upstream_closed(context, exchange, request.connection)


async def _assert_stops_at_message(context: CaseContext, rule: str) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.reply_with(_REPLIES[rule])
    keep_sending(context, lambda: socket.send("more"), socket.connection)
    await expect_upstream_closed(context, exchange, socket.connection)


@group.case("flow.refused-head", "FLOW-3", "A refused head stops an endless stream")
async def check_refused_head(context: CaseContext) -> None:
    await _assert_stops_at_head(context, "FLOW-3")


@group.case("flow.refused-chunk", "FLOW-3", "A refused chunk stops an endless stream")
async def check_refused_chunk(context: CaseContext) -> None:
    await _assert_stops_at_chunk(context, "FLOW-3")


@group.case(
    "flow.refused-message", "FLOW-3", "A refused message closes the WebSocket", needs="websocket"
)
async def check_refused_message(context: CaseContext) -> None:
    await _assert_stops_at_message(context, "FLOW-3")


@group.case(
    "flow.refused-then-silent", "FLOW-3", "A refusal closes an upstream that has gone silent"
)
async def check_refused_then_silent(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    exchange.refuse_frames()
    request.send(b"data: [DONE]\n\n")
    await request.connection.expect_closed()


@group.case("flow.refusal-drops-queue", "FLOW-3", "A refusal drops the data that is queued")
async def check_refusal_drops_queue(context: CaseContext) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    request.finish(EVENT)
    await context.wait_for_quiescence()
    exchange.refuse_frames()
    await context.wait_for_quiescence()


@group.case(
    "flow.failed-head",
    "FLOW-4",
    "An error in reply to the head stops the stream",
    violates_spec=True,
)
async def check_failed_head(context: CaseContext) -> None:
    await _assert_stops_at_head(context, "FLOW-4")


@group.case(
    "flow.failed-chunk",
    "FLOW-4",
    "An error in reply to a chunk stops the stream",
    violates_spec=True,
)
async def check_failed_chunk(context: CaseContext) -> None:
    await _assert_stops_at_chunk(context, "FLOW-4")


@group.case(
    "flow.failed-message",
    "FLOW-4",
    "An error in reply to a message closes the socket",
    violates_spec=True,
    needs="websocket",
)
async def check_failed_message(context: CaseContext) -> None:
    await _assert_stops_at_message(context, "FLOW-4")


async def _assert_flood_stalls(
    context: CaseContext, exchange: ScriptedExchange, connection: UpstreamConnection, chunk: bytes
) -> None:
    sent_bytes = 0

    async def send_flood() -> None:
        nonlocal sent_bytes
        while sent_bytes < _UNBOUNDED_BYTES:
            connection.write_queue.write(chunk)
            await connection.write_queue.drain()
            sent_bytes += len(chunk)

    exchange.hold_acknowledgements()
    context.note("upstream", "provider", "sends as fast as the provider reads")
    context.nursery.start_soon(send_flood)
    await exchange.wait_for_held_frame()
    readings = [-2, -1]
    while sent_bytes != readings[-2] and sent_bytes < _UNBOUNDED_BYTES:
        readings.append(sent_bytes)
        await context.wait_for_quiescence()
    if sent_bytes >= _UNBOUNDED_BYTES:
        observed = f"it read {sent_bytes // MIB} MiB with one frame unacknowledged"
        context.fail("the provider stops reading from the upstream", observed)


@group.case(
    "flow.back-pressure",
    "FLOW-5",
    "A flood from the upstream stalls while a chunk is unacknowledged",
)
async def check_back_pressure(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    await _assert_flood_stalls(
        context, exchange, request.connection, request.encode_chunk(EVENT * (10 * KIB))
    )


@group.case(
    "flow.back-pressure-websocket",
    "FLOW-5",
    "A flood of WebSocket messages stalls while one is unacknowledged",
    needs="websocket",
)
async def check_back_pressure_websocket(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    await _assert_flood_stalls(
        context, exchange, socket.connection, encode_websocket_message("x" * 256 * KIB)
    )


@group.case(
    "flow.replies-out-of-order",
    "FLOW-6 FLOW-1",
    "An acknowledgement releases only the exchange whose call it answers",
)
async def check_replies_out_of_order(context: CaseContext) -> None:
    pairs = [await context.start_streaming_exchange() for _ in range(3)]
    for exchange, request in pairs:
        exchange.hold_acknowledgements()
        request.send(EVENT)
        await context.try_wait_until(lambda: exchange.held_frames)  # noqa: B023
        request.finish(ANSWER)
    for exchange, _ in reversed(pairs):
        exchange.release_acknowledgements()
        await context.wait_for_quiescence()
    for exchange, _ in pairs:
        await exchange.expect_clean_end(EVENT * 2 + ANSWER)


@group.case(
    "flow.same-id-both-ways",
    "FLOW-6",
    "A call from the runtime is no reply to the provider's call of the same id",
)
async def check_same_id_both_ways(context: CaseContext) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    request.finish()
    other = context.create_exchange()
    # The runtime numbers its calls, so it never collides with a provider that uses strings.
    call_id = exchange.held_frames[0]["id"]
    other.start(call_id=call_id if isinstance(call_id, int) else None)
    other.send("", end=True)
    await context.release_when_quiescent(exchange)
    await exchange.expect_clean_end(EVENT * 2)
    await context.assert_round_trip(other, "")


@group.case(
    "flow.slow-reply",
    "FLOW-6 FLOW-1",
    "An acknowledgement that takes a second is still awaited",
    slow=True,
)
async def check_slow_reply(context: CaseContext) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    request.finish()
    await context.pause(1.1)
    exchange.release_acknowledgements()
    await exchange.expect_clean_end(EVENT * 2)


_LARGE_GZIP = gzip.compress(EVENT * 100_000, 1, mtime=0)
_CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


async def _acknowledge_slowly(context: CaseContext, exchange: ScriptedExchange) -> None:
    """Delay the first few acknowledgements, so that the monitor sees any second frame."""
    for _ in range(3):
        await exchange.wait_for_held_frame()
        await context.wait_for_quiescence()
        if exchange.ended:
            break
        exchange.acknowledge_held_frames()


@group.parametrize(
    "flow.one-at-a-time",
    "FLOW-1",
    "The frames of {} go one at a time",
    {
        "no-content": ("a 204", b"HTTP/1.1 204 No Content\r\n\r\n"),
        "error-status": ("a 429", b"HTTP/1.1 429 Slow Down\r\nContent-Length: 4\r\n\r\nwait"),
        "half-character": (
            "a body that ends in half a character",
            _CHUNKED + b"3\r\na\xf0\x9f\r\n0\r\n\r\n",
        ),
        "text-and-binary": ("a body of text and binary", _CHUNKED + b"4\r\nab\xffc\r\n0\r\n\r\n"),
        "gzip": (
            "a gzip body that expands",
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b"
            % (len(_LARGE_GZIP), _LARGE_GZIP),
        ),
    },
    since="0.2",
)
async def check_one_at_a_time(context: CaseContext, response: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange(hold=True)
    request.write(response)
    await _acknowledge_slowly(context, exchange)


@group.case(
    "flow.one-at-a-time-invalid",
    "FLOW-1",
    "The frames that reject an invalid request go one at a time",
    since="0.2",
)
async def check_one_at_a_time_invalid(context: CaseContext) -> None:
    exchange = context.send_request(url="http://[::1/")
    exchange.hold_acknowledgements()
    await _acknowledge_slowly(context, exchange)


@group.case(
    "flow.one-at-a-time-handshake",
    "FLOW-1",
    "The frames of a rejected handshake go one at a time",
    needs="websocket",
    since="0.2",
)
async def check_one_at_a_time_handshake(context: CaseContext) -> None:
    exchange, request = await context.start_handshake()
    exchange.hold_acknowledgements()
    request.respond(ANSWER, status=403)
    await _acknowledge_slowly(context, exchange)


@group.case(
    "flow.one-at-a-time-kinds",
    "FLOW-1",
    "Empty and binary messages, and the upstream's close, wait for acknowledgements too",
    needs="websocket",
    since="0.2",
)
async def check_one_at_a_time_kinds(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send("", b"binary", "text")
    socket.close()
    await _acknowledge_slowly(context, exchange)


@group.parametrize(
    "flow.not-held",
    "FLOW-2",
    "Data is relayed at once when it {}",
    {
        "buffer-sizes": ("exactly fills a common buffer", [b"x" * size for size in BUFFER_SIZES]),
        "invalid-utf8": ("ends in a byte that begins no character", [b"a\xff", b"b\x80"]),
        "whole-character": ("ends in a multibyte character", [c.encode() for c in "é€😀\ufffd"]),
        "whitespace": ("is only whitespace or a comment", [b"\r", b"\n", b" ", b": ping\n\n"]),
        "after-done": ("follows [DONE]", [b"data: [DONE]\n\n", EVENT]),
        "after-burst": ("follows a burst", [EVENT * 50_000, b"d"]),
    },
    since="0.2",
)
async def check_not_held(context: CaseContext, chunks: list[bytes]) -> None:
    exchange, request = await context.start_streaming_exchange()
    for chunk in chunks:
        exchange.discard_data()
        request.send(chunk)
        await exchange.expect_body(chunk)


@group.case(
    "flow.partial-http-chunk",
    "FLOW-2",
    "Data is relayed before the rest of its HTTP chunk arrives",
    since="0.2",
)
async def check_partial_http_chunk(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.write(_CHUNKED + b"400\r\n" + EVENT)
    await exchange.expect_body(EVENT)


@group.case("flow.head-alone", "FLOW-2", "A head is relayed before any data arrives", since="0.2")
async def check_head_alone(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response(headers=EVENT_STREAM)
    await exchange.wait_for_head(200)


@group.case(
    "flow.refused-101",
    "FLOW-3",
    "A refused 101 head closes a silent WebSocket",
    needs="websocket",
    since="0.2",
)
async def check_refused_101(context: CaseContext) -> None:
    exchange, request = await context.start_handshake()
    exchange.refuse_frames()
    await request.accept_websocket().expect_closed()


@group.parametrize(
    "flow.refused-silent",
    "FLOW-3",
    "A refused head closes an upstream that is silent in {}",
    {
        "stream": ("a stream", 200, ("Transfer-Encoding", "chunked")),
        "sized": ("a body of known length", 200, ("Content-Length", "99")),
        "error-status": ("an error response", 500, ("Transfer-Encoding", "chunked")),
    },
    since="0.2",
)
async def check_refused_silent(context: CaseContext, status: int, header: tuple[str, str]) -> None:
    exchange, request = await context.start_forwarded_exchange()
    exchange.refuse_frames()
    request.send_head(status, [header])
    request.send(b"half")
    await request.connection.expect_closed()


@group.parametrize(
    "flow.back-pressure",
    "FLOW-5",
    "A flood stalls while {} is unacknowledged",
    {
        "head": ("the head of a stream", 200, ("Transfer-Encoding", "chunked")),
        "sized": ("the head of a body of known length", 200, ("Content-Length", str(2**30))),
    },
    since="0.2",
)
async def check_back_pressure_head(
    context: CaseContext, status: int, header: tuple[str, str]
) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.send_head(status, [header])
    chunk = request.encode_chunk(EVENT * (10 * KIB))
    await _assert_flood_stalls(context, exchange, request.connection, chunk)


@group.case(
    "flow.many-in-flight",
    "FLOW-6 FLOW-1",
    "A reply is still matched after 300 later calls",
    since="0.2",
    long=True,
)
async def check_many_in_flight(context: CaseContext) -> None:
    older, older_request = await context.start_unacknowledged_exchange()
    older_request.finish(EVENT)
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response()
    request.send(EVENT)
    if not await context.try_wait_until(lambda: exchange.body):
        older.release_acknowledgements()  # It has one call in flight in all, which is ISOLATE-6.
    for count in range(1, 300):
        await exchange.expect_body(EVENT * count, rule="FLOW-2")
        request.send(EVENT)
    older.release_acknowledgements()
    await older.expect_clean_end(EVENT * 3)


@group.parametrize(
    "flow.back-pressure-messages",
    "FLOW-5",
    "A flood of {} messages stalls while one is unacknowledged",
    {"binary": ("binary", b"\xff" * 256 * KIB, 1), "small": ("small", "x" * KIB, 256)},
    needs="websocket",
    since="0.2",
)
async def check_back_pressure_messages(
    context: CaseContext, message: bytes | str, count: int
) -> None:
    exchange, socket = await context.start_websocket_exchange()
    chunk = encode_websocket_message(message) * count
    await _assert_flood_stalls(context, exchange, socket.connection, chunk)


@group.parametrize(
    "flow.back-pressure-body",
    "FLOW-5",
    "A flood stalls in {}",
    {
        "error-status": ("an error response", 500, [], EVENT * 10 * KIB),
        "binary": ("a binary body", 200, [], b"\xff" * 256 * KIB),
        "gzip": (
            "a gzip body",
            200,
            [("Content-Encoding", "gzip")],
            b"\0\xff\xff\0\0" + b"x" * 0xFFFF,  # One stored deflate block.
        ),
    },
    long=True,
    since="0.2",
)
async def check_back_pressure_body(
    context: CaseContext, status: int, headers: list[tuple[str, str]], chunk: bytes
) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.send_head(status, headers)
    request.send(_LARGE_GZIP[:10] if headers else EVENT)  # The gzip header.
    await _assert_flood_stalls(context, exchange, request.connection, chunk)
