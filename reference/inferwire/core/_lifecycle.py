"""The lower layer: tracks every exchange of one link, on decoded JSON-RPC messages.

It routes request frames to exchanges by `requestId`, keeps one response frame in flight per
exchange, and removes an exchange when the runtime has acknowledged its terminal frame.
"""

import contextlib
from typing import Any

import attrs

from ._codec import Codec
from ._errors import METHOD_NOT_FOUND, RemoteProtocolError
from ._events import Cause, ExchangeEvent
from ._exchange import Exchange, LinkState, ManagedExchange
from ._frames import REQUEST_CHUNK, REQUEST_START, RequestChunk, RequestStart, get_required_field
from ._ids import EarlyChunks, Loss, RecentIds
from ._limits import Limits
from ._states import RequestState

_SHUTDOWN_MESSAGE = "the provider is shutting down"


@attrs.frozen(eq=False)
class Call:
    """A JSON-RPC call to make. Pass it to `acknowledge` or `call_failed` when its reply arrives.

    Attributes:
        method: RESPONSE_START or RESPONSE_CHUNK.
        params: The call's parameters, ready to serialize as JSON.
        exchange: The exchange that the frame belongs to.
    """

    method: str
    params: dict[str, Any] = attrs.field(repr=False)
    exchange: Exchange


class Lifecycle:
    """The provider's side of one link, for a caller that already has a JSON-RPC connection.

    After calling any method of this object or of one of its exchanges, send the `calls()` and
    then handle the `events()`. The order matters, since `calls()` can emit `Writable`. This class
    is not thread-safe.

    Args:
        limits: The link's limits. The default is `Limits()`.
        codec: The base64 functions. The default is `Codec()`.
    """

    def __init__(self, limits: Limits | None = None, codec: Codec | None = None) -> None:
        self._limits = limits or Limits()
        self._codec = codec or Codec()
        self._link = LinkState(self._limits)
        self._exchanges: dict[str, ManagedExchange] = {}
        # Keyed by exchange, since a call can stay unanswered while its request id is reused.
        self._pending_calls: dict[Exchange, Call] = {}
        self._finished_ids = RecentIds(self._limits.finished_ids)
        self._early_chunks = EarlyChunks(self._limits)
        self._shutting_down = False
        self._closed = False

    @property
    def idle(self) -> bool:
        """True if no exchange is open or waiting for the acknowledgement of its last frame."""
        return not self._exchanges

    def receive(self, method: str, params: object) -> dict[str, Any]:
        """Process a JSON-RPC call from the runtime. Pass calls in the order of their arrival.

        Args:
            method: REQUEST_START or REQUEST_CHUNK.
            params: The call's parameters as decoded from JSON, not yet validated.

        Returns:
            The result to reply with at once (LINK-5).

        Raises:
            RemoteProtocolError: The call is invalid or exceeds a limit. Reply with a JSON-RPC
                error, and still take `calls()` and `events()`: its exchange may have failed.
        """
        if method not in (REQUEST_START, REQUEST_CHUNK):
            raise RemoteProtocolError("method not found", METHOD_NOT_FOUND)
        if not isinstance(params, dict):
            raise RemoteProtocolError("params must be an object")
        request_id = get_required_field(params, "requestId", str)
        frame: RequestStart | RequestChunk
        try:
            if method == REQUEST_START:
                frame = RequestStart.from_params(params, self._limits)
            else:
                frame = RequestChunk.from_params(params, self._codec)
        except RemoteProtocolError as error:
            self.receive_unreadable(method, request_id, str(error))
            raise
        if isinstance(frame, RequestStart):
            self._start_exchange(frame)
        elif exchange := self._exchanges.get(request_id):
            exchange.receive_chunk(frame)
        elif request_id not in self._finished_ids:
            self._early_chunks.add_chunk(request_id, frame)
        # Otherwise it is a late chunk or cancel for a finished exchange (BODY-4, CANCEL-6).
        return {}

    def receive_unreadable(self, method: str, request_id: str, message: str) -> None:
        """Fail the request of a frame that could not be decoded, so the runtime stops waiting.

        `receive` does this itself for invalid parameters.

        Args:
            method: REQUEST_START or REQUEST_CHUNK.
            request_id: The frame's `requestId`.
            message: What is wrong with the frame. The user sees it.
        """
        if method == REQUEST_START:
            # If the id is in use, the error must not harm the exchange that has it (START-5).
            with contextlib.suppress(RemoteProtocolError):
                placeholder, _ = self._create_exchange(RequestStart(request_id, "", "", {}))
                placeholder.reject_request(400, message)
        elif exchange := self._exchanges.get(request_id):
            # An invalid chunk after `end` is ignored: the body is already complete (BODY-4).
            if exchange.request_state is RequestState.OPEN:
                exchange.reject_request(400, message)
        elif request_id not in self._finished_ids:
            self._early_chunks.mark_incomplete(request_id)

    def calls(self) -> list[Call]:
        """Return the response frames to send now, each as a JSON-RPC call with an id (RESP-1).

        Each is returned once. An exchange's next frame is held back until its previous one has
        been passed to `acknowledge` (FLOW-1).
        """
        calls = []
        for request_id in self._link.sendable_ids:
            exchange = self._exchanges.get(request_id)
            if (
                exchange
                and exchange not in self._pending_calls
                and (frame := exchange.take_frame())
            ):
                method, params = frame.to_call(request_id, self._codec)
                call = self._pending_calls[exchange] = Call(method, params, exchange)
                calls.append(call)
        self._link.sendable_ids.clear()
        return calls

    def events(self) -> list[ExchangeEvent]:
        """Return the events that have occurred since the previous call, oldest first."""
        events, self._link.events = self._link.events, []
        return events

    def acknowledge(self, call: Call, result: object) -> None:
        """Process the result of a call. A second reply to the same call is ignored.

        Args:
            call: An item of `calls()`.
            result: The reply's `result` as decoded from JSON. `{"accepted": false}` aborts the
                exchange (FLOW-3), and anything else lets its next frame go out.
        """
        if exchange := self._complete_call(call):
            declined = isinstance(result, dict) and result.get("accepted") is False
            if declined or exchange.terminal_taken:
                # After a terminal frame the response is finished, so the cause is never emitted.
                self._remove_exchange(exchange, Cause.DECLINED)
            else:
                exchange.schedule_next_frame()

    def call_failed(self, call: Call, message: str) -> None:
        """Abort the exchange of a call that failed: its response is now missing data (FLOW-4).

        Args:
            call: An item of `calls()` that got a JSON-RPC error, or could not be sent.
            message: The error's message, which becomes the `reason` of `Aborted`.
        """
        if exchange := self._complete_call(call):
            self._remove_exchange(exchange, Cause.FAULT, message)

    def shut_down(self) -> None:
        """End every unfinished response in failure, and answer new requests with 503.

        Keep the link running until `idle`, so that the runtime gets those frames (ISOLATE-1).
        """
        self._shutting_down = True
        for exchange in self._exchanges.values():
            exchange.reject_request(503, _SHUTDOWN_MESSAGE, Cause.SHUTDOWN)

    def close(self) -> None:
        """Abort every exchange because the link is lost (LOST-2). Nothing more is sent."""
        self._closed = True
        for exchange in list(self._exchanges.values()):
            self._remove_exchange(exchange, Cause.LINK_LOST)
        self._pending_calls.clear()
        self._early_chunks = EarlyChunks(self._limits)

    def _complete_call(self, call: Call) -> ManagedExchange | None:
        """Mark `call` as answered. Return its exchange, unless the reply is repeated or stale."""
        if self._pending_calls.get(call.exchange) is not call:
            return None
        del self._pending_calls[call.exchange]
        exchange = self._exchanges.get(call.exchange.request.request_id)
        return exchange if exchange is call.exchange else None

    def _start_exchange(self, request: RequestStart) -> None:
        # Even a request that is rejected needs an exchange, to carry its error response.
        exchange, early_chunks = self._create_exchange(request)
        if self._shutting_down:
            raise exchange.reject_request(503, _SHUTDOWN_MESSAGE)
        if len(self._exchanges) > self._limits.open_exchanges:
            raise exchange.reject_request(
                503, f"the provider {self._limits.format_limit_message('open_exchanges')}"
            )
        if isinstance(early_chunks, Loss):
            # A POSSIBLE loss can be a false positive. With 503, it is retried under a new id.
            raise exchange.reject_request(
                400 if early_chunks is Loss.CERTAIN else 503,
                "a chunk that came before its start was invalid, "
                "or exceeded the limit early_ids or request_bytes",
            )
        for chunk in early_chunks:
            # An error here belongs to the chunk's call, which has already been answered.
            with contextlib.suppress(RemoteProtocolError):
                exchange.receive_chunk(chunk)
        exchange.emit_opened()

    def _create_exchange(
        self, request: RequestStart
    ) -> tuple[ManagedExchange, list[RequestChunk] | Loss]:
        """Register an exchange. Return it with its early chunks, or the `Loss` among them.

        Raise RemoteProtocolError if there can be no exchange, not even for an error response.
        """
        request_id = request.request_id
        if self._closed:
            raise RemoteProtocolError("the link is closed")
        if previous := self._exchanges.get(request_id):
            if not (previous.cancelled or previous.terminal_taken):
                raise RemoteProtocolError("requestId is already in use")
            # The runtime is done with the previous exchange and reuses its id (START-8). It would
            # take any further frame of that exchange for a frame of the new one.
            self._remove_exchange(previous, Cause.DECLINED)
        early_chunks = self._early_chunks.take_chunks(request_id)
        if early_chunks is Loss.POSSIBLE and request_id in self._finished_ids:
            early_chunks = []  # Any loss belonged to the id's previous exchange (START-8).
        # Error responses and calls of replaced exchanges use memory until they are acknowledged.
        # This second limit bounds them if the runtime stops acknowledging.
        retained_count = max(len(self._exchanges), len(self._pending_calls))
        if retained_count >= self._limits.open_exchanges + self._limits.finished_ids:
            self._finished_ids.add(request_id)
            raise RemoteProtocolError(
                f"the provider {self._limits.format_limit_message('open_exchanges')}"
            )
        self._finished_ids.discard(request_id)
        exchange = self._exchanges[request_id] = ManagedExchange(request, self._link)
        return exchange, early_chunks

    def _remove_exchange(
        self, exchange: ManagedExchange, cause: Cause, reason: str | None = None
    ) -> None:
        """Forget `exchange` except for its id. A handler that is still responding is aborted."""
        exchange.abort_and_discard_output(cause, reason)
        del self._exchanges[exchange.request.request_id]
        self._finished_ids.add(exchange.request.request_id)
