"""Helpers that act as the runtime in the core's tests."""

import json

from inferwire import core
from inferwire.drivers.codec import FAST_CODEC

START, CHUNK = core.REQUEST_START, core.REQUEST_CHUNK
URL = "https://model.test/"
ACCEPTED, DECLINED = {"accepted": True}, {"accepted": False}
CHUNK_OVERHEAD = 64  # What a queued chunk counts against the limits, beyond its data.

CODECS = {"standard": core.Codec(), "fast": FAST_CODEC}


def make_start_params(request_id="a", **fields):
    return {"requestId": request_id, "method": "POST", "url": URL, "headers": {}} | fields


def make_chunk_params(data="", request_id="a", **fields):
    return {"requestId": request_id, "data": data} | fields


def make_frame(**message):
    return core.encode_frame(json.dumps({"jsonrpc": "2.0", **message}).encode())


def decode_messages(data):
    return [json.loads(body) for body in core.FrameDecoder().feed(data)]


class ScriptedLifecycle(core.Lifecycle):
    def __init__(self, codec=None, **limits):
        super().__init__(core.Limits(**limits), codec)

    def receive_start(self, request_id="a", **fields):
        return self.receive(START, make_start_params(request_id, **fields))

    def receive_chunk(self, data="", request_id="a", **fields):
        return self.receive(CHUNK, make_chunk_params(data, request_id, **fields))

    def open_exchange(self, request_id="a", **fields):
        self.receive_start(request_id, **fields)
        [opened] = self.events()
        return opened.exchange

    def open_streaming(self, request_id="a", status=200, **fields):
        """An exchange whose head has been acknowledged."""
        exchange = self.open_exchange(request_id, **fields)
        exchange.start(status)
        self.drain_frames()
        return exchange

    def drain_frames(self):
        """Accepts frames until no more come, and returns their parameters."""
        sent = []
        while calls := self.calls():
            for call in calls:
                sent.append(call.params)
                self.acknowledge(call, ACCEPTED)
        return sent

    def take_error_response(self):
        """The status and the message of the one response that is waiting to go out."""
        head, *chunks = self.drain_frames()
        assert chunks[-1]["end"] is True
        body = json.loads("".join(chunk["data"] for chunk in chunks))
        return head["status"], body["error"]["message"]


def read_all(exchange):
    chunks = []
    while isinstance(item := exchange.read(), core.RequestChunk):
        chunks.append(item)
    return chunks, item
