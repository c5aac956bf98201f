"""Loads a trace, and indexes its responses by request."""

import logging
import os
import re
from collections.abc import Sequence

from ...credentials import redact_url
from ...files import StrPath
from ...traces.exchanges import Grouper, RecordedExchange, Turn
from ...traces.files import TraceReader
from ._heads import Head, HeadComparer
from ._hidden_values import HiddenValues
from ._index import Context, Node, RequestIndex
from ._normalization import Conversation, NormalizedRequest, Run
from ._responses import RecordedResponse
from ._segments import SegmentBuilder, parse_fields
from ._variables import RunVariables
from ._variations import UUID

_SUMMARY_LENGTH = 80

_logger = logging.getLogger("inferwire")


class Recording:
    """Raises TraceError if `path` is not a readable trace."""

    def __init__(self, path: StrPath, ignore: Sequence[re.Pattern[str]]) -> None:
        self.builder = SegmentBuilder(ignore)
        self.index = RequestIndex(self.builder)
        self.responses: list[RecordedResponse] = []
        self.handshakes: dict[Head, RecordedExchange] = {}  # The successful ones, without headers.
        self.runtime_versions: set[str] = set()
        self.has_handler = False  # If so, the upstream may have seen other requests than these.
        self.session_directories: dict[tuple[int, str | None], RunVariables] = {}
        reader = TraceReader(path)
        exchanges = self._read_exchanges(reader)
        if reader.is_truncated:
            _logger.warning("%s stops in the middle of its last line, which is skipped", path)
        self.header = reader.header
        self.file_names = {os.path.basename(path), reader.header.name or ""} - {""}
        self.hidden = HiddenValues(reader.header)
        self.comparer = HeadComparer(self.hidden, self.builder)
        self._run = Run(self.builder, self.file_names)
        self._last_attempts: dict[tuple[Node, int, str], RecordedResponse] = {}
        self._turn_count = 0
        for exchange in exchanges:
            self._add_exchange(exchange)
        self.working_directories = {
            r.variables["cwd"] for r in self.responses if "cwd" in r.variables
        }
        del self._run, self._last_attempts

    def _read_exchanges(self, reader: TraceReader) -> list[RecordedExchange]:
        grouper = Grouper()
        for record in reader:
            grouper.observe(record)
            match record.metadata:
                case {"runtime_version": str(version)}:
                    self.runtime_versions.add(version)
                case {"session": str(session_id), "directories": dict(directories)}:
                    self.session_directories[record.runtime, session_id] = {
                        name: value for name, value in directories.items() if isinstance(value, str)
                    }
                case {"handler": True}:
                    self.has_handler = True
        return grouper.exchanges

    def _add_exchange(self, exchange: RecordedExchange) -> None:
        session = exchange.runtime, exchange.session_id
        if not (directories := self._run.get_directories(session)):
            directories |= self.session_directories.get(session, {})
        if exchange.transport != "websocket":
            if exchange.request_complete:
                conversation = self._run.get_http_conversation(
                    session, exchange.session_id, exchange.agent_id
                )
                self._add_turn(exchange, exchange.turns[0], conversation)
        elif exchange.status == 101:
            self.handshakes.setdefault(
                Head.from_request(exchange.method, exchange.url, {}), exchange
            )
            conversation = Conversation(self._run, session, exchange.session_id)
            for turn in exchange.turns:
                self._add_turn(exchange, turn, conversation)
                conversation.record_response(chunk.data for chunk in turn.response)

    def _add_turn(self, exchange: RecordedExchange, turn: Turn, conversation: Conversation) -> None:
        request = conversation.normalize_request(b"".join(chunk.data for chunk in turn.request))
        turn.request.clear()
        self._turn_count += 1
        node = self.index.insert_request(request)
        # The runtime retries within an invocation. Only the last attempt is replayed.
        attempt = (node, exchange.runtime, turn.invocation_id or "")
        if (
            turn.invocation_id
            and (previous := self._last_attempts.get(attempt))
            and previous.has_failed
        ):
            previous.replace_attempt(exchange, turn)
            return
        summary = _summarize_request(exchange, request)
        response = RecordedResponse(
            exchange, turn, request.variables, turn.started, summary, self._turn_count
        )
        self.responses.append(response)
        self._last_attempts[attempt] = response
        head = Head.from_request(exchange.method, exchange.url, exchange.headers | request.headers)
        context = Context(
            head, request.variables.get("cwd"), self._get_significant_session_id(exchange, head)
        )
        node.responses.setdefault(context, []).append(response)

    def _get_significant_session_id(self, exchange: RecordedExchange, head: Head) -> str | None:
        session_id = exchange.session_id
        if session_id and re.fullmatch(UUID, session_id):
            return session_id if self.comparer.has_header_value(head, session_id) else None
        return session_id


def _summarize_request(exchange: RecordedExchange, request: NormalizedRequest) -> str:
    """Return the URL, and the start of the last history item's prompt or longest value."""
    segment = request.last_segment.parent or request.last_segment
    values = parse_fields("", segment.text).values()
    text = max(values, key=lambda value: ("</current_datetime>" in value, len(value)), default="")
    text = text.rpartition("</current_datetime>")[2].strip()
    ellipsis = "…" * (len(text) > _SUMMARY_LENGTH)
    return f"{redact_url(exchange.url)}: {text[:_SUMMARY_LENGTH]!r}{ellipsis}"
