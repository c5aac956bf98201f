"""The mock model of the rows that run whole turns, and the timing of those turns."""

import statistics
import time
from typing import Any, Protocol

import msgspec

from .payloads import Messages, Response
from .process import ChildProcess
from .sampling import Sample
from .upstream import UpstreamConnection
from .watchdog import ProviderFailure

Json = dict[str, Any]

_PROMPT = "Count the tokens, café included."


class Application(Protocol):
    """The client of the real runtime."""

    async def create_session(self, provider_settings: Json) -> None: ...

    async def run_turn(self, prompt: str) -> str:
        """Send `prompt` in the latest session. Return the answer when the session is idle."""


class MockModel:
    """A mock model that streams the same answer for every request."""

    def __init__(self, tokens: int, *, websocket: bool) -> None:
        parts = [f"token {n} é " for n in range(tokens - 1)] + ["end"]
        self._answer = "".join(parts)
        self._request_count = 0
        self._websocket = websocket
        if websocket:
            self._wire = Messages.from_texts(
                list(map(msgspec.json.encode, _make_responses_events(parts)))
            ).wire
        else:
            data = [*map(msgspec.json.encode, _make_chat_events(parts)), b"[DONE]"]
            self._wire = Response.from_parts([b"data: %b\n\n" % each for each in data]).wire

    def handle_request(self, connection: UpstreamConnection, body: bytes) -> None:
        if _PROMPT.encode() not in body:
            raise ProviderFailure("lost the prompt of a turn")
        if connection.is_websocket != self._websocket:
            raise ProviderFailure("made the runtime fall back to HTTP")
        self._request_count += 1
        connection.send(self._wire)

    async def measure_turns(
        self, application: Application, process: ChildProcess, origin: str, seconds: float
    ) -> Sample:
        """Run turns against this model at `origin`. The value is their median time in ms."""
        settings = {"type": "openai", "baseUrl": f"{origin}/v1", "apiKey": "bench"}
        if self._websocket:
            settings |= {"wireApi": "responses", "transport": "websockets"}
        sample = Sample()
        deadline = time.monotonic() + seconds
        while not sample.units or time.monotonic() < deadline:
            # One session per turn. Otherwise a faster provider would get a longer history.
            await application.create_session(settings)
            self._request_count, seconds_before = 0, sample.seconds
            with sample.measure_block(process):
                answer = await application.run_turn(_PROMPT)
            if answer != self._answer:
                raise ProviderFailure("altered the answer of a turn")
            if self._request_count != 1:
                raise ProviderFailure(f"needed {self._request_count} requests for one turn")
            sample.units += 1
            sample.latencies.append(sample.seconds - seconds_before)
        sample.value = statistics.median(sample.latencies) * 1e3
        return sample


def _make_chat_events(parts: list[str]) -> list[Json]:
    choices: list[Json] = [{"delta": {"role": "assistant", "content": part}} for part in parts]
    choices.append({"delta": {}, "finish_reason": "stop"})
    base = {"id": "chat", "object": "chat.completion.chunk", "created": 1, "model": "bench"}
    return [{**base, "choices": [{"index": 0, **choice}]} for choice in choices]


def _make_responses_events(parts: list[str]) -> list[Json]:
    response = {"id": "resp", "object": "response", "created_at": 1, "model": "bench"}
    item = {"id": "msg", "type": "message", "role": "assistant", "content": []}
    position = {"item_id": "msg", "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "text": "", "annotations": []}
    completed_item = {**item, "status": "completed", "content": [{**part, "text": "".join(parts)}]}
    events: list[tuple[str, Json]] = [
        ("created", {"response": {**response, "status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": item}),
        ("content_part.added", {**position, "part": part}),
        *(("output_text.delta", {**position, "delta": delta}) for delta in parts),
        ("output_item.done", {"output_index": 0, "item": completed_item}),
        (
            "completed",
            {"response": {**response, "status": "completed", "output": [completed_item]}},
        ),
    ]
    return [{"type": f"response.{kind}", **fields} for kind, fields in events]
