"""Output that never blocks the event loop, even if nobody reads it."""

import atexit
import contextlib
import functools
import io
import logging
import os
import select
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MAX_QUEUED_BYTES = 8 * 1024 * 1024
_FLUSH_TIMEOUT = 1  # Seconds without progress.
_WRITE_BYTES = 4096  # Small, so that a slow reader shows progress.
_STREAM_NAMES = {1: "stdout", 2: "stderr"}


class BackgroundWriter(io.RawIOBase):
    """Writes to the descriptor `fd` from a thread. `write` never blocks and never raises.

    While `max_bytes` are queued, further writes are dropped whole. Their size is reported on stderr
    when the reader has caught up.
    """

    def __init__(self, fd: int, max_bytes: int = MAX_QUEUED_BYTES) -> None:
        self._fd = fd
        self._max_bytes = max_bytes
        self._queue = bytearray()
        self._dropped_bytes = 0
        self._changed = threading.Condition()
        self._start_thread()

    def fileno(self) -> int:
        return self._fd

    def isatty(self) -> bool:
        return os.isatty(self._fd)

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        view = memoryview(data)
        with self._changed:
            if len(self._queue) >= self._max_bytes or self._dropped_bytes:
                self._dropped_bytes += view.nbytes
            else:
                self._queue += view
                self._changed.notify_all()
            if not self._thread.is_alive():  # After a fork.
                self._start_thread()
        return view.nbytes

    def drain(self) -> None:
        """Block until the queue is empty, or the reader has accepted nothing for a second."""
        with self._changed:
            while self._queue and self._changed.wait(_FLUSH_TIMEOUT):
                pass
            if self._fd != 2:
                self._report_dropped(len(self._queue) + self._dropped_bytes)

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._write_forever, daemon=True)
        with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
            self._thread.start()

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                data = bytes(self._changed.wait_for(lambda: self._queue[:_WRITE_BYTES]))
            try:
                written = os.write(self._fd, data)
            except BlockingIOError:  # Another process that shares `fd` made it non-blocking.
                select.select([], [self._fd], [])
                continue
            except OSError:
                written = len(data)  # The reader has closed its end.
            with self._changed:
                del self._queue[:written]
                if not self._queue:
                    dropped_bytes, self._dropped_bytes = self._dropped_bytes, 0
                    self._report_dropped(dropped_bytes)
                self._changed.notify_all()

    def _report_dropped(self, byte_count: int) -> None:
        if byte_count:
            name = _STREAM_NAMES.get(self._fd, f"descriptor {self._fd}")
            message = f"inferwire: dropped {byte_count:,} bytes because {name} was not being read\n"
            get_standard_writer(2).write(message.encode())


_standard_writers: dict[int, BackgroundWriter] = {}


def get_standard_writer(fd: int) -> BackgroundWriter:
    """Return the process's one writer for stdout (1) or stderr (2)."""
    if not _standard_writers:
        atexit.register(drain_standard_streams)
    if fd not in _standard_writers:
        _standard_writers[fd] = BackgroundWriter(fd)
    return _standard_writers[fd]


def drain_standard_streams() -> None:
    """Deliver queued output before the process exits, unless its reader has stalled."""
    for fd, stream in ((1, sys.stdout), (2, sys.stderr)):
        if isinstance(getattr(stream, "buffer", None), BackgroundWriter) and not stream.closed:
            stream.flush()
        if fd in _standard_writers:
            _standard_writers[fd].drain()


def unblock_standard_streams() -> None:
    """Route `sys.stdout` and `sys.stderr` through background writers, from now on.

    Call it before `logging.basicConfig`. A stream that is already redirected is left as it is.
    """
    for fd, name in _STREAM_NAMES.items():
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            stream.flush()
            writer = io.TextIOWrapper(
                get_standard_writer(fd),  # type: ignore[type-var]
                stream.encoding,
                errors="backslashreplace",
                line_buffering=True,
            )
            setattr(sys, name, writer)


class _DefaultLogHandler(logging.Handler):
    """Like `logging.lastResort`, but it never blocks."""

    def emit(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger("inferwire")
        if logger.handlers != [self] or (logger.propagate and logging.root.handlers):
            return
        line = self.format(record) + "\n"
        if sys.stderr is sys.__stderr__:
            get_standard_writer(2).write(line.encode(errors="backslashreplace"))
        else:
            print(line, end="", file=sys.stderr)


@functools.cache
def install_default_log_handler() -> None:
    """Send inferwire's warnings to stderr without blocking, unless logging is configured."""
    logging.getLogger("inferwire").addHandler(_DefaultLogHandler(logging.WARNING))
