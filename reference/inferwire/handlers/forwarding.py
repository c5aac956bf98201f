"""The default handler."""

from collections.abc import Container
from contextvars import ContextVar

from ..core import Headers, Transport
from ..drivers.exchange import Exchange, Handler
from ..drivers.relay import Observer
from ..errors import UpstreamError
from ..forwarding import parse_request_url

# While it is set, this handler takes the place of every upstream. A replay sets it.
upstream_override: ContextVar[Handler | None] = ContextVar("upstream_override", default=None)


async def forward(exchange: Exchange, *, raise_on: Container[int] = ()) -> None:
    """Send the request to its URL as the runtime would have, and stream the response back.

    Args:
        exchange: The request.
        raise_on: Statuses that are not relayed. They raise UpstreamError, with the status as its
            `code`, so that the caller can try another upstream.

    Raises:
        UpstreamError: The upstream is unreachable, or its response failed.
        BadRequest: The request is invalid, so a retry would fail too.
    """

    def check_status(status: int, _headers: Headers) -> None:
        if status in raise_on:
            raise UpstreamError(f"the upstream responded with status {status}", str(status))

    if raise_on:
        exchange = exchange.with_observer(Observer(on_head=check_status))
    if override := upstream_override.get():
        await override(exchange)
        return
    # Imported on first use, to shorten the start of a command.
    if exchange.transport is Transport.HTTP:
        from ..drivers.http import relay_http as relay
    else:
        from ..drivers.websocket import relay_websocket as relay

    limits = exchange.driver.limits
    for _ in range(limits.redirects + 1):
        url = parse_request_url(exchange.method, exchange.url, exchange.transport)
        if (redirect := await relay(exchange, url)) is None:
            return
        exchange = exchange.with_url(redirect.url).with_method(redirect.method)
        exchange = exchange.with_headers(redirect.header_changes)
        if not redirect.keeps_body and exchange.transport is Transport.HTTP:
            exchange = exchange.with_body(b"")
    raise UpstreamError(f"the number of redirects {limits.format_limit_message('redirects')}")
