"""The Python SDK's handler under `conform`: default forwarding, plus the optional features."""

# mypy: ignore-errors

import sys
from urllib.parse import quote

import copilot
import httpx

FIELDS = ("session_id", "agent_id", "parent_agent_id", "agent_invocation_id", "interaction_type")


def get_identity_headers(context):
    if "x-inferwire-echo" not in context.headers:
        return {}
    return {
        f"x-inferwire-{field.replace('_', '-')}": quote(value, safe="")
        for field in FIELDS
        if (value := getattr(context, field, None)) is not None
    }


class FailingBody(httpx.AsyncByteStream):
    async def __aiter__(self):
        yield b"partial"
        raise RuntimeError("the request has the header x-inferwire-raise")


class PrintingForwarder(copilot.CopilotWebSocketForwarder):
    async def send_request_message_with_context(self, data, context):
        self.context = context
        await self.send_request_message(data)

    async def send_request_message(self, data):
        value = quote(getattr(self.context, "agent_invocation_id", None) or "", safe="")
        print(f"inferwire-message-invocation-id: {value}", file=sys.stderr, flush=True)
        await super().send_request_message(data)


class TestHandler(copilot.CopilotRequestHandler):
    async def send_request(self, request, context):
        if context.headers.get("x-inferwire-raise") == ["after-data"]:
            return httpx.Response(200, stream=FailingBody())
        if "x-inferwire-raise" in context.headers:
            raise RuntimeError("the request has the header x-inferwire-raise")
        request.headers.update(get_identity_headers(context))
        return await super().send_request(request, context)

    async def open_websocket(self, context):
        if "x-inferwire-raise" in context.headers:
            raise RuntimeError("the request has the header x-inferwire-raise")
        if "x-inferwire-echo" not in context.headers:
            return await super().open_websocket(context)
        context.headers |= {name: [value] for name, value in get_identity_headers(context).items()}
        return PrintingForwarder(context)
