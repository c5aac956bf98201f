"""Cancellation, in every state."""

from collections.abc import Callable
from typing import Any

from ..harness import ABSENT, ANSWER, EVENT, PROMPT, CaseContext
from .common import (
    ECHO,
    MIB,
    MULTIBYTE,
    assert_cancel_stops_stream,
    keep_sending,
    read_logged_values,
    start_stalled_tls,
)
from .group import CaseGroup
from .transports import parametrize_transports

group = CaseGroup()


@group.parametrize(
    "cancel.in-body",
    "CANCEL-1",
    "A cancel {} leaves the request incomplete",
    {
        "first": ("as the first chunk", [], {}),
        "with-end": ("that also has end, after half the body", ["half"], {}),
        "without-end": ("without end, after half the body", ["half"], {"end": ABSENT}),
        "whole-json": ("after a whole JSON document but no end", [PROMPT], {}),
    },
)
async def check_in_body(context: CaseContext, chunks: list[str], fields: dict[str, Any]) -> None:
    exchange = context.start_exchange()
    for chunk in chunks:
        exchange.send(chunk)
    exchange.cancel(**fields)
    await context.expect_request_stays_incomplete()


@group.case(
    "cancel.in-upload", "CANCEL-1 CANCEL-3", "A body that is already on its way is broken off"
)
async def check_in_upload(context: CaseContext) -> None:
    exchange = context.send_request("half", end=False)
    await context.wait_for_quiescence()
    exchange.cancel()
    await context.expect_request_stays_incomplete()
    for request in context.upstream_requests:
        await request.connection.expect_closed(rule="CANCEL-3")


@group.case(
    "cancel.data-is-dropped",
    "CANCEL-2 CANCEL-1",
    "The data of a cancel does not reach the upstream",
)
async def check_data_is_dropped(context: CaseContext) -> None:
    exchange = context.send_request("half", end=False)
    await context.wait_for_quiescence()
    exchange.cancel(data="junk")
    await context.wait_for_quiescence()
    for request in context.upstream_requests:
        if b"junk" in request.body:
            context.fail("no data of the cancel at the upstream", repr(bytes(request.body)))
    context.expect_no_complete_request(rule="CANCEL-1")


@group.case(
    "cancel.data-is-no-message",
    "CANCEL-2",
    "The data of a cancel is no WebSocket message",
    needs="websocket",
)
async def check_data_is_no_message(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.cancel(data="junk")
    await context.wait_for_quiescence()
    context.expect_equal("the messages at the upstream", socket.messages, [])


@group.case(
    "cancel.invalid-data", "CANCEL-2 CANCEL-3", "A cancel holds though its data is invalid base64"
)
async def check_invalid_data(context: CaseContext) -> None:
    await assert_cancel_stops_stream(context, data="!not base64!", binary=True)


@group.parametrize(
    "cancel.silent",
    "CANCEL-3",
    "A cancel closes an upstream that is silent {}",
    {
        "before-head": ("before its head", lambda request: None),
        "in-head": ("within its head", lambda request: request.write(b"HTTP/1.1 200 OK\r\nX-Ha")),
        "after-head": ("after its head", lambda request: request.start_chunked_response()),
        "in-sized-body": (
            "within a body of known length",
            lambda request: request.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf"),
        ),
    },
)
async def check_silent(context: CaseContext, begin_response: Callable[..., None]) -> None:
    exchange, request = await context.start_forwarded_exchange()
    begin_response(request)
    await context.wait_for_quiescence()
    exchange.cancel()
    await request.connection.expect_closed()


@group.parametrize(
    "cancel.between-events",
    "CANCEL-3",
    "A cancel {} closes a stream between events",
    {
        "usual": ("as the runtime sends it", {}),
        "bare": (
            "with no reason and no other flag",
            {"end": ABSENT, "binary": ABSENT, "cancelReason": ABSENT},
        ),
        "new-reason": ("with an unknown reason", {"cancelReason": f"{MULTIBYTE}\n"}),
    },
)
async def check_between_events(context: CaseContext, fields: dict[str, Any]) -> None:
    exchange, request = await context.start_streaming_exchange()
    exchange.cancel(**fields)
    await request.connection.expect_closed()


@group.case("cancel.endless-stream", "CANCEL-3 CANCEL-4", "A cancel stops an endless stream")
async def check_endless_stream(context: CaseContext) -> None:
    await assert_cancel_stops_stream(context)


@group.case("cancel.at-once", "CANCEL-3", "A cancel right behind the request leaves nothing open")
async def check_at_once(context: CaseContext) -> None:
    context.send_request().cancel()
    await context.wait_for_quiescence()
    for request in context.upstream_requests:
        await request.connection.expect_closed()


@group.case(
    "cancel.chunk-in-flight",
    "CANCEL-3",
    "A cancel that crosses a chunk in flight closes the upstream",
)
async def check_chunk_in_flight(context: CaseContext) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    exchange.cancel()
    await context.release_when_quiescent(exchange)
    await request.connection.expect_closed()


@group.case(
    "cancel.blocked-upload", "CANCEL-3", "A cancel ends an upload that the upstream is not reading"
)
async def check_blocked_upload(context: CaseContext) -> None:
    context.upstream.reads_immediately = False
    exchange = context.send_request("x" * 8 * MIB)
    await context.wait_until(lambda: context.upstream.connections, "a connection", rule="BODY-1")
    await context.wait_for_quiescence()
    exchange.cancel()
    await context.wait_for_quiescence()
    context.upstream.resume_reading()
    await context.wait_for_quiescence()
    for request in context.upstream_requests:
        await request.connection.expect_closed()


@group.case(
    "cancel.after-redirect", "CANCEL-3", "A cancel reaches the request that a redirect led to"
)
async def check_after_redirect(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(status=307, headers=[("Location", "/moved")])
    if moved := await context.wait_for_upstream_request_or_end(exchange):
        exchange.cancel()
        await moved.connection.expect_closed()


@group.case(
    "cancel.in-handshake",
    "CANCEL-3",
    "A cancel ends a WebSocket handshake that hangs",
    needs="websocket",
)
async def check_in_handshake(context: CaseContext) -> None:
    exchange, request = await context.start_handshake()
    exchange.cancel()
    await request.connection.expect_closed()


@group.case(
    "cancel.idle-websocket", "CANCEL-3", "A cancel closes an idle WebSocket", needs="websocket"
)
async def check_idle_websocket(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.cancel(cancelReason="runtime closed the websocket")
    await socket.expect_closed()


@group.case(
    "cancel.busy-websocket",
    "CANCEL-3 CANCEL-4",
    "A cancel closes a WebSocket in mid-answer",
    needs="websocket",
)
async def check_busy_websocket(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    keep_sending(context, lambda: socket.send("more"), socket.connection)
    await context.wait_until(lambda: exchange.messages, "a message", rule="WS-3")
    exchange.cancel()
    await socket.expect_closed()


@group.case(
    "cancel.drops-queue",
    "CANCEL-4",
    "A cancel drops the messages that are queued",
    needs="websocket",
)
async def check_drops_queue(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send(*(f"message {number}" for number in range(8)))
    await exchange.wait_for_held_frame(rule="WS-3")
    await context.wait_for_quiescence()
    exchange.cancel()
    await context.wait_for_quiescence()
    # Accepted, so that only the cancel tells the provider to stop.
    exchange.reply_with({"result": {"accepted": True}})
    await context.wait_for_quiescence()


@group.case("cancel.no-clean-end", "CANCEL-4", "A cancelled response is not passed off as complete")
async def check_no_clean_end(context: CaseContext) -> None:
    exchange, _ = await context.start_streaming_exchange()
    exchange.cancel()
    await context.wait_for_quiescence()
    exchange.require(
        exchange.error is not None or not exchange.ended, "an error, or no terminal frame"
    )


@group.case("cancel.after-end", "CANCEL-6", "A cancel after the exchange is over disturbs nothing")
async def check_after_end(context: CaseContext) -> None:
    finished = context.send_request()
    await context.assert_round_trip(finished)
    # This one most likely runs on the connection that the finished one left.
    exchange, request = await context.start_streaming_exchange()
    finished.cancel()
    await context.expect_stream_undisturbed(exchange, request)


@group.case("cancel.after-failure", "CANCEL-6", "A cancel after a failure disturbs nothing")
async def check_after_failure(context: CaseContext) -> None:
    failed = context.send_request(url=f"http://{context.reserve_refusing_address()}/")
    await failed.expect_failure(rule="FAIL-1")
    failed.cancel()
    await context.assert_round_trip(context.send_request())


@group.case("cancel.twice", "CANCEL-6 RESP-6", "A second cancel disturbs nothing")
async def check_twice(context: CaseContext) -> None:
    exchange, _ = await context.start_streaming_exchange()
    exchange.cancel()
    exchange.cancel(cancelReason="runtime dropped the request")
    other, request = await context.start_forwarded_exchange()
    exchange.cancel()
    request.respond(ANSWER)
    await other.expect_clean_end(ANSWER)


async def _expect_logged_reason(context: CaseContext, reason: str) -> None:
    def get_logged_reasons() -> list[str]:
        return read_logged_values(context, "cancel-reason")

    await context.wait_until(
        get_logged_reasons, "the line `inferwire-cancel-reason: …` on standard error"
    )
    context.expect_equal("the reason that the handler saw", get_logged_reasons()[-1], reason)


@group.parametrize(
    "cancel.reason",
    "CANCEL-7",
    "The handler learns the reason {}",
    {
        "usual": ("for a cancel", "runtime dropped the request"),
        "odd-text": ("unchanged, whatever its text", f" {MULTIBYTE}: 100%41\n"),
    },
    needs="cancel-reason",
)
async def check_reason(context: CaseContext, reason: str) -> None:
    exchange, _ = await context.start_streaming_exchange(headers=ECHO)
    exchange.cancel(cancelReason=reason)
    await _expect_logged_reason(context, reason)


@group.case(
    "cancel.reason-websocket",
    "CANCEL-7",
    "The handler learns why a WebSocket was cancelled",
    needs="cancel-reason websocket",
)
async def check_reason_websocket(context: CaseContext) -> None:
    exchange, _ = await context.start_websocket_exchange(headers=ECHO)
    exchange.cancel(cancelReason="runtime closed the websocket")
    await _expect_logged_reason(context, "runtime closed the websocket")


@group.parametrize(
    "cancel.waiting",
    "CANCEL-3",
    "A cancel closes an upstream that is silent {}",
    {
        "after-interim": ("after an interim response", b"HTTP/1.1 103 Early Hints\r\n\r\n"),
        "in-error": ("within an error response", b"HTTP/1.1 500 No\r\nContent-Length: 9\r\n\r\nno"),
        "in-redirect": (
            "within a redirect's body",
            b"HTTP/1.1 307 Moved\r\nLocation: /moved\r\nContent-Length: 9\r\n\r\nno",
        ),
        "in-gzip": (
            "within a gzip body",
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 99\r\n\r\n\x1f\x8b",
        ),
        "until-close": ("within a body that has no framing", b"HTTP/1.1 200 OK\r\n\r\nhalf"),
        "after-done": (
            "after [DONE]",
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\n\r\ne\r\ndata: [DONE]\n\n\r\n",
        ),
    },
    since="0.2",
)
async def check_waiting(context: CaseContext, response: bytes) -> None:
    await check_silent(context, lambda request: request.write(response))


@group.case(
    "cancel.reused-connection",
    "CANCEL-3",
    "A cancel closes a connection that served an earlier request",
    since="0.2",
)
async def check_reused_connection(context: CaseContext) -> None:
    await context.assert_round_trip(context.send_request(), rule="HTTP-6")
    await check_silent(context, lambda request: None)


@parametrize_transports(
    group, "cancel.in-tls", "CANCEL-3", "A cancel ends a TLS handshake that hangs", since="0.2"
)
async def check_in_tls(context: CaseContext, transport: str) -> None:
    exchange, connection = await start_stalled_tls(context, transport)
    exchange.cancel()
    await connection.expect_closed()


@group.case(
    "cancel.blocked-message",
    "CANCEL-3",
    "A cancel drops the messages that a WebSocket upstream is not reading",
    needs="websocket",
    since="0.2",
    long=True,
)
async def check_blocked_message(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.connection.stop_reading()
    await context.send_sequentially(exchange, ["x" * MIB] * 8)
    exchange.cancel()
    await context.wait_for_quiescence()
    socket.connection.resume_reading()
    await socket.expect_closed()


@group.case(
    "cancel.in-rejection",
    "CANCEL-3",
    "A cancel closes a rejected handshake whose body is incomplete",
    needs="websocket",
    since="0.2",
)
async def check_in_rejection(context: CaseContext) -> None:
    exchange, request = await context.start_handshake()
    request.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 99\r\n\r\nhalf")
    await context.wait_for_quiescence()
    exchange.cancel()
    await request.connection.expect_closed()


@group.parametrize(
    "cancel.with",
    "CANCEL-2 CANCEL-3",
    "A cancel holds with {}",
    {
        "empty-reason": ("an empty reason", {"cancelReason": ""}),
        "timeout-reason": ("the reason for a timeout", {"cancelReason": "request timed out"}),
        "end-false": ("end set to false", {"end": False}),
        "surrogate": ("an unpaired surrogate as its data", {"data": "\ud83d"}),
        "text": ("text as its data", {"data": "junk"}),
        "invocation": ("another invocation id", {"agentInvocationId": "turn-2"}),
    },
    since="0.2",
)
async def check_with_fields(context: CaseContext, fields: dict[str, Any]) -> None:
    await assert_cancel_stops_stream(context, **fields)


@group.parametrize(
    "cancel.in-request",
    "CANCEL-1",
    "A cancel leaves {} incomplete",
    {
        "large": ("a body of 2 MiB", {}, "x" * 2 * MIB),
        "binary": ("a binary body", {}, b"\xff"),
        "content-length": (
            "a body that has reached its content-length",
            {"headers": {"content-length": [str(len(PROMPT))]}},
            PROMPT,
        ),
    },
    since="0.2",
)
async def check_in_request(context: CaseContext, fields: dict[str, Any], data: bytes | str) -> None:
    exchange = context.send_request(data, end=False, **fields)
    await context.wait_for_acknowledgements()
    exchange.cancel()
    await context.expect_request_stays_incomplete()


@group.case(
    "cancel.after-websocket",
    "CANCEL-6",
    "A cancel for a closed WebSocket does not close its successor",
    needs="websocket",
    since="0.2",
)
async def check_after_websocket(context: CaseContext) -> None:
    fields: dict[str, Any] = {"target": "/v1/responses", "sessionId": "one", "agentId": "one"}
    closed, socket = await context.start_websocket_exchange(**fields)
    socket.close()
    await closed.wait_for_end(rule="RESP-4")
    exchange, socket = await context.start_websocket_exchange(**fields)
    closed.cancel(cancelReason="runtime closed the websocket")
    await context.wait_for_quiescence()
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT])


@group.parametrize(
    "cancel.reason-when",
    "CANCEL-7",
    "The handler learns the reason {}",
    {
        "before-head": ("for a cancel before the head", "request timed out"),
        "long": ("when it has 2,000 characters", "long " * 400),
    },
    needs="cancel-reason",
    since="0.2",
)
async def check_reason_when(context: CaseContext, reason: str) -> None:
    exchange, _ = await context.start_forwarded_exchange(headers=ECHO)
    exchange.cancel(cancelReason=reason)
    await _expect_logged_reason(context, reason)


@group.case(
    "cancel.no-clean-end-until-close",
    "CANCEL-4",
    "Closing the connection for a cancel does not complete a body that has no framing",
    since="0.2",
)
async def check_no_clean_end_until_close(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.send_head(200)
    request.send(EVENT)
    await context.wait_for_quiescence()
    exchange.cancel()
    await context.wait_for_quiescence()
    exchange.require(exchange.failed or not exchange.ended, "an error, or no terminal frame")
