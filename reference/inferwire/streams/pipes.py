"""Reads the output pipes of a child process."""

import contextlib
import operator
import os

import trio

_READ_BYTES = 64 * 1024  # The default capacity of a pipe.
_MAX_PIPE_BYTES = 1024 * 1024


class PipeReader(trio.abc.ReceiveStream):
    """Wraps `process.stdout` or `process.stderr`, and saves a scheduler pass per read."""

    def __init__(self, pipe: trio.abc.ReceiveStream | None) -> None:
        assert isinstance(pipe, trio.lowlevel.FdStream)
        self._pipe = pipe
        self._final_bytes: bytes | None = None

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        max_bytes = _READ_BYTES if max_bytes is None else operator.index(max_bytes)
        if max_bytes < 1:
            raise ValueError(f"max_bytes must be at least 1, got {max_bytes}")
        while (fd := self._pipe.fileno()) >= 0:
            if self._final_bytes is not None:
                await trio.lowlevel.checkpoint()
                data = self._final_bytes[:max_bytes]
                self._final_bytes = self._final_bytes[max_bytes:]
                return data
            try:
                await trio.lowlevel.wait_readable(fd)
                if self._final_bytes is None and self._pipe.fileno() >= 0:
                    return os.read(fd, min(max_bytes, _READ_BYTES))
            except (BlockingIOError, trio.ClosedResourceError):
                pass
        raise trio.ClosedResourceError("the pipe is closed")

    def force_eof(self) -> None:
        """Report EOF after the bytes that the pipe holds now, even if a writer keeps it open."""
        if self._final_bytes is None and (fd := self._pipe.fileno()) >= 0:
            self._final_bytes = b""
            with contextlib.suppress(BlockingIOError):
                self._final_bytes = os.read(fd, _MAX_PIPE_BYTES)
            trio.lowlevel.notify_closing(fd)

    async def aclose(self) -> None:
        await self._pipe.aclose()


def get_stdio_stream(process: trio.Process) -> trio.abc.HalfCloseableStream:
    """Return `process.stdio`, with a `PipeReader` where the platform allows."""
    assert process.stdin is not None
    assert process.stdio is not None
    if os.name != "posix":
        return process.stdio
    return trio.StapledStream(process.stdin, PipeReader(process.stdout))
