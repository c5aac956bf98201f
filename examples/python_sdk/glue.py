"""Puts the official Python SDK on a vendored core, and keeps its request handler interface.

Use `VendoredClient` in place of `copilot.CopilotClient`. This is the only module that touches the
SDK's private names, which are those of version 1.0.28. Inside the SDK they would be its own.
"""

import dataclasses
import socket
import types

import attrs
import copilot
from copilot._jsonrpc import JsonRpcError
from provider_core import REQUEST_CHUNK, REQUEST_START, RemoteProtocolError
from provider_core.asyncio_driver import Provider
from upstream import read_request, redact_text, relay_response, report_errors


class VendoredClient(copilot.CopilotClient):
    _provider = None

    def _register_client_global_handlers(self):
        super()._register_client_global_handlers()
        # The SDK writes a frame in two parts, and Nagle's algorithm delays the second (LINK-9).
        if link := getattr(self._client.process, "_socket", None):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._request_handler is not None:
            self._provider = Provider(self._serve_exchange, self._client.request)
            # The SDK calls this when it stops, and when the connection is lost.
            self._llm_inference_adapter = types.SimpleNamespace(cancel_pending=self._provider.close)
            for method in REQUEST_START, REQUEST_CHUNK:
                self._client.set_request_handler(method, lambda p, m=method: self._receive(m, p))

    async def stop(self):
        if self._provider:
            await self._provider.shut_down()
        await super().stop()

    def _receive(self, method, params):
        try:
            return self._provider.receive(method, params)
        except RemoteProtocolError as error:
            raise JsonRpcError(error.code, str(error)) from None

    async def _serve_exchange(self, exchange):
        fields = attrs.asdict(exchange.request, filter=attrs.filters.exclude("method"))
        context = copilot.CopilotRequestContext(
            **fields, cancel_event=exchange.aborted, _bridge=make_bridge(exchange)
        )
        async with report_errors(exchange):
            if context.transport == "websocket":
                websocket = await self._request_handler.open_websocket(context)
                await serve_websocket(exchange, websocket, context)
            else:
                request = await read_request(exchange)
                response = await self._request_handler.send_request(request, context)
                await relay_response(exchange, response)


async def serve_websocket(exchange, websocket, context):
    try:
        # A failure must be reported before `aclose`, which would end the response cleanly.
        async with report_errors(exchange):
            await websocket.open()
            exchange.accept_websocket()
            while message := await exchange.receive():
                data = message.data if message.binary else message.data.decode()
                turn = dataclasses.replace(context, agent_invocation_id=message.agent_invocation_id)
                await websocket.send_request_message_with_context(data, turn)
            await websocket.close()
    finally:
        await websocket.aclose()


def make_bridge(exchange):
    """Return the object to which a `CopilotWebSocketHandler` writes its response."""

    async def end():
        exchange.end()

    async def fail(message, code=None):
        exchange.fail(redact_text(exchange.request, message), code)

    return types.SimpleNamespace(write=exchange.send_message, end=end, error=fail)
