"""The scripted runtime that a handler's tests drive."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, Unpack

import trio
import trio.testing

from .. import core
from ..drivers.exchange import Handler
from ..errors import unwrap_exception_group
from ..provider import Options, attach
from ._link import Message, Response, RuntimeLink


class ScriptedRequest:
    """The runtime's side of one exchange."""

    def __init__(self, link: RuntimeLink, request_id: str) -> None:
        self.response = Response()
        self.accepting = True  # Set it to False to answer the next frame with `accepted: false`.
        self._link = link
        self._request_id = request_id
        self._next_chunk_index = 0
        self._changed = trio.lowlevel.ParkingLot()

    async def send(
        self, data: bytes | str = "", *, end: bool = False, agent_invocation_id: str | None = None
    ) -> None:
        """Send a request chunk: text for `str` and binary for `bytes`. `end` marks the last."""
        self._link.send_chunk(
            self._request_id, data, end=end, agentInvocationId=agent_invocation_id
        )
        await self._link.writer.drain()

    async def cancel(self, reason: str | None = None) -> None:
        """Cancel the exchange, with an optional `reason`."""
        self._link.send_chunk(self._request_id, cancel=True, cancelReason=reason)
        await self._link.writer.drain()

    async def head(self) -> Response:
        """Wait for the status and headers, and return the response so far."""
        while self.response.status is None:
            await self._changed.park()
        return self.response

    async def receive(self) -> bytes | str | None:
        """Wait for the next chunk or message. Returns None at the end of the response."""
        while self._next_chunk_index == len(self.response.chunks):
            if self.response.ended:
                return None
            await self._changed.park()
        self._next_chunk_index += 1
        return self.response.chunks[self._next_chunk_index - 1]

    async def finished(self) -> Response:
        """Wait for the terminal frame, and return the whole response."""
        while not self.response.ended:
            await self._changed.park()
        return self.response

    def _receive_frame(self, frame: Message) -> None:
        self.response.add_frame(frame)
        self._link.acknowledge_frame(frame, accepted=self.accepting)
        self._changed.unpark_all()


class ScriptedRuntime:
    """The runtime's side of a link, which acknowledges every response frame."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._link = RuntimeLink(stream, self._dispatch_frame)
        self._requests: dict[str, ScriptedRequest] = {}

    async def start(
        self,
        url: str,
        *,
        method: str = "POST",
        headers: core.HeadersLike = (),
        transport: str = "http",
        session_id: str | None = None,
        agent_id: str | None = None,
        parent_agent_id: str | None = None,
        agent_invocation_id: str | None = None,
        interaction_type: str | None = None,
    ) -> ScriptedRequest:
        """Send a start frame with these fields, and return the request to send chunks on."""
        request_id = f"request-{len(self._requests) + 1}"
        request = self._requests[request_id] = ScriptedRequest(self._link, request_id)
        params = {
            "method": "GET" if transport == "websocket" else method,
            "headers": core.normalize_headers(headers),
            "transport": transport,
            "sessionId": session_id,
            "agentId": agent_id,
            "parentAgentId": parent_agent_id,
            "agentInvocationId": agent_invocation_id,
            "interactionType": interaction_type,
        }
        self._link.send_start(request_id, url, **params)
        await self._link.writer.drain()
        return request

    async def request(self, url: str, body: bytes | str = "", **fields: Any) -> Response:
        """Make a whole HTTP request and wait for its whole response. `fields` are as in `start`."""
        request = await self.start(url, **fields)
        await request.send(body, end=True)
        return await request.finished()

    def _dispatch_frame(self, frame: Message) -> None:
        self._requests[frame["params"]["requestId"]]._receive_frame(frame)

    async def _acknowledge_forever(self) -> None:
        # Shielded, so that the provider's last frames are acknowledged in a cancelled test.
        with trio.CancelScope(shield=True):
            await self._link.run_until_closed()


@contextlib.asynccontextmanager
async def scripted_runtime(
    handler: Handler, **options: Unpack[Options]
) -> AsyncIterator[ScriptedRuntime]:
    """Yield a scripted runtime, connected in memory to a provider that runs `handler`.

    `options` are `limits` and `recorder`, as in `inferwire.attach`.
    """
    runtime_stream, provider_stream = trio.testing.memory_stream_pair()
    runtime = ScriptedRuntime(runtime_stream)
    with unwrap_exception_group():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(runtime._acknowledge_forever)
            async with attach(provider_stream, handler, register=False, **options):
                yield runtime
