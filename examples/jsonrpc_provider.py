"""The core's lower layer, under a JSON-RPC library that knows nothing of this protocol.

    pip install python-lsp-jsonrpc attrs
    inferwire vendor examples/provider_core
    INFERWIRE_RUNTIME=HOST:PORT python examples/jsonrpc_provider.py

It plays the model itself, and answers each chat completion with the size of its request.
"""

import functools
import json
import os
import socket
from concurrent.futures import Future
from typing import Any

import provider_core as core
from pylsp_jsonrpc.endpoint import Endpoint
from pylsp_jsonrpc.exceptions import JsonRpcException
from pylsp_jsonrpc.streams import JsonRpcStreamReader, JsonRpcStreamWriter


class Provider:
    def __init__(self, writer: JsonRpcStreamWriter) -> None:
        self.lifecycle = core.Lifecycle()
        self.sizes: dict[core.Exchange, int] = {}
        methods = core.REQUEST_START, core.REQUEST_CHUNK
        self.rpc = Endpoint({m: functools.partial(self.on_call, m) for m in methods}, writer.write)

    def on_call(self, method: str, params: object) -> object:
        try:
            return self.lifecycle.receive(method, params)
        except core.RemoteProtocolError as error:
            raise JsonRpcException(str(error), error.code) from None

    def on_reply(self, call: core.Call, reply: Future[Any]) -> None:
        if error := reply.exception():
            self.lifecycle.call_failed(call, str(error))
        else:
            self.lifecycle.acknowledge(call, reply.result())

    def on_message(self, message: dict[str, Any]) -> None:
        self.rpc.consume(message)
        self.flush()

    def flush(self) -> None:
        for call in self.lifecycle.calls():
            reply = self.rpc.request(call.method, call.params)
            reply.add_done_callback(functools.partial(self.on_reply, call))
        for event in (events := self.lifecycle.events()):
            if isinstance(event, core.Opened | core.Readable):
                self.serve_exchange(event.exchange)
        if events:
            self.flush()

    def serve_exchange(self, exchange: core.Exchange) -> None:
        size = self.sizes.pop(exchange, 0)
        while isinstance(item := exchange.read(), core.RequestChunk):
            size += len(item.data)
        if exchange.request.transport == "websocket":
            exchange.fail("this provider serves only HTTP")
        elif item is core.RequestState.OPEN:
            self.sizes[exchange] = size
        elif item is core.RequestState.COMPLETE:
            delta = {"role": "assistant", "content": f"That was {size} bytes."}
            event = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
            exchange.start(200, {"content-type": "text/event-stream"})
            exchange.send(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n")
            exchange.end()


def main() -> None:
    host, _, port = os.environ["INFERWIRE_RUNTIME"].rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port))) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        provider = Provider(JsonRpcStreamWriter(link.makefile("wb")))

        def on_registration_reply(reply: Future[Any]) -> None:
            if error := reply.exception():
                raise SystemExit(str(error))
            if "success" in reply.result():
                print("registered", flush=True)
            else:
                provider.rpc.request("llmInference.setProvider", {}).add_done_callback(
                    on_registration_reply
                )

        token = os.environ.get("COPILOT_CONNECTION_TOKEN")
        provider.rpc.request("connect", {"token": token} if token else {}).add_done_callback(
            on_registration_reply
        )
        JsonRpcStreamReader(link.makefile("rb")).listen(provider.on_message)


if __name__ == "__main__":
    main()
