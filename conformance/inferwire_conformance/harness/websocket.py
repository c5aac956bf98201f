"""The upstream's end of a WebSocket."""

from collections.abc import Sequence

from wsproto import events
from wsproto.connection import SERVER
from wsproto.connection import Connection as Protocol

from .connection import UpstreamConnection
from .exchange import find_first_mismatch_index, has_enough_messages, select_message_rule
from .formatting import format_value
from .recorder import Recorder

_TEXT, _BINARY, _CLOSE, _PING, _PONG = 1, 2, 8, 9, 10


def encode_websocket_frame(opcode: int, payload: bytes, *, final: bool = True) -> bytes:
    """Encode a frame without validation: cases also send frames that wsproto rejects."""
    size = len(payload)
    if size < 126:
        length = bytes([size])
    elif size < 1 << 16:
        length = b"\x7e" + size.to_bytes(2)
    else:
        length = b"\x7f" + size.to_bytes(8)
    return bytes([final << 7 | opcode]) + length + payload


def encode_websocket_message(message: bytes | str) -> bytes:
    return (
        encode_websocket_frame(_TEXT, message.encode())
        if isinstance(message, str)
        else encode_websocket_frame(_BINARY, message)
    )


class UpstreamWebSocket:
    """A message is `str` for text and `bytes` for binary. Sending never blocks."""

    def __init__(self, connection: UpstreamConnection, recorder: Recorder) -> None:
        self.connection = connection
        self.messages: list[bytes | str] = []
        self.pongs: list[bytes] = []
        self.close_code: int | None = None  # Of the provider's close frame.
        self._recorder = recorder
        self._protocol = Protocol(SERVER)
        self._fragments: list[bytes] = []
        self._has_sent_close = False
        self.disconnects_after_close = True  # If False, the script closes the connection.
        self._message_indexes: list[int] = []
        connection.reader = self._receive_data

    def send(self, *messages: bytes | str) -> None:
        """Does nothing once the socket is closed."""
        for message in () if self.is_closed else messages:
            self.write(encode_websocket_message(message), f"message {format_value(message)}")

    def ping(self, payload: bytes = b"") -> None:
        self.write(encode_websocket_frame(_PING, payload), f"ping {format_value(payload)}")

    def close(self, code: int | None = 1000, reason: str = "") -> None:
        """Send a close frame. The connection closes once both sides have sent one."""
        self._has_sent_close = True
        payload = b"" if code is None else code.to_bytes(2) + reason.encode()
        self.write(encode_websocket_frame(_CLOSE, payload), f"close frame with the code {code}")

    def write(self, data: bytes, note: str, *, packet_bytes: int | None = None) -> None:
        self._recorder.note("upstream", "provider", note)
        self.connection.write_queue.write(data, packet_bytes)

    async def expect_messages(
        self, messages: Sequence[bytes | str], *, rule: str | None = None
    ) -> None:
        """Wait for exactly these messages from the provider."""
        await self._recorder.wait_until(
            lambda: self.is_closed or has_enough_messages(self.messages, messages),
            f"the upstream gets each of the runtime's {len(messages)} messages",
            progress=lambda: self.connection.bytes_received,
            rule=rule,
        )
        what = "the messages at the upstream"
        at = find_first_mismatch_index(self.messages, messages, self._message_indexes)
        rule = select_message_rule(self._recorder, rule, self.messages, messages)
        self._recorder.expect_equal(what, self.messages, list(messages), rule=rule, at=at)

    def discard_data(self) -> None:
        self.messages, self._message_indexes = [], []

    @property
    def is_closed(self) -> bool:
        return self.close_code is not None or self.connection.closed

    async def expect_closed(self, *, rule: str | None = None) -> None:
        await self._recorder.wait_until(lambda: self.is_closed, "the socket is closed", rule=rule)

    def _receive_data(self, data: bytes) -> None:
        if self.close_code is not None:
            return
        self._protocol.receive_data(data)
        for event in self._protocol.events():
            if isinstance(event, events.Message):
                self._receive_fragment(event.data, finished=event.message_finished)
            elif isinstance(event, events.Ping):
                self.write(encode_websocket_frame(_PONG, bytes(event.payload)), "pong")
            elif isinstance(event, events.Pong):
                self.pongs.append(bytes(event.payload))
                self._recorder.note("provider", "upstream", f"pong {format_value(event.payload)}")
            elif isinstance(event, events.CloseConnection):
                self._receive_close(event)
                break

    def _receive_fragment(self, fragment: bytes | str, *, finished: bool) -> None:
        self._fragments.append(fragment.encode() if isinstance(fragment, str) else bytes(fragment))
        if finished:
            payload, self._fragments = b"".join(self._fragments), []
            self.messages.append(payload.decode() if isinstance(fragment, str) else payload)
            note = f"message {format_value(self.messages[-1])}"
            self._message_indexes.append(self._recorder.note("provider", "upstream", note))

    def _receive_close(self, event: events.CloseConnection) -> None:
        self.close_code = int(event.code)
        self._recorder.note(
            "provider", "upstream", f"close {self.close_code} {format_value(event.reason)}"
        )
        if not self._has_sent_close:
            self.close()
        if self.disconnects_after_close:
            self.connection.close()
