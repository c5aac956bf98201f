"""Replaces files atomically: a failure leaves the old content intact."""

import contextlib
import errno
import os
import re
import shutil
import stat
from collections.abc import Iterator
from typing import BinaryIO

from .errors import InferwireError

StrPath = str | os.PathLike[str]

_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


def replace_file(path: StrPath, content: bytes | str, *, mode: int = 0o666) -> None:
    """Replace `path` with `content`, as `open_replacement` does. Text is encoded as UTF-8."""
    with open_replacement(path, mode=mode) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def open_replacement(path: StrPath, *, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block ends without an exception.

    An existing file keeps its permissions, and a symlink keeps pointing to it. A new file gets
    `mode`, less the umask. A pipe, a device or /dev/stdout is written directly.

    Raises InferwireError for any OSError except BrokenPipeError.
    """
    with _translate_errors(path):
        if (stream := _find_stream(path)) is not None:
            with open(stream, "wb", closefd=not isinstance(stream, int)) as file:
                yield file
            return
        target = os.path.realpath(path)
        with _open_temporary_file(target, mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            try:
                os.replace(file.name, target)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                shutil.copyfile(file.name, target)  # A bind-mounted file cannot be renamed over.


def check_writable(path: StrPath) -> None:
    """Raise InferwireError if `path` cannot be replaced. This creates and changes nothing."""
    with _translate_errors(path):
        stream = _find_stream(path)
        if stream is None:
            with _open_temporary_file(os.path.realpath(path), 0o600):
                pass
        elif isinstance(stream, int):
            os.fstat(stream)


def _find_stream(path: StrPath) -> StrPath | int | None:
    """Return the descriptor or path to write directly, or None for a regular or missing file."""
    name = os.fspath(path)
    # Reopening these would truncate a redirected stdout, and fails if it is a socket.
    if match := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name):
        return int(match[1])
    if name in _STANDARD_STREAMS:
        return _STANDARD_STREAMS[name]
    try:
        file_mode = os.stat(name).st_mode
    except FileNotFoundError:
        if not os.path.basename(name):
            raise
        return None
    if stat.S_ISDIR(file_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not os.access(name, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return None if stat.S_ISREG(file_mode) else name


@contextlib.contextmanager
def _open_temporary_file(target: str, mode: int) -> Iterator[BinaryIO]:
    """Create a file beside `target`, with its owner and permissions. Remove it after the block."""
    name = os.path.join(os.path.dirname(target), f".inferwire-{os.urandom(8).hex()}.tmp")
    try:
        with open(name, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                shutil.copymode(target, name)
                if hasattr(os, "chown"):
                    original = os.stat(target)
                    os.chown(name, original.st_uid, original.st_gid)
            yield file
    finally:
        with contextlib.suppress(OSError):
            os.unlink(name)


@contextlib.contextmanager
def _translate_errors(path: StrPath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or error
        raise InferwireError(f"cannot write {os.fspath(path)!r}: {cause}") from error
