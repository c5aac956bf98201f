"""Large bodies and messages, at the minimums that SPEC.md states, and large numbers of them."""

from collections.abc import Callable

from ..harness import EVENT_STREAM, CaseContext
from ..harness.websocket import encode_websocket_frame
from ..harness.write_queue import split_bytes
from .common import KIB, MIB, make_random_bytes, make_text
from .group import CaseGroup
from .transports import parametrize_transports, send_on_transport

group = CaseGroup(since="0.2")

_MESSAGE_BYTES = 4 * MIB  # WS-13
_EXCHANGE_COUNT = 128  # ISOLATE-7


def _make_exact_text(size: int) -> str:
    """Return text of exactly `size` bytes in UTF-8. Its JSON is longer, because of escapes."""
    text = make_text(size)
    return text + '"' * (size - len(text.encode()))


def _make_large_text(size: int) -> str:
    """Return numbered blocks of ASCII, which is far cheaper than `_make_exact_text`."""
    return "".join(f"{index:07} " * (8 * KIB) for index in range(size // (64 * KIB)))


_MakeData = Callable[[int], bytes | str]
_KINDS = {"text": ("text", _make_exact_text), "binary": ("binary", make_random_bytes)}


@group.parametrize(
    "size.message-up",
    "WS-13 WS-3",
    "A {} message of exactly 4 MiB reaches the upstream, ahead of a small one",
    _KINDS,
    needs="websocket",
)
async def check_message_up(context: CaseContext, make_data: _MakeData) -> None:
    messages = [make_data(_MESSAGE_BYTES), "small"]
    exchange, socket = await context.start_websocket_exchange()
    await context.send_sequentially(exchange, messages)
    await socket.expect_messages(messages)


@group.parametrize(
    "size.message-down",
    "WS-13 WS-3",
    "A {} message of exactly 4 MiB reaches the runtime, ahead of a small one",
    _KINDS,
    needs="websocket",
)
async def check_message_down(context: CaseContext, make_data: _MakeData) -> None:
    messages = [make_data(_MESSAGE_BYTES), "small"]
    exchange, socket = await context.start_websocket_exchange()
    socket.send(*messages)
    await exchange.expect_messages(messages)


@group.case(
    "size.message-fragments",
    "WS-13 WS-3",
    "A message of 4 MiB in 2,048 fragments becomes one chunk",
    needs="websocket",
    long=True,
)
async def check_message_fragments(context: CaseContext) -> None:
    message = _make_exact_text(_MESSAGE_BYTES)
    first, *middle, last = split_bytes(message.encode(), 2 * KIB)
    frames = [
        encode_websocket_frame(1, first, final=False),
        *(encode_websocket_frame(0, fragment, final=False) for fragment in middle),
        encode_websocket_frame(0, last),
    ]
    exchange, socket = await context.start_websocket_exchange()
    socket.write(b"".join(frames), "a message in 2,048 fragments")
    await exchange.expect_messages([message])


async def _assert_request_relayed(context: CaseContext, size: int, make_data: _MakeData) -> None:
    body = make_data(size)
    request = await context.assert_round_trip(context.send_request(body), body)
    request.body.clear()


async def _assert_response_relayed(context: CaseContext, size: int, is_chunked: bool) -> None:
    body = _make_large_text(size).encode()
    exchange, request = await context.start_forwarded_exchange()
    if is_chunked:
        request.start_chunked_response(headers=EVENT_STREAM)
        request.finish(body)
    else:
        request.respond(body)
    await exchange.expect_clean_end(body)


@group.case(
    "size.request-17-mib", "BODY-7 BODY-1", "A request of 17 MiB in one frame is relayed", long=True
)
async def check_large_request(context: CaseContext) -> None:
    await _assert_request_relayed(context, 17 * MIB, _make_large_text)


@group.case("size.response-17-mib", "BODY-7 HTTP-6", "A response of 17 MiB is relayed")
async def check_large_response(context: CaseContext) -> None:
    await _assert_response_relayed(context, 17 * MIB, is_chunked=True)


@group.parametrize(
    "size.request-64-mib",
    "BODY-7 BODY-1",
    "A {} request of 64 MiB in one frame is relayed",
    _KINDS | {"text": ("text", _make_large_text)},
    long=True,
)
async def check_minimum_request(context: CaseContext, make_data: _MakeData) -> None:
    await _assert_request_relayed(context, 64 * MIB, make_data)


@group.parametrize(
    "size.response-128-mib",
    "BODY-7 HTTP-6",
    "A {} response of 128 MiB is relayed",
    {"chunked": ("chunked", True), "sized": ("fixed-length", False)},
    long=True,
)
async def check_minimum_response(context: CaseContext, is_chunked: bool) -> None:
    await _assert_response_relayed(context, 128 * MIB, is_chunked)


@parametrize_transports(
    group,
    "size.open-exchanges",
    "ISOLATE-7",
    "128 responses stream from one upstream together",
    long=True,
)
async def check_open_exchanges(context: CaseContext, transport: str) -> None:
    exchanges = [send_on_transport(context, transport) for _ in range(_EXCHANGE_COUNT)]
    senders: list[Callable[[bytes], None]] = []
    for exchange in exchanges:
        request = await context.wait_for_upstream_request(exchange)
        if transport == "websocket":
            senders.append(request.accept_websocket().send)
        else:
            request.start_chunked_response()
            senders.append(request.send)
    for exchange, send in zip(exchanges, senders, strict=True):
        send(exchange.id.encode())
    for exchange in exchanges:
        await exchange.expect_body(exchange.id.encode())


@group.case("size.request-chunks", "BODY-1", "A body of 11,000 chunks is relayed", long=True)
async def check_request_chunks(context: CaseContext) -> None:
    chunks = [f"{number}," for number in range(11_000)]
    exchange = context.start_exchange()
    await context.send_sequentially(exchange, chunks, end=True)
    await context.assert_round_trip(exchange, "".join(chunks))


@group.case(
    "size.response-frames",
    "HTTP-6 FLOW-6",
    "A stream of 70,000 frames is relayed while an older call awaits its reply",
    long=True,
)
async def check_response_frames(context: CaseContext) -> None:
    # Call ids pass 2**16. A provider with one call in flight in all (ISOLATE-6) gets its reply.
    older, older_request = await context.start_unacknowledged_exchange()
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response(headers=EVENT_STREAM)
    if not await context.try_wait_until(lambda: exchange.head):
        older.release_acknowledgements()
    for number in range(70_000):
        request.send(event := b"data: %d\n\n" % number)
        await exchange.expect_body(event)
        exchange.discard_data()
    older.release_acknowledgements()
    older_request.finish()
    await older.expect_clean_end(rule="FLOW-6")


@group.case(
    "size.message-backlog",
    "WS-3",
    "2,000 messages in each direction at once are all relayed",
    needs="websocket",
    long=True,
)
async def check_message_backlog(context: CaseContext) -> None:
    messages = [f"message {number}" for number in range(2000)]
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send(*messages)
    await context.release_when_quiescent(exchange)
    await context.send_sequentially(exchange, messages)
    await socket.expect_messages(messages)
    await exchange.expect_messages(messages)


@group.case(
    "size.turns", "WS-12 WS-3", "One socket serves 2,100 turns", needs="websocket", long=True
)
async def check_turns(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    for number in range(2100):
        exchange.send(message := f"turn {number}", agentInvocationId=message)
        await socket.expect_messages([message])
        socket.send(message)
        await exchange.expect_messages([message])
        socket.discard_data()
        exchange.discard_data()
