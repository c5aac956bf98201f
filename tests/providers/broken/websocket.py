"""Faults on the WebSocket transport."""

import base64
from unittest import mock

import trio

import inferwire

from ..variant import HEAD, RESPONSE_CHUNK, Variant
from .registry import breaks
from .requests import Echoing
from .responses import ExchangeProxy


class WebSocketOverrides(Variant):
    """Replaces methods of every WebSocket exchange."""

    async def handle_exchange(self, exchange):
        if exchange.transport == "websocket":
            exchange = ExchangeProxy(exchange, self.make_overrides(exchange))
        await super().handle_exchange(exchange)


@breaks("WS-1")
class SendsTheHeadWithTheFirstMessage(WebSocketOverrides):
    def make_overrides(self, exchange):
        heads = []

        async def send(data, *, end=False):
            if heads:
                exchange.start(*heads.pop())
            await exchange.send(data, end=end)

        return {"start": lambda *head: heads.append(head), "send": send}


@breaks("WS-1")
class OmitsHandshakeHeaders(Variant):
    def on_start(self, params):
        if self.is_websocket(params):
            params["headers"] = {}


@breaks("WS-2")
class HidesWhyAHandshakeFailed(WebSocketOverrides):
    def make_overrides(self, exchange):
        def start(status, headers, reason):
            if status != 101:
                raise inferwire.UpstreamError("the handshake failed")
            exchange.start(status, headers, reason)

        return {"start": start}


@breaks("WS-3")
class SplitsLongMessages(WebSocketOverrides):
    def make_overrides(self, exchange):
        async def send(data, *, end=False):
            while len(data) > 65_536:
                await exchange.send(data[:65_536])
                data = data[65_536:]
            await exchange.send(data, end=end)

        return {"send": send}


@breaks("WS-3")
class MergesQueuedMessages(Variant):
    """Merging is allowed only on the http transport."""

    def __init__(self):
        self.queues = {}  # By request id, while a frame is in flight.
        self.owners = {}

    def on_reference_message(self, message):
        params = message.get("params") or {}
        if message.get("method") not in (HEAD, RESPONSE_CHUNK) or not self.is_websocket(params):
            super().on_reference_message(message)
            return
        self.acknowledge_frame(message)
        queue = self.queues.get(params["requestId"])
        if queue is None:
            self.queues[params["requestId"]] = []
            self.send_frame(message)
        elif queue and set(params) == set(queue[-1]["params"]) == {"requestId", "data"}:
            queue[-1]["params"]["data"] += params["data"]
        else:
            queue.append(message)

    def send_frame(self, frame):
        self.owners[frame["id"]] = frame["params"]["requestId"]
        self.send_to_runtime(frame)

    def on_runtime_message(self, message):
        if "method" in message or (owner := self.owners.pop(message["id"], None)) is None:
            super().on_runtime_message(message)
        elif self.queues[owner]:
            self.send_frame(self.queues[owner].pop(0))
        else:
            del self.queues[owner]


@breaks("WS-4")
class SendsValidUtf8AsText(Variant):
    def on_response_chunk(self, params):
        if params.get("binary"):
            data = base64.b64decode(params["data"])
            if data.decode(errors="replace").encode() == data:
                params.update(data=data.decode(), binary=False)


@breaks("WS-4")
class SendsEveryMessageAsBinary(Variant):
    def on_request_chunk(self, params):
        if not params.get("binary"):
            params.update(data=base64.b64encode(params["data"].encode()).decode(), binary=True)


@breaks("WS-5")
class DropsEmptyMessages(WebSocketOverrides):
    def make_overrides(self, exchange):
        async def send(data, *, end=False):
            if data or end:
                await exchange.send(data, end=end)

        return {"send": send}


@breaks("WS-6")
class TakesTurns(WebSocketOverrides):
    def make_overrides(self, exchange):
        answered = trio.Event()
        answered.set()

        async def receive():
            nonlocal answered
            message = await exchange.receive()
            if message:
                await answered.wait()
                answered = trio.Event()
            return message

        async def send(data, *, end=False):
            answered.set()
            await exchange.send(data, end=end)

        return {"receive": receive, "send": send}


@breaks("WS-7")
class DropsTheMessageThatComesWithTheEnd(Variant):
    def on_request_chunk(self, params):
        if self.is_websocket(params) and params.get("end"):
            params["data"] = ""


@breaks("WS-15")
class TakesEveryCloseForClean(Variant):
    def on_response_chunk(self, params):
        if "WebSocket closed" in params.get("error", {}).get("message", ""):
            del params["error"]
            params["end"] = True


@breaks("WS-16")
class HidesTheCloseCode(Variant):
    def on_response_chunk(self, params):
        if "error" in params and self.is_websocket(params):
            params["error"] = {"message": "the socket closed"}


@breaks("WS-11")
class NeverAnswersPings(Variant):
    def make_patches(self):
        import wsproto

        send = wsproto.WSConnection.send

        def drop_pongs(connection, event):
            return b"" if isinstance(event, wsproto.events.Pong) else send(connection, event)

        return [mock.patch.object(wsproto.WSConnection, "send", drop_pongs)]


@breaks("WS-12")
class EndsTheSocketAtANewTurn(Variant):
    def __init__(self):
        self.turns = {}

    def on_request_chunk(self, params):
        turn = params.get("agentInvocationId")
        if self.turns.setdefault(params["requestId"], turn) != turn:
            params.update(data="", end=True)


@breaks("WS-13")
class LimitsMessagesToOneMebibyte(Variant):
    limits = inferwire.Limits(message_bytes=1 << 20)


@breaks("WS-17")
class ReportsEveryCloseAsAnError(WebSocketOverrides):
    def make_overrides(self, exchange):
        return {"end": lambda: exchange.fail("the socket closed")}


@breaks("WS-18")
class FailsOnConfiguredSubprotocol(Variant):
    async def handle_exchange(self, exchange):
        if "sec-websocket-protocol" in exchange.headers:
            raise inferwire.UpstreamError("duplicate handshake header")
        await super().handle_exchange(exchange)


@breaks("WS-19")
class NeverEndsAfterANormalClose(WebSocketOverrides):
    def make_overrides(self, exchange):
        return {"end": lambda: None}

    async def handle_exchange(self, exchange):
        await super().handle_exchange(exchange)
        if exchange.transport == "websocket":
            await trio.sleep_forever()


@breaks("WS-12", cases="handler.message-*")
class AttributesMessagesToTheFirstTurn(Echoing):
    def on_start(self, params):
        self.first_turn = params.get("agentInvocationId")

    def on_request_chunk(self, params):
        params["agentInvocationId"] = self.first_turn
