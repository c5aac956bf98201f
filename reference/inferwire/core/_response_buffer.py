"""Queues the unsent part of a response, and turns it into frames."""

import json
from collections import deque

from ._frames import ResponseChunk, ResponseStart
from ._limits import CHUNK_OVERHEAD

_CLEAN_END = ResponseChunk(end=True)


class ResponseBuffer:
    """Holds a head, data and a terminal frame, and returns them in that order.

    Only one frame per exchange may await its acknowledgement (FLOW-1). HTTP data that is queued
    in the meantime is merged into one frame (RESP-10), so throughput does not depend on the round
    trip time. WebSocket messages are never merged or split (WS-3).

    Attributes:
        is_full: True while the queued data is at or above `capacity`.
        head_taken: True once `take_frame` has returned a head.
        terminal_taken: True once `take_frame` has returned a terminal frame.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._head: ResponseStart | None = None
        self._is_websocket = False
        self._chunks: deque[bytes | str] = deque()  # Only a WebSocket text message is a str.
        self._size = 0
        self._terminal: ResponseChunk | None = None
        self.is_full = False
        self.head_taken = False
        self.terminal_taken = False

    @property
    def is_empty(self) -> bool:
        return not (self._chunks or self._head or self._terminal)

    def put_head(self, head: ResponseStart, *, is_websocket: bool = False) -> None:
        """Queue the head. With `is_websocket`, each later `put_data` is one message."""
        self._head = head
        self._is_websocket = is_websocket

    def put_data(self, data: bytes | str) -> None:
        """Queue one WebSocket message, or HTTP data in chunks that each fit in a frame."""
        if self._is_websocket:
            self._push_chunk(data)
        else:
            data = data.encode() if isinstance(data, str) else data
            for start in range(0, len(data), self._capacity):
                self._push_chunk(data[start : start + self._capacity])

    def put_end(self) -> None:
        """Queue a clean end."""
        self._terminal = _CLEAN_END

    def put_error(self, message: str, code: str | None) -> None:
        """Queue an error frame, which follows the data that is already queued (FAIL-3)."""
        self._terminal = ResponseChunk(end=True, error=message, error_code=code)

    def put_error_response(self, status: int, message: str) -> None:
        """Queue a whole HTTP error response with the JSON body that the runtime shows (FAIL-9)."""
        self.put_head(ResponseStart(status, {"content-type": ["application/json"]}))
        self.put_data(json.dumps({"error": {"message": message}}))
        self.put_end()

    def clear(self) -> None:
        """Discard everything that is queued."""
        self._head = self._terminal = None
        self._chunks.clear()
        self._size, self.is_full = 0, False

    def take_frame(self) -> ResponseStart | ResponseChunk | None:
        """Return the next frame, or None. Do not call this again once `terminal_taken` is True."""
        if self._head is not None:
            head, self._head, self.head_taken = self._head, None, True
            return head
        if self._chunks:
            chunk = ResponseChunk(self._pop_chunk()) if self._is_websocket else self._merge_chunks()
        elif self._terminal is not None:
            chunk = self._terminal
        else:
            return None
        self.terminal_taken = chunk.end
        return chunk

    def _merge_chunks(self) -> ResponseChunk:
        chunks = []
        remaining_bytes = self._capacity
        while self._chunks and len(self._chunks[0]) <= remaining_bytes:
            chunk = self._pop_chunk()
            assert isinstance(chunk, bytes)
            chunks.append(chunk)
            remaining_bytes -= len(chunk)
        data = b"".join(chunks)
        # A clean end may share the last data's frame. An error may not (RESP-9).
        end = not self._chunks and self._terminal is _CLEAN_END
        try:
            return ResponseChunk(data.decode(), end)
        except UnicodeDecodeError:  # Binary data, or a split character: send base64 (HTTP-6).
            return ResponseChunk(data, end)

    def _push_chunk(self, chunk: bytes | str) -> None:
        self._chunks.append(chunk)
        self._size += len(chunk) + CHUNK_OVERHEAD
        self.is_full = self._size >= self._capacity

    def _pop_chunk(self) -> bytes | str:
        chunk = self._chunks.popleft()
        self._size -= len(chunk) + CHUNK_OVERHEAD
        self.is_full = self._size >= self._capacity
        return chunk
