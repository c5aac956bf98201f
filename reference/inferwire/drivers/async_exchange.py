"""Makes one of the core's exchanges awaitable, and holds its cancel scope."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import trio

from .. import core
from ..forwarding import redact_credentials
from ..limits import Limits

if TYPE_CHECKING:  # inferwire-runtime imports h11 only after it has started the runtime.
    from ..http_client.pool import ConnectionPool

# After `accepted: false` the response is usually almost complete. Reading on briefly allows its
# connection to be reused.
_GRACE_SECONDS = 0.1
_GRACE_BYTES = 64 * 1024


class RecorderProtocol(Protocol):
    """What a link needs from a recorder."""

    def observe(self, outgoing: bool, message: dict[str, object], raw: bytes, /) -> None: ...

    def flush(self) -> None: ...

    def set_caller(self, call: Callable[[str, object], object]) -> None: ...

    def add_request_secrets(self, url: str, headers: core.Headers) -> None: ...


class LinkProtocol(Protocol):
    """What a built-in handler may use of the link that carries its exchange."""

    runtime_version: str | None

    async def call(self, method: str, params: object = None) -> Any: ...


class AsyncExchange:
    """The state that all copies of an `inferwire.Exchange` share.

    Its methods yield to the scheduler only when they have to wait.
    """

    def __init__(
        self,
        exchange: core.Exchange,
        link: LinkProtocol,
        flush: Callable[[], object],
        pool: "ConnectionPool",
        limits: Limits,
        recorder: RecorderProtocol | None,
    ) -> None:
        self.core = exchange
        self.pool = pool
        self.limits = limits
        self.flush = flush  # Writes the core's output and dispatches its events.
        self.link = link
        # Shielded, so that a handler is cancelled only after the core has ended its exchange.
        self.cancel_scope = trio.CancelScope(shield=True)
        self.readable = trio.lowlevel.ParkingLot()
        self.writable = trio.lowlevel.ParkingLot()
        self._recorder = recorder
        self.requests = [(exchange.request.url, exchange.request.headers)]
        self._grace_bytes: int | None = None  # What may still be sent after an abort.

    async def receive(self, *, keep: bool = False) -> core.RequestChunk | None:
        """Return the next request chunk, or None at the end of the request."""
        while (item := self.core.read(keep=keep)) is core.RequestState.OPEN:
            await self.readable.park()
        if item is core.RequestState.ABORTED:
            if self.core.response_state is core.ResponseState.ABANDONED:
                self.cancel_scope.cancel()
            await trio.lowlevel.checkpoint()
            raise core.LocalProtocolError("the request cannot be read once the response has ended")
        return item if isinstance(item, core.RequestChunk) else None

    async def send(self, data: bytes | str, end: bool) -> None:
        """Queue `data`, and wait while the response buffer is full."""
        if self._grace_bytes is not None:
            self._grace_bytes -= len(data) or 1
            if self._grace_bytes < 0 and not end:
                self.cancel_scope.cancel()
            await trio.lowlevel.checkpoint()
        if data or not end:
            self.core.send(data)
        if end:
            self.end()
            return
        self.flush()
        while self.core.full:
            await self.writable.park()

    def end(self) -> None:
        self.core.end()
        self.cancel_scope.deadline = math.inf  # The grace period no longer applies.
        self.flush()

    def cancel_handler(self, cause: core.Cause) -> None:
        if cause is core.Cause.DECLINED:
            self._grace_bytes = _GRACE_BYTES
            self.cancel_scope.deadline = trio.current_time() + _GRACE_SECONDS
        else:
            self._grace_bytes = -1
            self.cancel_scope.cancel()

    def register_secrets(self, url: str, headers: core.Headers) -> None:
        """Record a request that a handler changed, so that its credentials are redacted too."""
        self.requests.append((url, headers))
        if self._recorder:
            self._recorder.add_request_secrets(url, headers)

    def redact(self, text: str) -> str:
        """Return `text` without the credentials of this exchange's requests."""
        return redact_credentials(text, self.requests)
