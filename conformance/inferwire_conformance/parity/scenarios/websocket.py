"""WebSocket handshakes, messages, and closes between turns and in a turn."""

import functools
from collections.abc import Callable, Iterator, Sequence

from ...harness.upstream import compute_websocket_accept
from ...harness.websocket import UpstreamWebSocket, encode_websocket_frame, encode_websocket_message
from ..context import ModelCall, ScenarioContext
from ..scenario import (
    ANSWERED,
    HANDSHAKE,
    MESSAGE,
    RECOVERED,
    RESPONSES,
    SILENTLY_RETRIED,
    WEBSOCKET,
    Scenario,
    Script,
    StatedDifference,
    expect,
    format_failure,
)
from .scripts import respond_with, write_and_close

_make_scenario = functools.partial(Scenario, provider=WEBSOCKET)
_ON_WEBSOCKET = expect(ANSWERED, HANDSHAKE, MESSAGE)
_FALLS_BACK = expect(ANSWERED, HANDSHAKE, RESPONSES)
_CONTINUATION, _TEXT, _PONG = 0, 1, 10
_ERROR_EVENT = '{"type": "error", "error": {"code": "bad_request", "message": "Unknown model"}}'

_Close = Callable[[UpstreamWebSocket], None]


def _close_with(code: int | None) -> _Close:
    return lambda websocket: websocket.close(code, "restarting")


_CLOSES: dict[str, tuple[str, _Close]] = {
    **{
        str(code): (f"closes with {code}", _close_with(code))
        for code in (1000, 1001, 1008, 1011, 4000)
    },
    "no-code": ("closes without a code", _close_with(None)),
    "eof": ("disconnects without a close frame", lambda websocket: websocket.connection.close()),
    "reset": ("resets the connection", lambda websocket: websocket.connection.reset()),
    "invalid-frame": (
        "sends an invalid frame",
        lambda websocket: websocket.write(b"\xff\0", "0xff"),
    ),
}


def _respond_to_handshake(headers: dict[str, str], interim_status: int | None = None) -> Script:
    """Return a script that sends a 101 in which `headers` replace the usual ones."""

    async def respond(call: ModelCall) -> None:
        request = call.request
        accept = compute_websocket_accept(request.get_header("sec-websocket-key") or "")
        usual = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}
        if interim_status:
            request.send_head(interim_status)
        request.send_head(101, list((usual | headers).items()))
        await call.answer_messages(UpstreamWebSocket(request.connection, call.context.recorder))

    return respond


def _answer_with_frames(encode: Callable[[Sequence[str]], bytes]) -> Script:
    async def answer(call: ModelCall) -> None:
        await call.receive_message(websocket := call.accept_websocket())
        websocket.write(encode(call.messages), "the answer")

    return answer


def _encode_messages(*messages: str | bytes) -> bytes:
    return b"".join(map(encode_websocket_message, messages))


def _encode_fragments(messages: Sequence[str]) -> bytes:
    return b"".join(
        encode_websocket_frame(_TEXT, message.encode()[:-5], final=False)
        + encode_websocket_frame(_PONG, b"")
        + encode_websocket_frame(_CONTINUATION, message.encode()[-5:])
        for message in messages
    )


async def _answer_after_pong(call: ModelCall) -> None:
    await call.receive_message(websocket := call.accept_websocket())
    websocket.ping(b"are you there")
    await call.context.wait_until(lambda: b"are you there" in websocket.pongs)
    websocket.send(*call.messages)


def _close_after_messages(close: _Close, message_count: int | None) -> Script:
    async def answer(call: ModelCall) -> None:
        await call.receive_message(websocket := call.accept_websocket())
        websocket.send(*call.messages[:message_count])
        if message_count:  # A reset would discard the messages that the client has not read.
            await call.context.wait_until(lambda: call.context.turn.streamed_text)
        close(websocket)

    return answer


async def close_idle_websocket(close: _Close, context: ScenarioContext) -> None:
    if websocket := context.calls[0].websocket:
        close(websocket)
    await context.wait_for_idle_processes()


def make_idle_close_difference(*requests: str) -> StatedDifference:
    return StatedDifference(
        "the runtime sends the next turn to the ended exchange, and retries it a second later",
        expect([ANSWERED, SILENTLY_RETRIED], *requests),
    )


def _make_handshake_scenarios() -> Iterator[Scenario]:
    for status in 200, 401, 404, 426, 500:
        yield _make_scenario(
            f"handshake.{status}",
            "WS-2",
            f"the upstream answers a WebSocket handshake with {status}",
            _FALLS_BACK,
            [respond_with(status)],
        )
    yield _make_scenario(
        "handshake.disconnect",
        "FAIL-1",
        "the upstream disconnects during a WebSocket handshake",
        _FALLS_BACK,
        [write_and_close(b"")],
        faulty_upstream=True,
    )
    for name, rule, header, value, alone in (
        ("wrong-accept", "WS-2", "Sec-WebSocket-Accept", "AAAA", _FALLS_BACK),
        ("unrequested-protocol", "WS-18", "Sec-WebSocket-Protocol", "chat", _FALLS_BACK),
        ("unrequested-extension", "WS-2", "Sec-WebSocket-Extensions", "x-unknown", _FALLS_BACK),
        ("connection-list", "HTTP-15", "Connection", "keep-alive, upgrade", _ON_WEBSOCKET),
        ("upgrade-case", "WS-1", "Upgrade", "WebSocket", _ON_WEBSOCKET),
        ("content-length", "HTTP-15", "Content-Length", "0", _ON_WEBSOCKET),
        ("chunked", "HTTP-15", "Transfer-Encoding", "chunked", _ON_WEBSOCKET),
    ):
        yield _make_scenario(
            f"handshake.{name}",
            rule,
            f"a 101 has {header.lower()}: {value}",
            alone,
            [_respond_to_handshake({header: value})],
            faulty_upstream=alone is _FALLS_BACK,
        )
    yield _make_scenario(
        "handshake.continue",
        "HTTP-12",
        "a 100 precedes the 101",
        _ON_WEBSOCKET,
        [_respond_to_handshake({}, 100)],
    )
    yield Scenario(
        "handshake.configured-protocol",
        "WS-18",
        "the session configures a WebSocket subprotocol",
        expect(ANSWERED, f"{HANDSHAKE} [no sec-websocket-protocol]", MESSAGE),
        provider={**WEBSOCKET, "headers": {"Sec-WebSocket-Protocol": "chat"}},
        shown_headers=["sec-websocket-protocol"],
    )
    yield Scenario(
        "handshake.configured-connection",
        "WS-18",
        "the session configures connection: close, on a WebSocket",
        _ON_WEBSOCKET,
        provider={**WEBSOCKET, "headers": {"Connection": "close"}},
    )


def _make_message_scenarios() -> Iterator[Scenario]:
    encoders: dict[str, tuple[str, str, Callable[[Sequence[str]], bytes]]] = {
        "binary": (
            "WS-4",
            "the upstream's messages are binary",
            lambda texts: _encode_messages(*map(str.encode, texts)),
        ),
        "empty": (
            "WS-5",
            "the upstream sends an empty message",
            lambda texts: _encode_messages("", *texts),
        ),
        "not-json": (
            "WS-3",
            "the upstream sends a message that is not JSON",
            lambda texts: _encode_messages("keep-alive", *texts),
        ),
        "fragmented": ("WS-3", "the upstream's messages are fragmented", _encode_fragments),
        "large": (
            "WS-13",
            "a message from the upstream has 3 MiB",
            lambda texts: _encode_messages(texts[0].ljust(3 << 20), *texts[1:]),
        ),
        "byte-order-mark": (
            "WS-3",
            "a message starts with a byte order mark",
            lambda texts: _encode_messages(*texts[:4], f"\ufeff{texts[3]}", *texts[4:]),
        ),
    }
    for name, (rule, condition, encode) in encoders.items():
        yield _make_scenario(
            f"message.{name}",
            rule,
            condition,
            _ON_WEBSOCKET,
            [_answer_with_frames(encode)],
            faulty_upstream=name in ("not-json", "byte-order-mark"),
        )
    yield _make_scenario(
        "message.ping",
        "WS-11",
        "the upstream waits for a pong",
        _ON_WEBSOCKET,
        [_answer_after_pong],
    )
    yield _make_scenario(
        "message.error-event",
        "WS-3",
        "the upstream sends an error event",
        expect(format_failure(400), HANDSHAKE, MESSAGE),
        [_answer_with_frames(lambda texts: _encode_messages(_ERROR_EVENT))],
    )


def _make_close_scenarios() -> Iterator[Scenario]:
    falls_back = expect(RECOVERED, HANDSHAKE, MESSAGE, RESPONSES)
    for name, (action, close) in _CLOSES.items():
        yield _make_scenario(
            f"idle-close.{name}",
            "WS-17",
            f"the upstream {action} between two turns",
            expect([ANSWERED] * 2, *[HANDSHAKE, MESSAGE] * 2),
            between_turns=functools.partial(close_idle_websocket, close),
            difference=make_idle_close_difference(*[HANDSHAKE, MESSAGE] * 2),
            faulty_upstream=name == "invalid-frame",
        )
        yield _make_scenario(
            f"turn-close.{name}",
            "WS-15",
            f"the upstream {action} during an answer",
            falls_back,
            [_close_after_messages(close, 4)],
            error_text=(name, "WS-16") if name.isdigit() else None,
            faulty_upstream=not action.startswith("closes"),
        )
    yield _make_scenario(
        "turn-close.before-first-event",
        "WS-15",
        "the upstream closes with 1011 instead of answering",
        falls_back,
        [_close_after_messages(_close_with(1011), 0)],
    )
    yield _make_scenario(
        "turn-close.after-last-event",
        "WS-19",
        "the upstream closes with 1000 right after the last event",
        _ON_WEBSOCKET,
        [_close_after_messages(_close_with(1000), None)],
    )


def make_scenarios() -> Iterator[Scenario]:
    yield from _make_handshake_scenarios()
    yield from _make_message_scenarios()
    yield from _make_close_scenarios()
