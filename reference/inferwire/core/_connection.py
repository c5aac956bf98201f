"""The upper layer: adds framing, JSON-RPC and registration to a `Lifecycle`."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import attrs

from ._codec import Codec
from ._errors import RemoteProtocolError
from ._events import ExchangeEvent
from ._frames import REQUEST_CHUNK, REQUEST_START
from ._framing import FrameDecoder, FramingError, Oversize, encode_frame
from ._jsonrpc import Message, decode_message, extract_reply_id, extract_request_ids
from ._lifecycle import Call, Lifecycle
from ._limits import Limits
from ._registration import Registered, RegistrationFailed, make_registration_failure


@attrs.frozen
class Reply:
    """The runtime's reply to a `Connection.call`.

    Attributes:
        call_id: The id that `call` returned.
        result: The reply's `result`, if the call succeeded.
        error: The JSON-RPC error object, or None if the call succeeded.
    """

    call_id: int
    result: Any = None
    error: dict[str, Any] | None = None


@attrs.frozen
class Notification:
    """A JSON-RPC notification from the runtime. It is safe to ignore (LINK-6).

    Attributes:
        method: Its method, such as `session.event`.
        params: Its parameters as decoded from JSON, or None.
    """

    method: str
    params: Any


@attrs.frozen
class Violation:
    """The core rejected a frame from the runtime, and queued any error reply. Log it.

    Attributes:
        message: What was wrong with the frame.
    """

    message: str


Event = ExchangeEvent | Registered | RegistrationFailed | Reply | Notification | Violation


class Connection:
    """The provider's side of one link, for a caller that has only a socket or a pipe.

    After calling any method of this object or of one of its exchanges, write `data_to_send()` and
    then handle the `events()`. The order matters, since `data_to_send()` can emit `Writable`.
    This class is not thread-safe.

    Args:
        limits: The link's limits. The default is `Limits()`.
        codec: The JSON and base64 functions. The default is `Codec()`.
        observer: Called as `observer(outgoing, message, body)` with each message in either
            direction, both decoded and as JSON.
        first_call_id: The JSON-RPC id of the first call. Later ids count up from it.
    """

    def __init__(
        self,
        limits: Limits | None = None,
        codec: Codec | None = None,
        *,
        observer: Callable[[bool, Message, bytes], object] | None = None,
        first_call_id: int = 1,
    ) -> None:
        self._limits = limits or Limits()
        self._codec = codec or Codec()
        self._observer = observer
        self._lifecycle = Lifecycle(self._limits, self._codec)
        self._decoder = FrameDecoder(self._limits.frame_bytes)
        self._call_ids = itertools.count(first_call_id)
        self._pending_calls: dict[object, Call | Callable[[Reply], None]] = {}
        self._events: list[Event] = []
        self._output: list[bytes] = []
        self._closed = False

    @property
    def idle(self) -> bool:
        """True if no exchange is open or waiting for the acknowledgement of its last frame."""
        return self._lifecycle.idle

    def register(self, token: str | None = None, *, connect: bool = True) -> None:
        """Call `connect` and then `setProvider` (LINK-4).

        A `Registered` or `RegistrationFailed` event reports the outcome.

        Args:
            token: The runtime's `COPILOT_CONNECTION_TOKEN`, if it was started with one.
            connect: False if the application calls `connect` itself on this link.
        """
        if connect:
            self._send_call("connect", {"token": token} if token else {}, self._on_connect_reply)
        else:
            self._set_provider(None)

    def call(self, method: str, params: object = None) -> int:
        """Queue a JSON-RPC call of the application's own, such as `session.create`.

        Args:
            method: The JSON-RPC method.
            params: Its parameters. None is sent as `{}`.

        Returns:
            The `call_id` of the `Reply` event that follows.

        Raises:
            ValueError, TypeError: JSON cannot represent `params`.
        """
        return self._send_call(method, {} if params is None else params, self._emit_event)

    def receive_data(self, data: bytes) -> None:
        """Process `data`, the next bytes from the runtime. After `close`, they are ignored.

        An invalid message does not raise: it gives a `Violation` event (LINK-8).

        Raises:
            FramingError: A header block is invalid. The connection has closed itself.
        """
        if self._closed:
            return
        try:
            frames = self._decoder.feed(data)
        except FramingError as error:
            self._receive_frames(error.frames)
            self.close()
            raise
        self._receive_frames(frames)

    def data_to_send(self) -> bytes:
        """Return the bytes to write to the runtime now: zero or more whole frames."""
        for call in self._lifecycle.calls():
            self._send_call(call.method, call.params, call)
        data = b"".join(self._output)
        self._output.clear()
        return data

    def events(self) -> list[Event]:
        """Return the events that have occurred since the previous call, oldest first."""
        events, self._events = self._events, []
        events += self._lifecycle.events()
        return events

    def shut_down(self) -> None:
        """End every unfinished response in failure, and answer new requests with 503.

        Keep the link running until `idle`, so that the runtime gets those frames (ISOLATE-1).
        """
        self._lifecycle.shut_down()

    def close(self) -> None:
        """Abort every exchange because the link is lost (LOST-2). Pending calls get no `Reply`."""
        self._closed = True
        self._pending_calls.clear()
        self._lifecycle.close()

    def _send_message(self, message: Message) -> None:
        if not self._closed:
            body = self._codec.encode_json(message)
            self._output.append(encode_frame(body))
            if self._observer:
                self._observer(True, message, body)

    def _emit_event(self, event: Event) -> None:
        # The lifecycle's pending events happened first, so they go first.
        self._events += (*self._lifecycle.events(), event)

    def _send_call(
        self, method: str, params: object, on_reply: Call | Callable[[Reply], None]
    ) -> int:
        call_id = next(self._call_ids)
        self._send_message({"jsonrpc": "2.0", "id": call_id, "method": method, "params": params})
        self._pending_calls[call_id] = on_reply
        return call_id

    def _on_connect_reply(self, reply: Reply) -> None:
        if reply.error is not None:
            self._emit_event(make_registration_failure(reply.error))
        else:
            self._set_provider(
                reply.result.get("version") if isinstance(reply.result, dict) else None
            )

    def _set_provider(self, version: object) -> None:
        on_reply = functools.partial(self._on_set_provider_reply, version)
        self._send_call("llmInference.setProvider", {}, on_reply)

    def _on_set_provider_reply(self, version: object, reply: Reply) -> None:
        if isinstance(reply.result, dict) and reply.result.get("success") is True:
            self._emit_event(Registered(version if isinstance(version, str) else None))
        else:
            self._emit_event(
                make_registration_failure(reply.error or {"message": "it did not report success"})
            )

    def _receive_frames(self, frames: list[bytes | Oversize]) -> None:
        for frame in frames:
            try:
                message = decode_message(frame, self._limits, self._codec)
            except RemoteProtocolError as error:
                self._receive_unreadable(frame, error)
                continue
            if self._observer:
                assert isinstance(frame, bytes)
                self._observer(False, message, frame)
            if "method" in message:
                self._receive_call(message["method"], message)
            elif message.get("id") in self._pending_calls:
                self._receive_reply(message)

    def _receive_reply(self, message: Message) -> None:
        on_reply = self._pending_calls.pop(message["id"])
        result, error = message.get("result"), message.get("error")
        if not (error is None or isinstance(error, dict)):
            error = {"message": error}
        if not isinstance(on_reply, Call):
            on_reply(Reply(message["id"], result, error))
        elif error is None:
            self._lifecycle.acknowledge(on_reply, result)
        else:
            self._lifecycle.call_failed(on_reply, str(error.get("message")))

    def _receive_call(self, method: str, message: Message) -> None:
        if "id" not in message and method not in (REQUEST_START, REQUEST_CHUNK):
            self._emit_event(Notification(method, message.get("params")))
            return
        try:
            result = self._lifecycle.receive(method, message.get("params"))
        except RemoteProtocolError as error:
            self._reject_call(message, error)
        else:
            if "id" in message:
                self._send_message({"jsonrpc": "2.0", "id": message["id"], "result": result})

    def _receive_unreadable(self, frame: bytes | Oversize, error: RemoteProtocolError) -> None:
        """Fail the call or request that an undecodable frame belongs to, so that neither hangs."""
        text = frame.excerpt if isinstance(frame, Oversize) else frame
        call_id = None
        if (reply_id := extract_reply_id(text)) in self._pending_calls:
            self._receive_reply(_make_error_reply(reply_id, error))
        elif request_ids := extract_request_ids(text):
            method, request_id, call_id = request_ids
            self._lifecycle.receive_unreadable(method, request_id, str(error))
        self._reject_call({"id": call_id}, error)

    def _reject_call(self, call: Message, error: RemoteProtocolError) -> None:
        self._emit_event(Violation(str(error)))
        if "id" in call:
            self._send_message(_make_error_reply(call["id"], error))


def _make_error_reply(call_id: object, error: RemoteProtocolError) -> Message:
    return {"jsonrpc": "2.0", "id": call_id, "error": {"code": error.code, "message": str(error)}}
