"""The trace file: JSON Lines, a header with the format's version and then one record a line."""

import codecs
import contextlib
import datetime
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Self, get_args

import attrs
import msgspec

from ..errors import InferwireError
from ..files import StrPath, open_replacement
from .records import Party, Record

FORMAT = "inferwire-trace"
VERSION = 2

_PARTIES = get_args(Party)
MAX_HEADER_BYTES = 4096

encode_lines = msgspec.json.Encoder().encode_lines


class Line(msgspec.Struct, omit_defaults=True, gc=False):
    """The serialized form of a Record. A `msgspec.Raw` message is written without re-encoding."""

    time: float
    sender: Party
    receiver: Party
    runtime: int = 1
    message: dict[str, Any] | msgspec.Raw | None = None
    note: str | None = None
    metadata: dict[str, Any] | None = None


class TraceError(InferwireError):
    """A trace could not be read or written."""


def decode_json(data: bytes) -> Any:
    """Decode JSON or raise ValueError. Accepts lone surrogates, which msgspec rejects."""
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            return json.loads(data.decode())
    except RecursionError:
        raise ValueError("nested too deeply") from None


def encode_line(value: Line | dict[str, Any]) -> bytes:
    try:
        return encode_lines((value,))
    except UnicodeEncodeError:  # A lone surrogate, which must be written as a \u escape.
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode() + b"\n"


@attrs.frozen
class Header:
    """The first line of a trace."""

    version: int = VERSION
    started: str | None = None  # In ISO 8601.
    salt: str | None = None  # Of the placeholders. Absent if nothing was redacted with one.
    run: str | None = None  # A digest of the run id, if other providers may append to the file.
    name: str | None = None  # The file's name while it was recorded.
    runtimes: int = 1

    def encode(self) -> bytes:
        fields = attrs.asdict(self, filter=lambda _, value: value is not None)
        return encode_line({"format": FORMAT, **fields})

    @classmethod
    def decode(cls, line: bytes, path: StrPath) -> Self:
        """Raise TraceError unless `line` is the header of a supported version."""
        try:
            fields = decode_json(line)
        except ValueError:
            fields = None
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise TraceError(
                f'{path} is not a trace: its first line must be {{"format":"{FORMAT}",...}}'
                " in UTF-8"
            )
        version, runtimes = fields.get("version"), fields.get("runtimes")
        if type(version) is not int or version < 1:
            raise TraceError(f"{path}: the first line has no valid format version")
        if version > VERSION:
            raise TraceError(
                f"{path} is a trace of format version {version}, and this inferwire reads"
                f" up to version {VERSION}: upgrade inferwire"
            )
        strings = {name: value for name, value in fields.items() if isinstance(value, str)}
        started, salt, run, name = map(strings.get, ("started", "salt", "run", "name"))
        return cls(version, started, salt, run, name, runtimes if type(runtimes) is int else 1)


def format_current_time() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


def write_trace(path: StrPath, records: Iterable[Record], *, overwrite: bool = False) -> None:
    """Write `records` without redaction. Use a `Recorder` for traffic that has credentials."""
    if not overwrite and os.path.isfile(path):
        raise make_exists_error(path)
    with open_private_replacement(path) as file:
        file.write(Header(started=format_current_time()).encode())
        for record in records:
            line = Line(**attrs.asdict(record, recurse=False))
            line.time = round(line.time, 6)
            file.write(encode_line(line))


def make_exists_error(path: StrPath) -> TraceError:
    return TraceError(f"{path} exists: name another file, or pass --overwrite")


@contextlib.contextmanager
def open_private_replacement(path: StrPath) -> Iterator[BinaryIO]:
    """Like `open_replacement`, for a file that only its owner can read. Raises TraceError."""
    try:
        with open_replacement(path, mode=0o600) as file:
            if isinstance(file.name, str) and os.path.isfile(file.name):
                os.chmod(file.name, 0o600)  # It has the mode of the file that it replaces.
            yield file
    except InferwireError as error:
        raise TraceError(str(error)) from error


class TraceReader:
    """Iterates over the records of a trace file. Iteration updates the attributes."""

    def __init__(self, path: StrPath) -> None:
        self.path = path
        self.header = Header()
        self.line = 0  # The line of the latest record.
        self.is_truncated = False  # The last line was incomplete and was skipped.

    @property
    def started(self) -> str | None:
        """When the trace began, in ISO 8601."""
        return self.header.started

    def __iter__(self) -> Iterator[Record]:
        try:
            with open(self.path, "rb", buffering=1 << 20) as file:
                self.line, header = 0, b""
                # Bounded, since a file of another kind may be one huge line.
                while not header and (line := file.readline(MAX_HEADER_BYTES)):
                    self.line += 1
                    header = line.removeprefix(codecs.BOM_UTF8).strip()
                self.header = Header.decode(header, self.path)
                yield from self._read_records(file)
        except OSError as error:
            raise TraceError(f"cannot read {self.path}: {error.strerror}") from error

    def _read_records(self, lines: Iterator[bytes]) -> Iterator[Record]:
        for line in lines:
            self.line += 1
            if line.isspace():
                continue
            try:
                fields = decode_json(line)
            except ValueError as error:
                if all(rest.isspace() for rest in lines):
                    self.is_truncated = True
                    return
                cause = getattr(error, "msg", error)
                raise TraceError(f"{self.path}, line {self.line}: not JSON ({cause})") from None
            yield self._parse_record(fields)

    def _parse_record(self, fields: Any) -> Record:
        if not isinstance(fields, dict):
            problem = "a record must be an object"
        elif type(time := fields.get("time")) not in (int, float) or not 0 <= time < 1e12:  # type: ignore[operator]
            problem = '"time" must be a number of seconds'
        elif fields.get("sender") not in _PARTIES or fields.get("receiver") not in _PARTIES:
            problem = f'"sender" and "receiver" must each be one of {", ".join(_PARTIES)}'
        elif not isinstance(message := fields.get("message"), dict | None):
            problem = '"message" must be an object'
        elif not isinstance(note := fields.get("note"), str | None):
            problem = '"note" must be a string'
        elif message is None and note is None:
            problem = 'a record needs a "message" or a "note"'
        elif type(runtime := fields.get("runtime", 1)) is not int:
            problem = '"runtime" must be an integer'
        elif not isinstance(metadata := fields.get("metadata"), dict | None):
            problem = '"metadata" must be an object'
        else:
            parties = fields["sender"], fields["receiver"]
            return Record(fields["time"], *parties, message, note, runtime, metadata)
        raise TraceError(f"{self.path}, line {self.line}: {problem}")
