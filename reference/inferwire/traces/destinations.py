"""Where a recorder writes: a regular file, which several processes may share, or a pipe."""

import collections
import contextlib
import datetime
import hashlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import BinaryIO

import attrs

from ..credentials import encode_utf8
from ..errors import InferwireError
from ..files import StrPath, check_writable
from .files import (
    MAX_HEADER_BYTES,
    Header,
    Line,
    TraceError,
    encode_line,
    format_current_time,
    make_exists_error,
    open_private_replacement,
)

MAX_QUEUED_BYTES = 64 << 20
_MAX_RETAINED_BYTES = 64 << 20
_CLOSE_TIMEOUT = 1  # Seconds without progress.
_WRITE_BYTES = 1 << 16
_HEADER_PADDING = 8  # Lets `runtimes` grow in place.

_logger = logging.getLogger("inferwire")


@contextlib.contextmanager
def lock_descriptor(descriptor: int) -> Iterator[None]:
    """Hold an exclusive advisory lock on an open file. On Windows this does nothing."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _write_all(file: BinaryIO, data: bytes) -> None:
    while (written := file.write(data)) < len(data):
        data = data[written:]


class FileDestination:
    """An unbuffered file, in which a line that was written can be replaced.

    A file with the same `run_id` is appended to. Any other is an error, or with `overwrite` it is
    replaced when `start` is called. The constructor raises TraceError, and methods raise OSError.
    """

    def __init__(self, path: StrPath, overwrite: bool, run_id: str | None) -> None:
        run = hashlib.sha256(encode_utf8(run_id)).hexdigest()[:16] if run_id else None
        self.header = Header(
            started=format_current_time(),
            salt=os.urandom(16).hex(),
            run=run,
            name=os.path.basename(path),
        )
        self.time_offset = (
            0.0  # Seconds from the start of the trace to the creation of this object.
        )
        self._path = os.path.realpath(path)
        self._file: BinaryIO | None = None
        self._is_new = False
        try:
            check_writable(path)
            if not self._open_file(replace=False) and not overwrite:
                raise make_exists_error(path)
        except InferwireError as error:
            raise TraceError(str(error)) from error
        except OSError as error:
            raise TraceError(f"cannot write {path}: {error.strerror}") from error

    @property
    def is_open(self) -> bool:
        """False until `start`, if there is a file to replace."""
        return self._file is not None

    def start(self) -> None:
        """Make `header` final. Call it before any other method except `close`."""
        self._is_new = False
        if self._file is None:
            self._open_file(replace=True)

    def append_lines(self, data: bytes) -> None:
        if self.header.run:
            with self._lock_file() as file:
                file.seek(0, os.SEEK_END)
                _write_all(file, data)
        else:
            assert self._file is not None
            _write_all(self._file, data)

    def replace_lines(self, lines: Sequence[Line]) -> None:
        """Replace the written lines that have the same time, parties and runtime as `lines`."""
        replacements = {_get_line_key(data): data for data in map(encode_line, lines)}
        earliest = {line.runtime: line for line in sorted(lines, key=lambda line: -line.time)}
        keys = [_get_line_key(encode_line(line)) for line in earliest.values()]
        with self._lock_file() as file:
            offset, size, tail = file.seek(0, os.SEEK_END), 1 << 14, b""
            while offset and not all(key in tail for key in keys):
                offset = file.seek(max(0, offset - (size := size * 4)))
                tail = file.read()
            start = max(0, min(map(tail.find, keys)))
            old_lines = tail[start:].split(b"\n")
            for index, old in enumerate(old_lines):
                if new := replacements.get(_get_line_key(old)):
                    # Padded, so that the file never shrinks and usually no other line moves.
                    old_lines[index] = new[:-1].ljust(len(old))
            file.seek(offset + start)
            _write_all(file, b"\n".join(old_lines))

    def iter_lines(self) -> Generator[bytes, None, None]:
        """Yield the lines after the header, including those of other processes."""
        with (
            self._lock_file() as file,
            open(file.fileno(), "rb", buffering=1 << 20, closefd=False) as reader,
        ):
            try:
                reader.seek(0)
                reader.readline()
                yield from reader
            finally:
                file.seek(0, os.SEEK_END)

    def close(self, *, discard_if_unused: bool = False) -> None:
        if self._file is not None:
            with self._file:
                if (
                    discard_if_unused
                    and self._is_new
                    and self._read_header(self._file) == self.header
                ):
                    os.unlink(self._path)

    @contextlib.contextmanager
    def _lock_file(self) -> Iterator[BinaryIO]:
        assert self._file is not None
        with lock_descriptor(self._file.fileno()):
            yield self._file

    def _open_file(self, *, replace: bool) -> bool:
        """Join or create the file. Return False if it belongs to another run and must stay."""
        with contextlib.ExitStack() as stack:
            if self.header.run and os.name == "posix":
                # Otherwise two providers that start together would each create the file.
                directory = os.open(os.path.dirname(self._path), os.O_RDONLY)
                stack.callback(os.close, directory)
                stack.enter_context(lock_descriptor(directory))
            if os.path.exists(self._path):
                if self.header.run and self._join_file():
                    return True
                if not replace:
                    return False
            with open_private_replacement(self._path) as file:
                file.write(self.header.encode()[:-1] + b" " * _HEADER_PADDING + b"\n")
            self._file = open(self._path, "r+b", buffering=0)  # noqa: SIM115
            self._file.seek(0, os.SEEK_END)
            self._is_new = not replace
            return True

    def _join_file(self) -> bool:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(open(self._path, "r+b", buffering=0))
            with lock_descriptor(file.fileno()):
                header = self._read_header(file)
                if not (header and header.run == self.header.run and header.started):
                    return False
                now = datetime.datetime.fromisoformat(str(self.header.started))
                elapsed = now - datetime.datetime.fromisoformat(header.started)
                self.time_offset = max(0, elapsed.total_seconds())
                self.header = attrs.evolve(header, runtimes=header.runtimes + 1)
                file.seek(0)
                _write_all(file, self.header.encode()[:-1])
                _remove_incomplete_line(file)
                self._file = file
            stack.pop_all()
            return True

    def _read_header(self, file: BinaryIO) -> Header | None:
        file.seek(0)
        try:
            return Header.decode(file.read(MAX_HEADER_BYTES).partition(b"\n")[0], self._path)
        except TraceError:
            return None


def _get_line_key(line: bytes) -> bytes:
    return line[: line.find(b'"message":', 0, 200) + len(b'"message":')]


def _remove_incomplete_line(file: BinaryIO) -> None:
    """A provider that was killed during a write leaves one."""
    offset = file.seek(0, os.SEEK_END)
    while offset:
        offset = file.seek(max(0, offset - _WRITE_BYTES))
        if (index := file.read(_WRITE_BYTES).rfind(b"\n")) >= 0:
            file.truncate(offset + index + 1)
            return


class PipeDestination:
    """A pipe or a device. A thread writes to it, so a slow reader never blocks the traffic."""

    def __init__(self, path: StrPath) -> None:
        self.header = Header(started=format_current_time(), salt=os.urandom(16).hex())
        self.time_offset = 0.0
        self.is_open = True
        self.dropped_count = 0
        self._path = path
        self._queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._retained: collections.deque[bytes] = collections.deque()  # For `iter_lines`.
        self._retained_bytes = 0
        self._accepted_bytes = 0
        self._written_bytes = 0  # Only the thread assigns this and `_error`.
        self._error: OSError | None = None
        self._is_dropping = False
        try:
            self._file = open(path, "wb", buffering=0)  # noqa: SIM115
            try:
                _write_all(self._file, self.header.encode())
            except OSError:
                self._file.close()
                raise
        except OSError as error:
            raise TraceError(f"cannot write {path}: {error.strerror}") from error
        self._thread = threading.Thread(target=self._write_queue, daemon=True)
        self._thread.start()

    def start(self) -> None:
        """Do nothing: the header has been written."""

    def append_lines(self, data: bytes, time: float) -> None:
        """Queue `data`, or drop it if the queue is full. Raises OSError if a write has failed."""
        if self._error:
            raise self._error
        if self._accepted_bytes - self._written_bytes >= MAX_QUEUED_BYTES:
            self.dropped_count += data.count(b"\n")
            if self._is_dropping:
                return
            _logger.error("%s is not being read: records are dropped. Traffic goes on.", self._path)
            note = "records are missing here, because the pipe was not being read"
            data = encode_line(Line(time, "provider", "runtime", note=note, metadata={"gap": True}))
            self._is_dropping = True
        else:
            self._is_dropping = False
        self._accepted_bytes += len(data)
        self._queue.put(data)
        self._retained.append(data)
        self._retained_bytes += len(data)
        while self._retained_bytes > _MAX_RETAINED_BYTES:
            self._retained_bytes -= len(self._retained.popleft())

    def iter_lines(self) -> Generator[bytes, None, None]:
        """Yield the most recent lines, up to _MAX_RETAINED_BYTES."""
        for data in self._retained:
            yield from data.splitlines()

    def close(self, *, discard_if_unused: bool = False) -> None:
        """Wait while the reader makes progress. Raises OSError unless it received everything."""
        self._queue.put(b"")
        written_bytes = -1
        while self._thread.is_alive() and written_bytes < (written_bytes := self._written_bytes):
            self._thread.join(_CLOSE_TIMEOUT)
        if self._error:
            raise self._error
        if (unwritten := self._accepted_bytes - self._written_bytes) or self.dropped_count:
            raise OSError(
                f"it was not being read: {self.dropped_count:,} records were dropped, and"
                f" {unwritten:,} bytes were still queued"
            )

    def _write_queue(self) -> None:
        with self._file:
            try:
                while data := self._queue.get():
                    view = memoryview(data)
                    while view:
                        count = os.write(self._file.fileno(), view[:_WRITE_BYTES])
                        self._written_bytes += count
                        view = view[count:]
            except OSError as error:
                self._error = error
