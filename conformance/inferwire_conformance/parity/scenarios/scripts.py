"""Scripts and scenario transformations that several subjects use."""

from collections.abc import Sequence

import attrs

from ..context import ModelCall
from ..scenario import CHAT, HANDSHAKE, MESSAGE, WEBSOCKET, Behavior, Scenario, Script

ERROR_BODY = '{"error": {"message": "The upstream says: déjà vu"}}'.encode()


def respond_with(
    status: int, headers: Sequence[tuple[str, str]] = (), body: bytes = ERROR_BODY
) -> Script:
    """Return a script that sends this response. Header values may have placeholders."""

    async def respond(call: ModelCall) -> None:
        fields = [(name, call.context.substitute(value)) for name, value in headers]
        fields.append(("Content-Type", "application/json"))
        call.request.respond(body, status=status, headers=fields)

    return respond


def write_and_close(data: bytes) -> Script:
    """Return a script that writes `data`, and closes the connection."""

    async def write(call: ModelCall) -> None:
        call.request.write_and_close(data)

    return write


async def abort_and_observe(call: ModelCall) -> None:
    """Abort the turn, and add to the request's summary whether the client then disconnects."""
    context = call.context
    context.pending_script_count += 1
    context.turn.is_aborted = True
    await context.abort_turn()
    is_closed = await context.recorder.try_wait_until(
        lambda: call.request.connection.closed or (call.websocket and call.websocket.is_closed)
    )
    call.received.summary += " (closed)" if is_closed else " (left open)"
    context.pending_script_count -= 1
    context.recorder.notify_waiters()


def make_websocket_variant(scenario: Scenario, rule: str | None = None) -> Scenario:
    """Return `scenario` on the WebSocket transport. Each chat request becomes a handshake."""
    requests = []
    for request in scenario.alone.requests:
        is_chat = request.startswith(CHAT)
        requests += [request.replace(CHAT, HANDSHAKE), MESSAGE] if is_chat else [request]
    return attrs.evolve(
        scenario,
        name=f"{scenario.name}-ws",
        rule=rule or scenario.rule,
        condition=f"{scenario.condition}, on a WebSocket",
        provider={**scenario.provider, **WEBSOCKET},
        alone=Behavior(scenario.alone.outcomes, tuple(requests)),
    )
