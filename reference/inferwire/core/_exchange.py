"""One request and its response.

`Exchange` has the methods that a handler calls. `ManagedExchange` adds those that `Lifecycle`
calls on the runtime's behalf. Names such as CANCEL-4 refer to the rules in SPEC.md.
"""

from collections import deque

import attrs

from ._errors import LocalProtocolError, RemoteProtocolError
from ._events import Aborted, Cause, ExchangeEvent, Opened, Readable, Writable
from ._frames import RequestChunk, RequestStart, ResponseChunk, ResponseStart, Transport
from ._headers import HeadersLike, normalize_headers
from ._limits import Limits
from ._response_buffer import ResponseBuffer
from ._states import REQUEST_TRANSITIONS, RESPONSE_TRANSITIONS, Input, RequestState, ResponseState

_FINISHED_STATES = (ResponseState.ENDED, ResponseState.ABANDONED)
_MAX_MERGED_BYTES = 64 * 1024


@attrs.define
class LinkState:
    """The state that a `Lifecycle` shares with its exchanges.

    Attributes:
        limits: The link's limits.
        events: The events that the caller has not yet taken.
        sendable_ids: The request ids that may have a frame to send, as an ordered set.
        request_bytes: The total that counts against `limits.total_request_bytes`.
    """

    limits: Limits
    events: list[ExchangeEvent] = attrs.Factory(list)
    sendable_ids: dict[str, None] = attrs.Factory(dict)
    request_bytes: int = 0


class Exchange:
    """The handler's interface to one request and its response. An `Opened` event delivers it.

    Call `read` for the request body. Respond with `start`, any number of `send` calls and `end`,
    or with `fail` or `refuse`. No method blocks or does I/O: writes are queued, and come out of
    `Lifecycle.calls` or `Connection.data_to_send`. After an `Aborted` event, writes are ignored.

    Attributes:
        request: The request's method, URL, headers, transport and identity fields.
        request_state: The `RequestState`. Chunks may still be unread when it is COMPLETE.
        response_state: The `ResponseState`.
        cancelled: True once the runtime has cancelled the request.
        cancel_reason: The `cancelReason` of the first cancel, or None.
    """

    def __init__(self, request: RequestStart, link: LinkState) -> None:
        self.request = request
        self.request_state = RequestState.OPEN
        self.response_state = ResponseState.WAITING
        self.cancelled = False
        self.cancel_reason: str | None = None
        self._link = link
        self._request_buffer: deque[RequestChunk] = deque()
        self._unread_bytes = 0  # Counts against `request_bytes`.
        self._accounted_bytes = 0  # Unread or kept. Counts against `total_request_bytes`.
        self._response_buffer = ResponseBuffer(link.limits.response_bytes)
        self._reader_is_waiting = False

    @property
    def started(self) -> bool:
        """True once the response has a head or was aborted, so `start` has no further use."""
        return self.response_state is not ResponseState.WAITING

    @property
    def finished(self) -> bool:
        """True once the handler has ended the response, or the core has aborted it."""
        return self.response_state in _FINISHED_STATES

    @property
    def full(self) -> bool:
        """True if the handler should wait for `Writable` before it sends more (FLOW-5).

        This is advisory: `send` always accepts data.
        """
        return self._response_buffer.is_full and self.response_state is ResponseState.STREAMING

    def read(self, *, keep: bool = False) -> RequestChunk | RequestState:
        """Take the next part of the request body, or the next WebSocket message.

        Small buffered parts of a body come merged, so a body that arrives in many tiny chunks
        does not cost the handler a write for each (BODY-6). Messages are never merged (WS-3).

        Args:
            keep: Pass True if you store the chunk, say to repeat it after a redirect. It then
                counts against `total_request_bytes` until the response is finished.

        Returns:
            The next `RequestChunk`, or `request_state` if none is buffered. After OPEN, wait for
            `Readable` and read again. Only COMPLETE means that you have the whole body.
        """
        if not self._request_buffer:
            self._reader_is_waiting = self.request_state is RequestState.OPEN
            return self.request_state
        chunks = [self._request_buffer.popleft()]
        size = chunks[0].accounted_size
        while self._request_buffer and self.request.transport is Transport.HTTP:
            merged_size = size + self._request_buffer[0].accounted_size
            if merged_size > _MAX_MERGED_BYTES:
                break
            chunks.append(self._request_buffer.popleft())
            size = merged_size
        chunk = chunks[0] if len(chunks) == 1 else _merge_chunks(chunks)
        self._unread_bytes -= size
        self._add_accounted_bytes((chunk.accounted_size if keep else 0) - size)
        return chunk

    def start(self, status: int, headers: HeadersLike = (), reason: str | None = None) -> None:
        """Queue the response head.

        Args:
            status: The HTTP status. On the websocket transport, 101 opens the WebSocket, and any
                other status starts an HTTP response that rejects the handshake (WS-2).
            headers: A mapping of names to a value or a list of values, or (name, value) pairs.
            reason: The HTTP reason phrase.

        Raises:
            LocalProtocolError: An argument is invalid, or the handler has already started the
                response.
        """
        reason = None if reason is None else _validate_text("reason", reason)
        try:
            head = ResponseStart(_validate_status(status), normalize_headers(headers), reason)
        except (TypeError, ValueError) as error:
            raise LocalProtocolError(str(error)) from None
        if self._advance_response(Input.HEAD):
            is_websocket = status == 101 and self.request.transport is Transport.WEBSOCKET
            self._response_buffer.put_head(head, is_websocket=is_websocket)

    def send(self, data: bytes | str) -> None:
        """Queue part of the response body, or one WebSocket message. Check `full` afterwards.

        Args:
            data: In a body, a `str` stands for its UTF-8 encoding. On a WebSocket, a `str` is a
                text message and `bytes` a binary one. A mutable buffer is copied.

        Raises:
            LocalProtocolError: The handler has not started the response or has ended it, or
                `data` has another type or an unpaired surrogate.
        """
        if not isinstance(data, str):
            try:
                data = b"" + data
            except TypeError:
                raise LocalProtocolError(f"data must be str or bytes, got {type(data)}") from None
        elif not data.isascii():
            try:
                data.encode()
            except UnicodeEncodeError:
                raise LocalProtocolError("data has an unpaired surrogate") from None
        if self._advance_response(Input.DATA):
            self._response_buffer.put_data(data)

    def accept_websocket(self) -> None:
        """Queue a 101 head, unless the response has started. Call it once the upstream is open.

        Raises:
            LocalProtocolError: The transport is not websocket.
        """
        if self.request.transport is not Transport.WEBSOCKET:
            raise LocalProtocolError("the request's transport is not websocket")
        if not self.started:
            self.start(101)

    def send_message(self, data: bytes | str) -> None:
        """Like `send`, but for a WebSocket's receive loop, which runs independently of the handler.

        If `data` arrives before the handler has sent a head, a 101 goes first (RESP-3). If it
        arrives after the response has finished, it is dropped (RESP-5).

        Raises:
            LocalProtocolError: The transport is not websocket, or `data` has an unpaired surrogate.
        """
        self.accept_websocket()
        if not self.finished:
            self.send(data)

    def end(self) -> None:
        """Queue a clean end, and discard whatever is unread of the request.

        Raises:
            LocalProtocolError: The handler has not started the response, or has ended it.
        """
        if self._advance_response(Input.END):
            self._response_buffer.put_end()

    def ensure_ended(self) -> None:
        """Like `end`, but valid in every state. Call it when the upstream has closed normally.

        A finished response is left as it is, so both directions of a WebSocket may call this. A
        response without a head fails instead: the runtime discards a clean end that has no head
        (RESP-2), and a made-up 101 would stop it from falling back to HTTP (FAIL-1).

        Do not call it from a `finally` block, where it would report a broken body as complete.
        """
        if not self.started:
            self.fail("the response ended before its head")
        elif not self.finished:
            self.end()

    def fail(self, message: str, code: str | None = None) -> None:
        """End the response with an error frame, which makes the runtime retry the request.

        A 502 head goes first if the response has not started (FAIL-1). A finished response is
        left as it is.

        Args:
            message: What went wrong. The user may see it, so it must hold no credential (FAIL-4).
            code: A machine-readable name for the error.

        Raises:
            LocalProtocolError: `message` or `code` is not a `str`.
        """
        message = _validate_text("message", message)
        code = None if code is None else _validate_text("code", code)
        if not self.started:
            self.start(502)
        if not self.finished:
            self._advance_response(Input.END)
            self._response_buffer.put_error(message, code)

    def refuse(self, message: str, status: int = 400) -> None:
        """Queue a whole HTTP error response, with the body `{"error": {"message": message}}`.

        Args:
            message: What went wrong. It must hold no credential (FAIL-4).
            status: With 400 or 422, the runtime shows `message` and does not retry (FAIL-9).

        Raises:
            LocalProtocolError: An argument is invalid, or the handler has already started the
                response.
        """
        message, status = _validate_text("message", message), _validate_status(status)
        if self._advance_response(Input.HEAD):
            self._advance_response(Input.END)
            self._response_buffer.put_error_response(status, message)

    def finalize(
        self, message: str | None = None, code: str | None = None, *, retryable: bool = True
    ) -> None:
        """Call this when the handler has returned or raised, so that the runtime never hangs.

        A finished response is left as it is. Any other ends in failure (RESP-4).

        Args:
            message: What went wrong, without credentials. The default is for a handler that
                returned without ending its response.
            code: The `code` of the error frame, if one is sent.
            retryable: False if the request itself is at fault. That gives `refuse(message)` if
                the response has not started (FAIL-9). Every other case gives `fail`.

        Raises:
            LocalProtocolError: `message` or `code` is not a `str`.
        """
        if message is None:
            message = "the provider's handler did not end the response"
        if retryable or self.started:
            self.fail(message, code)
        else:
            self.refuse(message)

    def _advance_response(self, step: Input) -> bool:
        """Apply `step` to `response_state`, or raise LocalProtocolError if it is not allowed.

        Return False if the response is ABANDONED, in which case nothing may be queued for it.
        """
        state = RESPONSE_TRANSITIONS[self.response_state].get(step)
        if state is None:
            raise LocalProtocolError(
                f"cannot send {step} in response state {self.response_state.name}"
            )
        if state in _FINISHED_STATES:
            if self.full:  # A finished response is never full, so a waiting writer must wake.
                self._link.events.append(Writable(self))
            self._abort_request()
        self.response_state = state
        self._link.sendable_ids[self.request.request_id] = None
        return state is not ResponseState.ABANDONED

    def _abort_request(self) -> None:
        """Discard the unread chunks, and release what the request counts against the limits."""
        self.request_state = REQUEST_TRANSITIONS[self.request_state][Input.ABORT]
        self._request_buffer.clear()
        self._unread_bytes = 0
        self._add_accounted_bytes(-self._accounted_bytes)
        self._wake_reader()

    def _add_accounted_bytes(self, size: int) -> None:
        self._accounted_bytes += size
        self._link.request_bytes += size

    def _wake_reader(self) -> None:
        if self._reader_is_waiting:
            self._reader_is_waiting = False
            self._link.events.append(Readable(self))


class ManagedExchange(Exchange):
    """An `Exchange` with the methods that only `Lifecycle` calls.

    There are three ways to abort one. They differ in what the runtime still gets:

    - `_handle_cancel`: the runtime cancelled. A `cancelled` error replaces the queued frames.
    - `reject_request`: the runtime is still waiting. Queued frames are followed by a failure.
    - `abort_and_discard_output`: the runtime no longer listens. Nothing more is sent.
    """

    _opened_emitted = False

    @property
    def terminal_taken(self) -> bool:
        """True once `take_frame` has returned the terminal frame."""
        return self._response_buffer.terminal_taken

    def schedule_next_frame(self) -> None:
        """Let `Lifecycle.calls` find this exchange, if it has a frame queued."""
        if not self._response_buffer.is_empty:
            self._link.sendable_ids[self.request.request_id] = None

    def emit_opened(self) -> None:
        """Give the exchange to a handler, unless a chunk that came before the start aborted it."""
        if not self.finished:
            self._opened_emitted = True
            self._link.events.append(Opened(self))

    def receive_chunk(self, chunk: RequestChunk) -> None:
        """Apply a request chunk. Raise RemoteProtocolError if it follows `end` or hits a limit."""
        if chunk.cancel:  # `from_params` has discarded a cancel's `end` and data (CANCEL-1).
            self._handle_cancel(chunk.cancel_reason)
            return
        state = REQUEST_TRANSITIONS[self.request_state].get(Input.END if chunk.end else Input.DATA)
        if state is None:
            raise RemoteProtocolError("only a cancel may follow end")
        # An empty chunk carries nothing, except that on a WebSocket it is an empty message (WS-5).
        is_message = self.request.transport is Transport.WEBSOCKET and not chunk.end
        if state is not RequestState.ABORTED and (chunk.data or is_message):
            self._buffer_chunk(chunk)
        self.request_state = state
        self._wake_reader()

    def take_frame(self) -> ResponseStart | ResponseChunk | None:
        """Return the next response frame, or None. Emit `Writable` if that frees the buffer."""
        was_full = self.full
        frame = self._response_buffer.take_frame()
        if was_full and not self.full:
            self._link.events.append(Writable(self))
        return frame

    def reject_request(
        self, status: int, message: str, cause: Cause = Cause.FAULT
    ) -> RemoteProtocolError:
        """Abort the exchange and end its response in failure. Return an error to raise.

        The error alone would not do: the runtime ignores a JSON-RPC error in reply to a request
        frame, and goes on waiting for a response (START-6, BODY-5).
        """
        if not self.started:
            self._response_buffer.put_error_response(status, message)
        elif not self.finished:
            self._response_buffer.put_error(message, None)
        self._abort_handler(cause, message)
        return RemoteProtocolError(message)

    def abort_and_discard_output(self, cause: Cause, reason: str | None) -> None:
        """Abort the exchange, and discard its queued frames."""
        self._abort_handler(cause, reason)
        self._response_buffer.clear()

    def _handle_cancel(self, reason: str | None) -> None:
        """Replace the queued frames with a `cancelled` error frame (CANCEL-4, CANCEL-5).

        A cancel can cross the end of the response. What happens depends on how far that got:

        1. The handler has not ended it. The handler gets `Aborted`, and the runtime gets the
           error.
        2. The handler has ended it, but the terminal frame is still queued. `Aborted` is not
           emitted, even if the handler is still running. The error replaces that frame, since a
           clean end after discarded data would report a truncated body as complete.
        3. The terminal frame awaits its acknowledgement. The error is queued but never
           sent: `Lifecycle` takes no frame until that acknowledgement, which removes the
           exchange. So there is only one terminal frame (RESP-6).
        4. The terminal frame was acknowledged. `Lifecycle` has removed the exchange, and drops
           the cancel without calling this (CANCEL-6).
        """
        if not self.cancelled:  # A second cancel changes nothing (CANCEL-6).
            self.cancelled, self.cancel_reason = True, reason
            self.abort_and_discard_output(Cause.CANCELLED, reason)
            if not self._response_buffer.head_taken:  # Even an error needs a head (RESP-3).
                self._response_buffer.put_head(ResponseStart(499, {}))
            self._response_buffer.put_error("the runtime cancelled the request", "cancelled")

    def _abort_handler(self, cause: Cause, reason: str | None) -> None:
        """Apply ABORT to both state machines. Emit `Aborted` if a handler is still responding."""
        if self._opened_emitted and not self.finished:
            self._link.events.append(Aborted(self, cause, reason))
        self._advance_response(Input.ABORT)

    def _buffer_chunk(self, chunk: RequestChunk) -> None:
        # The runtime cannot be slowed down, so the only way to bound memory is to fail a request.
        # A retry cannot fix its own size (400), but may find the provider less busy (503).
        limits, size = self._link.limits, chunk.accounted_size
        if self._unread_bytes + size > limits.request_bytes:
            raise self.reject_request(
                400, f"the request {limits.format_limit_message('request_bytes')}"
            )
        if self._link.request_bytes + size > limits.total_request_bytes:
            raise self.reject_request(
                503, f"the provider {limits.format_limit_message('total_request_bytes')}"
            )
        self._request_buffer.append(chunk)
        self._unread_bytes += size
        self._add_accounted_bytes(size)


def _merge_chunks(chunks: list[RequestChunk]) -> RequestChunk:
    data = b"".join([chunk.data for chunk in chunks])
    return RequestChunk(data, binary=any(chunk.binary for chunk in chunks), end=chunks[-1].end)


def _validate_status(status: int) -> int:
    if not isinstance(status, int) or not 100 <= status <= 999:
        raise LocalProtocolError("status must be an integer from 100 to 999")
    return int(status)


def _validate_text(parameter_name: str, text: str) -> str:
    """Return `text` with "?" for each unpaired surrogate, which strict JSON parsers reject.

    The type is checked now, because an error while serializing the frame would end the link.
    """
    if not isinstance(text, str):
        raise LocalProtocolError(f"{parameter_name} must be str, got {type(text).__name__}")
    return text.encode(errors="replace").decode()
