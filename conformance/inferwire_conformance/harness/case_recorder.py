"""The recorder of a conformance case, which also monitors the link to the provider."""

from collections.abc import Sequence
from typing import NoReturn

from inferwire.traces.records import Record

from ..monitor import Monitor
from ..results import Finding
from ..rules import RULES
from .link import ProviderLink
from .recorder import Recorder

# Several times what any case needs, even from a provider that sends very small chunks.
_MAX_RECORDS = 100_000
_MAX_LINK_BYTES = 256 << 20
_LONG_CASE_FACTOR = 8
# A provider that breaks one of these does so in every frame, which would hide all other findings.
# They are reported only by cases that list them.
_PER_FRAME_RULES = frozenset({"RESP-8"})


class CaseRecorder(Recorder):
    def __init__(
        self,
        link: ProviderLink,
        rules: Sequence[str],
        *,
        violates_spec: bool,
        long: bool,
        escalates: bool,
        time_scale: float,
    ) -> None:
        super().__init__(rules, time_scale=time_scale, is_busy=link.process.is_busy)
        self.violates_spec = violates_spec
        self.survival_rule = self.rule if violates_spec else "ISOLATE-1"
        self.runtime_findings: list[Finding] = []
        self.link_is_dropped = False  # The case has closed the link or terminated the provider.
        self.was_unresponsive = False  # It hung or died, which an earlier case may have caused.
        self.write_queues.append(link.write_queue)
        self.escalates = escalates  # Look for a broken MUST behind a missed SHOULD.
        self._link = link
        self._ignored_rules = _PER_FRAME_RULES.difference(rules)
        self._monitor = Monitor()
        factor = _LONG_CASE_FACTOR if long else 1
        self._max_records, self._max_bytes = _MAX_RECORDS * factor, _MAX_LINK_BYTES * factor

    def select_rule(self, rule: str | None, corruption_rule: str) -> str | None:
        is_should = RULES[self.rule].level == "SHOULD"
        return corruption_rule if rule is None and is_should and self.escalates else rule

    def try_resume(self) -> bool:
        """Undo an abort for a missed SHOULD, so that later checks can still find a MUST."""
        levels = {RULES[finding.rule].level for finding in self.findings}
        self._is_aborted = not (self.escalates and levels == {"SHOULD"})
        return not self._is_aborted

    def ignore_should_rules(self) -> None:
        """Drop the monitor's SHOULD findings, where they are incidental or depend on timing."""
        self._ignored_rules |= {rule.id for rule in RULES.values() if rule.level == "SHOULD"}

    def _add_record(self, record: Record, *, is_large: bool = False) -> int:
        if len(self.records) >= self._max_records:
            self.notify_waiters()
            return len(self.records) - 1
        for finding in self._monitor.observe(record):
            rule = RULES[finding.rule]
            if rule.side == "runtime":
                self.runtime_findings.append(finding)
            elif finding.rule not in self._ignored_rules:
                self._ignored_rules |= {finding.rule}  # Report each rule once.
                self.findings.append(finding)
                # After a broken MUST, further findings would only be consequences.
                self._is_aborted |= rule.level == "MUST"
        return super()._add_record(record, is_large=is_large)

    async def _fail_on_timeout(self, expected: str, rule: str | None, at: int | None) -> NoReturn:
        self.was_unresponsive = True
        if not self._expired_deadline.expired_while_idle and await self._link.process.is_starved():
            self.abort_inconclusive(
                f"the machine is too busy (raise --time-scale); timed out waiting for: {expected}"
            )
        if self._link.partial_frame_since is not None and not self.link_is_dropped:
            expected, rule, at = "the rest of a frame that was begun", "LINK-1", None
        await super()._fail_on_timeout(expected, rule, at)

    async def check_link(self) -> None:
        """Abort the case after a broken MUST, a framing error, a closed link or a flood."""
        link = self._link
        await super().check_link()
        if link.framing_error and not self.link_is_dropped:
            self.note("provider", "runtime", link.framing_error)
            self.fail("a well-formed frame", link.framing_error, rule="LINK-1")
        if link.closed and not self.link_is_dropped:
            self.was_unresponsive = True
            self.note("provider", "runtime", "closes the link")
            await link.process.wait_for_final_output()
            observed = f"the provider {link.process.exit_description or 'closed the link'}"
            self.fail("the provider stays in service", observed, rule=self.survival_rule)
        if len(self.records) >= self._max_records or link.bytes_received > self._max_bytes:
            observed = f"a flood: {len(self.records):,} events, {link.bytes_received:,} bytes"
            del self.records[200:]
            self.findings = [f for f in self.findings if max(f.records, default=0) < 200]
            self.fail("only the frames that the case requires", observed, rule=self.survival_rule)
