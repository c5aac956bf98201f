"""The runtime's end of a link, frame by frame. The soak uses it too, over TCP."""

import base64
import contextlib
import itertools
import json
import math
import sys
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .. import core
from ..streams.writer import QueuedWriter

Message = dict[str, Any]


def decode_chunk_data(frame: Message) -> bytes | str:
    """Return the data of a response chunk: `bytes` if it is binary, otherwise `str`."""
    data: str = frame["params"]["data"]
    return base64.b64decode(data, validate=True) if frame["params"].get("binary") else data


@attrs.define
class Response:
    """The part of a response that the runtime has received so far."""

    status: int | None = None
    headers: core.Headers = attrs.Factory(dict)
    chunks: list[bytes | str] = attrs.Factory(list)  # On websocket, the messages.
    error: str | None = None
    error_code: str | None = None
    ended: bool = False

    @property
    def body(self) -> bytes:
        """All chunks, joined."""
        return b"".join(c.encode() if isinstance(c, str) else c for c in self.chunks)

    def json(self) -> Any:
        """Return the body parsed as JSON. Raises ValueError if it is not JSON."""
        return json.loads(self.body)

    def add_frame(self, frame: Message) -> None:
        """Apply the JSON-RPC message `frame`, a head or a chunk."""
        params = frame["params"]
        if frame["method"] == core.RESPONSE_START:
            self.status, self.headers = params["status"], params["headers"]
            return
        self.ended = params.get("end", False)
        if params["data"] or not self.ended:
            self.chunks.append(decode_chunk_data(frame))
        if error := params.get("error"):
            self.error, self.error_code = error["message"], error.get("code")


class RuntimeLink:
    """Sends frames without waiting, and gives each response frame to `on_frame` to acknowledge."""

    def __init__(self, stream: trio.abc.Stream, on_frame: Callable[[Message], None]) -> None:
        self.writer = QueuedWriter(stream)
        self.registered = trio.Event()
        self.pending_call_ids: set[int] = set()
        self._stream = stream
        self._on_frame = on_frame
        self._call_ids = itertools.count(1)

    def send_start(self, request_id: str, url: str, **fields: object) -> None:
        params = {"requestId": request_id, "method": "POST", "url": url, "headers": {}}
        self.send_frame(self.encode_call(core.REQUEST_START, params | fields))

    def send_chunk(self, request_id: str, data: bytes | str = "", **fields: object) -> None:
        params: Message = {"requestId": request_id, "data": data}
        if isinstance(data, bytes):
            params |= {"data": base64.b64encode(data).decode(), "binary": True}
        self.send_frame(self.encode_call(core.REQUEST_CHUNK, params | fields))

    def encode_call(self, method: str, params: Message) -> bytes:
        self.pending_call_ids.add(call_id := next(self._call_ids))
        return _encode_message(id=call_id, method=method, params=params)

    def send_reply(self, frame: Message, **outcome: object) -> None:
        self.send_frame(_encode_message(id=frame["id"], **outcome))

    def acknowledge_frame(self, frame: Message, *, accepted: bool = True) -> None:
        self.send_reply(frame, result={"accepted": accepted})

    def send_frame(self, body: bytes) -> None:
        self.writer.write(core.encode_frame(body))

    async def run_until_closed(self) -> None:
        decoder = core.FrameDecoder(frame_bytes=sys.maxsize)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.writer.run)
            try:
                with contextlib.suppress(trio.BrokenResourceError):
                    while data := await self._stream.receive_some(2**20):
                        for body in decoder.feed(bytes(data)):
                            assert isinstance(body, bytes)
                            self._receive_message(json.loads(body))
            finally:
                self.writer.stop(-math.inf)

    def _receive_message(self, message: Message) -> None:
        if "method" not in message:
            self.pending_call_ids.remove(message["id"])
        elif message["method"] in (core.RESPONSE_START, core.RESPONSE_CHUNK):
            self._on_frame(message)
        elif message["method"] in ("connect", "llmInference.setProvider"):
            self.send_reply(message, result={"ok": True, "success": True, "protocolVersion": 3})
            if message["method"] != "connect":
                self.registered.set()
        else:
            self.send_reply(message, error={"code": -32601, "message": "method not found"})


def _encode_message(**message: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}).encode()
