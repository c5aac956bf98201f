"""The `Exchange` that a handler is given."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs
from trio.lowlevel import cancel_shielded_checkpoint, checkpoint, checkpoint_if_cancelled

from ..core import (
    Headers,
    HeadersLike,
    LocalProtocolError,
    RequestChunk,
    Transport,
    is_token,
    normalize_headers,
)
from ..credentials import filter_allowlisted_headers
from ..errors import BadRequest
from ..forwarding import parse_url
from .async_exchange import AsyncExchange
from .body import RequestBody
from .relay import Observer, Relay

Handler = Callable[["Exchange"], Awaitable[None]]
"""An async function that takes an `Exchange` and ends its response."""


@attrs.frozen(eq=False)
class Exchange:
    """One request, and the methods that send its response.

    It is immutable: each `with_` method returns a copy with a changed request and the same
    response. Every async method is a trio checkpoint.

    Attributes:
        method: The HTTP method.
        url: The absolute URL.
        headers: Maps each lower-case name to a list of values.
    """

    relay: Relay = attrs.field(repr=False)
    body: RequestBody = attrs.field(repr=False)
    _original_body: RequestBody = attrs.field(repr=False)
    method: str
    url: str = attrs.field(repr=False)
    headers: Headers = attrs.field(repr=False)

    @property
    def driver(self) -> AsyncExchange:
        """The state that all copies share. It is for inferwire's own drivers."""
        return self.relay.driver

    @property
    def original(self) -> "Exchange":
        """A copy with the request as the runtime sent it, before any `with_` method."""
        request = self.driver.core.request
        return attrs.evolve(
            self,
            body=self._original_body,
            method=request.method,
            url=request.url,
            headers=request.headers,
        )

    @property
    def request_id(self) -> str:
        """The runtime's opaque id for this exchange."""
        return self.driver.core.request.request_id

    @property
    def transport(self) -> Transport:
        """The transport that the runtime asked for, equal to "http" or "websocket"."""
        return self.driver.core.request.transport

    @property
    def session_id(self) -> str | None:
        """The session that caused the request, or None outside a session."""
        return self.driver.core.request.session_id

    @property
    def agent_id(self) -> str | None:
        """The agent that issued the request, or None outside an agent's turn."""
        return self.driver.core.request.agent_id

    @property
    def parent_agent_id(self) -> str | None:
        """The parent of that agent, or None for a root agent."""
        return self.driver.core.request.parent_agent_id

    @property
    def agent_invocation_id(self) -> str | None:
        """The agentic loop, if any. On websocket, the first one: each message has its own id."""
        return self.driver.core.request.agent_invocation_id

    @property
    def interaction_type(self) -> str | None:
        """The runtime's classification, such as "conversation-agent", or None."""
        return self.driver.core.request.interaction_type

    @property
    def cancel_reason(self) -> str | None:
        """The reason that the runtime gave with its cancel, or None."""
        return self.driver.core.cancel_reason

    @property
    def started(self) -> bool:
        """True once the head has been sent or the exchange has been aborted."""
        return self.driver.core.started

    @property
    def host(self) -> str:
        """The host of `url`, in lower case. Raises BadRequest if the URL is invalid."""
        return parse_url(self.url).origin.host.removesuffix(".")

    def with_headers(self, changes: Mapping[str, str | Sequence[str] | None]) -> "Exchange":
        """Return a copy with the headers in `changes` set, or removed where the value is None.

        Raises:
            BadRequest: A name or a value is not valid in HTTP.
        """
        changed = {name.lower() for name in changes}
        headers = {name: values for name, values in self.headers.items() if name not in changed}
        try:
            headers |= normalize_headers({n: v for n, v in changes.items() if v is not None})
        except ValueError as error:
            raise BadRequest(str(error)) from None
        return self._replace_head(self.url, headers)

    def with_url(self, url: str, *, keep_credentials: bool = False) -> "Exchange":
        """Return a copy for `url`.

        Args:
            url: The new absolute URL.
            keep_credentials: Keep every header but `host`. By default, a copy for another origin
                keeps only the headers that are known to hold no credential.

        Raises:
            BadRequest: The URL is invalid.
        """
        if parse_url(url).origin == parse_url(self.url).origin:
            return self._replace_head(url, self.headers)
        headers = self.headers if keep_credentials else filter_allowlisted_headers(self.headers)
        return self._replace_head(url, {n: v for n, v in headers.items() if n != "host"})

    def with_method(self, method: str) -> "Exchange":
        """Return a copy with this `method`. Raises BadRequest if it is not an HTTP token."""
        if not is_token(method):
            raise BadRequest("method must be an HTTP token")
        return attrs.evolve(self, method=method)

    def with_body(self, body: bytes) -> "Exchange":
        """Return a copy with this request `body`. Raises LocalProtocolError on websocket."""
        self._require_transport(Transport.HTTP, "with_body")
        return attrs.evolve(self, body=RequestBody(self.driver, body))

    def with_observer(self, observer: Observer) -> "Exchange":
        """Return a copy that also calls `observer`. `inferwire.handlers.observe` uses it."""
        return attrs.evolve(self, relay=Relay(self.driver, (*self.relay.observers, observer)))

    async def read(self) -> bytes:
        """Return the whole HTTP request body. It can be read again, or forwarded.

        Raises:
            BadRequest: The body exceeds the limit `request_bytes`.
            LocalProtocolError: The transport is websocket, or the response has ended.
        """
        self._require_transport(Transport.HTTP, "read")
        await checkpoint()
        return await self.body.read_all()

    async def receive(self) -> RequestChunk | None:
        """Return the next WebSocket message, or None once the runtime has closed its side.

        Raises:
            LocalProtocolError: The transport is http, or the response has ended.
        """
        self._require_transport(Transport.WEBSOCKET, "receive")
        await checkpoint()
        return await self.relay.receive()

    def start(self, status: int, headers: HeadersLike = (), reason: str | None = None) -> None:
        """Send the response head.

        Args:
            status: The HTTP status. On websocket, the runtime sends no message before a 101.
            headers: A mapping of names to a value or a list of values, or a list of pairs.
            reason: The reason phrase.

        Raises:
            LocalProtocolError: A head has been sent, or an argument is invalid.
        """
        if self.relay.observers:
            self.relay.notify_head(status, headers := normalize_headers(headers))
        self.driver.core.start(status, headers, reason)
        self.driver.flush()

    async def send(self, data: bytes | str, *, end: bool = False) -> None:
        """Send part of the body, or one WebSocket message. Waits while the buffer is full.

        Args:
            data: On websocket, `str` is a text message and `bytes` a binary one.
            end: Also end the response. Empty `data` is then not a message.

        Raises:
            LocalProtocolError: No head has been sent, or the response has ended.
        """
        await checkpoint_if_cancelled()
        await self.relay.send(data, end=end)
        await cancel_shielded_checkpoint()  # Last, so that the frame is written without delay.

    def end(self) -> None:
        """End the response cleanly, and discard what is unread of the request.

        Raises:
            LocalProtocolError: No head has been sent, or the response has ended.
        """
        self.driver.end()

    async def respond(
        self, status: int, headers: HeadersLike = (), body: bytes | str = b""
    ) -> None:
        """Send a whole response: `start(status, headers)`, and then `send(body, end=True)`.

        Raises:
            LocalProtocolError: A head has been sent, or an argument is invalid.
        """
        await checkpoint_if_cancelled()
        self.start(status, headers)
        await self.send(body, end=True)

    def fail(self, message: str, code: str | None = None) -> None:
        """End an unfinished response with an error frame, which the runtime retries.

        Args:
            message: The error's message. The request's credentials are redacted from it.
            code: The error's code.
        """
        self.driver.core.fail(self.driver.redact(message), code)
        self.driver.flush()

    def refuse(self, message: str, status: int = 400) -> None:
        """Respond with a JSON error.

        Args:
            message: The error's message. The request's credentials are redacted from it.
            status: The HTTP status. The runtime shows the message of a 400, and does not retry.

        Raises:
            LocalProtocolError: A head has been sent.
        """
        self.driver.core.refuse(self.driver.redact(message), status)
        self.relay.notify_head(status, {})
        self.driver.flush()

    def _replace_head(self, url: str, headers: Headers) -> "Exchange":
        self.driver.register_secrets(url, headers)
        return attrs.evolve(self, url=url, headers=headers)

    def _require_transport(self, transport: Transport, method_name: str) -> None:
        if self.transport is not transport:
            raise LocalProtocolError(f"{method_name}() is for the {transport} transport")
