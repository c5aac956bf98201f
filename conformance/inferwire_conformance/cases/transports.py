"""Steps for cases that apply to both transports."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ..harness import PROMPT, CaseContext, ScriptedExchange, UpstreamRequest
from ..harness.upstream import ScriptedUpstream
from .group import CaseGroup

_Script = Callable[..., Awaitable[None]]


def parametrize_transports(
    group: CaseGroup,
    id_prefix: str,
    rules: str,
    title: str,
    rows: Mapping[str, tuple[Any, ...]] | None = None,
    *,
    needs: str = "",
    **options: Any,
) -> Callable[[_Script], _Script]:
    """Like `group.parametrize`, once for each transport, which is the script's first argument."""

    def declare(script: _Script) -> _Script:
        for transport in "http", "websocket":
            is_websocket = transport == "websocket"
            group.parametrize(
                id_prefix,
                rules,
                title + (", on a WebSocket" if is_websocket else ""),
                {
                    f"{suffix}{'-websocket' * is_websocket}".lstrip("-"): (text, transport, *rest)
                    for suffix, (text, *rest) in (rows or {"": ("",)}).items()
                },
                needs=f"{needs} websocket" if is_websocket else needs,
                **options,
            )(script)
        return script

    return declare


def send_on_transport(
    context: CaseContext, transport: str, upstream: ScriptedUpstream | None = None, **start: Any
) -> ScriptedExchange:
    """Send a complete HTTP request, or start a WebSocket exchange."""
    exchange = context.start_exchange(upstream, transport=transport, **start)
    if transport == "http":
        exchange.send(PROMPT, end=True)
    return exchange


async def assert_served(
    context: CaseContext,
    transport: str,
    upstream: ScriptedUpstream | None = None,
    *,
    rule: str | None = None,
    **start: Any,
) -> UpstreamRequest:
    """Check that data flows in both directions, and return the upstream's request."""
    exchange = send_on_transport(context, transport, upstream, **start)
    if transport == "http":
        return await context.assert_round_trip(exchange, rule=rule)
    request = await context.wait_for_upstream_request(exchange, rule=rule)
    socket = request.accept_websocket()
    await exchange.wait_for_head(101, rule=rule)
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT], rule=rule)
    socket.send("answer")
    await exchange.expect_messages(["answer"], rule=rule)
    return request
