"""Many exchanges at once, and one after another."""

from collections.abc import Callable
from typing import Any

from ..harness import ANSWER, EVENT, PROMPT, CaseContext, ScriptedExchange, UpstreamRequest
from ..harness.websocket import encode_websocket_frame
from .common import KIB, start_stalled_tls
from .group import CaseGroup

group = CaseGroup()

_SAME_AGENT: dict[str, Any] = {
    "sessionId": "session-1",
    "agentId": "agent-1",
    "agentInvocationId": "turn-1",
}
_ABOVE_POOL_SIZE = 130  # Common HTTP clients allow 100 connections, and ISOLATE-7 asks for 128.


@group.parametrize(
    "isolate.outlives",
    "ISOLATE-1",
    "The provider outlives an upstream that sends {}",
    {
        "surplus": (
            "more than its content-length",
            b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nab",
        ),
        "huge-head": ("a head of 1 MiB", b"HTTP/1.1 200 OK\r\nX-Big: " + b"x" * 1024 * KIB),
        "odd-status": ("a status of four digits", b"HTTP/1.1 2000 OK\r\nContent-Length: 0\r\n\r\n"),
        "huge-length": (
            "an absurd content-length",
            b"HTTP/1.1 200 OK\r\nContent-Length: 9000000000000000000\r\n\r\nab",
        ),
        "upgrade": (
            "a 101 that was not asked for",
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: other\r\nConnection: Upgrade\r\n\r\n",
        ),
    },
)
async def check_outlives(context: CaseContext, sent: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.write_and_close(sent)
    await exchange.wait_for_end(rule="RESP-4")


@group.case(
    "isolate.refused-end", "ISOLATE-1", "The provider outlives a refusal of its terminal frame"
)
async def check_refused_end(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    exchange.refuse_frames()
    request.finish()
    await context.wait_for_quiescence()


@group.case(
    "isolate.message-crosses-close",
    "ISOLATE-1",
    "The provider outlives a message for a closed socket",
    needs="websocket",
)
async def check_message_crosses_close(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.close()
    await exchange.wait_for_end(rule="WS-19")
    exchange.send(PROMPT)
    await context.wait_for_quiescence()


@group.case(
    "isolate.waiting-for-body", "ISOLATE-2", "A request that waits for its body holds up no other"
)
async def check_waiting_for_body(context: CaseContext) -> None:
    context.start_exchange(**_SAME_AGENT).send("half")
    await context.assert_round_trip(context.send_request(**_SAME_AGENT))


@group.case(
    "isolate.waiting-for-head", "ISOLATE-2", "A request that waits for its head holds up no other"
)
async def check_waiting_for_head(context: CaseContext) -> None:
    await context.start_forwarded_exchange(**_SAME_AGENT)
    await context.assert_round_trip(context.send_request(**_SAME_AGENT))


@group.case(
    "isolate.waiting-for-data", "ISOLATE-2", "A stream that has paused holds up no other request"
)
async def check_waiting_for_data(context: CaseContext) -> None:
    await context.start_streaming_exchange(**_SAME_AGENT)
    await context.assert_round_trip(context.send_request(**_SAME_AGENT))


@group.case(
    "isolate.waiting-to-upload",
    "ISOLATE-2",
    "An upload that is not being read holds up no other request",
)
async def check_waiting_to_upload(context: CaseContext) -> None:
    stalled = await context.open_upstream()
    stalled.reads_immediately = False
    exchange = context.start_exchange(stalled)
    for _ in range(100):
        exchange.send("x" * 64 * KIB)
    exchange.end()
    await context.wait_until(lambda: stalled.connections, "a connection", rule="BODY-1")
    await context.assert_round_trip(context.send_request())


@group.case(
    "isolate.waiting-for-handshake",
    "ISOLATE-2",
    "A handshake that hangs holds up no other request",
    needs="websocket",
)
async def check_waiting_for_handshake(context: CaseContext) -> None:
    await context.wait_for_upstream_request(
        context.start_exchange(transport="websocket"), rule="WS-1"
    )
    await context.assert_round_trip(context.send_request())


@group.case(
    "isolate.sixteen-at-once",
    "ISOLATE-2",
    "Sixteen requests are at the upstream together, and end in any order",
)
async def check_sixteen_at_once(context: CaseContext) -> None:
    for exchange, request in reversed(
        [await context.start_forwarded_exchange() for _ in range(16)]
    ):
        request.respond(exchange.id.encode())
        await exchange.expect_clean_end(exchange.id.encode())


@group.case(
    "isolate.interleaved-requests",
    "ISOLATE-3",
    "Request chunks that interleave go to their own requests",
)
async def check_interleaved_requests(context: CaseContext) -> None:
    exchanges = [context.start_exchange() for _ in range(4)]
    for _ in range(3):
        for exchange in exchanges:
            exchange.send(exchange.id)
        await context.wait_for_acknowledgements()
    for exchange in reversed(exchanges):
        exchange.end()
        await context.assert_round_trip(exchange, exchange.id * 3)


@group.case(
    "isolate.interleaved-responses",
    "ISOLATE-3",
    "Streams that interleave within characters keep their own bytes",
)
async def check_interleaved_responses(context: CaseContext) -> None:
    bodies = [text.encode() for text in ("😀", "€a", "éü")]
    pairs = [await context.start_streaming_exchange() for _ in bodies]
    for index in range(4):
        for (_, request), body in zip(pairs, bodies, strict=True):
            request.send(body[index : index + 1])
        await context.pause(0.005)
    for (exchange, request), body in zip(pairs, bodies, strict=True):
        request.finish()
        await exchange.expect_clean_end(EVENT + body)


@group.case(
    "isolate.equal-requests",
    "ISOLATE-3",
    "Equal requests at the same time each get their own response",
)
async def check_equal_requests(context: CaseContext) -> None:
    exchanges = [context.send_request(target="/v1/responses", **_SAME_AGENT) for _ in range(2)]
    for exchange, answer in zip(exchanges, [b"one", b"two"], strict=True):
        request = await context.wait_for_upstream_request(exchange)
        await request.expect_complete()
        request.respond(answer)
    for exchange in exchanges:
        await exchange.expect_clean_end()
    bodies = sorted(bytes(exchange.body) for exchange in exchanges)
    context.expect_equal("the two response bodies", bodies, [b"one", b"two"])


@group.case(
    "isolate.parallel-websockets",
    "ISOLATE-3",
    "WebSockets to one URL keep their own messages",
    needs="websocket",
)
async def check_parallel_websockets(context: CaseContext) -> None:
    pairs = [
        await context.start_websocket_exchange(target="/v1/responses", sessionId="one")
        for _ in range(3)
    ]
    for exchange, socket in pairs:
        exchange.send(f"from {exchange.id}")
        socket.send(f"to {exchange.id}")
    for exchange, socket in pairs:
        await socket.expect_messages([f"from {exchange.id}"])
        await exchange.expect_messages([f"to {exchange.id}"])


@group.parametrize(
    "isolate.leftovers",
    "ISOLATE-3 FLOW-3",
    "What a {} exchange left unread is not the next response",
    {
        "cancelled": ("cancelled", ScriptedExchange.cancel),
        "refused": ("refused", ScriptedExchange.refuse_frames),
    },
)
async def check_leftovers(
    context: CaseContext, abandon: Callable[[ScriptedExchange], object]
) -> None:
    stale = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale"
    exchange, request = await context.start_forwarded_exchange()
    request.send_head(200, [("Content-Length", str(2 * len(EVENT) + len(stale)))])
    request.send(EVENT)
    await exchange.expect_body(EVENT, rule="FLOW-2")
    abandon(exchange)
    request.send(EVENT)
    await context.wait_for_quiescence()
    later = context.send_request()
    await context.wait_until(
        lambda: context.upstream_requests[1:] or later.ended, "the request reaches the upstream"
    )
    request.send(stale)
    await context.assert_round_trip(later)


@group.case(
    "isolate.surplus", "ISOLATE-3", "Bytes that follow a whole response are not the next response"
)
async def check_surplus(context: CaseContext) -> None:
    response = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n"
    exchange, request = await context.start_forwarded_exchange()
    request.write(response + b"first" + response + b"stale")
    await exchange.wait_for_end(rule="RESP-4")
    await _expect_own_response(context)


async def _expect_own_response(context: CaseContext) -> None:
    await context.wait_for_quiescence()
    later = context.send_request()
    # A provider may detect the surplus bytes only now, and fail this request.
    if later_request := await context.wait_for_upstream_request_or_end(later):
        later_request.respond(ANSWER)
        await later.wait_for_end(rule="RESP-4")
    later.require(later.failed or later.body == ANSWER, "its own response")


@group.case(
    "isolate.in-a-row",
    "ISOLATE-3",
    "Requests in a row, on whatever connections, get their own responses",
)
async def check_in_a_row(context: CaseContext) -> None:
    for status, body in (200, ANSWER), (404, b"not found"), (204, b""), (200, EVENT):
        exchange, request = await context.start_forwarded_exchange()
        request.respond(body, status=status)
        await exchange.expect_clean_end(body, status=status)


def _refuse_next_chunk(exchange: ScriptedExchange, request: UpstreamRequest) -> None:
    exchange.refuse_frames()
    request.send(EVENT)


@group.parametrize(
    "isolate.neighbour",
    "ISOLATE-4",
    "A stream goes on when another of the same agent {}",
    {
        "cancelled": ("is cancelled", lambda exchange, request: exchange.cancel()),
        "refused": ("is refused", _refuse_next_chunk),
        "reset": ("is reset", lambda exchange, request: request.connection.reset()),
        "garbled": ("turns to garbage", lambda exchange, request: request.write(b"zz\r\n")),
    },
)
async def check_neighbour(
    context: CaseContext, disrupt: Callable[[ScriptedExchange, UpstreamRequest], object]
) -> None:
    older = await context.start_streaming_exchange(**_SAME_AGENT)
    failing = await context.start_streaming_exchange(**_SAME_AGENT)
    newer = await context.start_streaming_exchange(**_SAME_AGENT)
    disrupt(*failing)
    await context.expect_stream_undisturbed(*older)
    await context.finish_stream(*newer)


@group.case(
    "isolate.parent-cancelled",
    "ISOLATE-4",
    "A subagent's stream goes on when its parent's request is cancelled",
)
async def check_parent_cancelled(context: CaseContext) -> None:
    parent, _ = await context.start_streaming_exchange(**_SAME_AGENT)
    child = await context.start_streaming_exchange(
        sessionId="session-1", agentId="agent-2", parentAgentId="agent-1"
    )
    parent.cancel()
    await context.expect_stream_undisturbed(*child)


@group.case(
    "isolate.neighbour-websocket",
    "ISOLATE-4",
    "A WebSocket goes on when another one fails",
    needs="websocket",
)
async def check_neighbour_websocket(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    failing, other = await context.start_websocket_exchange()
    other.connection.reset()
    await failing.wait_for_end(rule="RESP-4")
    exchange.send("one")
    await socket.expect_messages(["one"])
    socket.send("two")
    await exchange.expect_messages(["two"])


@group.parametrize(
    "isolate.after-many",
    "ISOLATE-5",
    f"The provider still serves after {_ABOVE_POOL_SIZE} exchanges that {{}}",
    {
        "cancelled-early": ("were cancelled before the head", False, True),
        "cancelled-late": ("were cancelled in the stream", True, True),
        "broken": ("broke in the stream", True, False),
    },
)
async def check_after_many(context: CaseContext, streams: bool, cancels: bool) -> None:
    for _ in range(_ABOVE_POOL_SIZE // 10):
        pairs = [
            (each, await context.wait_for_upstream_request(each))
            for each in [context.send_request() for _ in range(10)]
        ]
        for _, request in pairs:
            await request.expect_complete()
            if streams:
                request.start_chunked_response()
                request.send(EVENT)
        for exchange, request in pairs:
            if streams:
                await exchange.expect_body(EVENT, rule="FLOW-2")
            if cancels:
                exchange.cancel()
            else:
                request.connection.close()
    for request in context.upstream_requests:
        await request.connection.expect_closed()
    await context.assert_round_trip(context.send_request())


@group.parametrize(
    "isolate.after-many-failed",
    "ISOLATE-5",
    "The provider still serves after 300 exchanges {}",
    {
        "unreachable": ("that could not connect", "http://{}/"),
        "unusable": ("with a bad URL", "http://[{}"),
    },
)
async def check_after_many_failed(context: CaseContext, url: str) -> None:
    # These leave no connection to watch, so only using up a pool can show a leak.
    url = url.format(context.reserve_refusing_address())
    for _ in range(10):
        for exchange in [context.send_request(url=url) for _ in range(30)]:
            await exchange.wait_for_end()
    await context.assert_round_trip(context.send_request())


@group.case(
    "isolate.no-connection-left",
    "ISOLATE-5",
    "A WebSocket that has ended leaves no connection",
    needs="websocket",
)
async def check_no_connection_left(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.close()
    await exchange.wait_for_end(rule="WS-19")
    await socket.connection.expect_closed()


@group.case(
    "isolate.waiting-for-acknowledgement",
    "ISOLATE-6",
    "A stream that waits for an acknowledgement holds up no other",
)
async def check_waiting_for_acknowledgement(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange(hold=True)
    request.send(EVENT * 50 * KIB)
    await exchange.wait_for_held_frame(rule="FLOW-2")
    await context.assert_round_trip(context.send_request())


@group.case(
    "isolate.waiting-for-last-acknowledgement",
    "ISOLATE-6",
    "An end that waits for its acknowledgement holds up no other request",
)
async def check_waiting_for_last_acknowledgement(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange(hold=True)
    request.finish()
    await exchange.wait_for_end(rule="RESP-4")
    await context.assert_round_trip(context.send_request())


@group.case("isolate.many-at-once", "ISOLATE-7", "128 requests are at one upstream together")
async def check_many_at_once(context: CaseContext) -> None:
    exchanges = [context.send_request() for _ in range(128)]
    visits = [await context.wait_for_upstream_request(exchange) for exchange in exchanges]
    for exchange, request in zip(exchanges, visits, strict=True):
        await request.expect_complete()
        request.respond(exchange.id.encode())
    for exchange in exchanges:
        await exchange.expect_clean_end(exchange.id.encode())


@group.parametrize(
    "isolate.outlives-response",
    "ISOLATE-1",
    "The provider outlives a response with {}",
    {
        "negative-length": ("a negative length", b"200 OK\r\nContent-Length: -1\r\n\r\nab"),
        "huge-chunk": (
            "an absurd chunk size",
            b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffffff\r\nab",
        ),
        "binary-header": ("a binary header name", b"200 OK\r\n\xff\0: \xff\r\n\r\n"),
        "low-status": ("the status 000", b"000 OK\r\nContent-Length: 0\r\n\r\n"),
        "bad-charset": (
            "an unknown charset",
            b"200 OK\r\nContent-Type: text/plain; charset=none\r\nContent-Length: 1\r\n\r\n\xff",
        ),
    },
    since="0.2",
)
async def check_outlives_response(context: CaseContext, response: bytes) -> None:
    await check_outlives(context, b"HTTP/1.1 " + response)


@group.parametrize(
    "isolate.outlives-frame",
    "ISOLATE-1",
    "The provider outlives a WebSocket frame with {}",
    {
        "huge-length": ("an absurd length", b"\x82\x7f\x7f" + b"\xff" * 7 + b"ab"),
        "stray-continuation": ("no first fragment", b"\x80\x01a"),
        "reserved-bits": ("reserved bits", b"\xf1\x01a"),
        "short-close": ("half a close code", b"\x88\x01\x03"),
        "binary-reason": ("a close reason that is not UTF-8", b"\x88\x03\x03\xf3\xff"),
    },
    needs="websocket",
    since="0.2",
)
async def check_outlives_frame(context: CaseContext, frame: bytes) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.write(frame, f"the frame {frame!r}")
    socket.connection.close()
    await exchange.wait_for_end(rule="RESP-4")


@group.case(
    "isolate.waiting-for-tls",
    "ISOLATE-2",
    "A TLS handshake that hangs holds up no other request",
    since="0.2",
)
async def check_waiting_for_tls(context: CaseContext) -> None:
    await start_stalled_tls(context, "http")
    await context.assert_round_trip(context.send_request())


@group.parametrize(
    "isolate.socket",
    "ISOLATE-2",
    "A WebSocket {} holds up no other WebSocket or request",
    {
        "in-handshake": ("in its handshake", "handshake"),
        "blocked": ("whose upstream is not reading", "blocked"),
        "closing": ("whose close frame is unanswered", "closing"),
        "in-message": ("with half a message", "fragment"),
    },
    needs="websocket",
    since="0.2",
)
async def check_waiting_socket(context: CaseContext, state: str) -> None:
    if state == "handshake":
        await context.start_handshake(**_SAME_AGENT)
    else:
        exchange, socket = await context.start_websocket_exchange(**_SAME_AGENT)
        socket.connection.stop_reading()
        socket.connection.ignore_input()
        if state == "blocked":
            await context.send_sequentially(exchange, ["x" * 512 * KIB] * 16)
        elif state == "closing":
            exchange.end()
        else:
            socket.write(encode_websocket_frame(1, b"half", final=False), "first fragment")
    await context.assert_round_trip(context.send_request(**_SAME_AGENT))
    other = context.start_exchange(transport="websocket", **_SAME_AGENT)
    other_socket = (await context.wait_for_upstream_request(other)).accept_websocket()
    await other.wait_for_head(101)
    other.send("one")
    other_socket.send("two")
    await other_socket.expect_messages(["one"])
    await other.expect_messages(["two"], rule="ISOLATE-3" if state == "fragment" else None)


@group.parametrize(
    "isolate.half-character",
    "ISOLATE-3",
    "Half a character from an exchange that {} is not in the next response",
    {
        "cancelled": ("was cancelled", lambda exchange, request: exchange.cancel()),
        "reset": ("was reset", lambda exchange, request: request.connection.reset()),
        "ended": ("ended", lambda exchange, request: request.finish()),
    },
    since="0.2",
)
async def check_half_character(context: CaseContext, end: Callable[..., object]) -> None:
    exchange, request = await context.start_streaming_exchange()
    request.send(b"\xf0\x9f")
    await context.wait_for_quiescence()
    end(exchange, request)
    await context.assert_round_trip(context.send_request())
    await context.assert_round_trip(context.send_request())


@group.case(
    "isolate.unfinished-upload",
    "ISOLATE-3",
    "The next request is not appended to an upload that was answered early",
    since="0.2",
)
async def check_unfinished_upload(context: CaseContext) -> None:
    exchange = context.send_request("half", end=False)
    await context.wait_for_quiescence()
    for request in context.upstream_requests:
        request.respond(ANSWER, status=413)
    await context.wait_for_quiescence()
    exchange.cancel()
    await context.assert_round_trip(context.send_request())


@group.parametrize(
    "isolate.waiting-neighbours",
    "ISOLATE-4",
    "Exchanges that have no head yet go on when another of the same agent {}",
    {
        "cancelled": ("is cancelled", lambda exchange, request: exchange.cancel()),
        "reset": ("is reset", lambda exchange, request: request.connection.reset()),
        "401": ("gets a 401", lambda exchange, request: request.respond(status=401)),
        "429": (
            "gets a 429",
            lambda exchange, request: request.respond(status=429, headers=[("Retry-After", "60")]),
        ),
    },
    since="0.2",
)
async def check_waiting_neighbours(context: CaseContext, disrupt: Callable[..., object]) -> None:
    uploading = context.send_request("half", end=False, **_SAME_AGENT)
    waiting, request = await context.start_forwarded_exchange(**_SAME_AGENT)
    # Several in a row, in case the provider has a circuit breaker.
    for _ in range(12):
        disrupt(*await context.start_forwarded_exchange(**_SAME_AGENT))
    await context.wait_for_quiescence()
    request.respond(ANSWER)
    await waiting.expect_clean_end(ANSWER)
    uploading.send(" and half", end=True)
    await context.assert_round_trip(uploading, "half and half")
    await context.assert_round_trip(context.send_request(**_SAME_AGENT))


@group.case(
    "isolate.other-transport",
    "ISOLATE-4",
    "A cancel or a failure on one transport does not end the agent's exchange on the other",
    needs="websocket",
    since="0.2",
)
async def check_other_transport(context: CaseContext) -> None:
    stream = await context.start_streaming_exchange(**_SAME_AGENT)
    exchange, socket = await context.start_websocket_exchange(**_SAME_AGENT)
    for start in context.start_streaming_exchange, context.start_websocket_exchange:
        (await start(**_SAME_AGENT))[0].cancel()
        (await start(**_SAME_AGENT))[1].connection.reset()
    await context.expect_stream_undisturbed(*stream)
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT])


@group.case(
    "isolate.many-unacknowledged",
    "ISOLATE-6",
    "Seventy streams that wait for acknowledgements hold up no other request",
    since="0.2",
    long=True,
)
async def check_many_unacknowledged(context: CaseContext) -> None:
    for _ in range(70):
        exchange = context.send_request(**_SAME_AGENT)
        exchange.hold_acknowledgements()
        request = await context.wait_for_upstream_request(exchange, rule="ISOLATE-7")
        request.start_chunked_response()
        request.send(EVENT * 5 * KIB)
        await exchange.wait_for_held_frame()
    await context.assert_round_trip(context.send_request(**_SAME_AGENT))


@group.case(
    "isolate.surplus-while-idle",
    "ISOLATE-3",
    "Bytes that arrive on an idle connection are not the next response",
    since="0.2",
)
async def check_surplus_while_idle(context: CaseContext) -> None:
    request = await context.assert_round_trip(context.send_request(), rule="HTTP-6")
    await context.wait_for_quiescence()
    request.respond(b"stale")
    await _expect_own_response(context)
