"""A WebSocket that the upstream closes: in a turn, idle, or with messages still queued."""

import json
from collections.abc import Callable

from ..harness import CaseContext, ScriptedExchange
from ..harness.websocket import UpstreamWebSocket, encode_websocket_frame
from .group import CaseGroup

group = CaseGroup(needs="websocket", since="0.2")

_Close = Callable[[UpstreamWebSocket], None]

_CREATE = '{"type":"response.create","model":"m","input":[]}'
_COMPLETED = '{"type":"response.completed","response":{"id":"r","status":"completed"}}'
_DELTA = '{"type":"response.output_text.delta","delta":"hello"}'
_CLOSES: dict[str, tuple[str, _Close]] = {
    "1000": ("closes with the code 1000", lambda socket: socket.close(1000, "done")),
    "1001": ("closes with the code 1001", lambda socket: socket.close(1001)),
    "1011": ("closes with the code 1011", lambda socket: socket.close(1011, "overloaded")),
    "4000": ("closes with an application's code", lambda socket: socket.close(4000)),
    "no-code": ("closes with no code", lambda socket: socket.close(None)),
    "no-close-frame": ("ends with no close frame", lambda socket: socket.connection.close()),
    "reset": ("is reset", lambda socket: socket.connection.reset()),
    "bad-opcode": (
        "carries a frame with an unknown opcode",
        lambda socket: socket.write(encode_websocket_frame(3, b"?"), "a frame with the opcode 3"),
    ),
    "invalid-text": (
        "carries text that is not UTF-8",
        lambda socket: socket.write(encode_websocket_frame(1, b"a\xff"), "text with the byte ff"),
    ),
}


async def _relay_turns(
    context: CaseContext, *turns: list[str]
) -> tuple[ScriptedExchange, UpstreamWebSocket]:
    """Open a socket. For each of `turns`, send `response.create` and relay the listed events."""
    exchange, socket = await context.start_websocket_exchange()
    relayed: list[str] = []
    for turn_count, events in enumerate(turns, 1):
        exchange.send(_CREATE)
        await socket.expect_messages([_CREATE] * turn_count, rule="WS-3")
        if events:
            socket.send(*events)
            relayed += events
            await exchange.expect_messages(relayed, rule="WS-3")
    return exchange, socket


async def _expect_terminal_frame(
    context: CaseContext, exchange: ScriptedExchange, *, is_error: bool
) -> None:
    """Check that the next frame ends the response, with an `error` if and only if `is_error`."""
    expected = "an error" if is_error else "a clean end"
    message_count = len(exchange.messages)
    await context.wait_until(lambda: exchange.ended or exchange.messages[message_count:], expected)
    exchange.require(exchange.ended and (exchange.error is not None) == is_error, expected)


@group.parametrize("ws.turn-close", "WS-15", "A socket that {} in a turn ends in an error", _CLOSES)
async def check_close_in_turn(context: CaseContext, close: _Close) -> None:
    exchange, socket = await _relay_turns(context, [_DELTA])
    close(socket)
    await _expect_terminal_frame(context, exchange, is_error=True)


@group.parametrize(
    "ws.turn-close",
    "WS-15",
    "A close {} ends in an error",
    {
        "unused": ("with the code 1011 before any message", []),
        "unanswered": ("before the first event of a turn", [[]]),
        "second-turn": ("in a turn that follows a completed one", [[_COMPLETED], []]),
        "quoted-type": (
            "after an event that only contains a final type",
            [['{"item":{"type":"error"},"type":"response.x","delta":"response.completed"}']],
        ),
    },
)
async def check_not_idle(context: CaseContext, turns: list[list[str]]) -> None:
    exchange, socket = await _relay_turns(context, *turns)
    socket.close(1011)
    await _expect_terminal_frame(context, exchange, is_error=True)


@group.parametrize(
    "ws.error-names-code",
    "WS-16",
    "The error for a close in a turn names the code {}",
    {str(code): (str(code), code) for code in (1000, 1001, 1008, 1011, 4000)},
)
async def check_close_code(context: CaseContext, code: int) -> None:
    exchange, socket = await _relay_turns(context, [_DELTA])
    socket.close(code, "unavailable")
    await exchange.wait_for_end(rule="RESP-4")
    exchange.require(exchange.error is not None, "an error", rule="WS-15")
    exchange.require(str(code) in str(exchange.error), f"an error that has the number {code}")


@group.parametrize("ws.idle-close", "WS-17", "An idle socket that {} has a clean end", _CLOSES)
async def check_idle_close(context: CaseContext, close: _Close) -> None:
    exchange, socket = await _relay_turns(context, [_DELTA, _COMPLETED])
    close(socket)
    await _expect_terminal_frame(context, exchange, is_error=False)


@group.parametrize(
    "ws.idle-after",
    "WS-17",
    "A socket is idle after {}",
    {
        "incomplete": ("a response.incomplete event", [['{"type":"response.incomplete"}']]),
        "failed": ("a response.failed event", [['{"type":"response.failed"}']]),
        "error": ("an error event", [['{ "type" : "error" }']]),
        "second-turn": ("its second turn", [[_COMPLETED], [_DELTA, _COMPLETED]]),
        "type-last": (
            "a long final event whose type comes last",
            [[json.dumps({"response": {"output": "x" * 100_000}, "type": "response.completed"})]],
        ),
    },
)
async def check_final_event(context: CaseContext, turns: list[list[str]]) -> None:
    exchange, socket = await _relay_turns(context, *turns)
    socket.close(1001)
    await _expect_terminal_frame(context, exchange, is_error=False)


@group.case(
    "ws.message-after-idle-close",
    "ISOLATE-1",
    "A message for a socket that has closed while idle affects no later socket",
)
async def check_message_after_close(context: CaseContext) -> None:
    exchange, socket = await _relay_turns(context, [_COMPLETED])
    socket.close(1000)
    await exchange.wait_for_end(rule="WS-19")
    exchange.send(_CREATE)  # As the runtime does, before it retries on a new socket.
    await context.wait_for_quiescence()
    await _relay_turns(context, [_COMPLETED])


@group.case(
    "ws.queued-at-close",
    "WS-19 RESP-5",
    "Messages that are queued at a normal close are all delivered",
)
async def check_queued_messages(context: CaseContext) -> None:
    messages = [f"message {number}" for number in range(40)]
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send(*messages)
    socket.close()
    await context.release_when_quiescent(exchange)
    await exchange.expect_messages(messages)
    await exchange.wait_for_end()


@group.case("ws.unused-close", "WS-19", "A normal close before any message ends the response")
async def check_unused_close(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.close(1000, "all done")
    await exchange.wait_for_end()
    await exchange.expect_messages([])
