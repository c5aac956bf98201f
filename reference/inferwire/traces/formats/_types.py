"""The format-independent view of a model API's requests and response events."""

import json
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

import attrs

JsonObject = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
PartKind = Literal["text", "reasoning", "tool_call", "tool_result", "attachment"]
StreamKey = tuple[Hashable, ...]

_ROLES: dict[str | None, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXT_KEYS = ("text", "refusal")


@attrs.frozen
class Usage:
    """Token counts, normalized so that they mean the same for every vendor."""

    input: int = 0  # Includes `cached` and `cache_write`.
    output: int = 0  # Includes `reasoning`.
    cached: int = 0  # Read from the prompt cache.
    reasoning: int = 0
    cache_write: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.reasoning + other.reasoning,
            self.cache_write + other.cache_write,
        )

    def reconcile_total(self, total: int) -> "Usage":
        """Correct the counts of an OpenAI-compatible server, using the `total` that it reported.

        OpenAI includes reasoning in the output count and the cache in the input count. Some
        compatible servers count one of them only in the total.
        """
        excess = total - self.input - self.output
        if excess > 0 and excess == self.cached + self.cache_write != self.reasoning:
            return attrs.evolve(self, input=self.input + excess)
        if excess <= 0:
            excess = self.reasoning if self.reasoning > self.output else 0
        return attrs.evolve(self, output=self.output + excess, reasoning=self.reasoning or excess)


@attrs.define
class Part:
    """One part of a message. Its value is `holder[key]`, inside the decoded JSON."""

    kind: PartKind
    holder: Any = attrs.field(repr=False)
    key: str | int
    name: str | None = None  # The tool of a call, or the type of an attachment.
    call_id: str | None = None  # Of a tool call or a tool result.

    @property
    def text(self) -> str:
        """The value if it is a string, otherwise its JSON."""
        value = self.holder[self.key]
        if isinstance(value, str):
            return value
        if self.kind == "attachment":
            value = _remove_cache_control(value)
        return json.dumps(value, ensure_ascii=False)


def _remove_cache_control(value: object) -> object:
    """A cache breakpoint moves between requests, and is not part of the content."""
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if not key.endswith("cache_control")}
    return list(map(_remove_cache_control, value)) if isinstance(value, list) else value


@attrs.define
class Message:
    role: Role
    parts: list[Part]
    path: str = ""  # Its location in the request, such as "messages[2]".


@attrs.define
class ModelRequest:
    format: str
    model: str | None
    tools: list[JsonObject]
    messages: list[Message]
    previous_response_id: str | None  # The response whose history `messages` continues.

    @property
    def tool_names(self) -> list[str]:
        definitions = (
            get_object(tool, get_string(tool, "type") or "") or tool for tool in self.tools
        )
        return [get_string(tool, "name") or get_string(tool, "type") or "" for tool in definitions]


@attrs.define
class Delta:
    """A fragment of streamed text, `holder[key]`. For a tool call, the text is JSON."""

    stream: StreamKey  # Equal for the fragments of one text within a response.
    kind: Literal["text", "reasoning", "tool_call"]
    holder: JsonObject = attrs.field(repr=False)
    key: str


@attrs.define
class EventInfo:
    """What one event, or one whole JSON response, reports apart from its deltas."""

    response: JsonObject  # The object that has the response's `id` and `model`, if any.
    usage: object = None
    error: object = None
    is_final: bool = False
    # Parts that begin or end with this event, each with the stream of its deltas.
    parts: Sequence[tuple[StreamKey, Part]] = ()
    output: Sequence[Part] = ()  # The whole answer, if this event has it.


def get_object(holder: JsonObject, key: str) -> JsonObject:
    return value if isinstance(value := holder.get(key), dict) else {}


def get_objects(holder: JsonObject, key: str) -> list[JsonObject]:
    items = holder.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def get_string(holder: JsonObject, key: str) -> str | None:
    return value if isinstance(value := holder.get(key), str) else None


def get_index(holder: JsonObject, key: str, default: int = 0) -> int:
    return value if isinstance(value := holder.get(key), int) else default


def get_role(message: JsonObject) -> Role:
    return _ROLES.get(get_string(message, "role"), "user")


def get_count(usage: JsonObject, *paths: str) -> int:
    """Return the first positive token count at one of the dotted `paths`, or 0."""
    for path in paths:
        parent, _, key = path.rpartition(".")
        value = (get_object(usage, parent) if parent else usage).get(key)
        if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 2**63:
            return int(value)
    return 0


def parse_content(
    holder: JsonObject, key: str, kind: PartKind = "text", call_id: str | None = None
) -> list[Part]:
    """Parse `holder[key]`, which is one value or a list of text blocks and attachments."""
    content = holder.get(key)
    if not isinstance(content, list):
        return [] if content is None else [Part(kind, holder, key, call_id=call_id)]
    return [
        parse_block(content, index, kind, call_id)
        for index, block in enumerate(content)
        if isinstance(block, dict | str)
    ]


def parse_block(
    blocks: list[Any], index: int, kind: PartKind = "text", call_id: str | None = None
) -> Part:
    """Parse `blocks[index]` as a text of `kind` or, if it has no text, as an attachment."""
    block = blocks[index]
    if isinstance(block, str):
        return Part(kind, blocks, index, call_id=call_id)
    for key in _TEXT_KEYS:
        if isinstance(block.get(key), str):
            return Part(kind, block, key, call_id=call_id)
    return Part("attachment", blocks, index, get_string(block, "type"), call_id)


def parse_tool_call(call: JsonObject, arguments_key: str, call_id: str | None) -> Part:
    holder = call if arguments_key in call else {arguments_key: ""}
    return Part("tool_call", holder, arguments_key, get_string(call, "name"), call_id)


def iter_system_message(body: JsonObject, key: str) -> Iterator[Message]:
    if parts := parse_content(body, key):
        yield Message("system", parts, key)
