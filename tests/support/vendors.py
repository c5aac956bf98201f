"""Extends the model server with the Messages API, Google's API and the first-party endpoints."""

import json

from tests.support.model import (
    INPUT_TOKENS,
    Call,
    Model,
    dumps,
    encode_sse,
    respond_to_prompt,
    split_arguments,
)
from tests.support.runtime import API_KEY

SESSION_TOKEN = "auto-7Hq2Lx27TbWk3Jd8nW6yK1p"  # Issued by /auto.
_CHAT = {"type": "openai"}
_RESPONSES = {"type": "openai", "wireApi": "responses"}
# The model name, and either the provider settings or the first-party endpoints.
WIRE_FORMATS = {
    "chat": ("gpt-4.1", _CHAT),
    "responses": ("gpt-5", _RESPONSES),
    "websocket": ("gpt-5", {**_RESPONSES, "transport": "websockets"}),
    "azure": ("gpt-4.1", {"type": "azure", "azure": {"apiVersion": "2024-10-21"}}),
    "messages": ("claude-sonnet-4.5", {"type": "anthropic"}),
    "google": ("gemini-2.5-pro", {"type": "google"}),
    "first-party-auto": ("auto", ["/chat/completions"]),
    "first-party-messages": ("claude-sonnet-4.5", ["/v1/messages"]),
    "first-party-websocket": ("gpt-5", ["/responses", "ws:/responses"]),
}


def make_messages_events(answer, number=0):
    """Yield the Messages API events of `answer`, an iterable of tokens or of Calls."""
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "m"}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    stop_reason = "end_turn"
    for step, index, value in _iter_steps(answer):
        event = {"type": f"content_block_{step}", "index": index}
        if step == "start" and isinstance(value, Call):
            stop_reason = "tool_use"
            call = {"id": f"toolu_{number}_{index}", "name": value.tool, "input": {}}
            event["content_block"] = {"type": "tool_use", **call}
        elif step == "start":
            event["content_block"] = {"type": "text", "text": ""}
        elif step == "delta" and stop_reason == "tool_use":
            event["delta"] = {"type": "input_json_delta", "partial_json": value}
        elif step == "delta":
            event["delta"] = {"type": "text_delta", "text": value}
        yield event
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
    yield {"type": "message_stop"}


def make_google_events(answer, number=0):
    """Yield the same answer as events of Google's Interactions API."""
    interaction = {"id": f"v1_{number}", "model": "m", "status": "in_progress"}
    yield {"event_type": "interaction.created", "interaction": interaction}
    status = "completed"
    for step, index, value in _iter_steps(answer):
        event = {"event_type": f"step.{step}", "index": index}
        if step == "start" and isinstance(value, Call):
            status = "requires_action"
            call = {"id": f"call_{number}_{index}", "name": value.tool, "arguments": {}}
            event["step"] = {"type": "function_call", **call}
        elif step == "start":
            event["step"] = {"type": "model_output"}
        elif step == "delta" and status == "requires_action":
            event["delta"] = {"type": "arguments_delta", "arguments": value}
        elif step == "delta":
            event["delta"] = {"type": "text", "text": value}
        yield event
    usage = {"total_input_tokens": INPUT_TOKENS, "total_output_tokens": 1}
    interaction = {**interaction, "status": status, "usage": usage}
    yield {"event_type": "interaction.completed", "interaction": interaction}


def _iter_steps(answer):
    """Yield (start, delta or stop; block index; value). All tokens form one block."""
    has_text = False
    for index, part in enumerate(answer):
        if isinstance(part, Call):
            yield "start", index, part
            yield from (("delta", index, text) for text in split_arguments(part.arguments))
            yield "stop", index, None
        else:
            if not has_text:
                has_text = True
                yield "start", 0, part
            yield "delta", 0, part
    if has_text:
        yield "stop", 0, None


def _convert_history(items):
    """Convert a Messages or Google history to the chat form that scripts expect."""
    for item in items:
        content = item.get("content") or []
        parts = content if isinstance(content, list) else []
        if item.get("type") == "function_result":
            yield {"role": "tool", "content": item["result"]}
        elif results := [part for part in parts if part["type"] == "tool_result"]:
            yield from ({"role": "tool", "content": part["content"]} for part in results)
        else:
            role = "user" if item.get("type") == "user_input" else item.get("role", "assistant")
            yield {"role": role, "content": content}


class VendorModel(Model):
    """A model server for `wire_format`, which is a key of WIRE_FORMATS."""

    def __init__(self, wire_format, script=respond_to_prompt):
        super().__init__(script)
        self.RequestHandlerClass = type("Handler", (_Routes, self.RequestHandlerClass), {})
        self.origin = self.url.removesuffix("/v1")
        self.model_name, self.provider = WIRE_FORMATS[wire_format]

    def make_session_settings(self, key=API_KEY):
        if isinstance(self.provider, list):
            return {"model": self.model_name, "gitHubToken": key}
        url = self.url if self.provider["type"] == "openai" else self.origin
        provider = {**self.provider, "baseUrl": url, "apiKey": key}
        return {"model": self.model_name, "provider": provider}

    def make_environment(self):
        """Return the variables that point a first-party session at this server."""
        return {
            "COPILOT_API_URL": self.origin,
            "COPILOT_DEBUG_GITHUB_API_URL": self.origin,
            "COPILOT_EXP_COPILOT_CLI_WEBSOCKET_RESPONSES": "true",
        }

    def get_document(self, path):
        """Return the JSON response of a first-party endpoint, or None for any other path."""
        name = "gpt-4.1" if self.model_name == "auto" else self.model_name
        limits = {"max_prompt_tokens": 128_000, "max_context_window_tokens": 128_000}
        supports = {"streaming": True, "tool_calls": True, "vision": True}
        capabilities = {"type": "chat", "family": name, "limits": limits, "supports": supports}
        model = {"id": name, "name": name, "capabilities": capabilities}
        model |= {"supported_endpoints": self.provider, "model_picker_enabled": True}
        user = {"login": "user", "copilot_plan": "individual", "endpoints": {"api": self.origin}}
        tier = {"id": "balance", "type": "auto", "status": {"enabled": True}}
        tier |= {"display_name": "Balance", "description": "The default"}
        auto = {"default_tier": "balance", "tiers": [tier]}
        return {
            "/copilot_internal/user": user,
            "/meta": {"models": {"data": [model]}, "auto": auto},
            "/auto": {"session_token": SESSION_TOKEN, "selected_model": model},
        }.get(path.partition("?")[0])

    def make_events(self, request):
        if "/messages" in request.path:
            make_events, items = make_messages_events, request.body["messages"]
        elif "/interactions" in request.path:
            make_events, items = make_google_events, request.body["input"]
        else:
            return super().make_events(request)
        self.requests.append(request)
        return make_events(self.script(list(_convert_history(items))), next(self._numbers))


class _Routes:
    def do_GET(self):
        if self.headers["upgrade"]:
            super().do_GET()
        else:
            self.send_document()

    def do_POST(self):
        if self.server.get_document(self.path):
            self.read_body()
            self.send_document()
        elif "/interactions" in self.path:
            events = self.make_events("http", self.read_body())
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.send_header("connection", "close")
            self.end_headers()
            for text in encode_vendor_sse(events):
                self.write(text.encode())
        else:
            super().do_POST()

    def send_document(self):
        document = self.server.get_document(self.path)
        body = json.dumps(document).encode()
        self.send_response(200 if document else 404)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.write(body)


def encode_vendor_sse(events):
    """Like encode_sse, and also for Google's events."""
    events = iter(events)
    first = next(events)
    if "event_type" not in first:
        return encode_sse([first, *events])
    return (
        f"event: {event['event_type']}\ndata: {dumps(event)}\n\n"
        for group in ([first], events)
        for event in group
    )
