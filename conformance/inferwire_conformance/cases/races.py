"""An action of the runtime that crosses an action of the upstream.

Each case repeats its pair in every state, in both orders and with several delays. It checks only
what holds however the race goes, and the monitor checks the order of the frames.
"""

import itertools
from collections.abc import Callable

import trio

from ..harness import EVENT, CaseContext, ScriptedExchange, UpstreamRequest, UpstreamWebSocket
from .group import CaseGroup
from .transports import parametrize_transports, send_on_transport

# A provider that has a race can win it, so these verdicts can vary and stay out of the default run.
group = CaseGroup(since="0.2", long=True)

_RULES = "ISOLATE-4 ISOLATE-1 CANCEL-3 RESP-4"
_DELAYS = (-0.002, 0, 0.002)  # Seconds from the runtime's action to the upstream's.

_RuntimeAction = Callable[[ScriptedExchange], object]


async def _cross_actions(
    runtime_action: Callable[[], object], upstream_action: Callable[[], object], delay: float
) -> None:
    first, second = (runtime_action, upstream_action)[:: -1 if delay < 0 else 1]
    first()
    if delay:
        await trio.sleep(abs(delay))
    second()


def _combine_rows(
    runtime_rows: dict[str, tuple[str, object]], upstream_rows: dict[str, tuple[str, object]]
) -> dict[str, tuple[str, object, object]]:
    return {
        f"{name}-{other}": (f"{text} crosses {other_text}", action, other_action)
        for name, (text, action) in runtime_rows.items()
        for other, (other_text, other_action) in upstream_rows.items()
    }


_ABORTS: dict[str, tuple[str, object]] = {
    "cancel": ("a cancel", ScriptedExchange.cancel),
    "refusal": ("a refusal", ScriptedExchange.refuse_frames),
    "ack": ("an acknowledgement", ScriptedExchange.release_acknowledgements),
}


@group.parametrize(
    "race.http",
    _RULES,
    "On HTTP, {}",
    _combine_rows(
        _ABORTS,
        {
            "data": ("data", "data"),
            "end": ("the end of the body", "end"),
            "close": ("a truncated body", "close"),
            "reset": ("a reset", "reset"),
        },
    ),
)
async def check_http(context: CaseContext, runtime_action: _RuntimeAction, ending: str) -> None:
    def send_response(request: UpstreamRequest, has_head: bool) -> None:
        if not has_head:
            request.start_chunked_response()
        request.send(b"last")
        if ending == "end":
            request.finish()
        elif ending != "data":
            getattr(request.connection, ending)()

    context.ignore_should_rules()
    neighbour = await context.start_streaming_exchange()
    setups = (
        (context.start_forwarded_exchange, b""),
        (context.start_streaming_exchange, EVENT),
        (context.start_unacknowledged_exchange, EVENT * 2),
    )
    for (start, earlier_data), delay in itertools.product(setups, _DELAYS):
        exchange, request = await start()
        await _cross_actions(
            lambda: runtime_action(exchange),  # noqa: B023
            lambda: send_response(request, bool(earlier_data)),  # noqa: B023
            delay,
        )
        exchange.release_acknowledgements()
        body = earlier_data + b"last"
        if exchange.cancelled:
            if ending != "end":  # After a complete response, the connection may be kept for reuse.
                await request.connection.expect_closed(rule="CANCEL-3")
        elif runtime_action is ScriptedExchange.release_acknowledgements:
            if ending == "data":
                request.finish()
            if ending in ("data", "end"):
                await exchange.expect_clean_end(body, rule="HTTP-6")
            else:
                await exchange.expect_failure(rule="FAIL-2")
        # The next exchange may reuse this connection, and must get only its own response.
        await context.assert_round_trip(context.send_request())
    await context.finish_stream(*neighbour)


def _do_nothing(socket: UpstreamWebSocket) -> None:
    pass


def _send_close(socket: UpstreamWebSocket, code: int) -> None:
    if not socket.is_closed:
        socket.close(code)


@group.parametrize(
    "race.ws",
    _RULES,
    "On a WebSocket, {}",
    _combine_rows(
        _ABORTS
        | {
            "message": ("a message", lambda exchange: exchange.send("crossing")),
            "end": ("the runtime's end", ScriptedExchange.end),
        },
        {
            "message": ("a message", _do_nothing),
            "close": ("a normal close", lambda socket: _send_close(socket, 1000)),
            "failure": ("a close with 1011", lambda socket: _send_close(socket, 1011)),
            "reset": ("a reset", lambda socket: socket.connection.reset()),
        },
    ),
    needs="websocket",
)
async def check_websocket(
    context: CaseContext,
    runtime_action: _RuntimeAction,
    upstream_action: Callable[[UpstreamWebSocket], object],
) -> None:
    def send_last_message(socket: UpstreamWebSocket) -> None:
        socket.send("last")
        upstream_action(socket)

    context.ignore_should_rules()
    neighbour, neighbour_socket = await context.start_websocket_exchange()
    for is_held, delay in itertools.product((False, True), _DELAYS):
        exchange, socket = await context.start_websocket_exchange(hold=is_held)
        if is_held:
            socket.send("first")
            await exchange.wait_for_held_frame(rule="WS-3")
        await _cross_actions(
            lambda: runtime_action(exchange),  # noqa: B023
            lambda: send_last_message(socket),  # noqa: B023
            delay,
        )
        exchange.release_acknowledgements()
        if exchange.cancelled:
            await socket.expect_closed(rule="CANCEL-3")
        elif runtime_action is not ScriptedExchange.refuse_frames:
            if upstream_action is _do_nothing and not exchange.request_ended:
                await context.wait_for_acknowledgements()
                await context.assert_round_trip(context.send_request())  # Ends the race.
                socket.close()
            await exchange.wait_for_end(rule="RESP-4")
            sent = ["first"] * is_held + ["last"]
            await exchange.expect_messages(sent[: len(exchange.messages)], rule="WS-3")
    neighbour.send("one")
    await neighbour_socket.expect_messages(["one"])
    neighbour_socket.send("two")
    await neighbour.expect_messages(["two"])


@group.parametrize(
    "race.ws-closing",
    "RESP-4 ISOLATE-1",
    "The response ends if {} arrives during the upstream's closing handshake",
    {"message": ("a message", "crossing", False), "end": ("the runtime's end", "", True)},
    needs="websocket",
)
async def check_closing(context: CaseContext, data: str, end: bool) -> None:
    context.ignore_should_rules()
    for code, is_held in itertools.product((1000, 1011), (False, True)):
        exchange, socket = await context.start_websocket_exchange(hold=is_held)
        socket.disconnects_after_close = False
        socket.send("last")
        socket.close(code)
        await context.assert_round_trip(context.send_request())
        await context.send_sequentially(exchange, [data], end=end)
        await context.assert_round_trip(context.send_request())
        socket.connection.close()
        await context.assert_round_trip(context.send_request())
        exchange.release_acknowledgements()
        await exchange.wait_for_end()


@group.case(
    "race.cancel-handshake",
    "CANCEL-3",
    "A cancel crosses the response to a WebSocket handshake",
    needs="websocket",
)
async def check_cancel_handshake(context: CaseContext) -> None:
    context.ignore_should_rules()
    for delay in _DELAYS * 3:
        exchange, request = await context.start_handshake()
        sockets: list[UpstreamWebSocket] = []
        await _cross_actions(
            exchange.cancel,
            lambda: sockets.append(request.accept_websocket()),  # noqa: B023
            delay,
        )
        await sockets[0].expect_closed()


@parametrize_transports(
    group, "race.cancel-connect", "CANCEL-3", "A cancel crosses the connection attempt"
)
async def check_cancel_connect(context: CaseContext, transport: str) -> None:
    context.ignore_should_rules()
    for step in range(16):
        exchange = send_on_transport(context, transport)
        if step:
            await trio.sleep(step * 0.0002)
        exchange.cancel()
    await context.wait_for_quiescence()
    for request in context.upstream_requests:
        await request.connection.expect_closed()
