"""Writes live traffic to a trace, without its credentials."""

import contextlib
import logging
import os
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from time import perf_counter_ns
from typing import Any, Self

import msgspec

from ..credentials import Secrets
from ..errors import InferwireError
from ..files import StrPath
from .destinations import MAX_QUEUED_BYTES, FileDestination, PipeDestination
from .files import Line, TraceError, decode_json, encode_line, encode_lines
from .placeholders import PlaceholderCodec
from .records import Party
from .redaction import Message, Redactor
from .runtime_facts import Caller, FactCollector

_MAX_PENDING_CALLS = 100_000
_MAX_LINES_BEFORE_START = 1000
_MIN_RAW_FRAME_BYTES = 2048  # A shorter frame is as fast to encode again.
# If every request has a new key, rescans are postponed so that they take a tenth of the time.
_RESCAN_INTERVAL_FACTOR = 10
_RESCAN_BURST_NS = 10**9
_DIRECTIONS: dict[bool, tuple[Party, Party]] = {
    True: ("provider", "runtime"),
    False: ("runtime", "provider"),
}

_logger = logging.getLogger("inferwire")


class Recorder:
    """Records the `llmInference.*` calls and their replies. Other calls carry keys.

    Whoever calls `observe` must call `flush`, as a link and a tap do after each read. No method
    raises: the traffic goes on even if the recording fails.
    """

    def __init__(self, destination: FileDestination | PipeDestination, path: StrPath) -> None:
        self._destination = destination
        self._path = path
        self._start_ns = perf_counter_ns()
        self._last_microseconds = -1
        self._secrets = Secrets()
        self._facts = FactCollector()
        self._redactor: Redactor | None = None  # Until the provider has registered.
        self._pending_calls: OrderedDict[tuple[int, bool, str], bool] = OrderedDict()
        self._observed: list[tuple[int, bool, Message, bytes, int]] = []
        self._unwritten: list[tuple[Line, bytes]] = []  # Each with its frame.
        self._held: deque[tuple[Line, int]] = deque()  # For a pipe. Each with its size.
        self._held_bytes = 0
        self._metadata: deque[dict[str, Any]] = deque(maxlen=1000)  # For the next lines.
        self._next_rescan_ns = 0
        self._is_rescan_pending = False
        self._needs_final_rescan = False
        self._has_handler = False
        self._is_stopped = False
        self._failure: str | None = None
        self._exposure: str | None = None  # Says that a pipe has received a credential.

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, path: StrPath, overwrite: bool = False, *, run_id: str | None = None
    ) -> Iterator[Self]:
        """Record to `path` for the duration of the block.

        Args:
            path: A file or a pipe.
            overwrite: Replace an existing file. It stays intact until the provider has registered.
            run_id: Recorders with the same id append to one file, in turn or concurrently.

        Raises:
            TraceError: On entry if `path` cannot be written, and on exit if records are missing
                or a pipe has received a credential.
        """
        is_pipe = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
        destination = PipeDestination(path) if is_pipe else FileDestination(path, overwrite, run_id)
        recorder, has_failed = cls(destination, path), False
        try:
            yield recorder
        except InferwireError:
            has_failed = True
            raise
        finally:
            recorder._close(has_failed)
        if recorder._exposure:
            raise TraceError(recorder._exposure)
        if recorder._failure:
            raise TraceError(f"the recording {path} is incomplete: {recorder._failure}")

    def set_caller(self, call: Caller) -> None:
        """Let the recorder send calls on the link. It reads their replies in `observe`."""
        self._facts.call = call

    def note_handler(self) -> None:
        """Record that a handler may change requests, which the trace holds unchanged."""
        if not self._has_handler:
            self._has_handler = True
            self._metadata.append({"handler": True})

    def add_request_secrets(self, url: str, headers: Mapping[str, Sequence[str]]) -> None:
        """Learn the credentials of a request that a handler has changed."""
        # A wrong type is the handler's mistake, and its error message may quote the value.
        strings = {
            str(name): list(map(str, values if isinstance(values, list | tuple) else [values]))
            for name, values in headers.items()
        }
        (self._redactor or self._secrets).add_request_secrets(str(url), strings)
        self.note_handler()
        self.flush()

    def observe(self, outgoing: bool, message: Message, raw: bytes, link: int = 0) -> None:
        """Buffer any message, decoded and as received, until `flush`.

        `outgoing` means that the provider sent it. `link` distinguishes concurrent links.
        """
        self._observed.append((perf_counter_ns(), outgoing, message, raw, link))

    def note(self, outgoing: bool, text: str) -> None:
        """Record an event that is not a message, such as the end of the link."""
        self._select_observed()
        line = self._make_line(perf_counter_ns(), outgoing)
        line.note = self._secrets.redact(text)
        self._unwritten.append((line, b""))
        self._write_pending(start=True)

    def flush(self) -> None:
        """Write what was observed. Call it before any of that is forwarded or answered."""
        if (
            self._observed
            or self._unwritten
            or (self._redactor and self._redactor.has_late_secrets)
        ):
            self._select_observed()
            self._write_pending()

    def _select_observed(self) -> None:
        observed, self._observed = self._observed, []
        for time_ns, outgoing, message, raw, link in observed:
            if self._is_inference(link, outgoing, message):
                line = self._make_line(time_ns, outgoing)
                line.message = message
                line.metadata = self._metadata.popleft() if self._metadata else None
                self._unwritten.append((line, raw))
                if not outgoing and "params" in message:
                    self._facts.observe_request(message.get("method"), message["params"])
            elif metadata := self._facts.observe_other(outgoing, message):
                self._metadata.append(metadata)

    def _make_line(self, time_ns: int, outgoing: bool) -> Line:
        """Its time is in microseconds until it is written. No two lines have the same time."""
        microseconds = max((time_ns - self._start_ns) // 1000, self._last_microseconds + 1)
        self._last_microseconds = microseconds
        return Line(microseconds, *_DIRECTIONS[outgoing])

    def _is_inference(self, link: int, outgoing: bool, message: Message) -> bool:
        method = message.get("method")
        provider_called = outgoing if method is not None else not outgoing
        # Each side numbers its own calls, and 1 is not "1".
        call = (link, provider_called, repr(message.get("id")))
        if not (isinstance(method, str) and method.startswith("llmInference.")):
            return self._pending_calls.pop(call, False) and method is None
        if "id" in message:
            self._pending_calls[call] = True
            if len(self._pending_calls) > _MAX_PENDING_CALLS:
                self._pending_calls.popitem(last=False)
        return True

    def _write_pending(self, *, start: bool = False) -> None:
        if self._is_stopped:
            self._unwritten.clear()
            return
        try:
            if self._redactor is None:
                is_active = any(_indicates_traffic(line) for line, _ in self._unwritten)
                # Only traffic justifies replacing an old recording.
                if not (is_active or (start and self._destination.is_open)):
                    del self._unwritten[:-_MAX_LINES_BEFORE_START]
                    return
                self._destination.start()
                header = self._destination.header
                self._codec = PlaceholderCodec(str(header.salt))
                self._redactor = Redactor(
                    self._secrets, self._codec, is_appending=header.runtimes > 1
                )
            pending, self._unwritten = self._unwritten, []
            if isinstance(self._destination, FileDestination):
                self._write_to_file(self._destination, self._redactor, pending)
            else:
                self._write_to_pipe(self._destination, self._redactor, pending)
            if self._redactor.has_late_secrets:
                self._redactor.has_late_secrets, self._is_rescan_pending = False, True
            if self._is_rescan_pending and (now := perf_counter_ns()) >= self._next_rescan_ns:
                self._rescan_lines()
                self._is_rescan_pending = False
                self._needs_final_rescan |= self._redactor.has_unsettled_chunks()
                earliest = now - _RESCAN_BURST_NS * _RESCAN_INTERVAL_FACTOR
                interval = (perf_counter_ns() - now) * _RESCAN_INTERVAL_FACTOR
                self._next_rescan_ns = max(self._next_rescan_ns, earliest) + interval
        except (OSError, TraceError) as error:
            self._stop(error)

    def _redact_lines(self, redactor: Redactor, pending: list[tuple[Line, bytes]]) -> list[Line]:
        """Finish and redact the `pending` lines. Return the earlier lines that changed."""
        changed: list[Line] = []
        offset, runtime = (
            int(self._destination.time_offset * 1e6),
            self._destination.header.runtimes,
        )
        for line, _ in pending:
            line.time, line.runtime = (line.time + offset) / 1e6, runtime
            try:
                if line.message is not None:
                    changed += redactor.redact_line(line)
                if line.metadata:
                    line.metadata = redactor.redact_strings(line.metadata, content=True)
            except Exception as error:
                _replace_with_note(line, error)
        return [line for line in changed if line.time < pending[0][0].time]

    def _write_to_file(
        self, file: FileDestination, redactor: Redactor, pending: list[tuple[Line, bytes]]
    ) -> None:
        originals = [line.message for line, _ in pending]
        if changed := self._redact_lines(redactor, pending):
            file.replace_lines(changed)
        lines = [
            msgspec.structs.replace(line, message=msgspec.Raw(raw))
            if len(raw) > _MIN_RAW_FRAME_BYTES and line.message is original and _is_one_line(raw)
            else line
            for (line, raw), original in zip(pending, originals, strict=True)
        ]
        if lines:
            file.append_lines(_encode_batch(lines))

    def _write_to_pipe(
        self, pipe: PipeDestination, redactor: Redactor, pending: list[tuple[Line, bytes]]
    ) -> None:
        """A line in a pipe cannot be replaced, so it is held until it is unlikely to change."""
        self._redact_lines(redactor, pending)
        self._held += [(line, len(raw)) for line, raw in pending]
        self._held_bytes += sum(len(raw) for _, raw in pending)
        if redactor.has_late_secrets:
            self._redact_again(line for line, _ in self._held)
        self._release_held_lines(pipe, redactor.get_oldest_unsettled_time())

    def _release_held_lines(self, pipe: PipeDestination, before: float) -> None:
        lines = []
        while self._held and (
            self._held[0][0].time < before or self._held_bytes > MAX_QUEUED_BYTES // 4
        ):
            line, size = self._held.popleft()
            self._held_bytes -= size
            lines.append(line)
        if lines:
            pipe.append_lines(_encode_batch(lines), lines[0].time)

    def _rescan_lines(self) -> None:
        """Remove the credentials that became known after lines that have them were written."""
        with contextlib.closing(self._destination.iter_lines()) as lines:
            changed = self._redact_again(_decode_lines(lines))
        if changed and isinstance(self._destination, FileDestination):
            self._destination.replace_lines(changed)
        elif changed and not self._exposure:
            self._exposure = (
                f"the pipe {self._path} received a credential at time {changed[0].time}, before a"
                " request identified it: discard that output, and record to a regular file"
            )
            _logger.error("%s", self._exposure)

    def _redact_again(self, lines: Iterable[Line]) -> list[Line]:
        changed: list[Line] = []
        # By runtime, because request ids are unique only within one.
        redactors: defaultdict[int, Redactor] = defaultdict(
            lambda: Redactor(self._secrets, self._codec, heads=False)
        )
        for line in lines:
            if (message := line.message) is not None:
                with contextlib.suppress(RecursionError):
                    changed += redactors[line.runtime].redact_line(line)
                    changed += [line] if line.message != message else []
        return changed

    def _stop(self, error: Exception) -> None:
        self._is_stopped = True
        if self._failure is None:
            self._failure = getattr(error, "strerror", None) or str(error)
            _logger.error(
                "the recording %s has stopped: %s. Traffic goes on.", self._path, self._failure
            )

    def _close(self, has_failed: bool) -> None:
        self._select_observed()
        self._write_pending(start=not has_failed)
        destination, self._is_stopped = self._destination, True
        if not (destination.is_open or has_failed or self._failure):
            _logger.warning("no provider registered, so %s was not replaced", self._path)
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(destination.close, discard_if_unused=has_failed)
                if isinstance(destination, PipeDestination):
                    self._release_held_lines(destination, float("inf"))
                if self._is_rescan_pending or self._needs_final_rescan:
                    self._rescan_lines()
        except OSError as error:
            self._failure = self._failure or error.strerror or str(error)


def _indicates_traffic(line: Line) -> bool:
    """Return False for the frames of a registration that has not succeeded yet."""
    message = line.message
    if not isinstance(message, dict) or message.get("method") == "llmInference.setProvider":
        return False
    return "method" in message or message.get("result") not in (None, {"success": False})


def _is_one_line(raw: bytes) -> bool:
    return raw.startswith(b"{") and b"\n" not in raw and b"\r" not in raw


def _encode_batch(lines: list[Line]) -> bytes:
    with contextlib.suppress(Exception):
        return encode_lines(lines)
    encoded = []  # Fall back to encoding each line separately, to identify the one that failed.
    for line in lines:
        try:
            encoded.append(encode_line(line))
        except Exception as error:
            _replace_with_note(line, error)
            encoded.append(encode_line(line))
    return b"".join(encoded)


def _decode_lines(lines: Iterable[bytes]) -> Iterator[Line]:
    for data in lines:
        with contextlib.suppress(ValueError, TypeError):
            yield Line(**decode_json(data))


def _replace_with_note(line: Line, error: Exception) -> None:
    """For example, a message may be nested beyond the recursion limit."""
    line.message, line.metadata = None, {"gap": True}
    line.note = f"a message could not be recorded ({type(error).__name__})"
