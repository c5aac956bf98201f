"""Resources that leak, wrap or are evicted after many exchanges, for each kind of ending."""

import trio

from ..harness import ANSWER, PROMPT, CaseContext
from .endings import HTTP_ENDINGS, WEBSOCKET_ENDINGS, Ending, raise_in_handler
from .group import CaseGroup

group = CaseGroup(since="0.2")

_CONCURRENCY = 10
_MAX_OPEN_CONNECTIONS = 150  # Far more than the concurrency needs, even if all are kept for reuse.


async def _repeat_exchange(context: CaseContext, run_exchange: Ending, count: int) -> None:
    upstream, remaining = context.upstream, iter(range(count))

    def is_within_connection_limit() -> bool:
        upstream.connections = [each for each in upstream.connections if not each.closed]
        return len(upstream.connections) <= _MAX_OPEN_CONNECTIONS

    async def run_worker() -> None:
        for _ in remaining:
            await run_exchange(context)
            expected = "the provider closes the connections of exchanges that have ended"
            await context.wait_until(is_within_connection_limit, expected)

    async with trio.open_nursery() as nursery:
        for _ in range(_CONCURRENCY):
            nursery.start_soon(run_worker)


async def _assert_still_serves(
    context: CaseContext, run_exchange: Ending, count: int, *, websocket: bool = False
) -> None:
    """Run `count` exchanges, and check that older and newer ones are unaffected."""
    context.ignore_should_rules()
    uploading = context.send_request("half", end=False)
    waiting, waiting_request = await context.start_forwarded_exchange()
    streaming = await context.start_streaming_exchange()
    if websocket:
        idle, socket = await context.start_websocket_exchange()

    await _repeat_exchange(context, run_exchange, count)

    await context.assert_round_trip(context.send_request())
    uploading.send(" and half", end=True)
    await context.assert_round_trip(uploading, "half and half", rule="ISOLATE-4")
    waiting_request.respond(ANSWER)
    await waiting.expect_clean_end(ANSWER, rule="ISOLATE-4")
    streaming[0].cancel()
    await streaming[1].connection.expect_closed(rule="CANCEL-3")
    if websocket:
        idle.send(PROMPT)
        await socket.expect_messages([PROMPT], rule="ISOLATE-4")


_RULES = "ISOLATE-5 ISOLATE-4"


def _declare_cases(count: int, names: set[str], *, long: bool) -> None:
    for noun, endings in ("requests", HTTP_ENDINGS), ("WebSockets", WEBSOCKET_ENDINGS):
        websocket = endings is WEBSOCKET_ENDINGS
        group.parametrize(
            f"count.{count}",
            _RULES,
            f"The provider still serves after {count:,} {noun} that {{}}",
            {name: row for name, row in endings.items() if name in names},
            needs="websocket" if websocket else "",
            long=long,
        )(
            lambda context, ending, websocket=websocket: _assert_still_serves(
                context, ending, count, websocket=websocket
            )
        )


# Pools and tables commonly have 256, 1,024 or 10,000 entries. Every ending exceeds the first, and
# one of each kind the second, which keeps `--long` within minutes.
_KINDS = {"complete", "cancelled-in-stream", "refused-chunk", "reset", "unreachable", "ws-closed"}
_declare_cases(270, {"refused-chunk"}, long=False)
_declare_cases(270, {*HTTP_ENDINGS, *WEBSOCKET_ENDINGS} - _KINDS, long=True)
_declare_cases(1100, _KINDS, long=True)
_declare_cases(11_000, {"bad-url"}, long=True)


@group.case(
    "count.handler-errors",
    _RULES,
    "The provider still serves after its handler threw 1,100 times",
    needs="handler-error",
    long=True,
)
async def check_handler_errors(context: CaseContext) -> None:
    await _assert_still_serves(context, raise_in_handler, 1100)
