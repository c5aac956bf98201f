"""The application: a JSON-RPC client that runs sessions on the real runtime."""

import contextlib
import itertools
import json
import sys
from collections.abc import AsyncGenerator, Callable
from typing import Any

import attrs
import trio

from inferwire.core import FrameDecoder, FramingError, encode_frame
from inferwire.errors import InferwireError

Message = dict[str, Any]


async def receive_messages(
    stream: trio.abc.ReceiveStream,
) -> AsyncGenerator[tuple[bytes, Any], None]:
    """Yield each frame's body and its JSON value (None if invalid), until the link is lost."""
    decoder = FrameDecoder(sys.maxsize)
    with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError, FramingError):
        async for data in stream:
            for body in decoder.feed(bytes(data)):
                assert isinstance(body, bytes)
                try:
                    message = json.loads(body)
                except ValueError:
                    message = None
                yield body, message


class RuntimeCallError(InferwireError):
    """The runtime answered a call with an error, or closed the link before it answered."""


class Application:
    """One client connection to the runtime.

    Attributes:
        on_event: Called with the parameters of each `session.event` notification.
        on_call: Called with the method and parameters of each call from the runtime. It returns
            the result, or None for an error.
    """

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.on_event: Callable[[Message], None] = lambda params: None
        self.on_call: Callable[[str, Message], Message | None] = lambda method, params: None
        self.closed = False
        self._stream = stream
        self._call_ids = itertools.count(1)
        self._replies: dict[int, Message] = {}
        self._reply_received = trio.Event()
        self._writing = trio.StrictFIFOLock()

    async def call(self, method: str, **params: Any) -> None:
        """Call `method` and wait for its reply. Raises RuntimeCallError."""
        call_id = next(self._call_ids)
        await self._send_message({"id": call_id, "method": method, "params": params})
        while call_id not in self._replies:
            if self.closed:
                raise RuntimeCallError(f"the runtime closed the link during {method}")
            await self._reply_received.wait()
        if error := self._replies.pop(call_id).get("error"):
            raise RuntimeCallError(f"{method} failed: {error.get('message')}")

    async def run(self) -> None:
        """Dispatch the runtime's messages until it closes the link."""
        async with contextlib.aclosing(receive_messages(self._stream)) as messages:
            async for _, message in messages:
                if isinstance(message, dict):
                    await self._dispatch_message(message)
        self.closed = True
        self._reply_received.set()

    async def _dispatch_message(self, message: Message) -> None:
        if "method" not in message:
            self._replies[message["id"]] = message
            self._reply_received.set()
            self._reply_received = trio.Event()
        elif "id" in message:
            result = self.on_call(message["method"], message.get("params", {}))
            error = {"code": -32603, "message": "the application's callback failed"}
            reply = {"error": error} if result is None else {"result": result}
            await self._send_message({"id": message["id"], **reply})
        elif message["method"] == "session.event":
            self.on_event(message["params"])

    async def _send_message(self, message: Message) -> None:
        frame = encode_frame(json.dumps({"jsonrpc": "2.0", **message}).encode())
        async with self._writing:
            with contextlib.suppress(trio.BrokenResourceError):  # `run` detects the disconnect.
                await self._stream.send_all(frame)


@attrs.frozen
class Failure:
    """A failed model call or a failed turn. `status` is None if there was no HTTP response."""

    status: int | None
    message: str


@attrs.define
class Turn:
    """What the application has seen of one turn."""

    answer: str | None = None
    streamed_text: str = ""
    failed_calls: list[Failure] = attrs.Factory(list)
    error: Failure | None = None
    attempt_count: int = 0
    is_backing_off: bool = False
    is_aborted: bool = False
    is_idle: bool = False

    @property
    def retry_count(self) -> int:
        """The attempts after the first. A fallback from WebSocket to HTTP is not an attempt."""
        return max(self.attempt_count - 1, 0)

    def apply_event(self, event_type: str, data: Message) -> None:
        match event_type:
            case "assistant.message_delta":
                self.streamed_text += data["deltaContent"]
            case "assistant.message":
                self.answer = data["content"]
            case "model.call_failure":
                message = str(data.get("errorMessage"))
                self.failed_calls.append(Failure(data.get("statusCode"), message))
                self.streamed_text = ""
                self.is_backing_off = True
            case "model.call_start":
                self.attempt_count += 1
                self.is_backing_off = False
            case "session.error":
                self.error = Failure(data.get("statusCode"), data["message"])
            case "session.idle":
                self.is_idle = True
