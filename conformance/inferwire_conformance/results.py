"""The results of a run. The harness creates them, and the reports read them."""

import enum
from collections.abc import Collection
from typing import Literal

import attrs

from inferwire.traces.records import Record

Transport = Literal["http", "websocket"]


class Verdict(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"  # Broke a MUST.
    WARN = "warn"  # Missed a SHOULD.
    SKIP = "skip"  # Not applicable.
    ERROR = "error"  # The harness could not tell.

    @classmethod
    def from_levels(cls, levels: Collection[str]) -> "Verdict":
        """Return the verdict of a case that broke rules of these `levels`."""
        return cls.FAIL if "MUST" in levels else cls.WARN if levels else cls.PASS

    @property
    def severity(self) -> int:
        return {Verdict.WARN: 1, Verdict.FAIL: 2}.get(self, 0)


class Reach(enum.StrEnum):
    """What it takes to trigger a finding, from the nearest to the most remote."""

    TODAY = "today"
    UNCONFIRMED = "unconfirmed"
    FAULTY_UPSTREAM = "faulty-upstream"
    OTHER_RUNTIME = "other-runtime"

    @property
    def rank(self) -> int:
        return list(Reach).index(self)


class Impact(enum.StrEnum):
    """The kind of a finding's consequence, from the most serious to the least."""

    LEAK = "leak"  # A credential or a prompt reaches a party that it should not.
    FAILURE = "failure"  # The turn fails, hangs, or has a wrong prompt or answer.
    MINOR = "minor"  # Any other difference, such as a retry or a fallback to HTTP.

    @property
    def rank(self) -> int:
        return list(Impact).index(self)


@attrs.frozen
class Finding:
    """One broken rule."""

    rule: str
    expected: str
    observed: str
    records: tuple[int, ...] = ()  # Indexes of the offending records in the trace.
    consequence: str | None = None  # What a user would see. Only parity scenarios observe it.
    impact: Impact | None = None  # The kind of `consequence`.
    reach: Reach | None = None  # Set by `reach.classify_report`.

    @property
    def sort_key(self) -> tuple[int, int]:
        """Nearest reach first, and then the most serious impact."""
        return (self.reach or Reach.UNCONFIRMED).rank, (self.impact or Impact.MINOR).rank


@attrs.frozen
class CaseResult:
    id: str
    title: str
    rules: tuple[str, ...]
    since: str  # The version of SPEC.md that added the case.
    verdict: Verdict
    seconds: float = 0.0
    findings: tuple[Finding, ...] = ()
    reason: str | None = None  # Why there is no verdict, or a note on the verdict.
    trace: tuple[Record, ...] = ()
    stderr: str = ""


@attrs.frozen
class RunResult:
    provider: str
    provider_version: str | None
    spec_version: str
    runtime_version: str
    seconds: float
    cases: tuple[CaseResult, ...]
