"""Reads the bodies of a trace's turns as they arrive, and then discards them."""

import contextlib
import sys

import attrs
import msgspec

from inferwire.traces.exchanges import RecordedExchange, Turn
from inferwire.traces.files import decode_json
from inferwire.traces.formats import ResponseReader, Usage, parse_request

from .content import Call, ContentStore, ConversationTracker
from .formatting import truncate_text

_MAX_MODEL_LENGTH = 200


@attrs.frozen
class TurnDetails:
    model: str | None = None
    usage: Usage | None = None
    error: str | None = None  # An error inside the response's body.
    is_complete: bool = False
    content: int | None = None  # An offset in the ContentStore.


class _RequestModel(msgspec.Struct):
    model: str | None = None


@attrs.define
class _OpenTurn:
    turn: Turn
    reader: ResponseReader
    is_request_read: bool = False
    model: str | None = None
    call: Call | None = None


class BodyAnalyzer:
    """Fills `details`, keyed by `id()` of each turn. With a `store`, it also keeps the content."""

    def __init__(self, store: ContentStore | None) -> None:
        self.details: dict[int, TurnDetails] = {}
        self._store = store
        self._tracker = ConversationTracker(store) if store else None
        self._open_turns: dict[int, _OpenTurn] = {}  # By `id()` of the exchange.

    def consume_chunks(self, exchange: RecordedExchange) -> None:
        """Read and remove the chunks that the `Grouper` has added to `exchange`."""
        exchange.headers.clear()
        exchange.response_headers.clear()
        exchange.initial_messages.clear()
        # There can be several new turns if messages arrived before the exchange's start frame.
        first_open = len(exchange.turns)
        while first_open and id(exchange.turns[first_open - 1]) not in self.details:
            first_open -= 1
        for turn in exchange.turns[first_open:]:
            state = self._open_turns.get(id(exchange))
            if state is None:
                reader = ResponseReader(content=self._store is not None)
                state = self._open_turns[id(exchange)] = _OpenTurn(turn, reader)
            self._read_chunks(exchange, state)
            if exchange.ending or turn is not exchange.turns[-1]:
                self._close_turn(self._open_turns.pop(id(exchange)))

    def close_turns(self) -> None:
        """Call this at the end of the trace."""
        while self._open_turns:
            self._close_turn(self._open_turns.popitem()[1])

    def _read_chunks(self, exchange: RecordedExchange, state: _OpenTurn) -> None:
        is_websocket = exchange.transport == "websocket"
        if not state.is_request_read and (is_websocket or exchange.request_complete):
            self._read_request(exchange, state)
        was_complete = state.reader.is_complete
        for chunk in state.turn.response:
            (state.reader.feed_message if is_websocket else state.reader.feed)(chunk.data)
        state.turn.response.clear()
        # The runtime may send the next request before this exchange ends.
        if state.call and state.reader.is_complete and not was_complete:
            state.call.set_answer(state.reader.message.parts)

    def _read_request(self, exchange: RecordedExchange, state: _OpenTurn) -> None:
        data = b"".join(chunk.data for chunk in state.turn.request)
        state.turn.request.clear()
        state.is_request_read = True
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
            state.model = msgspec.json.decode(data, type=_RequestModel).model
        with contextlib.suppress(ValueError, RecursionError):
            body = decode_json(data) if self._tracker else None
            if self._tracker and isinstance(body, dict) and (request := parse_request(body)):
                agent = exchange.session_id, exchange.agent_id
                state.call = self._tracker.add_request(agent, exchange.interaction_type, request)

    def _close_turn(self, state: _OpenTurn) -> None:
        reader, content = state.reader, None
        state.turn.request.clear()
        reader.finish()
        if self._store and state.call:
            answer = reader.message.parts
            state.call.set_answer(answer)
            content = self._store.write_call(state.call, answer)
        if model := state.model or reader.model:
            model = sys.intern(truncate_text(model, _MAX_MODEL_LENGTH))
        self.details[id(state.turn)] = TurnDetails(
            model, reader.usage, reader.error, reader.is_complete, content
        )
