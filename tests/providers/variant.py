"""The reference provider behind a relay, with hooks that change its behaviour."""

import contextlib
import json
import math
import os
import signal

import trio

import inferwire
from inferwire.core import FrameDecoder, encode_frame

START = "llmInference.httpRequestStart"
REQUEST_CHUNK = "llmInference.httpRequestChunk"
HEAD = "llmInference.httpResponseStart"
RESPONSE_CHUNK = "llmInference.httpResponseChunk"

_OWN_CALL = "injected by the relay"


class Variant:
    """By default it changes nothing. A subclass overrides the hooks that it needs."""

    limits = None
    is_terminating = False
    features = ("websocket",)

    # A frame's parameters, to be changed in place.

    def on_start(self, params):
        pass

    def on_request_chunk(self, params):
        pass

    def on_head(self, params):
        pass

    def on_response_chunk(self, params):
        pass

    # Whole messages, to be passed on, dropped or answered.

    def on_runtime_message(self, message):
        params = message.get("params")
        if isinstance(params, dict) and isinstance(params.get("requestId"), str):
            if message.get("method") == START:
                self._transports[params["requestId"]] = params.get("transport")
                self.on_start(params)
            elif message.get("method") == REQUEST_CHUNK:
                self.on_request_chunk(params)
        self.send_to_reference(message)

    def should_drop_frame(self, message, params):
        """If true, the reference gets an acknowledgement and the runtime gets nothing."""

    def replace_chunk(self, params):
        """Return a list of chunks to send instead of this response chunk, or None."""

    def on_reference_message(self, message):
        if message.get("method") == HEAD:
            self.on_head(message["params"])
        elif message.get("method") == RESPONSE_CHUNK:
            self.on_response_chunk(message["params"])
            if chunks := self.replace_chunk(message["params"]):
                self.send_instead(message, chunks)
                return
        self.send_to_runtime(message)

    def on_unreadable_frame(self, body):
        self._inbound.send_nowait(encode_frame(body))

    # Bytes.

    async def read_link(self):
        return await self.link.receive_some(1 << 18)

    async def write_link(self, data):
        await self.link.send_all(data)

    def decode_frames(self, data):
        return self._decoder.feed(data)

    def parse_message(self, body):
        message = json.loads(body.decode())
        if not isinstance(message, dict):
            raise ValueError("not an object")
        return message

    def encode_message(self, message):
        return encode_frame(json.dumps(message).encode())

    async def on_link_lost(self):
        pass

    # The upstream's side.

    def make_patches(self):
        """Context managers that change the reference's drivers."""
        return []

    async def handle_exchange(self, exchange):
        await inferwire.forward(exchange)

    # Helpers for the hooks.

    def send_to_reference(self, message):
        self._inbound.send_nowait(encode_frame(json.dumps(message).encode()))

    def send_to_runtime(self, message):
        if self.should_drop_frame(message, message.get("params") or {}):
            self.acknowledge_frame(message)
        elif message.get("id") != _OWN_CALL:
            self._outbound.send_nowait(self.encode_message(message))

    def inject_chunk(self, chunk):
        """Give the reference a request chunk that the runtime never sent."""
        call = {"jsonrpc": "2.0", "id": _OWN_CALL, "method": REQUEST_CHUNK, "params": chunk}
        self.send_to_reference(call)

    def acknowledge_frame(self, frame):
        """Tell the reference that the runtime has accepted this frame."""
        self.send_to_reference({"jsonrpc": "2.0", "id": frame["id"], "result": {"accepted": True}})

    def send_instead(self, frame, chunks):
        """Send these chunks for a response frame, each once the one before has been accepted."""
        first, *rest = chunks
        self._replacements[frame["id"]] = frame, rest
        self.send_to_runtime(
            frame | {"params": {"requestId": frame["params"]["requestId"], **first}}
        )

    def is_websocket(self, params):
        return self._transports.get(params["requestId"]) == "websocket"

    def run(self):
        with contextlib.ExitStack() as stack:
            for patch in self.make_patches():
                stack.enter_context(patch)
            trio.run(self._run)

    async def _run(self):
        self._decoder = FrameDecoder()
        self._transports = {}
        self._replacements = {}
        self._inbound, inbound = trio.open_memory_channel(math.inf)
        self._outbound, outbound = trio.open_memory_channel(math.inf)
        host, _, port = os.environ["INFERWIRE_RUNTIME"].rpartition(":")
        self.link = await trio.open_tcp_stream(host, int(port))
        async with trio.open_nursery() as self.nursery:
            self.nursery.start_soon(self._read_forever)
            self.nursery.start_soon(self._write_forever, outbound)
            stream = _InnerStream(inbound, self.on_reference_message)
            async with inferwire.attach(stream, self.handle_exchange, limits=self.limits) as link:
                await _wait_for_close_or_sigterm(link)
                self.is_terminating = True
            self.nursery.cancel_scope.cancel()

    async def _read_forever(self):
        with contextlib.suppress(trio.BrokenResourceError):
            while data := await self.read_link():
                for body in self.decode_frames(data):
                    self._receive(body)
        await self.on_link_lost()
        self._inbound.send_nowait(b"")

    def _receive(self, body):
        try:
            message = self.parse_message(body)
        except (ValueError, RecursionError):
            self.on_unreadable_frame(body)
            return
        if "method" not in message and isinstance(message.get("id"), int):
            frame, rest = self._replacements.pop(message["id"], (None, None))
            if rest and is_accepted(message):
                self.send_instead(frame, rest)
                return
        self.on_runtime_message(message)

    async def _write_forever(self, outbound):
        with contextlib.suppress(trio.BrokenResourceError):
            async for first in outbound:
                waiting = outbound.statistics().current_buffer_used
                await self.write_link(
                    first + b"".join(outbound.receive_nowait() for _ in range(waiting))
                )


def is_accepted(reply):
    return isinstance(reply.get("result"), dict) and reply["result"].get("accepted") is True


async def _wait_for_close_or_sigterm(link):
    async def cancel_after(wait):
        await wait()
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_after, link.wait_closed)
            nursery.start_soon(cancel_after, lambda: anext(signals))


class _InnerStream(trio.abc.Stream):
    """The stream that the reference uses as its link."""

    def __init__(self, inbound, on_message):
        self._inbound = inbound
        self._on_message = on_message
        self._decoder = FrameDecoder()

    async def receive_some(self, max_bytes=None):
        return await self._inbound.receive()

    async def send_all(self, data):
        for body in self._decoder.feed(bytes(data)):
            self._on_message(json.loads(body))
        await trio.lowlevel.checkpoint()

    async def wait_send_all_might_not_block(self):
        await trio.lowlevel.checkpoint()

    async def aclose(self):
        await trio.lowlevel.checkpoint()
