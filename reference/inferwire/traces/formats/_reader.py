"""Reads a model's response incrementally, in any format and with any chunking."""

import codecs
import contextlib
import json

import attrs

from ..files import decode_json
from . import chat
from ._dispatch import iter_deltas, parse_event, parse_usage
from ._types import JsonObject, Message, Part, StreamKey, Usage, get_string

_MAX_EVENT_BYTES = 64 << 20  # A longer event or JSON body is skipped.
_MAX_ERROR_LENGTH = 2000


class ResponseReader:
    """Extracts the model, the usage and the outcome of one response. Malformed input is skipped.

    Call `feed` with the chunks of an HTTP body and then `finish`, or call `feed_message` with
    each WebSocket message. Unless `content` is True, only the current event is kept in memory.

    Attributes:
        model: The model that the response names.
        response_id: The id by which a later request can refer to the response.
        error: The message of the first error that the response carried.
        is_complete: True after a final event or a whole JSON body.
    """

    def __init__(self, *, content: bool = False) -> None:
        self.model: str | None = None
        self.response_id: str | None = None
        self.error: str | None = None
        self.is_complete = False
        self._usage: JsonObject = {}
        self._answer = _AnswerBuilder() if content else None
        self._is_json: bool | None = None  # None until the body's first non-blank byte.
        self._buffer = bytearray()  # The JSON body so far, or an incomplete SSE line.
        self._after_carriage_return = False
        self._event_name = b""
        self._event_data = bytearray()

    @property
    def usage(self) -> Usage | None:
        """The token counts, if the response reported any."""
        return parse_usage(self._usage)

    @property
    def message(self) -> Message:
        """The answer so far. It has no parts unless `content` is True."""
        return Message("assistant", self._answer.get_parts() if self._answer else [])

    def feed(self, data: bytes) -> None:
        """Read the next chunk of an HTTP body, which is server-sent events or one JSON value."""
        if self._is_json is None:
            if not (data := data.lstrip(codecs.BOM_UTF8 + b" \t\r\n")):
                return
            self._is_json = data.startswith((b"{", b"["))
        if self._is_json:
            _append_bounded(self._buffer, data)
        elif data:
            if self._after_carriage_return:
                data = data.removeprefix(b"\n")
            self._after_carriage_return = data.endswith(b"\r")
            for line in data.splitlines(keepends=True):
                _append_bounded(self._buffer, line)
                if line.endswith((b"\n", b"\r")):
                    self._read_line()

    def finish(self) -> None:
        """Read what is buffered, at the end of an HTTP body."""
        if self._is_json:
            self.is_complete |= self.feed_message(bytes(self._buffer))
            self._buffer.clear()
        else:
            self.feed(b"\n\n\n")

    def feed_message(self, data: bytes) -> bool:
        """Read one WebSocket message, or the data of one event. Return False if it is not JSON."""
        try:
            event = decode_json(data)
        except ValueError:
            self.is_complete |= data.strip() == chat.END_OF_STREAM
            return False
        # Google's errors on some endpoints are a list of one object.
        for item in event if isinstance(event, list) else (event,):
            if isinstance(item, dict):
                self._read_event(item)
        return True

    def _read_line(self) -> None:
        line = self._buffer.rstrip(b"\r\n")
        self._buffer.clear()
        if line.startswith(b"data:"):
            _append_bounded(self._event_data, line[5:] + b"\n")
        elif line.startswith(b"event:"):
            self._event_name = bytes(line[6:].strip())
        elif not line:
            if data := bytes(self._event_data):
                self.feed_message(data)
            if self._event_name == b"error" and self.error is None:
                error: object = data.decode(errors="replace").strip() or "an error event"
                with contextlib.suppress(ValueError):
                    error = decode_json(data)
                self.error, self.is_complete = _format_error(error), True
            self._event_name = b""
            self._event_data.clear()

    def _read_event(self, event: JsonObject) -> None:
        info = parse_event(event)
        self.model = get_string(info.response, "model") or self.model
        self.response_id = get_string(info.response, "id") or self.response_id
        self.is_complete |= info.is_final
        if info.error and self.error is None:
            self.error = _format_error(info.error)
        if isinstance(info.usage, dict):
            # A stream may repeat its usage with running totals, or with some counts null or 0.
            self._usage = info.usage | self._usage | {k: v for k, v in info.usage.items() if v}
        if self._answer:
            for stream, part in info.parts:
                self._answer.add_part(stream, part)
            for delta in iter_deltas(event):
                part = Part(delta.kind, delta.holder, delta.key)
                self._answer.add_fragment(delta.stream, part)
            self._answer.output = list(info.output) or self._answer.output


@attrs.define
class _AnswerBuilder:
    output: list[Part] = attrs.Factory(list)  # Used if nothing was streamed.
    _parts: dict[StreamKey, Part] = attrs.Factory(dict)
    _fragments: dict[StreamKey, list[str]] = attrs.Factory(dict)

    def add_part(self, stream: StreamKey, part: Part) -> None:
        previous = self._parts.get(stream, part)
        part.name, part.call_id = part.name or previous.name, part.call_id or previous.call_id
        self._parts[stream] = part

    def add_fragment(self, stream: StreamKey, fragment: Part) -> None:
        self._parts.setdefault(stream, fragment)
        self._fragments.setdefault(stream, []).append(fragment.text)

    def get_parts(self) -> list[Part]:
        parts: list[Part] = []
        for stream, part in self._parts.items():
            if fragments := self._fragments.get(stream):
                part = attrs.evolve(part, holder=["".join(fragments)], key=0)
            # Some servers stream the same reasoning under two keys.
            if not (
                parts and part.kind == parts[-1].kind == "reasoning" and part.text == parts[-1].text
            ):
                parts.append(part)
        return parts or self.output


def _append_bounded(buffer: bytearray, data: bytes | bytearray) -> None:
    if len(buffer) < _MAX_EVENT_BYTES:
        buffer += data


def _format_error(error: object) -> str:
    if isinstance(error, dict):
        error = get_string(error, "message") or error
    text = error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
    return text[:_MAX_ERROR_LENGTH]
