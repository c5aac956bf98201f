"""Connection reuse, unreachable upstreams, and aborted turns."""

from collections.abc import Iterator

from ..context import EVENT_STREAM, ModelCall, ScenarioContext
from ..scenario import (
    ABORTED,
    ANSWERED,
    CHAT,
    HANDSHAKE,
    MESSAGE,
    RECOVERED,
    RETRYING,
    WEBSOCKET,
    Scenario,
    expect,
    format_failure,
)
from .scripts import abort_and_observe, respond_with, write_and_close

# The runtime reads an error to its end. It stops reading an answer at the last event, so whether
# the connection survives that is a race.
_ERROR = respond_with(400)
_FAILED = format_failure(400)


async def _close_idle_connection(context: ScenarioContext) -> None:
    context.calls[-1].request.connection.close()
    await context.wait_for_idle_processes()


async def _time_out_idle_connection(context: ScenarioContext) -> None:
    await context.wait_for_idle_processes()
    context.calls[-1].request.respond(status=408, headers=[("Connection", "close")])
    await _close_idle_connection(context)


async def _abort_in_body(call: ModelCall) -> None:
    call.request.start_chunked_response(headers=[EVENT_STREAM])
    call.request.send(call.chunks[0])
    await call.context.wait_until(lambda: call.context.turn.streamed_text)
    await abort_and_observe(call)


async def _abort_in_messages(call: ModelCall) -> None:
    await call.receive_message(websocket := call.accept_websocket())
    websocket.send(*call.messages[:4])
    await call.context.wait_until(lambda: call.context.turn.streamed_text)
    await abort_and_observe(call)


def make_scenarios() -> Iterator[Scenario]:
    first, second = (f"{CHAT} on connection {number}" for number in (1, 2))
    wait = ScenarioContext.wait_for_idle_processes
    closing_error = respond_with(400, [("Connection", "close")])
    for name, rule, condition, script, between_turns, request in (
        ("reused", "ALONE-1", "a connection can be reused", _ERROR, wait, first),
        (
            "closed",
            "HTTP-9",
            "the upstream closes an idle connection",
            _ERROR,
            _close_idle_connection,
            second,
        ),
        (
            "timed-out",
            "HTTP-9",
            "an idle connection gets a 408",
            _ERROR,
            _time_out_idle_connection,
            second,
        ),
        ("close-header", "HTTP-9", "a response has connection: close", closing_error, wait, second),
    ):
        yield Scenario(
            f"connection.{name}",
            rule,
            condition,
            expect([_FAILED, ANSWERED], first, request),
            [script],
            between_turns=between_turns,
            shows_connections=True,
        )
    yield Scenario(
        "connection.lost-after-request",
        "HTTP-8",
        "a reused connection closes after the request",
        expect([_FAILED, RECOVERED], f"{CHAT} (3 times)"),
        [_ERROR, write_and_close(b"")],
        between_turns=wait,
        faulty_upstream=True,
    )
    for suffix, condition, provider in ("", "", {}), ("-ws", ", on a WebSocket", WEBSOCKET):
        yield Scenario(
            f"connection.refused{suffix}",
            "FAIL-1",
            f"the upstream refuses connections{condition}",
            expect(RETRYING),
            url="http://$closed/v1",
            provider=provider,
        )

    chat_requests = f"{CHAT} (closed)", CHAT
    handshake = f"{HANDSHAKE} (closed)"
    for name, moment, script, provider, requests in (
        ("before-head", "before the response", abort_and_observe, {}, chat_requests),
        ("in-body", "during the answer", _abort_in_body, {}, chat_requests),
        (
            "in-handshake",
            "during a WebSocket handshake",
            abort_and_observe,
            WEBSOCKET,
            (handshake, HANDSHAKE, MESSAGE),
        ),
        (
            "in-messages",
            "during an answer on a WebSocket",
            _abort_in_messages,
            WEBSOCKET,
            (handshake, MESSAGE, HANDSHAKE, MESSAGE),
        ),
    ):
        yield Scenario(
            f"abort.{name}",
            "CANCEL-3",
            f"the user aborts {moment}",
            expect([ABORTED, ANSWERED], *requests),
            [script],
            provider=provider,
        )
