"""The WebSocket transport."""

from collections.abc import Callable

from ..harness import ABSENT, PROMPT, CaseContext, UpstreamRequest
from ..harness.upstream import compute_websocket_accept
from ..harness.websocket import encode_websocket_frame, encode_websocket_message
from .common import (
    BUFFER_SIZES,
    EVERY_BYTE,
    KIB,
    MULTIBYTE,
    SECRET,
    make_random_bytes,
    make_text,
    split_header_values,
)
from .group import CaseGroup

group = CaseGroup(needs="websocket")

Messages = list[bytes | str]

_BURST: Messages = [f"message {number}" for number in range(200)]
_REFUSAL = b'{"error":{"message":"no entry"}}'


async def _assert_relayed_to_upstream(context: CaseContext, messages: Messages) -> None:
    exchange, socket = await context.start_websocket_exchange()
    # The last message makes a lost one show at once.
    await context.send_sequentially(exchange, [*messages, "last"])
    await socket.expect_messages([*messages, "last"])


async def _assert_relayed_to_runtime(context: CaseContext, messages: Messages) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.send(*messages, "last")
    await exchange.expect_messages([*messages, "last"])


@group.case(
    "ws.opens", "WS-1", "The 101 head goes out though the upstream says nothing until spoken to"
)
async def check_opens(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT])


@group.case("ws.handshake-target", "WS-1", "The handshake has the URL's path and query")
async def check_handshake_target(context: CaseContext) -> None:
    target = "/v1/org%2Fmodel?b=2&a=x%20y&b=1"
    request = await context.wait_for_upstream_request(
        context.start_exchange(transport="websocket", target=target)
    )
    context.expect_equal("the path and query", request.target, target, at=request.index)
    context.expect_equal(
        "host", request.get_header("host"), context.upstream.authority, at=request.index
    )


@group.parametrize(
    "ws.handshake-header",
    "WS-1",
    "The handshake has {}",
    {
        "credentials": ("the request's key", {"authorization": [f"Bearer {SECRET}"]}),
        "several-values": ("all the values of a header", {"x-tag": ["b", "a"]}),
        "user-agent": ("the request's user agent, and no other", {"user-agent": ["copilot/1.0"]}),
    },
)
async def check_handshake_header(context: CaseContext, headers: dict[str, list[str]]) -> None:
    request = await context.wait_for_upstream_request(
        context.start_exchange(transport="websocket", headers=headers)
    )
    for name, values in headers.items():
        context.expect_equal(
            name, split_header_values(request.headers.get(name, [])), values, at=request.index
        )


def _reject_handshake(request: UpstreamRequest, status: int) -> None:
    """Each status has its own way to delimit the body."""
    headers = [("X-Request-Id", "r-1")]
    if status == 401:
        request.respond(_REFUSAL, status=status, headers=[*headers, ("WWW-Authenticate", "Bearer")])
    elif status == 429:
        request.start_chunked_response(status=status, headers=headers)
        request.finish(_REFUSAL)
    else:
        request.send_head(status, headers)
        request.send(_REFUSAL)
        request.connection.close()


@group.parametrize(
    "ws.refused",
    "WS-2",
    "A handshake refused with {} is relayed as a response",
    {"401": ("a 401", 401), "429": ("a 429", 429), "503": ("a 503", 503)},
)
async def check_refused(context: CaseContext, status: int) -> None:
    exchange = context.start_exchange(transport="websocket")
    # Some clients try a refused handshake again, which RFC 9110 allows for a GET.
    for _ in range(5):
        if request := await context.wait_for_upstream_request_or_end(exchange):
            _reject_handshake(request, status)
    await exchange.expect_clean_end(_REFUSAL, status=status)
    head = await exchange.wait_for_head()
    context.expect_equal("x-request-id", head.headers.get("x-request-id"), ["r-1"], at=head.index)


@group.case("ws.no-early-head", "WS-2", "No 101 head goes out before the handshake has succeeded")
async def check_no_early_head(context: CaseContext) -> None:
    exchange, _ = await context.start_handshake()
    await context.wait_for_quiescence()
    exchange.require(exchange.head is None, "no head yet")


@group.case(
    "ws.not-upgraded",
    "RESP-4 WS-2",
    "A handshake that is answered with a plain 200 comes to an end",
)
async def check_not_upgraded(context: CaseContext) -> None:
    exchange = context.start_exchange(transport="websocket")
    (await context.wait_for_upstream_request(exchange, rule="WS-1")).respond(b"<p>Welcome</p>")
    await exchange.wait_for_end()
    exchange.require(not exchange.head or exchange.head.status != 101, "no 101 head", rule="WS-2")


_TEXTS = {
    "several": ("Several messages, some of them equal,", ["one", "two", "two", "three"]),
    "multibyte": ("Characters beyond ASCII", [MULTIBYTE]),
    "untrimmed": ("Outer space, line breaks and nulls", [" a\r\n\nb\0 \n"]),
    "byte-order-mark": ("Messages that begin with U+FEFF", ["\ufeffa"]),
    "lengths": (
        "Messages at each boundary of the length encoding",
        ["x" * size for size in (125, 126, 65535, 65536)],
    ),
    "long": ("Messages of 300 KB", ["x" * 300_000]),
}
_KINDS = {
    "binary": ("Binary messages that are not UTF-8", [b"\xff\xfe\x00", EVERY_BYTE]),
    "binary-text": ("Binary messages that happen to be valid text", [b'{"a":1}']),
    "alternating": ("Text and binary messages in turn", ["aGk=", b"hi", "hi", b"\x80"]),
}
_EMPTY = {"text": ("Empty text messages", ["one", ""]), "binary": ("Empty binary messages", [b""])}


@group.parametrize("ws.up", "WS-3", "{} reach the upstream as they were", _TEXTS)
async def check_up(context: CaseContext, messages: Messages) -> None:
    await _assert_relayed_to_upstream(context, messages)


@group.parametrize("ws.down", "WS-3", "{} reach the runtime as they were", _TEXTS)
async def check_down(context: CaseContext, messages: Messages) -> None:
    await _assert_relayed_to_runtime(context, messages)


@group.case("ws.up-burst", "WS-3", "A burst of 200 messages reaches the upstream in order")
async def check_up_burst(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    for message in _BURST:
        exchange.send(message)
    await socket.expect_messages(_BURST)


@group.case("ws.down-burst", "WS-3 FLOW-1", "A burst of 200 messages reaches the runtime in order")
async def check_down_burst(context: CaseContext) -> None:
    await _assert_relayed_to_runtime(context, _BURST)


@group.case(
    "ws.message-behind-handshake",
    "WS-3",
    "A message in the same packet as the handshake's answer is relayed",
)
async def check_message_behind_handshake(context: CaseContext) -> None:
    exchange = context.start_exchange(transport="websocket")
    (await context.wait_for_upstream_request(exchange, rule="WS-1")).accept_websocket().send(
        "welcome"
    )
    await exchange.expect_messages(["welcome"])


@group.case("ws.fragments", "WS-3", "A message whose fragments split a character becomes one chunk")
async def check_fragments(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.write(encode_websocket_frame(1, b"a\xf0\x9f", final=False), "first fragment")
    await context.pause(0.02)
    socket.write(
        encode_websocket_frame(0, b"", final=False) + encode_websocket_frame(0, b"\x98\x80b"),
        "last fragments",
    )
    await exchange.expect_messages(["a😀b"])


@group.case("ws.packets", "WS-3", "A message that comes in many packets becomes one chunk")
async def check_packets(context: CaseContext) -> None:
    message = make_text(KIB)
    exchange, socket = await context.start_websocket_exchange()
    socket.write(encode_websocket_message(message), "a message in small packets", packet_bytes=41)
    await exchange.expect_messages([message])


@group.case(
    "ws.queue-is-not-merged",
    "WS-3",
    "Messages that queue behind an unacknowledged one are not merged",
)
async def check_queue_is_not_merged(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send("one", "two", "three")
    await context.release_when_quiescent(exchange)
    await exchange.expect_messages(["one", "two", "three"])


@group.parametrize("ws.kind-up", "WS-4", "{} keep their kind on the way to the upstream", _KINDS)
async def check_kind_up(context: CaseContext, messages: Messages) -> None:
    await _assert_relayed_to_upstream(context, messages)


@group.parametrize("ws.kind-down", "WS-4", "{} keep their kind on the way to the runtime", _KINDS)
async def check_kind_down(context: CaseContext, messages: Messages) -> None:
    await _assert_relayed_to_runtime(context, messages)


@group.case("ws.binary-fragments", "WS-4 WS-3", "A binary message in fragments stays binary")
async def check_binary_fragments(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.write(
        encode_websocket_frame(2, b"a", final=False) + encode_websocket_frame(0, b"b"),
        "two fragments",
    )
    await exchange.expect_messages([b"ab"])


@group.parametrize("ws.empty-up", "WS-5", "{} reach the upstream", _EMPTY)
async def check_empty_up(context: CaseContext, messages: Messages) -> None:
    await _assert_relayed_to_upstream(context, messages)


@group.parametrize("ws.empty-down", "WS-5", "{} reach the runtime", _EMPTY)
async def check_empty_down(context: CaseContext, messages: Messages) -> None:
    await _assert_relayed_to_runtime(context, messages)


@group.case(
    "ws.no-turns", "WS-6", "Messages go on to an upstream that has not answered the earlier ones"
)
async def check_no_turns(context: CaseContext) -> None:
    await _assert_relayed_to_upstream(context, ["one", "two"])


@group.case("ws.interruption", "WS-6", "The runtime can speak in the middle of an answer")
async def check_interruption(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.send("ask")
    await socket.expect_messages(["ask"])
    socket.send("one")
    await exchange.expect_messages(["one"])
    exchange.send("steer")
    await socket.expect_messages(["ask", "steer"])
    socket.send("two", "three")
    await exchange.expect_messages(["one", "two", "three"])


@group.case(
    "ws.send-during-fragment",
    "WS-6",
    "Messages go to the upstream while one of its own is half sent",
)
async def check_send_during_fragment(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.write(encode_websocket_frame(1, b"half", final=False), "first fragment")
    await context.wait_for_quiescence()
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT])


@group.case(
    "ws.receive-while-blocked", "WS-6", "Messages come from an upstream that is not reading"
)
async def check_receive_while_blocked(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.connection.stop_reading()
    for _ in range(12):
        exchange.send("x" * 512 * KIB)
    await context.wait_for_quiescence()
    socket.send("still here")
    await exchange.expect_messages(["still here"])


@group.parametrize(
    "ws.end",
    "WS-7",
    "{}",
    {
        "alone": ("An empty end closes the socket, and is no message", [], ""),
        "with-data": ("An end with data is a message and then a close", [], "last"),
        "behind-messages": ("An end does not overtake messages", _BURST, ""),
    },
)
async def check_end(context: CaseContext, messages: list[str], last: str) -> None:
    exchange, socket = await context.start_websocket_exchange()
    for message in messages:
        exchange.send(message)
    exchange.send(last, end=True)
    await socket.expect_closed()
    await socket.expect_messages([*messages, last] if last else messages)
    await exchange.wait_for_end()


@group.case(
    "ws.half-message", "WS-3 WS-15", "Half a message is not delivered when the connection ends"
)
async def check_half_message(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.write(encode_websocket_frame(1, b"half", final=False), "first fragment")
    socket.connection.close()
    await exchange.wait_for_end(rule="RESP-4")
    await exchange.expect_messages([])
    exchange.require(exchange.error is not None, "an error", rule="WS-15")


@group.case("ws.ping", "WS-11", "A ping gets a pong with its payload, and is not relayed")
async def check_ping(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.ping(b"are you there")
    await context.wait_until(
        lambda: b"are you there" in socket.pongs, "a pong with the ping's payload"
    )
    socket.send("one")
    await exchange.expect_messages(["one"])


@group.case(
    "ws.control-frames-in-message",
    "WS-11 WS-3",
    "A ping and a pong between fragments are not part of the message",
)
async def check_control_frames_in_message(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.write(encode_websocket_frame(1, b"one ", final=False), "first fragment")
    socket.ping(b"ping")
    socket.write(encode_websocket_frame(10, b"pong"), "a pong that nobody asked for")
    socket.write(encode_websocket_frame(0, b"message"), "last fragment")
    await exchange.expect_messages(["one message"])


@group.parametrize(
    "ws.turns",
    "WS-12",
    "Later turns {} use the same socket",
    {
        "new-ids": ("with new invocation ids", ["turn-1", "turn-2", "turn-3"]),
        "no-id": ("with no invocation id", ["turn-1", ABSENT]),
    },
)
async def check_turns(context: CaseContext, invocations: list[str]) -> None:
    completed = '{"type":"response.completed"}'
    exchange, socket = await context.start_websocket_exchange(agentInvocationId="turn-1")
    for count, invocation in enumerate(invocations, 1):
        exchange.send(PROMPT, agentInvocationId=invocation)
        await socket.expect_messages([PROMPT] * count)
        socket.send(completed)
        await exchange.expect_messages([completed] * count)
    context.expect_request_count(1)


@group.case("ws.large-up", "WS-13", "A text message of 3.4 MB reaches the upstream")
async def check_large_up(context: CaseContext) -> None:
    await _assert_relayed_to_upstream(context, [make_text(3_400_000)])


@group.parametrize(
    "ws.large-down",
    "WS-13",
    "A {} message of 3.4 MB reaches the runtime",
    {"text": ("text", make_text), "binary": ("binary", make_random_bytes)},
)
async def check_large_down(context: CaseContext, make: Callable[[int], bytes | str]) -> None:
    await _assert_relayed_to_runtime(context, [make(3_400_000)])


_VERBATIM: dict[str, tuple[str, Messages]] = {
    "json": ("JSON messages", [' {"b":1.0, "a":"\\u0041", "a":1e400}', "null", '{"a":1}\n{"b":2}']),
    "keywords": (
        "Messages that look like control messages",
        ["ping", "pong", "[DONE]", '{"type":"ping"}', '{"type":"error"}', " ", "\n"],
    ),
    "buffer-sizes": ("Messages that each fill a common buffer", ["x" * n for n in BUFFER_SIZES]),
    "astral": ("Long messages of four-byte characters", ["a" + MULTIBYTE[-1] * 100_000]),
    "binary-lengths": ("Binary messages of odd lengths", [*map(make_random_bytes, (1, 2, 65_537))]),
}


@group.parametrize(
    "ws.verbatim-up", "WS-3 WS-4", "{} reach the upstream as sent", _VERBATIM, since="0.2"
)
async def check_verbatim_up(context: CaseContext, messages: Messages) -> None:
    await _assert_relayed_to_upstream(context, messages)


@group.parametrize(
    "ws.verbatim-down", "WS-3 WS-4", "{} reach the runtime as sent", _VERBATIM, since="0.2"
)
async def check_verbatim_down(context: CaseContext, messages: Messages) -> None:
    await _assert_relayed_to_runtime(context, messages)


@group.case(
    "ws.mixed-burst",
    "WS-3 WS-4",
    "Small and text messages do not overtake large and binary ones",
    since="0.2",
)
async def check_mixed_burst(context: CaseContext) -> None:
    messages: Messages = [make_random_bytes(900 * KIB), "one", "x" * 900 * KIB, b"two", "three"]
    exchange, socket = await context.start_websocket_exchange()
    socket.send(*messages)
    for message in messages:
        exchange.send(message)
    await socket.expect_messages(messages)
    await exchange.expect_messages(messages)


@group.case(
    "ws.successive-fragments",
    "WS-3 WS-4",
    "Successive fragmented messages keep their own data and kind",
    since="0.2",
)
async def check_successive_fragments(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    for opcode, data in (2, b"binary"), (1, b"text"), (2, b"again"):
        fragments = [
            encode_websocket_frame(opcode, b"", final=False),
            encode_websocket_frame(0, data, final=False),
            encode_websocket_frame(0, b""),
        ]
        socket.write(b"".join(fragments), "a message whose first and last fragments are empty")
    await exchange.expect_messages([b"binary", "text", b"again"])


@group.parametrize(
    "ws.handshake-has",
    "WS-1",
    "The handshake has {}",
    {
        "browser-headers": ("cookie and origin", {"cookie": ["a=1"], "origin": ["https://a.test"]}),
        "empty-value": ("a header with an empty value", {"x-empty": [""]}),
        "vendor-headers": (
            "vendors' headers",
            {"x-api-key": [SECRET], "openai-beta": ["v1"], "content-type": ["application/json"]},
        ),
        "many": ("each of 80 headers", {f"x-h{number}": [str(number)] for number in range(80)}),
    },
    since="0.2",
)
async def check_handshake_has(context: CaseContext, headers: dict[str, list[str]]) -> None:
    await check_handshake_header(context, headers)


@group.case(
    "ws.no-sticky-headers",
    "HTTP-7",
    "A handshake has no header or cookie from an earlier exchange",
    since="0.2",
)
async def check_no_sticky_headers(context: CaseContext) -> None:
    exchange, request = await context.start_handshake(headers={"authorization": [SECRET]})
    request.accept_websocket([("Set-Cookie", "a=1; Path=/")])
    await exchange.wait_for_head(101, rule="WS-1")
    for request in (
        (await context.start_handshake())[1],
        (await context.start_forwarded_exchange())[1],
    ):
        for name in "authorization", "cookie":
            context.expect_equal(name, request.get_header(name), None, at=request.index)


@group.case(
    "ws.handshake-response-variants",
    "WS-1",
    "A 101 response may use any letter case and arrive in small packets",
    since="0.2",
)
async def check_handshake_response_variants(context: CaseContext) -> None:
    exchange, request = await context.start_handshake()
    accept = compute_websocket_accept(request.get_header("sec-websocket-key") or "")
    head = "HTTP/1.1 101 OK\r\nupgrade: WebSocket\r\nconnection: upgrade\r\n"
    head += f"sec-websocket-accept: {accept}"
    request.write(head.encode() + b"\r\n\r\n" + encode_websocket_message("first"), packet_bytes=7)
    await exchange.wait_for_head(101)
    await exchange.expect_messages(["first"], rule="WS-3")


@group.parametrize(
    "ws.rejected",
    "WS-2",
    "A handshake rejected with {} is relayed as a response",
    {
        "400": ("a 400 and no body", 400, b""),
        "403": ("a 403 and a body beyond ASCII", 403, MULTIBYTE.encode()),
        "426": ("a 426", 426, _REFUSAL),
        "500": ("a 500 and a body of 300 KB", 500, b"x" * 300_000),
    },
    since="0.2",
)
async def check_rejected(context: CaseContext, status: int, body: bytes) -> None:
    exchange = context.start_exchange(transport="websocket")
    for _ in range(5):
        if request := await context.wait_for_upstream_request_or_end(exchange):
            request.respond(body, status=status, headers=[("X-Tag", "a"), ("X-Tag", "b")])
    await exchange.expect_clean_end(body, status=status, rule="WS-2")
    head = await exchange.wait_for_head()
    values = split_header_values(head.headers.get("x-tag", []))
    context.expect_equal("x-tag", values, ["a", "b"], at=head.index)


@group.case(
    "ws.send-while-unacknowledged",
    "WS-6",
    "Messages go to the upstream while one from it is unacknowledged",
    since="0.2",
)
async def check_send_while_unacknowledged(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send("one", "two")
    await exchange.wait_for_held_frame(rule="WS-3")
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT])


@group.parametrize(
    "ws.last",
    "WS-7 WS-4",
    "An end {} delivers it before the close",
    {
        "binary": ("that carries a binary message", [b"\xff"]),
        "large": ("that carries a message of 900 KB", ["x" * 900_000]),
        "blocked": ("behind a backlog that the upstream reads late", ["x" * 512 * KIB] * 16),
    },
    since="0.2",
)
async def check_last(context: CaseContext, messages: Messages) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.connection.stop_reading()
    await context.send_sequentially(exchange, messages, end=True)
    await context.wait_for_quiescence()
    socket.connection.resume_reading()
    await socket.expect_messages(messages)
    await socket.expect_closed()
    await exchange.wait_for_end()


@group.case(
    "ws.end-in-handshake",
    "WS-7",
    "An end during the handshake still ends the response",
    since="0.2",
)
async def check_end_in_handshake(context: CaseContext) -> None:
    exchange, request = await context.start_handshake()
    exchange.end()
    await context.wait_for_quiescence()
    await request.accept_websocket().expect_closed()
    await exchange.wait_for_end()


@group.case(
    "ws.close-not-answered",
    "WS-7",
    "The response ends if the upstream disconnects instead of answering the close",
    since="0.2",
)
async def check_close_not_answered(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.connection.reader = lambda data: socket.connection.close()
    exchange.end()
    await exchange.wait_for_end()


@group.case(
    "ws.pings",
    "WS-11",
    "Every ping gets a pong, whatever its payload and within a fragmented message too",
    since="0.2",
)
async def check_pings(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    payloads = [b"", b"\xff" * 125, b"same", b"same", *(b"%d" % number for number in range(20))]
    for count, payload in enumerate(payloads, 1):
        if count == len(payloads):
            socket.write(encode_websocket_frame(1, b"half", final=False), "first fragment")
        socket.ping(payload)
        await context.wait_until(lambda: len(socket.pongs) >= count, "a pong")  # noqa: B023
    context.expect_equal("the payloads of the pongs", socket.pongs, payloads)
    await exchange.expect_messages([])


@group.case(
    "ws.failed-turns", "WS-12", "The socket stays open after a turn that failed", since="0.2"
)
async def check_failed_turns(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    for event in "response.failed", "response.incomplete", "error", "response.completed":
        exchange.send(message := '{"type":"response.create"}', agentInvocationId=event)
        await socket.expect_messages([message])
        socket.send(message := f'{{"type":"{event}"}}')
        await exchange.expect_messages([message])
        socket.discard_data()
        exchange.discard_data()


@group.case(
    "ws.empty-kinds", "WS-4", "An empty message that is relayed keeps its kind", since="0.2"
)
async def check_empty_kinds(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    for empty in b"", "":
        exchange.discard_data()
        socket.discard_data()
        socket.send(empty, "last")
        await context.send_sequentially(exchange, [empty, "last"])
        await context.wait_until(
            lambda: exchange.ended or ("last" in socket.messages and "last" in exchange.messages),
            "the message after the empty one",
            rule="WS-5",
        )
        for what, messages in ("upstream", socket.messages), ("runtime", exchange.messages):
            if len(messages) == 2:  # Dropping it breaks only WS-5.
                context.expect_equal(f"the messages at the {what}", messages, [empty, "last"])
