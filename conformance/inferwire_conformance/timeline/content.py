"""What each call said: its new messages, its answer, and where it departs from the previous call.

The texts are kept in a temporary file. Memory holds a hash and an offset for each part of each
agent's latest request.
"""

import array
import collections
import itertools
import json
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import IO, Any

import attrs

from inferwire.traces.formats import ModelRequest, Part

from .formatting import format_size

Json = dict[str, Any]

_EXCERPT_BEFORE, _EXCERPT_AFTER = 40, 80
_SETTINGS_ROLE = "settings"  # Of the model name and the tool definitions, which are no messages.


class ContentStore:
    """Stores JSON objects in `file`, each addressed by its offset."""

    def __init__(self, file: IO[bytes]) -> None:
        self.departures: set[int] = set()  # The offsets of the calls that have a departure.
        self._file = file

    def write_object(self, value: Json) -> int:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(json.dumps(value).encode() + b"\n")
        return offset

    def read_object(self, offset: int) -> Json:
        self._file.seek(offset)
        value: Json = json.loads(self._file.readline())
        return value

    def write_call(self, call: "Call", answer: Iterable[Part]) -> int:
        """Store `call` with its `answer`, and return the offset to pass to `read_call`."""
        parts = [_summarize_part(_convert_part(part)) for part in answer]
        offset = self.write_object({**call.fields, "answer": parts})
        if call.fields["departure"]:
            self.departures.add(offset)
        return offset

    def read_call(self, offset: int) -> Json:
        """Return a call's content, in the form that `trace --content --json` documents."""
        call = self.read_object(offset)
        items = map(self.read_object, call["messages"])
        call["messages"] = [
            {"role": role, "path": path, "parts": list(map(_summarize_part, parts))}
            for (role, path), parts in itertools.groupby(items, lambda i: (i["role"], i["path"]))
        ]
        return call

    def expand_markers(
        self, text: str, marker: re.Pattern[str], render: Callable[[Json], str]
    ) -> Iterator[str]:
        """Yield `text` in parts, with each `marker` replaced by the call at offset `marker[1]`."""
        for index, part in enumerate(marker.split(text)):
            yield render(self.read_call(int(part))) if index % 2 else part


class _Item:
    """One element of a request's prefix: the model, the tools, or one part of a message."""

    __slots__ = ("digest", "part", "path", "role")

    def __init__(self, role: str, path: str, part: Part) -> None:
        self.role, self.path, self.part = role, path, part
        # Excludes the path, which changes when earlier messages are removed.
        self.digest = hash((role, part.kind, part.name, part.call_id, part.text))

    def to_json(self) -> Json:
        return {"role": self.role, "path": self.path, **_convert_part(self.part)}


@attrs.define
class _Prefix:
    """The items of one request, in the order in which a prompt cache reads them."""

    digests: "array.array[int]" = attrs.Factory(lambda: array.array("q"))
    offsets: "array.array[int]" = attrs.Factory(lambda: array.array("q"))
    header_length: int = 0  # The number of items before the conversation's messages.
    # A request with a `previous_response_id` omits the history, so its answers are not included.
    previous_response_id: str | None = None
    history_length: int = 0  # The number of conversation items that it inherited.
    echo_keys: frozenset[Hashable] = frozenset()  # Of the answer to this request.


@attrs.frozen
class Call:
    """A request that `ConversationTracker` has compared with its predecessor."""

    fields: Json
    _prefix: _Prefix

    def set_answer(self, answer: Iterable[Part]) -> None:
        """Keep the next request from listing its copy of `answer` as new."""
        self._prefix.echo_keys = frozenset(map(_get_echo_key, answer))


class ConversationTracker:
    """Compares each request with the previous request of the same agent."""

    def __init__(self, store: ContentStore) -> None:
        self._store = store
        self._prefixes: dict[Hashable, dict[str | None, _Prefix]] = {}

    def add_request(
        self, agent: Hashable, interaction_type: str | None, request: ModelRequest
    ) -> Call:
        # A compaction or a title request must not become the predecessor of the next turn.
        prefixes = self._prefixes.setdefault(agent, {})
        previous = prefixes.get(interaction_type) or next(iter(prefixes.values()), _Prefix())
        items = list(_iter_items(request))
        header = itertools.takewhile(lambda i: i.role in (_SETTINGS_ROLE, "system"), items)
        prefix = prefixes[interaction_type] = _Prefix(
            header_length=len(list(header)), previous_response_id=request.previous_response_id
        )
        is_continuation = bool(request.previous_response_id)
        compared_length = previous.header_length if is_continuation else len(previous.digests)
        departure, shared_length = self._find_departure(previous, compared_length, items)

        # An item that the previous request had elsewhere, as after a departure, is not new.
        known_offsets = dict(zip(previous.digests, previous.offsets, strict=True))
        known_counts = collections.Counter(previous.digests[:compared_length])
        new_offsets, tool_names = [], None
        for index, item in enumerate(items):
            known_counts[item.digest] -= 1
            is_new = index >= shared_length and known_counts[item.digest] < 0
            if is_new or (offset := known_offsets.get(item.digest)) is None:
                offset = self._store.write_object(item.to_json())
            prefix.digests.append(item.digest)
            prefix.offsets.append(offset)
            if not is_new:
                continue
            if item.role == _SETTINGS_ROLE:
                tool_names = request.tool_names if item.path == "tools" else None
            elif item.role != "assistant" or _get_echo_key(item.part) not in previous.echo_keys:
                new_offsets.append(offset)
        if is_continuation:
            _inherit_history(prefix, previous)
        fields = {"format": request.format, "departure": departure, "tools": tool_names}
        return Call({**fields, "messages": new_offsets}, prefix)

    def _find_departure(
        self, previous: _Prefix, length: int, items: list[_Item]
    ) -> tuple[Json | None, int]:
        """Return the first difference from `previous[:length]`, and the items' count before it."""
        position = 0
        for index, item in enumerate(items):
            if position == length:
                return None, index
            if item.digest == previous.digests[position]:
                position += 1
            elif not (previous.previous_response_id and item.role == "assistant"):
                old = self._store.read_object(previous.offsets[position])
                return _describe_departure(old, item.to_json()), index
        return None, len(items)


def _inherit_history(prefix: _Prefix, previous: _Prefix) -> None:
    """Insert the conversation items of `previous` after the header of `prefix`."""
    start, stop = previous.header_length, len(previous.digests)
    if prefix.previous_response_id == previous.previous_response_id:  # A retry.
        stop = start + previous.history_length
    prefix.history_length = stop - start
    insertion = slice(prefix.header_length, prefix.header_length)
    prefix.digests[insertion] = previous.digests[start:stop]
    prefix.offsets[insertion] = previous.offsets[start:stop]


def _iter_items(request: ModelRequest) -> Iterator[_Item]:
    yield _Item(_SETTINGS_ROLE, "model", Part("text", [request.model or ""], 0))
    yield _Item(_SETTINGS_ROLE, "tools", Part("attachment", [request.tools], 0))
    for message in request.messages:
        for part in message.parts:
            yield _Item(message.role, message.path, part)


def _convert_part(part: Part) -> Json:
    return {"kind": part.kind, "name": part.name, "call_id": part.call_id, "text": part.text}


def _get_echo_key(part: Part) -> Hashable:
    """Return a value that is equal for a part of an answer and its copy in a later request."""
    # The runtime may re-encode a call's arguments, and trims whitespace from text.
    return part.call_id if part.kind == "tool_call" else hash(part.text.strip())


def _summarize_part(fields: Json) -> Json:
    part = {key: fields[key] for key in ("kind", "name", "call_id", "text")}
    if part["kind"] == "attachment":
        part["text"] = format_size(len(part["text"]))
    return part


def _describe_departure(old: Json, new: Json) -> Json:
    offset = len(os.path.commonprefix([old["text"], new["text"]]))  # noqa: RUF071
    start, stop = max(0, offset - _EXCERPT_BEFORE), offset + _EXCERPT_AFTER

    def make_excerpt(item: Json) -> str:
        text: str = item["text"]
        # If only the role, the tool or the call id differs, the texts alone explain nothing.
        labels = [item["role"], item["kind"], item["name"], item["call_id"]]
        label = f"({' '.join(filter(None, labels))}) " if old["text"] == new["text"] else ""
        return label + "..." * (start > 0) + text[start:stop] + "..." * (stop < len(text))

    return {
        "path": new["path"],
        "offset": offset,
        "previous": make_excerpt(old),
        "current": make_excerpt(new),
    }
