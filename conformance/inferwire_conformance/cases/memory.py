"""Memory that grows with traffic.

Each case sends one kind of large payload in rounds, and reads the peak resident size of the
provider's process tree. A garbage-collected heap grows and then levels off, so the case passes as
soon as growth levels off, and fails only if it never does.
"""

import functools
from collections.abc import Awaitable, Callable

from ..harness import CaseContext, ScriptedExchange, UpstreamRequest, UpstreamWebSocket
from .common import KIB, MIB
from .group import CaseGroup

group = CaseGroup(since="0.2", long=True, needs_new_process=True)

_PAYLOAD_BYTES = 256 * KIB
_PAYLOADS_PER_ROUND = 64
_WINDOW_ROUNDS = 4
_MAX_ROUNDS = 32


async def _assert_memory_levels_off(
    context: CaseContext, send_payload: Callable[[str], Awaitable[None]]
) -> None:
    context.ignore_should_rules()
    tree, round_bytes = context.link.process.tree, _PAYLOAD_BYTES * _PAYLOADS_PER_ROUND
    peaks = []
    for round_index in range(_MAX_ROUNDS):
        for index in range(_PAYLOADS_PER_ROUND):
            await send_payload(f"{round_index:03}-{index:03} " * (_PAYLOAD_BYTES // 8))
        tree.refresh()
        peaks.append(tree.get_peak_resident_bytes())
        window = peaks[-_WINDOW_ROUNDS - 1 :]
        if len(window) > _WINDOW_ROUNDS and window[-1] - window[0] < round_bytes:
            return
    growth, total = (peaks[-1] - peaks[0]) // MIB, round_bytes * (_MAX_ROUNDS - 1) // MIB
    context.fail("memory levels off", f"it grew steadily, by {growth} MiB for {total} MiB of data")


async def _send_request_body(context: CaseContext, payload: str) -> None:
    (await context.assert_round_trip(context.send_request(payload), payload)).body.clear()


async def _send_response_body(context: CaseContext, payload: str) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(payload.encode())
    await exchange.expect_clean_end(payload.encode())
    exchange.discard_data()


async def _send_late_cancel(context: CaseContext, payload: str) -> None:
    finished = context.send_request()
    await context.assert_round_trip(finished)
    # After another round trip, the provider has processed the end's acknowledgement.
    await context.assert_round_trip(context.send_request())
    finished.cancel(cancelReason=payload)


async def _send_cancelled_body(context: CaseContext, payload: str) -> None:
    exchange, request = await context.start_forwarded_exchange(payload)
    exchange.cancel()
    request.body.clear()
    request.connection.close()


async def _send_refused_body(context: CaseContext, payload: str) -> None:
    exchange, request = await context.start_forwarded_exchange(payload)
    exchange.refuse_frames()
    request.respond(b"refused")
    await exchange.wait_for_head()
    request.body.clear()


async def _send_failing_body(context: CaseContext, payload: str) -> None:
    await context.send_request(payload, url=f"http://{context.refusing_address}/").wait_for_end()


@group.parametrize(
    "memory.finished",
    "ISOLATE-8",
    "Memory does not grow with {}",
    {
        "requests": ("the bodies of finished requests", _send_request_body),
        "responses": ("the bodies of finished responses", _send_response_body),
        "late-cancels": ("cancels that arrive after their exchange has ended", _send_late_cancel),
        "cancelled": ("cancelled exchanges", _send_cancelled_body),
        "refused": ("refused exchanges", _send_refused_body),
        "failed": ("failed exchanges", _send_failing_body),
    },
)
async def check_finished(
    context: CaseContext, send: Callable[[CaseContext, str], Awaitable[None]]
) -> None:
    await _assert_memory_levels_off(context, functools.partial(send, context))


async def _send_event(exchange: ScriptedExchange, request: UpstreamRequest, payload: str) -> None:
    exchange.discard_data()
    request.send(payload.encode())
    await exchange.expect_body(payload.encode())


@group.case("memory.open-streams", "ISOLATE-8", "Memory does not grow with relayed response data")
async def check_open_streams(context: CaseContext) -> None:
    # Eight streams, so that each stays below the 128 MiB that BODY-7 requires.
    streams = [await context.start_streaming_exchange() for _ in range(8)]

    async def send_payload(payload: str) -> None:
        streams.append(streams.pop(0))
        await _send_event(*streams[0], payload)

    await _assert_memory_levels_off(context, send_payload)


async def _send_turn(exchange: ScriptedExchange, socket: UpstreamWebSocket, payload: str) -> None:
    exchange.send(payload)
    await socket.expect_messages([payload])
    socket.send(payload)
    await exchange.expect_messages([payload])
    socket.discard_data()
    exchange.discard_data()


@group.case(
    "memory.open-websocket",
    "ISOLATE-8",
    "Memory does not grow with relayed WebSocket messages",
    needs="websocket",
)
async def check_open_websocket(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    await _assert_memory_levels_off(context, functools.partial(_send_turn, exchange, socket))
