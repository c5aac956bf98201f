"""A link that ends while exchanges are open."""

from ..harness import CaseContext
from .group import CaseGroup

group = CaseGroup()


async def _expect_incomplete(context: CaseContext) -> None:
    # No round trip is possible any more, so wait for the provider to close its end.
    await context.try_wait_until(
        lambda: (
            context.link.closed or any(request.complete for request in context.upstream_requests)
        )
    )
    await context.pause(0.2)
    context.expect_no_complete_request()


@group.parametrize(
    "lost.in-body",
    "LOST-1",
    "A body stays incomplete when the link is {}",
    {"closed": ("closed", False), "reset": ("reset", True)},
)
async def check_in_body(context: CaseContext, reset: bool) -> None:
    context.start_exchange().send("half")
    await context.wait_for_quiescence()
    context.runtime.drop_link(reset=reset)
    await _expect_incomplete(context)


@group.case("lost.in-frame", "LOST-1", "An end whose frame lacks its last byte counts for nothing")
async def check_in_frame(context: CaseContext) -> None:
    exchange = context.send_request("half", end=False)
    await context.wait_for_quiescence()
    # The JSON is whole, but the frame is one byte of white space short.
    context.runtime.encode_frame = lambda body: (
        b"Content-Length: %d\r\n\r\n%b" % (len(body) + 1, body)
    )
    exchange.end()
    context.note("runtime", "provider", "that frame lacks its last byte")
    context.runtime.drop_link()
    await _expect_incomplete(context)


@group.case(
    "lost.closes-requests", "LOST-2", "Requests that wait for a head or for data are closed"
)
async def check_closes_requests(context: CaseContext) -> None:
    await context.start_forwarded_exchange()
    await context.start_streaming_exchange()
    context.runtime.drop_link()
    for request in context.upstream_requests:
        await request.connection.expect_closed()


@group.parametrize(
    "lost.closes",
    "LOST-2",
    "A stream is closed when the link ends {}",
    {
        "in-header": ("within a frame's header", b"Content-Len"),
        "in-body": ("within a frame's body", b'Content-Length: 99\r\n\r\n{"jsonrpc"'),
    },
)
async def check_closes(context: CaseContext, last_bytes: bytes) -> None:
    _, request = await context.start_streaming_exchange()
    context.runtime.write(last_bytes)
    context.runtime.drop_link()
    await request.connection.expect_closed()


@group.case(
    "lost.closes-unacknowledged", "LOST-2", "A stream that waits for an acknowledgement is closed"
)
async def check_closes_unacknowledged(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange(hold=True)
    request.send(b"more")
    await exchange.wait_for_held_frame(rule="FLOW-2")
    context.runtime.drop_link(reset=True)
    await request.connection.expect_closed()


@group.case("lost.closes-websocket", "LOST-2", "An idle WebSocket is closed", needs="websocket")
async def check_closes_websocket(context: CaseContext) -> None:
    _, socket = await context.start_websocket_exchange()
    context.runtime.drop_link()
    await socket.expect_closed()


@group.case(
    "lost.closes-many",
    "LOST-2",
    "Forty open streams are all closed after a reset",
    since="0.2",
    long=True,
)
async def check_closes_many(context: CaseContext) -> None:
    for _ in range(40):
        await context.start_streaming_exchange()
    context.runtime.drop_link(reset=True)
    for request in context.upstream_requests:
        await request.connection.expect_closed()


@group.case(
    "lost.closes-handshake",
    "LOST-2",
    "A WebSocket handshake that hangs is closed",
    needs="websocket",
    since="0.2",
    long=True,
)
async def check_closes_handshake(context: CaseContext) -> None:
    _, request = await context.start_handshake()
    context.runtime.drop_link()
    await request.connection.expect_closed()


@group.case(
    "lost.broken-header",
    "LOST-1",
    "A body stays incomplete when the link ends with an invalid header block",
    since="0.2",
    long=True,
)
async def check_broken_header(context: CaseContext) -> None:
    context.send_request("half", end=False)
    await context.wait_for_quiescence()
    context.runtime.write(b"Content-Length: many\r\n\r\n")
    context.runtime.drop_link()
    await _expect_incomplete(context)
