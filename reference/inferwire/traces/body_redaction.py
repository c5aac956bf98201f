"""Redacts a streamed body, in which a credential may be split over chunks or over model deltas.

A chunk is never delayed. When a later chunk completes a credential, the earlier chunks that hold
its start are redacted again, and the recorder replaces their lines. The placeholder goes where the
credential ends, so chunk and delta boundaries are preserved.
"""

import bisect
import collections
import contextlib
import itertools
import json
import re
from collections.abc import Iterator

import attrs
import pybase64

from ..credentials import MIN_CONTENT_MATCH_LENGTH, REDACTED, Match, Secrets
from .files import Line
from .formats.raw import StreamKey, is_model_response, iter_delta_spans, join_delta_texts
from .placeholders import ISSUED_ROLE, PlaceholderCodec

_Span = tuple[int, int]  # Offsets in the body.

_MIN_LOOKBEHIND = 256  # Enough for the start of any well-known key.
_MAX_LINE_CARRY = 16 << 10
_MAX_STREAM_PAUSE = 1 << 20  # Characters of other events, after which a stream counts as ended.
_MAX_DOCUMENT_LENGTH = 1 << 20
# Does not match {"content": "error"}, which is a word of an answer.
_ERROR_EVENT = re.compile(r'"error"\s*:(?!\s*null)|"(?:type|object|status|event)"\s*:\s*"error"')
_ISSUED_CREDENTIAL = re.compile(
    r'(?i)(?:token|secret|password|api_?key)"\s*:\s*("(?:[^"\\\s]|\\.){8,}+")'
)


@attrs.define
class Chunk:
    """The data of one frame. Binary data is decoded as Latin-1."""

    line: Line
    text: str
    binary: bool
    offset: int = 0

    def set_data(self, text: str) -> bool:
        """Put `text` into the line's message. Return True if that changes it."""
        data = pybase64.b64encode_as_string(text.encode("latin-1")) if self.binary else text
        message = self.line.message
        assert isinstance(message, dict)
        self.line.message = {**message, "params": {**message["params"], "data": data}}
        return bool(data != message["params"]["data"])


@attrs.frozen
class _Redaction:
    spans: list[_Span]
    placeholder: str
    length: int


class BodyRedactor:
    """Redacts the request or the response of one exchange."""

    def __init__(
        self,
        secrets: Secrets,
        codec: PlaceholderCodec,
        *,
        is_response: bool,
        is_websocket: bool,
        is_error: bool = False,
    ) -> None:
        self._secrets = secrets
        self._codec = codec
        self._is_response = is_response
        self._is_websocket = is_websocket
        self._is_error = is_error
        self._is_document: bool | None = None  # A JSON response that is not a model's answer.
        self._length = 0
        self._chunks: collections.deque[Chunk] = collections.deque()  # Those that may yet change.
        self._carry = ""  # The end of the last line, if that is incomplete.
        self._is_carry_searched = True
        # The last word of each stream of deltas: its parts, each with the offset of its event.
        self._tails: dict[StreamKey, list[tuple[int, str]]] = {}
        self._redactions: list[_Redaction] = []  # Ordered by their last span.
        self._changed_offset: int | None = None

    def get_oldest_time(self) -> float | None:
        """Return the time of the oldest line that a later chunk could change."""
        return self._chunks[0].line.time if self._chunks else None

    def add_chunk(self, chunk: Chunk, is_last: bool) -> list[Line]:
        """Redact `chunk`, and return the lines that changed, which may be earlier ones."""
        text = self._get_searchable_text(chunk)
        block, offset = self._carry + text, self._length - len(self._carry)
        chunk.offset = self._length
        self._length += len(text)
        self._chunks.append(chunk)
        line_end = len(block) if is_last else block.rfind("\n") + 1
        if len(text) > _MIN_LOOKBEHIND or len(block) > 2 * _MAX_LINE_CARRY or line_end:
            lines = block[:line_end] if self._is_response else ""
            if lines and self._search_events(lines, offset):
                if line_end < len(block):
                    self._search_text(block[line_end:], offset + line_end, content=True)
            elif text or not self._is_carry_searched:
                self._search_block(block, offset)
            carry_length = max(_MAX_LINE_CARRY, self._secrets.max_length)
            self._carry = block[max(line_end, len(block) - carry_length) :]
            self._is_carry_searched = True
        else:  # Searching the whole carry for each small chunk would be quadratic.
            start = max(0, len(self._carry) - self._get_lookbehind())
            self._search_text(block[start:], offset + start, not self._is_error)
            self._carry, self._is_carry_searched = block, False
        changed = list(self._apply_redactions()) if self._changed_offset is not None else []
        if not is_last:
            self._discard_settled_chunks()
        return changed

    def _get_searchable_text(self, chunk: Chunk) -> str:
        """A WebSocket message is searched as one line."""
        return chunk.text.replace("\n", " ") + "\n" if self._is_websocket else chunk.text

    def _get_lookbehind(self) -> int:
        return max(_MIN_LOOKBEHIND, self._secrets.max_length)

    def _search_block(self, block: str, offset: int) -> None:
        if self._is_document is None and offset > 0:
            self._is_document = False
        elif self._is_document is None:
            is_json = block[:64].lstrip().startswith(("{", "["))
            self._is_document = is_json and self._is_response and not self._is_websocket
        if self._is_document:
            self._is_document = offset < _MAX_DOCUMENT_LENGTH and not is_model_response(block)
        if self._is_document:
            for literal in _ISSUED_CREDENTIAL.findall(block, 0, _MAX_DOCUMENT_LENGTH):
                with contextlib.suppress(ValueError):
                    if REDACTED not in literal:
                        self._secrets.add_value(json.loads(literal), ISSUED_ROLE)
        if (
            self._is_response
            or len(block) < _MAX_LINE_CARRY
            or not self._secrets.is_prompt_clean(block)
        ):
            self._search_text(block, offset, not self._is_error)

    def _search_text(self, text: str, offset: int, content: bool) -> None:
        for match in self._secrets.find_matches(text, content=content):
            self._add_redaction(match, [(offset + match.start, offset + match.end)])

    def _search_events(self, lines: str, offset: int) -> bool:
        """Search errors and deltas. Return True if the rest of `lines` needs no search."""
        if '"error"' in lines:  # An error in a response whose status indicated success.
            end = 0
            while found := _ERROR_EVENT.search(lines, end):
                start = lines.rfind("\n", 0, found.start()) + 1
                end = lines.find("\n", found.end()) % (len(lines) + 1)
                self._search_text(lines[start:end], offset + start, content=False)
        if not (self._is_websocket or "data:" in lines):
            return False
        texts, delta_count = join_delta_texts(lines)
        for key, text in texts.items():
            tail = self._tails.setdefault(key, [])
            previous = "".join([part for _, part in tail])
            tail.append((offset, text))
            if len(previous) + len(text) >= MIN_CONTENT_MATCH_LENGTH:
                matches = self._secrets.find_matches(previous + text, content=True)
                if matches and matches[-1].end > len(previous):
                    self._search_stream(key, tail[0][0])
            if " " in text:  # No credential contains a space.
                tail[:] = [(offset, word)] if (word := text.rpartition(" ")[2]) else []
            excess = len(previous) + len(text) - self._get_lookbehind()
            while len(tail) > 1 and (excess := excess - len(tail[0][1])) >= 0:
                del tail[0]
        # Apart from its text, a delta event has only ids and numbers.
        has_only_deltas = delta_count >= (1 if self._is_websocket else lines.count("data:"))
        return has_only_deltas and not (self._is_error or self._secrets.may_contain_value(lines))

    def _search_stream(self, key: StreamKey, offset: int) -> None:
        """Redact the joined deltas of one stream, from the event at `offset` on."""
        first = self._chunks[0].offset
        lines = "".join(map(self._get_searchable_text, self._chunks))[offset - first :]
        spans = [(start, end) for k, start, end in iter_delta_spans(lines) if k == key]
        ends = list(itertools.accumulate(end - start for start, end in spans))
        text = "".join([lines[start:end] for start, end in spans])
        for match in self._secrets.find_matches(text, content=True):
            parts, position = [], match.start
            while position < match.end:
                index = bisect.bisect_right(ends, position)
                shift = offset + spans[index][1] - ends[index]
                parts.append((position + shift, (position := min(match.end, ends[index])) + shift))
            self._add_redaction(match, parts)

    def _add_redaction(self, match: Match, spans: list[_Span]) -> None:
        """Add a redaction in place of the shorter ones that it overlaps."""
        redactions, length = self._redactions, match.end - match.start
        first = bisect.bisect_right(redactions, spans[0][0], key=_get_end)
        overlapping = [
            other
            for other in redactions[
                first : bisect.bisect(redactions, spans[-1][1], key=_get_end) + 8
            ]
            if _do_spans_overlap(other.spans, spans)
        ]
        if any(other.length >= length for other in overlapping):
            return
        for other in overlapping:
            del redactions[redactions.index(other, first)]
        redaction = _Redaction(spans, self._codec.hide_match(match), length)
        bisect.insort(redactions, redaction, key=_get_end)
        if self._changed_offset is None or spans[0][0] < self._changed_offset:
            self._changed_offset = spans[0][0]

    def _apply_redactions(self) -> Iterator[Line]:
        edits = sorted(
            (start, end, redaction.placeholder if end == _get_end(redaction) else "")
            for redaction in self._redactions
            for start, end in redaction.spans
        )
        changed_offset, self._changed_offset = self._changed_offset or 0, None
        for chunk in self._chunks:
            chunk_end = chunk.offset + len(chunk.text)
            if chunk_end <= changed_offset:
                continue
            parts, position = [], 0
            first = bisect.bisect_right(edits, chunk.offset, key=lambda edit: edit[1])
            for start, end, placeholder in edits[first : bisect.bisect_left(edits, (chunk_end,))]:
                parts.append(chunk.text[position : max(0, start - chunk.offset)])
                parts.append(placeholder if end <= chunk_end else "")
                position = end - chunk.offset
            if chunk.set_data("".join([*parts, chunk.text[position:]])):
                yield chunk.line

    def _discard_settled_chunks(self) -> None:
        offset = self._length - len(self._carry)
        for key, tail in list(self._tails.items()):
            if tail and self._length - tail[-1][0] < _MAX_STREAM_PAUSE + len(self._chunks[-1].text):
                offset = min(offset, tail[0][0])
            else:
                del self._tails[key]
        chunks = self._chunks
        while chunks and chunks[0].offset + len(chunks[0].text) + self._is_websocket <= offset:
            chunks.popleft()
        if self._redactions:
            offset = chunks[0].offset if chunks else self._length
            del self._redactions[: bisect.bisect_right(self._redactions, offset, key=_get_end)]


def _get_end(redaction: _Redaction) -> int:
    return redaction.spans[-1][1]


def _do_spans_overlap(first: list[_Span], second: list[_Span]) -> bool:
    return any(a[1] > b[0] for a, b in itertools.pairwise(sorted(first + second)))
