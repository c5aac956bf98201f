"""Finds a model's deltas in undecoded events, which is several times faster than decoding them.

Texts stay JSON-escaped. The results are a superset of those of `iter_deltas`, for every format.
"""

import re
from collections.abc import Iterator

StreamKey = tuple[str, ...]  # The field's name, and the event's indexes other than 0.

_DELTA = re.compile(
    r'"(content|delta|text|arguments|partial_json|thinking|reasoning(?:_content|_text)?|refusal'
    r'|summary|input)"\s*+:\s*+"(?!")([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)"'
)
_CHAT_TEXT_DELTA = re.compile(r'"delta":\{"content":"([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)"\}')
_INDEX = re.compile(r'index"\s*+:\s*+([1-9]\d*+)')
_MIN_BURST_LENGTH = 1024
_ANSWER_KEYS = ('"choices"', '"content"', '"output"', '"steps"')
_FINAL_TYPE = re.compile(r'"type":\s*"(?:response\.(?:completed|failed|incomplete)|error)"')


def iter_delta_spans(lines: str) -> Iterator[tuple[StreamKey, int, int]]:
    """Yield the stream, start and end of each delta in `lines`, which has one event per line."""
    line_end, indexes = -1, []
    for match in _DELTA.finditer(lines):
        if match.start() > line_end:
            line_start = lines.rfind("\n", 0, match.start()) + 1
            line_end = lines.find("\n", match.end()) % (len(lines) + 1)
            indexes = _INDEX.findall(lines, line_start, line_end)
        yield (match[1], *indexes), *match.span(2)


def join_delta_texts(lines: str) -> tuple[dict[StreamKey, str], int]:
    """Return the concatenated deltas of each stream in `lines`, and the number of deltas."""
    if len(lines) > _MIN_BURST_LENGTH and _CHAT_TEXT_DELTA.search(lines, 0, _MIN_BURST_LENGTH):
        # A pattern with a literal prefix is several times faster.
        contents = _CHAT_TEXT_DELTA.findall(lines)
        if len(contents) == lines.count("data:") and not _INDEX.search(lines):
            return {("content",): "".join(contents)}, len(contents)
    if not (deltas := _DELTA.findall(lines)):
        return {}, 0
    if len(deltas) == 1 and lines.find("\n", 0, len(lines) - 2) < 0:  # A single event.
        return {(deltas[0][0], *_INDEX.findall(lines)): deltas[0][1]}, 1
    if not _INDEX.search(lines):
        names, texts = zip(*deltas, strict=True)
        if names.count(names[0]) == len(names):  # A single stream.
            return {(names[0],): "".join(texts)}, len(deltas)
    streams: dict[StreamKey, list[str]] = {}
    for key, start, end in iter_delta_spans(lines):
        streams.setdefault(key, []).append(lines[start:end])
    return {key: "".join(texts) for key, texts in streams.items()}, len(deltas)


def is_model_response(text: str) -> bool:
    """Return True if a JSON response body, or its beginning, has a model's answer."""
    return any(key in text for key in _ANSWER_KEYS)


def is_final_message(text: str) -> bool:
    """Return True if a WebSocket message begins like the last one of a response."""
    return _FINAL_TYPE.search(text, 0, 64) is not None
