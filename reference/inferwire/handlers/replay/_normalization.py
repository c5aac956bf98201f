"""Reduces a request to a form that is equal between runs only if they ask the same thing.

The work for a request is proportional to what it adds to its conversation's previous one.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, cast

import attrs
import msgspec
from msgspec import Raw

from ...core import Headers
from ...credentials import count_common_prefix
from ...traces.files import decode_json
from ...traces.formats import Message, parse_request
from ._segments import Segment, SegmentBuilder, flatten_json
from ._variables import RunVariables
from ._variations import (
    VARYING_FIELDS,
    HistoryNormalizer,
    canonicalize_item,
    complete_variables,
    extract_directories,
)

JsonObject = dict[str, Any]

_MAX_SESSIONS = 10_000
_MAX_HTTP_CONVERSATIONS = 256

# Values stay encoded until they are known to differ from those of the previous request.
_Container = TypeVar("_Container", dict[str, Raw], list[Raw])
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode


@attrs.frozen
class NormalizedRequest:
    last_segment: Segment = attrs.field(repr=False)
    variables: RunVariables
    headers: Headers = attrs.field(repr=False)  # Those in a WebSocket message.


class Run:
    """The recorded run or the live one. Both are normalized in the same way."""

    def __init__(self, builder: SegmentBuilder, recording_names: Collection[str]) -> None:
        self.builder = builder
        self.recording_names = recording_names
        # By session. A subagent's prompt names fewer directories than the root agent's does.
        self.get_directories: Callable[[object], RunVariables] = functools.lru_cache(_MAX_SESSIONS)(
            lambda session: {}
        )
        self.get_http_conversation: Callable[[object, str | None, str | None], Conversation] = (
            functools.lru_cache(_MAX_HTTP_CONVERSATIONS)(
                lambda session, session_id, agent_id: Conversation(self, session, session_id)
            )
        )
        # The tool definitions are most of a request, and usually those of an earlier one.
        self.flatten_tools: Callable[[bytes], str] = functools.lru_cache(16)(
            lambda data: flatten_json(decode_json(data), ".tools")
        )


@attrs.frozen
class _HistoryEntry:
    segment: Segment
    variables: RunVariables  # Including the ids that the history has up to here.


class Conversation:
    """The requests of one agent on HTTP, or of one WebSocket.

    `session` is any key that identifies the session within the run.
    """

    def __init__(self, run: Run, session: object, session_id: str | None) -> None:
        self._run = run
        self._directories = run.get_directories(session)
        self._session_id = session_id
        self._normalizer = HistoryNormalizer(run.recording_names)
        self._history_key = ""
        self._items: list[Raw] = []  # The history, as received.
        self._entries: list[_HistoryEntry] = []  # For a prefix of `_items`.
        self._variables: RunVariables = {}  # Those that `_entries` were built with.
        self._prompt: object = None  # The fields that the next three are derived from.
        self._prompt_directories: RunVariables = {}
        self._settings: JsonObject = {}
        self._flattened_settings = ""
        self._settings_segment: Segment | None = None
        self._response: tuple[object, list[Raw]] | None = None  # The last one's id and items.

    def normalize_request(self, data: bytes) -> NormalizedRequest:
        with contextlib.suppress(ValueError, RecursionError):
            return self._normalize_body(_split_json(data, _decode_object))
        variables = complete_variables(self._directories, self._session_id)
        text = flatten_json(data.decode(errors="surrogateescape"), "the body")
        return NormalizedRequest(
            self._run.builder.build_segment(None, "", text, variables), variables, {}
        )

    def record_response(self, messages: Iterable[bytes]) -> None:
        """Remember the answer, to which the next message on a WebSocket only refers by its id."""
        output = []
        for message in messages:
            if b"item.done" in message or b".completed" in message:
                with contextlib.suppress(ValueError):
                    match decode_json(message):
                        case {"type": "response.output_item.done", "item": item}:
                            output.append(_encode_json(item))
                        case {"type": "response.completed", "response": {"id": response_id}}:
                            self._response = response_id, output

    def _normalize_body(self, body: dict[str, Raw]) -> NormalizedRequest:
        headers: Headers = {}
        if _decode_field(body, "type") == "response.create":  # Convert it to an HTTP request.
            del body["type"]
            body["stream"] = Raw(b"true")
            if isinstance(fields := _decode_field(body, "headers"), dict):
                headers = {name.lower(): [str(value)] for name, value in fields.items()}
                del body["headers"]
        for name in VARYING_FIELDS:
            body.pop(name, None)
        self._update_history(body)
        self._update_settings(body)
        self._directories |= self._prompt_directories
        variables = complete_variables(self._directories, self._session_id)
        if variables != self._variables:
            self._variables, self._entries, self._settings_segment = variables, [], None
        for index in range(len(self._entries), len(self._items)):
            self._entries.append(self._normalize_item(index))
        parent = self._entries[-1].segment if self._entries else None
        segment = attrs.evolve(self._get_settings_segment(), parent=parent)
        return NormalizedRequest(
            segment, self._entries[-1].variables if parent else variables, headers
        )

    def _get_settings_segment(self) -> Segment:
        if self._settings_segment is None:
            build = self._run.builder.build_segment
            self._settings_segment = build(None, "", self._flattened_settings, self._variables)
        return self._settings_segment

    def _update_history(self, body: dict[str, Raw]) -> None:
        """Move the history from `body` to `_items`, keeping the entries of the common prefix."""
        keys = (key for key in ("messages", "input") if key in body)
        key = next((key for key in keys if memoryview(body[key])[0] == ord("[")), "")
        items = _split_json(body[key], _decode_array) if key else []
        if key:
            body[key] = Raw(b"[]")
        if self._response and _decode_field(body, "previous_response_id") == self._response[0]:
            del body["previous_response_id"]
            self._items += self._response[1] + [item.copy() for item in items]
        else:
            count = count_common_prefix(items, self._items) if key == self._history_key else 0
            del self._entries[count:]
            self._items = items
        self._history_key, self._response = key, None

    def _update_settings(self, body: dict[str, Raw]) -> None:
        # A system prompt in the history is one of its first items.
        if (prompt := (body, self._items[:2])) == self._prompt:
            return
        self._prompt, self._settings_segment = prompt, None
        settings = {name: _decode_field(body, name) for name in body if name != "tools"}
        if self._history_key:
            settings[self._history_key] = [decode_json(bytes(item)) for item in prompt[1]]
        self._prompt_directories = extract_directories(_parse_messages(settings))
        if self._history_key:
            settings[self._history_key] = []
        tools = self._run.flatten_tools(bytes(body["tools"])) if "tools" in body else ""
        self._settings, self._flattened_settings = settings, flatten_json(settings) + tools

    def _normalize_item(self, index: int) -> _HistoryEntry:
        item = decode_json(bytes(self._items[index]))
        item = canonicalize_item(item) if self._history_key == "input" else item
        previous = self._entries[-1] if self._entries else None
        variables = previous.variables if previous else self._variables
        for message in _parse_messages({**self._settings, self._history_key: [item]}):
            if not message.path.endswith("]"):  # A system prompt outside the history.
                continue
            extract_directories([message])
            for value, kind in self._normalizer.normalize_message(message).items():
                if value not in variables.values():
                    variables = {
                        **variables,
                        f"{kind} {len(variables) - len(self._variables) + 1}": value,
                    }
        path = f"{self._history_key}[{index}]"
        parent = previous.segment if previous else None
        segment = self._run.builder.build_segment(parent, path, flatten_json(item), variables)
        return _HistoryEntry(segment, variables)


def _parse_messages(body: JsonObject) -> list[Message]:
    return request.messages if (request := parse_request(body)) else []


def _split_json(data: bytes | Raw, decode: Callable[[bytes | Raw], _Container]) -> _Container:
    """Decode the top level of an object or an array, or raise ValueError."""
    try:
        return decode(data)
    except msgspec.ValidationError:
        raise
    except ValueError:  # msgspec rejects the escape of a lone surrogate.
        value = decode_json(bytes(data))
    if isinstance(value, dict):
        return cast(_Container, {name: _encode_json(item) for name, item in value.items()})
    if decode is _decode_object:
        raise ValueError("the body is not a JSON object")
    return cast(_Container, [_encode_json(item) for item in value])


def _encode_json(value: object) -> Raw:
    return Raw(json.dumps(value).encode())


def _decode_field(body: dict[str, Raw], name: str) -> Any:
    return decode_json(bytes(body[name])) if name in body else None
