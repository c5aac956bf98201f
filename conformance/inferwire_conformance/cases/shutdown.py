"""A provider that gets SIGTERM while exchanges are open.

It may die at once or keep serving. If it exits with status 0, it has shut down of its own accord.
"""

import sys

from ..harness import EVENT, CaseContext, ScriptedExchange
from .group import CaseGroup

group = CaseGroup(since="0.2")


async def _terminate_provider(context: CaseContext, *exchanges: ScriptedExchange) -> None:
    if sys.platform == "win32":
        context.skip("Windows has no SIGTERM")
    await context.wait_for_acknowledgements()
    context.terminate_provider()
    if any(exchange.held_frames for exchange in exchanges):
        await context.pause(0.1)
        for exchange in exchanges:
            exchange.release_acknowledgements()
    await context.try_wait_until(lambda: context.link.closed)
    await context.link.process.wait_for_final_output()
    for exchange in exchanges:
        exchange.require(exchange.failed or not exchange.ended, "no clean end after SIGTERM")
        if context.link.process.returncode == 0:
            exchange.require(exchange.ended, "a response that ends in failure before the exit")


@group.case("shutdown.http", "ISOLATE-1", "SIGTERM completes no unfinished request or response")
async def check_http(context: CaseContext) -> None:
    uploading = context.send_request("half", end=False)
    waiting, _ = await context.start_forwarded_exchange()
    streaming, _ = await context.start_streaming_exchange()
    blocked, request = await context.start_unacknowledged_exchange()
    request.send(EVENT)
    await _terminate_provider(context, uploading, waiting, streaming, blocked)
    for request in context.upstream_requests:
        if request.target == uploading.target and request.complete:
            context.fail("the upload stays incomplete", "a complete request", at=request.end_index)


@group.case(
    "shutdown.websocket",
    "ISOLATE-1",
    "SIGTERM gives no clean end to a WebSocket in a turn or in its handshake",
    needs="websocket",
)
async def check_websocket(context: CaseContext) -> None:
    connecting, _ = await context.start_handshake()
    exchange, socket = await context.start_websocket_exchange()
    exchange.send(message := '{"type":"response.create"}')
    await socket.expect_messages([message], rule="WS-3")
    await _terminate_provider(context, connecting, exchange)
