"""A writer whose `write` never blocks."""

import os
from collections.abc import Callable

import trio

from . import ByteStream


class QueuedWriter:
    """Queues what `stream` cannot take at once, for the task in `run` to send.

    That task is shielded, so cancelling a caller never leaves a partial frame on the stream.
    """

    def __init__(self, stream: ByteStream) -> None:
        self.backlog = 0  # Bytes that are queued or being sent.
        self._stream = stream
        self._write_nonblocking = _get_nonblocking_write(stream)
        self._queue: list[memoryview] = []
        self._idle = trio.lowlevel.ParkingLot()
        self._drained = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope(shield=True)
        self._stopping = False

    def write(self, data: bytes) -> None:
        if self._stopping:
            return
        written = 0
        if self._write_nonblocking and not self.backlog:
            try:
                written = self._write_nonblocking(data)
            except (OSError, trio.BrokenResourceError):
                written = 0  # `run` retries, and then waits or stops.
        if written < len(data):
            self._queue.append(memoryview(data)[written:])
            self.backlog += len(data) - written
            self._idle.unpark()

    async def drain(self) -> None:
        while self.backlog:
            await self._drained.park()

    def stop(self, deadline: float) -> None:
        """Discard further writes, and send what is queued until `deadline`."""
        self._stopping = True
        self._scope.deadline = deadline
        self._idle.unpark()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        """Send queued data. Returns after `stop`, or when the stream breaks."""
        try:
            with self._scope:
                while self._queue or not self._stopping:
                    await (self._send_queue() if self._queue else self._idle.park())
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass  # The stream's reader gets the error too, after any unread data.
        finally:
            self._stopping, self.backlog = True, 0
            self._drained.unpark_all()

    async def _send_queue(self) -> None:
        queue, self._queue = self._queue, []
        data = queue[0] if len(queue) == 1 else b"".join(queue)
        await self._stream.send_all(data)
        self.backlog -= len(data)
        if not self.backlog:
            self._drained.unpark_all()


def _get_nonblocking_write(stream: object) -> Callable[[bytes], int] | None:
    """Return a write function that needs no task switch, if `stream` has one."""
    send_nowait: Callable[[bytes], int] | None = getattr(stream, "send_nowait", None)
    if send_nowait:
        return send_nowait
    if os.name == "posix" and isinstance(stream, trio.StapledStream):
        pipe = stream.send_stream
        if isinstance(pipe, trio.lowlevel.FdStream):
            return lambda data: os.write(pipe.fileno(), data)
    return None
