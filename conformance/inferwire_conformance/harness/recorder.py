"""Records a trace and findings, and waits for conditions with a timeout."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import attrs
import trio

from inferwire.traces.records import Party, Record

from ..results import Finding, Verdict
from .deadline import BUSY_WAIT_SECONDS, TICK_SECONDS, WAIT_SECONDS, Deadline
from .formatting import MAX_TRACE_STRING_LENGTH, format_difference, truncate_json
from .write_queue import WriteQueue


class CaseAborted(Exception):
    """Ends a case's script. The reason is in the recorder's `findings` or `undecided`."""


class Recorder:
    """What scripted upstreams need, with or without a link. Timeouts pause while `is_busy()`."""

    def __init__(
        self, rules: Sequence[str], *, time_scale: float, is_busy: Callable[[], bool]
    ) -> None:
        self.rules, self.rule = rules, rules[0]
        self.time_scale = time_scale
        self.records: list[Record] = []
        self.findings: list[Finding] = []
        self.undecided: tuple[Verdict, str] | None = None  # SKIP or ERROR, and the reason.
        self.write_queues: list[WriteQueue] = []
        self._is_busy = is_busy
        self._pause_count = 0
        self._is_paused = False
        self._next_sample_time = -math.inf
        self._start_time = trio.current_time()
        self._changed = trio.Event()
        self._is_aborted = False
        self._expired_deadline: Deadline  # Set by the first timeout.

    @property
    def seconds(self) -> float:
        return trio.current_time() - self._start_time

    def record_message(self, sender: Party, message: dict[str, Any], size: float = math.inf) -> int:
        """Add a message on the link to the trace, and return its index.

        `size` is at least the message's encoded length. A small message is not copied.
        """
        receiver: Party = "provider" if sender == "runtime" else "runtime"
        record = Record(self.seconds, sender, receiver, message)
        return self._add_record(record, is_large=size > MAX_TRACE_STRING_LENGTH)

    def note(self, sender: Party, receiver: Party, note: str) -> int:
        return self._add_record(Record(self.seconds, sender, receiver, note=note))

    def _add_record(self, record: Record, *, is_large: bool = False) -> int:
        if is_large:
            record = attrs.evolve(record, message=truncate_json(record.message))
        self.records.append(record)
        self.notify_waiters()
        return len(self.records) - 1

    def notify_waiters(self) -> None:
        self._changed.set()

    def add_finding(
        self, expected: str, observed: str, *, rule: str | None = None, at: int | None = None
    ) -> None:
        """Record a finding and continue. `at` is its trace index, by default the last."""
        at = len(self.records) - 1 if at is None else at
        if not self._is_aborted:
            indexes = (at,) if at >= 0 else ()
            self.findings.append(Finding(rule or self.rule, expected, observed, indexes))

    def fail(
        self, expected: str, observed: str, *, rule: str | None = None, at: int | None = None
    ) -> NoReturn:
        """Record a finding and abort the case."""
        self.add_finding(expected, observed, rule=rule, at=at)
        self._is_aborted = True
        raise CaseAborted

    def select_rule(self, rule: str | None, corruption_rule: str) -> str | None:
        """Return the rule to report for corrupted data, given a check's `rule` argument."""
        return rule

    def skip(self, reason: str) -> NoReturn:
        """Abort the case because it does not apply to this provider or machine."""
        self.undecided = Verdict.SKIP, reason
        raise CaseAborted

    def abort_inconclusive(self, reason: str) -> NoReturn:
        """Abort the case with the verdict "could not tell"."""
        self.undecided = Verdict.ERROR, reason
        raise CaseAborted

    def expect_equal(
        self,
        what: str,
        actual: object,
        expected: object,
        *,
        rule: str | None = None,
        at: int | None = None,
    ) -> None:
        if actual != expected:
            expected_text, observed = format_difference(expected, actual)
            self.fail(f"{what}: {expected_text}", observed, rule=rule, at=at)

    async def try_wait_until(
        self, condition: Callable[[], object], progress: Callable[[], object] = lambda: None
    ) -> bool:
        """Wait for `condition`; return False on timeout. A new `progress` value restarts it."""
        last_progress, deadline = progress(), self._make_deadline()
        while True:
            await self.check_link()
            if condition():
                return True
            if progress() != last_progress:
                last_progress, deadline = progress(), self._make_deadline()
            elif deadline.has_expired():
                self._expired_deadline = deadline
                return False
            if self._changed.is_set():
                self._changed = trio.Event()
            with trio.move_on_at(deadline.next_tick):
                await self._changed.wait()

    async def wait_until(
        self,
        condition: Callable[[], object],
        expected: str,
        *,
        progress: Callable[[], object] = lambda: None,
        rule: str | None = None,
        at: Callable[[], int | None] = lambda: None,
    ) -> None:
        """Like `try_wait_until`, but fail the case on timeout."""
        if not await self.try_wait_until(condition, progress):
            await self._fail_on_timeout(expected, rule, at())

    async def _fail_on_timeout(self, expected: str, rule: str | None, at: int | None) -> NoReturn:
        self.note("runtime", "provider", f"timed out waiting for: {expected}")
        self.fail(expected, self._expired_deadline.format_timeout(), rule=rule, at=at)

    async def check_link(self) -> None:
        """Raise CaseAborted if the case has already failed."""
        if self._is_aborted:
            raise CaseAborted

    def _make_deadline(self) -> Deadline:
        scale = self.time_scale
        return Deadline(WAIT_SECONDS * scale, BUSY_WAIT_SECONDS * scale, self._should_pause_timeout)

    def _should_pause_timeout(self) -> bool:
        # Concurrent waiters share one sample per tick, because sampling is slow.
        if trio.current_time() >= self._next_sample_time:
            previous_count = self._pause_count
            self._pause_count = sum(queue.pause_count for queue in self.write_queues)
            self._is_paused = self._pause_count != previous_count or self._is_busy()
            self._next_sample_time = trio.current_time() + TICK_SECONDS / 2
        return self._is_paused
