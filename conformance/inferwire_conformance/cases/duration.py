"""Total, idle and acknowledgement timeouts. These cases only wait, and all run at the same time."""

from collections.abc import Callable

import trio

from ..harness import ANSWER, EVENT, PROMPT, CaseContext, ScriptedExchange
from .common import MIB
from .group import CaseGroup

group = CaseGroup(since="0.2", long=True, slow=True)

_WAIT_SECONDS = 105  # .NET's HttpClient times out after 100 s by default.
_TICK_COUNT = 105


async def _wait_while_open(
    context: CaseContext, *exchanges: ScriptedExchange, on_tick: Callable[[], object] = lambda: None
) -> None:
    """Wait _WAIT_SECONDS, and fail as soon as one of `exchanges` ends."""
    start_time = trio.current_time()
    for _ in range(_TICK_COUNT):
        # A larger --time-scale is for slow machines, whose timeouts are no longer.
        await trio.sleep(_WAIT_SECONDS / _TICK_COUNT * min(1, context.time_scale))
        await context.check_link()
        for exchange in filter(lambda each: each.ended, exchanges):
            expected = f"{exchange.id} stays open"
            seconds = trio.current_time() - start_time
            observed = f"after {seconds:.0f} s, {exchange.summary}"
            if not exchange.failed and not exchange.is_websocket:
                context.add_finding(expected, observed, rule="HTTP-6", at=exchange.last_index)
            context.fail(expected, observed, at=exchange.last_index)
        on_tick()


@group.case(
    "duration.slow-upstream",
    "HTTP-11 HTTP-6",
    "An upstream may take 105 s to read a request, to respond, to continue or to finish",
)
async def check_slow_upstream(context: CaseContext) -> None:
    waiting, waiting_request = await context.start_forwarded_exchange()
    paused = await context.start_streaming_exchange()
    active, active_request = await context.start_streaming_exchange()
    stalled = await context.open_upstream()
    stalled.reads_immediately = False
    uploading = context.start_exchange(stalled)
    uploading.send(body := "x" * 8 * MIB, end=True)

    await _wait_while_open(
        context, waiting, paused[0], active, uploading, on_tick=lambda: active_request.send(EVENT)
    )
    waiting_request.respond(ANSWER)
    await waiting.expect_clean_end(ANSWER)
    await context.finish_stream(*paused)
    active_request.finish()
    await active.expect_clean_end(EVENT * (_TICK_COUNT + 1))
    stalled.resume_reading()
    await context.assert_round_trip(uploading, body)


@group.case("duration.acknowledgement", "FLOW-6 FLOW-1", "An acknowledgement may take 105 s")
async def check_acknowledgement(context: CaseContext) -> None:
    head, head_request = await context.start_forwarded_exchange()
    chunk, chunk_request = await context.start_unacknowledged_exchange()
    head.hold_acknowledgements()
    head_request.respond(ANSWER)
    chunk_request.finish(EVENT)
    await _wait_while_open(context, head, chunk)
    head.release_acknowledgements()
    chunk.release_acknowledgements()
    await head.expect_clean_end(ANSWER)
    await chunk.expect_clean_end(EVENT * 3)


@group.case("duration.request-body", "BODY-1 BODY-2", "A request body may pause for 105 s")
async def check_request_body(context: CaseContext) -> None:
    empty, partial = context.start_exchange(), context.send_request("half", end=False)
    await _wait_while_open(context, empty, partial)
    context.expect_no_complete_request(rule="BODY-2")
    for exchange, body in (empty, " more"), (partial, "half more"):
        exchange.send(" more", end=True)
        await context.assert_round_trip(exchange, body)


@group.case("duration.idle-link", "ISOLATE-1", "The link may be idle for 105 s")
async def check_idle_link(context: CaseContext) -> None:
    await context.assert_round_trip(context.send_request())
    await _wait_while_open(context)
    await context.assert_round_trip(context.send_request())


@group.case(
    "duration.websocket",
    "WS-12",
    "A WebSocket may be idle, wait for an answer or be in use for 105 s",
    needs="websocket",
)
async def check_websocket(context: CaseContext) -> None:
    idle, waiting, active = pairs = [await context.start_websocket_exchange() for _ in range(3)]
    idle[1].send('{"type":"response.completed"}')
    waiting[0].send('{"type":"response.create"}')
    exchanges = [exchange for exchange, _ in pairs]
    await _wait_while_open(context, *exchanges, on_tick=lambda: active[1].send("tick"))
    await active[0].expect_messages(["tick"] * _TICK_COUNT)
    for exchange, socket in pairs:
        exchange.discard_data()
        socket.discard_data()
        exchange.send(PROMPT)
        await socket.expect_messages([PROMPT])
        socket.send("answer")
        await exchange.expect_messages(["answer"])
    context.expect_request_count(3)


@group.case(
    "duration.unanswered-close",
    "WS-7",
    "The response ends within 105 s if the upstream never answers the close frame",
    needs="websocket",
)
async def check_unanswered_close(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.connection.ignore_input()
    exchange.end()
    deadline = trio.current_time() + _WAIT_SECONDS * min(1, context.time_scale)
    while not exchange.ended and trio.current_time() < deadline:
        await context.try_wait_until(lambda: exchange.ended)
    await exchange.wait_for_end()
