"""Providers that keep every MUST, and are unlike the reference. Traits can be combined:

inferwire conform -- python -m tests.providers.fair Slow StringCallIds
"""

import base64
import sys
from unittest import mock

import trio

from inferwire.http_client.pool import ConnectionPool

from .variant import START, Variant

TRAITS = {}


def register_trait(cls):
    TRAITS[cls.__name__] = cls
    return cls


@register_trait
class BuffersTheBody(Variant):
    async def handle_exchange(self, exchange):
        if exchange.transport == "http":
            await exchange.read()
        await super().handle_exchange(exchange)


@register_trait
class AlwaysBase64(Variant):
    def on_response_chunk(self, params):
        if not (self.is_websocket(params) or params.get("binary")):
            params.update(data=base64.b64encode(params["data"].encode()).decode(), binary=True)
        super().on_response_chunk(params)


@register_trait
class EndsInItsOwnFrame(Variant):
    def replace_chunk(self, params):
        chunks = [params | {"end": False}, params | {"data": ""}]
        return chunks if params.get("end") and params["data"] else None


@register_trait
class StringCallIds(Variant):
    def encode_message(self, message):
        if "method" in message:
            message = message | {"id": f"call-{message['id']}"}
        return super().encode_message(message)

    def parse_message(self, body):
        message = super().parse_message(body)
        if "method" not in message and str(message.get("id")).startswith("call-"):
            message["id"] = int(message["id"].removeprefix("call-"))
        return message


@register_trait
class OmitsOptionalFields(Variant):
    def on_head(self, params):
        params.pop("statusText", None)
        super().on_head(params)

    def on_response_chunk(self, params):
        for flag in "binary", "end":
            if not params.get(flag) or "error" in params:
                params.pop(flag, None)
        params.get("error", {}).pop("code", None)
        super().on_response_chunk(params)


@register_trait
class NullsOptionalFields(Variant):
    def on_head(self, params):
        params["statusText"] = None
        super().on_head(params)

    def on_response_chunk(self, params):
        super().on_response_chunk(params)
        for name in "binary", "end", "error":
            params[name] = params.get(name) or None
        if params["error"]:
            params["error"].setdefault("code", None)


@register_trait
class NeverReusesAConnection(Variant):
    def make_patches(self):
        return [
            *super().make_patches(),
            mock.patch.object(
                ConnectionPool, "release", lambda _, connection, route: connection.close()
            ),
        ]


@register_trait
class Slow(Variant):
    """Delays each request and cancel by more than the harness's GRACE_SECONDS."""

    async def handle_exchange(self, exchange):
        await trio.sleep(0.12)
        await super().handle_exchange(exchange)

    async def read_link(self):
        data = await super().read_link()
        await trio.sleep(0.12 if b"cancelReason" in data else 0.002)
        return data

    async def write_link(self, data):
        await trio.sleep(0.002)
        await super().write_link(data)


@register_trait
class NoWebSocket(Variant):
    async def handle_exchange(self, exchange):
        if exchange.transport == "websocket":
            exchange.fail("this provider has no WebSocket")
        else:
            await super().handle_exchange(exchange)


@register_trait
class SilentAfterACancel(Variant):
    def __init__(self):
        super().__init__()
        self.cancelled = set()

    def on_reference_message(self, message):
        params = message.get("params") or {}
        is_confirmation = params.get("status") == 499 or "error" in params
        if is_confirmation and params["requestId"] in self.cancelled:
            self.acknowledge_frame(message)
        else:
            super().on_reference_message(message)

    def on_request_chunk(self, params):
        if params.get("cancel"):
            self.cancelled.add(params["requestId"])
        super().on_request_chunk(params)

    def on_start(self, params):
        self.cancelled.discard(params["requestId"])
        super().on_start(params)


@register_trait
class JoinsAndAddsHeaders(Variant):
    """Joins repeated headers, and adds those that most HTTP clients add."""

    async def handle_exchange(self, exchange):
        defaults = {"user-agent": ["fair/1"], "accept": ["*/*"], "accept-encoding": ["gzip, br"]}
        headers = defaults | exchange.headers
        await super().handle_exchange(
            exchange.with_headers({n: ", ".join(v) for n, v in headers.items() if v})
        )

    def on_head(self, params):
        for name, values in params["headers"].items():
            if name != "set-cookie":
                values[:] = [", ".join(values)]
        params["headers"].pop("content-length", None)
        super().on_head(params)


@register_trait
class RejectsFinishedIds(Variant):
    def __init__(self):
        super().__init__()
        self.finished_ids = set()

    def on_response_chunk(self, params):
        if params.get("end"):
            self.finished_ids.add(params["requestId"])
        super().on_response_chunk(params)

    def on_runtime_message(self, message):
        if (
            message.get("method") == START
            and message["params"].get("requestId") in self.finished_ids
        ):
            error = {"code": -32603, "message": "the request has already finished"}
            self.send_to_runtime({"jsonrpc": "2.0", "id": message["id"], "error": error})
        else:
            super().on_runtime_message(message)


if __name__ == "__main__":
    type("Fair", tuple(TRAITS[name] for name in sys.argv[1:]), {})().run()
