"""Functions that build a handler from settings, or from other handlers."""

import fnmatch
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import urlsplit

from ..core import Headers, HeadersLike, RequestChunk, Transport, normalize_headers
from ..credentials import redact_url
from ..drivers.exchange import Exchange, Handler
from ..drivers.relay import Observer
from ..errors import BadRequest
from ..forwarding.urls import parse_url
from .forwarding import forward

Predicate = Callable[[Exchange], bool]

_MATCHABLE = (
    "host",
    "transport",
    "session_id",
    "agent_id",
    "parent_agent_id",
    "agent_invocation_id",
    "interaction_type",
)


def rewrite(
    handler: Handler = forward,
    *,
    to: str | None = None,
    strip: str = "",
    headers: Mapping[str, str | Sequence[str] | None] | None = None,
    keep_credentials: bool = False,
) -> Handler:
    """Return a handler that changes the request's URL and headers.

    Args:
        handler: Receives the changed request.
        to: The new base URL. The request's path and query are appended to it.
        strip: A prefix to remove from the request's path first.
        headers: Headers to set afterwards, or to remove where the value is None.
        keep_credentials: Keep every header and query value. By default another origin gets only
            those that are known to hold no credential.

    Raises:
        BadRequest: `to` is not a valid URL.
    """
    destination = None if to is None else parse_url(to).origin

    async def handle_rewritten(exchange: Exchange) -> None:
        if to is not None:
            trusted = keep_credentials or parse_url(exchange.url).origin == destination
            url = _rebase_url(exchange, to, strip, trusted)
            exchange = exchange.with_url(url, keep_credentials=trusted)
        await handler(exchange.with_headers(headers) if headers else exchange)

    return handle_rewritten


def _rebase_url(exchange: Exchange, to: str, strip: str, trusted: bool) -> str:
    old, new = urlsplit(exchange.url), urlsplit(to)
    prefix = f"/{strip.lstrip('/')}".rstrip("/")
    if not f"{old.path}/".startswith(f"{prefix}/"):
        raise BadRequest(f"the request's path does not begin with {strip}")
    scheme = "ws" if exchange.transport is Transport.WEBSOCKET else "http"
    query = [item for item in old.query.split("&") if trusted or redact_url(f"?{item}")[1:] == item]
    return new._replace(
        scheme=f"{scheme}s" if parse_url(to).origin.secure else scheme,
        path=new.path.rstrip("/") + old.path.removeprefix(prefix),
        query="&".join(filter(None, (new.query, *query))),
    ).geturl()


def route(*routes: tuple[Predicate, Handler], default: Handler = forward) -> Handler:
    """Return a handler that calls the first of `routes` whose predicate is true, or `default`."""

    async def handle_routed(exchange: Exchange) -> None:
        await next((handler for is_match, handler in routes if is_match(exchange)), default)(
            exchange
        )

    return handle_routed


def match(**patterns: str | None) -> Predicate:
    """Return a predicate for `route` that is true if all `patterns` match.

    Args:
        patterns: By `host`, `transport` or identity field, a pattern that may use `*` and `?`, or
            None to match an absent field.

    Raises:
        TypeError: A keyword is not one of those fields.
    """
    if unknown := patterns.keys() - _MATCHABLE:
        raise TypeError(f"cannot match on {min(unknown)}: choose from {', '.join(_MATCHABLE)}")
    expressions = {
        name: re.compile(fnmatch.translate(pattern.lower() if name == "host" else pattern))
        for name, pattern in patterns.items()
        if pattern is not None
    }

    def is_match(exchange: Exchange, name: str) -> bool:
        value = getattr(exchange, name)
        if name not in expressions:
            return value is None
        return value is not None and bool(expressions[name].match(value))

    return lambda exchange: all(is_match(exchange, name) for name in patterns)


def refuse(message: str, status: int = 400) -> Handler:
    """Return a handler that calls `Exchange.refuse(message, status)` for every request."""

    async def handle_refused(exchange: Exchange) -> None:
        exchange.refuse(message, status)

    return handle_refused


def answer(body: bytes | str, status: int = 200, headers: HeadersLike = ()) -> Handler:
    """Return a handler that responds to every request with `status`, `headers` and `body`."""
    head = normalize_headers(headers)

    async def handle_answered(exchange: Exchange) -> None:
        await exchange.respond(status, head, body)

    return handle_answered


def observe(
    handler: Handler = forward,
    *,
    on_message: Callable[[Exchange, RequestChunk], object] | None = None,
    on_head: Callable[[Exchange, int, Headers], object] | None = None,
    on_data: Callable[[Exchange, bytes | str], object] | None = None,
) -> Handler:
    """Return a handler that runs `handler` and reports its traffic to callbacks.

    Args:
        handler: Serves the request.
        on_message: Gets the exchange and each WebSocket message from the runtime.
        on_head: Gets the exchange, and the response's status and headers.
        on_data: Gets the exchange, and each chunk or message of the response.
    """

    async def handle_observed(exchange: Exchange) -> None:
        observer = Observer(
            on_message=functools.partial(on_message, exchange) if on_message else None,
            on_head=functools.partial(on_head, exchange) if on_head else None,
            on_data=functools.partial(on_data, exchange) if on_data else None,
        )
        await handler(exchange.with_observer(observer))

    return handle_observed
