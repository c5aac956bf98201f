"""The scripted runtime: the JSON-RPC side of one case."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from inferwire.core import encode_frame
from inferwire.traces.records import RESPONSE_CHUNK, RESPONSE_START

from .case_recorder import CaseRecorder
from .formatting import format_value
from .link import Message, ProviderLink, encode_json, is_call, make_default_reply


@attrs.define
class Call:
    """A call to the provider."""

    id: int | str
    index: int
    reply: Message | None = None


class ScriptedRuntime:
    """Sending never blocks. Scripts may replace `serialize`, `encode_frame` and `split_frame`."""

    def __init__(self, link: ProviderLink, recorder: CaseRecorder) -> None:
        self.reset_encoders()
        self.calls: list[Call] = []
        self.listeners: dict[str, Callable[[Message, int], None]] = {}  # By request id.
        self._link = link
        self._recorder = recorder
        self.open_calls: dict[str, Call] = {}

    def reset_encoders(self) -> None:
        self.serialize: Callable[[Any], bytes] = encode_json
        self.encode_frame: Callable[[bytes], bytes] = encode_frame
        self.split_frame: Callable[[bytes], Iterable[bytes]] | None = None  # A frame into packets.

    def call(self, method: str, params: object, *, id: int | str | None = None) -> Call:
        # Far from the provider's own numbers, which makes a trace easier to read.
        id = 1000 + next(self._link.id_counter) if id is None else id
        index = self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        call = self.open_calls[repr(id)] = Call(id, index)
        self.calls.append(call)
        return call

    def notify(self, method: str, params: object) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def send(self, message: Message) -> int:
        self._write_bytes(self.encode_frame(body := self.serialize(message)))
        return self._recorder.record_message("runtime", message, len(body))

    def write(self, data: bytes) -> None:
        """Write raw bytes to the link."""
        self._write_bytes(data)
        self._recorder.note("runtime", "provider", f"writes {format_value(data)}")

    def _write_bytes(self, data: bytes) -> None:
        if self.split_frame is None:
            self._link.write_queue.write(data)
        else:
            self._link.write_queue.write_packets(self.split_frame(data))

    def drop_link(self, *, reset: bool = False) -> None:
        self._recorder.link_is_dropped = True
        self._recorder.note("runtime", "provider", f"{'resets' if reset else 'closes'} the link")
        if reset:
            self._link.write_queue.reset()
        else:
            self._link.write_queue.close()

    async def wait_for_reply(self, call: Call) -> Message:
        expected = f"a reply to the call with the id {call.id!r}"
        await self._recorder.wait_until(lambda: call.reply, expected, at=lambda: call.index)
        assert call.reply is not None
        return call.reply

    def receive(self, messages: list[Message]) -> None:
        self._recorder.notify_waiters()
        current = []
        for message in messages:
            if self._is_from_previous_case(message):
                self._link.send_default_replies([message])
            else:
                current.append(message)
        # Record them all before answering any: none of them can have waited for those answers.
        size = self._link.largest_frame_bytes
        indexes = [self._recorder.record_message("provider", message, size) for message in current]
        for message, index in zip(current, indexes, strict=True):
            if "method" not in message:
                if call := self.open_calls.pop(repr(message.get("id")), None):
                    call.reply = message
            elif (request_id := _get_request_id(message)) in self.listeners:
                self.listeners[request_id](message, index)
            elif is_call(message):
                self.send(make_default_reply(message))

    def _is_from_previous_case(self, message: Message) -> bool:
        if "method" in message:
            request_id = _get_request_id(message)
            return (
                request_id in self._link.previous_request_ids and request_id not in self.listeners
            )
        call_id = repr(message.get("id"))
        return call_id in self._link.previous_call_ids and call_id not in self.open_calls

    def detach(self) -> None:
        self._link.previous_request_ids.update(self.listeners)
        self._link.previous_call_ids.update(self.open_calls)
        self._link.receiver = self._link.send_default_replies


def _get_request_id(message: Message) -> str | None:
    params = message.get("params")
    if message["method"] in (RESPONSE_START, RESPONSE_CHUNK) and isinstance(params, dict):
        request_id = params.get("requestId")
        return request_id if isinstance(request_id, str) else None
    return None
