"""The reference's handler under the suite: `forward`, plus the optional features."""

import sys
from urllib.parse import quote

import inferwire
from inferwire.core import RequestChunk
from inferwire.handlers import observe

_IDENTITY_FIELDS = (
    "session_id",
    "agent_id",
    "parent_agent_id",
    "agent_invocation_id",
    "interaction_type",
)


def _print_value(name: str, value: str) -> None:
    print(f"inferwire-{name}: {quote(value, safe='')}", file=sys.stderr, flush=True)


def _print_invocation_id(_exchange: inferwire.Exchange, message: RequestChunk) -> None:
    _print_value("message-invocation-id", message.agent_invocation_id or "")


_forward_and_print = observe(inferwire.forward, on_message=_print_invocation_id)


async def handler(exchange: inferwire.Exchange) -> None:
    if "x-inferwire-raise" in exchange.headers:
        if "after-data" in exchange.headers["x-inferwire-raise"]:
            exchange.start(200)
            await exchange.send("partial")
        raise RuntimeError("the request has the header x-inferwire-raise")
    if "x-inferwire-echo" not in exchange.headers:
        await inferwire.forward(exchange)
        return
    identity = {
        f"x-inferwire-{field.replace('_', '-')}": quote(value, safe="")
        for field in _IDENTITY_FIELDS
        if (value := getattr(exchange, field)) is not None
    }
    try:
        await _forward_and_print(exchange.with_headers(identity))
    finally:
        if exchange.cancel_reason is not None:
            _print_value("cancel-reason", exchange.cancel_reason)
