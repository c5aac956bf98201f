"""One exchange, as the scripted runtime sees it."""

import base64
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from inferwire.traces.records import REQUEST_CHUNK, REQUEST_START, RESPONSE_START

from ..monitor import decode_data, is_terminal
from .case_recorder import CaseRecorder
from .formatting import format_value
from .link import Message, is_call
from .recorder import Recorder
from .runtime import Call, ScriptedRuntime

ABSENT: Any = object()  # A field with this value is omitted from the frame.

_ACCEPTED = {"result": {"accepted": True}}
_REFUSED = {"result": {"accepted": False}}


@attrs.frozen
class Head:
    status: int
    headers: dict[str, list[str]]  # Names in lower case.
    index: int
    reason: object = None


class ScriptedExchange:
    """Keyword arguments of the sending methods are fields of the frame, with their wire names.

    The `expect_*` and `wait_for_*` methods fail the case on a timeout or a mismatch.
    """

    def __init__(
        self, runtime: ScriptedRuntime, recorder: CaseRecorder, target: str, start: Message
    ) -> None:
        self.id: str = start["requestId"]
        self.target = target  # The path and query under which the upstream expects it.
        self.is_websocket = start.get("transport") == "websocket"
        self.head: Head | None = None
        self.body = bytearray()
        self.messages: list[bytes | str] = []  # The same data, chunk by chunk.
        self.ended = False
        self.error: Message | None = None
        self.started = False
        self.request_ended = False
        self.cancelled = False
        self.frame_count = 0
        self.held_frames: list[Message] = []  # Response frames whose acknowledgement is held back.
        self.last_index: int | None = None
        self._runtime = runtime
        self._recorder = recorder
        self._start = start
        self._message_indexes: list[int] = []
        self._holding = False
        self._reply_members: Message = _ACCEPTED
        runtime.listeners[self.id] = self._receive_frame

    def start(self, *, call_id: int | str | None = None) -> Call:
        self.started = True
        return self._send_call(REQUEST_START, self._start, call_id)

    def send(self, data: bytes | str, *, end: bool = False, **fields: object) -> Call:
        """Send a chunk with explicit flags, as the real runtime does. Bytes go as base64."""
        text = data if isinstance(data, str) else base64.b64encode(data).decode()
        flags = {"binary": isinstance(data, bytes), "end": end, "cancel": False}
        return self.send_chunk(data=text, **flags | fields)

    def end(self) -> Call:
        return self.send("", end=True)

    def cancel(self, **fields: object) -> Call:
        self.cancelled, self._reply_members = True, _REFUSED
        defaults = {"data": "", "binary": False, "end": True, "cancel": True}
        return self.send_chunk(
            **defaults | {"cancelReason": "runtime cancelled the request"} | fields
        )

    def send_chunk(self, **fields: object) -> Call:
        """Send a chunk with no fields but these and the request id."""
        self.request_ended |= fields.get("end") is True
        return self._send_call(REQUEST_CHUNK, {"requestId": self.id, **fields}, None)

    def _send_call(self, method: str, fields: Message, call_id: int | str | None) -> Call:
        params = {name: value for name, value in fields.items() if value is not ABSENT}
        call = self._runtime.call(method, params, id=call_id)
        self.last_index = call.index
        return call

    def hold_acknowledgements(self, enabled: bool = True) -> None:
        """Queue response frames in `held_frames` instead of acknowledging them."""
        self._holding = enabled

    def acknowledge_held_frames(self) -> None:
        """Acknowledge `held_frames`. Later frames are still held."""
        held, self.held_frames = self.held_frames, []
        for frame in held:
            self._send_reply(frame, self._reply_members)

    def release_acknowledgements(self) -> None:
        self._holding = False
        self.acknowledge_held_frames()

    def refuse_frames(self) -> None:
        """Answer `accepted: false` from now on, starting with the frames that are held."""
        self.reply_with(_REFUSED)

    def reply_with(self, members: Message) -> None:
        """Reply with `members`, a `result` or an `error`, to held and future frames."""
        self._reply_members = members
        self.release_acknowledgements()

    def _send_reply(self, frame: Message, members: Message) -> None:
        if is_call(frame):
            self._runtime.send({"jsonrpc": "2.0", "id": frame["id"], **members})

    def _receive_frame(self, frame: Message, index: int) -> None:
        self.frame_count += 1
        self.last_index = index
        is_head = frame["method"] == RESPONSE_START
        if self.ended or (is_head and self.head):
            self._send_reply(frame, _REFUSED)
            return
        # The monitor reports an unreadable frame, which aborts the case.
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError):
            if is_head:
                self._store_head(frame["params"], index)
            else:
                self._store_chunk(frame["params"], index)
        self.held_frames.append(frame)
        if not self._holding:
            self.acknowledge_held_frames()

    def _store_head(self, params: Message, index: int) -> None:
        self.head = Head(int(params["status"]), {}, index, params.get("statusText"))
        for name, values in (params.get("headers") or {}).items():
            self.head.headers.setdefault(name.lower(), []).extend(
                [values] if isinstance(values, str) else values
            )

    def _store_chunk(self, params: Message, index: int) -> None:
        self.ended, self.error = is_terminal(params), params.get("error")
        data = decode_data(params)
        if self.error is None and (data or not self.ended):
            self.body += data
            self._message_indexes.append(index)
            self.messages.append(data if params.get("binary") else data.decode())

    def discard_data(self) -> None:
        """Free the response data received so far. Later checks see only newer data."""
        self.body, self.messages, self._message_indexes = bytearray(), [], []

    @property
    def failed(self) -> bool:
        """Whether the response ended in failure, given that the upstream's status was not one."""
        return self.ended and (self.error is not None or not self.head or self.head.status >= 400)

    @property
    def summary(self) -> str:
        head = f"status {self.head.status}" if self.head else "no head"
        ending = "a clean end" if self.ended else "no terminal frame"
        if self.error is not None:
            ending = f"the error {format_value(self.error)}"
        return f"{head}, {format_value(self.body) if self.body else 'no data'}, then {ending}"

    def require(self, condition: object, expected: str, rule: str | None = None) -> None:
        """Fail the case, showing the response so far, unless `condition` is true."""
        if not condition:
            self._recorder.fail(expected, self.summary, rule=rule, at=self.last_index)

    async def _wait_until(
        self, condition: Callable[[], object], what: str, rule: str | None
    ) -> None:
        await self._recorder.wait_until(
            lambda: self.ended or condition(),
            what,
            progress=lambda: (len(self.body), self.head is None),
            rule=rule,
        )

    async def wait_for_head(self, status: int | None = None, *, rule: str | None = None) -> Head:
        expected = "a head" if status is None else f"a head with the status {status}"
        await self._wait_until(lambda: self.head, expected, rule)
        if self.head and status not in (None, self.head.status) and self.head.status >= 400:
            await self._recorder.try_wait_until(
                lambda: self.ended
            )  # Its message says what went wrong.
        self.require(self.head and status in (None, self.head.status), expected, rule)
        assert self.head is not None
        return self.head

    async def wait_for_held_frame(self, *, rule: str | None = None) -> None:
        await self._wait_until(lambda: self.held_frames, "a response frame", rule)

    async def expect_body(self, body: bytes, *, rule: str | None = None) -> None:
        """Wait for `len(body)` bytes, and check that the body so far equals `body`."""
        expected = f"the response body {format_value(body)}"
        await self._wait_until(lambda: len(self.body) >= len(body), expected, rule)
        self.require(len(self.body) >= len(body) or not self.failed, expected, rule)
        self._compare_body(body, rule)

    async def expect_messages(
        self, messages: Sequence[bytes | str], *, rule: str | None = None
    ) -> None:
        """Wait for exactly these WebSocket messages: `str` for text, `bytes` for binary."""
        expected = f"a chunk for each of the upstream's {len(messages)} messages"
        await self._wait_until(lambda: has_enough_messages(self.messages, messages), expected, rule)
        self.require(
            has_enough_messages(self.messages, messages) or not self.failed, expected, rule
        )
        what = "the messages to the runtime"
        at = find_first_mismatch_index(self.messages, messages, self._message_indexes)
        rule = select_message_rule(self._recorder, rule, self.messages, messages)
        self._recorder.expect_equal(what, self.messages, list(messages), rule=rule, at=at)

    async def wait_for_end(self, *, rule: str | None = None) -> None:
        """Wait for a terminal frame, with or without an error."""
        await self._wait_until(lambda: False, "a terminal frame", rule)

    async def expect_clean_end(
        self, body: bytes | None = None, *, status: int | None = 200, rule: str | None = None
    ) -> None:
        """Wait for a clean end, and check `status` and `body` unless they are None."""
        await self.wait_for_head(status, rule=rule)
        if body is not None:
            await self.expect_body(body, rule=rule)
        # All data has arrived, so a timeout here is RESP-4 regardless of the case's rule.
        await self.wait_for_end(rule=rule or (None if self._recorder.violates_spec else "RESP-4"))
        self.require(self.error is None, "a clean end", rule)
        if body is not None:
            self._compare_body(body, rule)

    async def expect_failure(self, *, rule: str | None = None) -> None:
        await self._wait_until(lambda: False, "a response that ends in failure", rule)
        self.require(self.failed, "a response that ends in failure", rule)

    def _compare_body(self, body: bytes, rule: str | None) -> None:
        rule = self._recorder.select_rule(rule, "HTTP-6")
        self._recorder.expect_equal(
            "the response body", bytes(self.body), body, rule=rule, at=self.last_index
        )


def find_first_mismatch_index(
    actual: Sequence[bytes | str], expected: Sequence[bytes | str], indexes: Sequence[int]
) -> int | None:
    """Return the trace index of the first differing message. `indexes` parallels `actual`."""
    triples = zip(actual, expected, indexes, strict=False)
    return next((index for received, sent, index in triples if received != sent), None)


def select_message_rule(
    recorder: Recorder,
    rule: str | None,
    actual: Sequence[bytes | str],
    expected: Sequence[bytes | str],
) -> str | None:
    """Return the rule for differing messages. Missing last or empty ones are not corruption."""
    if len(actual) != len(expected):
        actual, expected = list(filter(None, actual)), list(filter(None, expected))
    for received, sent in zip(actual, expected, strict=False):
        if type(received) is not type(sent):
            return "WS-4" if "WS-4" in recorder.rules else recorder.select_rule(rule, "WS-4")
        if received != sent:
            return recorder.select_rule(rule, "WS-3")
    return rule


def has_enough_messages(actual: Sequence[bytes | str], expected: Sequence[bytes | str]) -> bool:
    """Return True if `actual` is long enough to compare, allowing for merged messages."""
    if len(actual) >= len(expected):
        return True
    return bool(actual and expected[-1]) and sum(map(len, actual)) >= sum(map(len, expected))
