"""A provider whose frames the test sends one by one, to observe how the real runtime reacts."""

import attrs
import trio

from tests.support.model import dumps, encode_sse, make_chat_events, make_response_events
from tests.support.runtime import JsonRpcPeer, Session, TurnFailed

START, CHUNK = "llmInference.httpRequestStart", "llmInference.httpRequestChunk"
HEAD, DATA = "llmInference.httpResponseStart", "llmInference.httpResponseChunk"
EVENT_STREAM = {"content-type": ["text/event-stream"]}


def make_sse_body(*tokens):
    return "".join(encode_sse(make_chat_events(tokens)))


def make_websocket_messages(*tokens):
    return [dumps(event) for event in make_response_events(tokens)]


@attrs.define
class Turn:
    session: Session
    finished: trio.Event = attrs.Factory(trio.Event)
    answer: str | None = None
    error: str | None = None

    async def run(self, prompt):
        try:
            self.answer = await self.session.turn(prompt)
        except TurnFailed as failure:
            self.error = str(failure)
        self.finished.set()

    async def wait_for_answer(self):
        await self.finished.wait()
        assert self.error is None
        return self.answer

    async def is_still_pending(self):
        """Return whether the turn is unfinished after a ping round trip and another 0.2 s."""
        await self.session.client.call("ping")
        await trio.sleep(0.2)
        return not self.finished.is_set()


@attrs.frozen
class Request:
    peer: JsonRpcPeer
    start: dict

    @property
    def id(self):
        return self.start["requestId"]

    async def receive_chunk(self):
        """Acknowledge and return the next request chunk."""
        call = await receive_call(self.peer, CHUNK, requestId=self.id)
        await self.peer.send({"id": call["id"], "result": {}})
        return call["params"]

    async def call(self, method, **params):
        return (await self.peer.call(method, {"requestId": self.id, **params}))["accepted"]

    async def send_head(self, status=200, headers=EVENT_STREAM, **fields):
        return await self.call(HEAD, status=status, headers=headers, **fields)

    async def send_data(self, data, **fields):
        return await self.call(DATA, data=data, **fields)

    async def send_answer(self, *tokens):
        assert await self.send_head()
        assert await self.send_data(make_sse_body(*tokens), end=True)

    async def send_messages(self, *tokens):
        for message in make_websocket_messages(*tokens):
            assert await self.send_data(message)


async def receive_call(peer, method, **params):
    return await peer.take(
        lambda message: (
            message.get("method") == method and params.items() <= message["params"].items()
        )
    )


@attrs.frozen
class ManualProvider:
    peer: JsonRpcPeer
    nursery: trio.Nursery
    url: str  # Receives no connection, because this provider does not forward.

    async def start_turn(self, transport="http", prompt="hi", session=None):
        turn = Turn(session or await Session.create(self.peer, self.url, transport))
        self.nursery.start_soon(turn.run, prompt)
        return turn

    async def receive_request(self, turn):
        """Acknowledge and return the next request of `turn`."""
        call = await receive_call(self.peer, START, sessionId=turn.session.id)
        await self.peer.send({"id": call["id"], "result": {}})
        return Request(self.peer, call["params"])

    async def start_http_turn(self):
        """Start a turn, and receive its complete request."""
        turn = await self.start_turn()
        request = await self.receive_request(turn)
        assert (await request.receive_chunk())["end"]
        return turn, request

    async def start_websocket_turn(self):
        """Start a turn, send the 101 head, and receive the first message."""
        turn = await self.start_turn("websocket")
        request = await self.receive_request(turn)
        assert await request.send_head(101, {})
        await request.receive_chunk()
        return turn, request

    async def receive_request_unless_finished(self, turn):
        """Return the next request of `turn`, or None if the turn ends first."""
        request = None
        async with trio.open_nursery() as nursery:

            async def cancel_when_finished():
                await turn.finished.wait()
                nursery.cancel_scope.cancel()

            nursery.start_soon(cancel_when_finished)
            request = await self.receive_request(turn)
            nursery.cancel_scope.cancel()
        return request
