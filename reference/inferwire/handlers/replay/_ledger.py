"""What a replay has served and missed. The providers of one run share it through a file."""

import contextlib
import hashlib
import json
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from ...credentials import encode_utf8
from ...errors import InferwireError
from ...files import StrPath
from ...traces.destinations import lock_descriptor
from ...traces.files import Header

_MAX_AGE_SECONDS = 24 * 3600


def get_state_directory() -> str:
    """Return this user's directory for temporary state. Raises InferwireError."""
    user = os.getuid() if os.name == "posix" else ""
    path = os.path.join(tempfile.gettempdir(), f"inferwire-replay-{user}")
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        status = os.lstat(path)
    except OSError as error:
        raise InferwireError(f"cannot create {path}: {error.strerror}") from error
    if os.name == "posix" and (status.st_uid != user or not stat.S_ISDIR(status.st_mode)):
        raise InferwireError(f"{path} belongs to another user: remove it, or set TMPDIR")
    return path


def get_ledger_path(recording_path: StrPath, header: Header, run_id: str) -> str:
    identity = f"{os.path.realpath(recording_path)}\0{header.started}\0{header.salt}\0{run_id}"
    return os.path.join(
        get_state_directory(), f"{hashlib.sha256(encode_utf8(identity)).hexdigest()[:32]}.jsonl"
    )


def remove_expired_ledgers() -> None:
    """No provider can know that it is the last of its run, so each ledger outlives its run."""
    with os.scandir(get_state_directory()) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if (
                    entry.name.endswith(".jsonl")
                    and time.time() - entry.stat().st_mtime > _MAX_AGE_SECONDS
                ):
                    os.unlink(entry.path)


class Ledger:
    """With a `path`, every change is appended to that file before it takes effect."""

    def __init__(self, path: str | None) -> None:
        self.served: set[int] = set()  # Indexes of responses.
        self.misses: list[str] = []
        self.finished_count = 0  # Of providers.
        self.is_shared = path is not None
        self._path = path
        self._offset = 0
        self._file: BinaryIO | None = None

    @contextlib.contextmanager
    def synchronize(self) -> Iterator[None]:
        """Read the other providers' changes, and exclude them for the duration of the block."""
        if self._path is None:
            yield
            return
        with (
            open(self._path, "a+b", buffering=0) as self._file,
            lock_descriptor(self._file.fileno()),
        ):
            self._file.seek(self._offset)
            for line in self._file.read().splitlines():
                with contextlib.suppress(ValueError):
                    self._apply_entry(json.loads(line))
            try:
                yield
            finally:
                self._offset = self._file.tell()

    def add_entry(self, **entry: Any) -> None:
        """Add `served=index`, `miss=message` or `finished=True`, within `synchronize`."""
        if self._file:
            self._file.write(json.dumps(entry).encode() + b"\n")
        self._apply_entry(entry)

    def delete_file(self) -> None:
        if self._path:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)

    def _apply_entry(self, entry: dict[str, Any]) -> None:
        if "served" in entry:
            self.served.add(entry["served"])
        if "miss" in entry:
            self.misses.append(entry["miss"])
        self.finished_count += "finished" in entry
