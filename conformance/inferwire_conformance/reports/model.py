"""The data behind every report: bounded in size, and self-contained."""

import collections
import shlex
from collections.abc import Iterable, Iterator, Sequence

import attrs

from inferwire.traces.records import Record

from ..results import CaseResult, Finding, RunResult, Transport, Verdict
from ..rules import RULES
from . import evidence
from .evidence import Step, truncate_text

FINDINGS_PER_RULE = 3
RECORDS_PER_FINDING = 6
TEXT_LIMIT = 1000
STDERR_LIMIT = 4000

VERDICT_LABELS = {
    Verdict.PASS: "passed",
    Verdict.FAIL: "failed a MUST",
    Verdict.WARN: "missed a SHOULD",
    Verdict.SKIP: "not applicable",
    Verdict.ERROR: "could not tell",
}


@attrs.frozen
class RuleText:
    level: str
    title: str
    text: str
    basis: str


@attrs.frozen
class Outcome:
    """A `CaseResult` with its texts and trace truncated."""

    id: str
    title: str
    rules: tuple[str, ...]
    since: str
    verdict: Verdict
    seconds: float = 0.0
    known: bool = False  # The baseline lists this failure.
    findings: tuple[Finding, ...] = ()
    reason: str | None = None
    stderr: str = ""
    trace_length: int = 0
    trace: tuple[Step, ...] = ()
    transport: Transport | None = None  # Set by `reach.classify_report`.

    @classmethod
    def from_result(cls, case: CaseResult, *, known: bool = False) -> "Outcome":
        findings = tuple(_truncate_findings(case.findings))
        return cls(
            case.id,
            case.title,
            case.rules,
            case.since,
            case.verdict,
            round(case.seconds, 3),
            known,
            findings,
            case.reason and truncate_text(case.reason, TEXT_LIMIT),
            truncate_text(case.stderr, STDERR_LIMIT),
            len(case.trace),
            evidence.select_steps(case.trace, [i for finding in findings for i in finding.records]),
        )

    def with_complete_trace(self, trace: Iterable[Record]) -> "Outcome":
        return attrs.evolve(
            self, trace=tuple(evidence.make_step(*pair) for pair in enumerate(trace))
        )

    @property
    def broken_rules(self) -> list[str]:
        return list(dict.fromkeys(finding.rule for finding in self.findings))

    def get_rules_broken_at(self, step: Step) -> list[str]:
        return list(dict.fromkeys(f.rule for f in self.findings if step.index in f.records))

    def iterate_steps_and_gaps(self) -> Iterator[Step | int]:
        return evidence.insert_gaps(self.trace, self.trace_length)

    def fails_run(self, strict: bool) -> bool:
        """Return True if this case makes the exit status 1."""
        serious = self.verdict is Verdict.FAIL or (strict and self.verdict is Verdict.WARN)
        return serious and not self.known


@attrs.frozen
class StaleEntry:
    """A baseline entry that the run contradicts."""

    case: str
    reason: str


@attrs.frozen
class Report:
    """One provider's results: from `conform`, from `parity`, or in a comparison from both."""

    provider: str
    provider_version: str | None
    spec_version: str
    runtime_version: str
    seconds: float
    cases: tuple[Outcome, ...] = ()
    rules: dict[str, RuleText] = attrs.field(factory=dict)
    strict: bool = False
    arguments: tuple[str, ...] = ()  # The command-line arguments that select this provider.
    stale: tuple[StaleEntry, ...] = ()
    not_run: int = 0  # Cases that --fail-fast left out.
    scenarios: tuple[Outcome, ...] = ()
    parity_arguments: tuple[str, ...] = ()  # Those that only `parity` takes.

    @classmethod
    def from_run(
        cls, run: RunResult, arguments: Sequence[str], outcomes: Sequence[Outcome]
    ) -> "Report":
        rule_ids = {rule for case in outcomes for rule in (*case.rules, *case.broken_rules)}
        return cls(
            run.provider,
            run.provider_version,
            run.spec_version,
            run.runtime_version,
            round(run.seconds, 3),
            tuple(outcomes),
            {
                rule.id: RuleText(rule.level, rule.title, rule.text, rule.basis)
                for rule in RULES.values()
                if rule.id in rule_ids
            },
            arguments=tuple(arguments),
        )

    def __attrs_post_init__(self) -> None:
        for case in self.outcomes:
            for rule in (*case.rules, *case.broken_rules):
                if rule not in self.rules:
                    raise ValueError(f"{case.id} names the rule {rule}, which `rules` lacks")

    def merge_scenarios(self, other: "Report") -> "Report":
        """Return this report with the scenarios of `other`, a parity run of the same provider."""
        return attrs.evolve(
            self,
            runtime_version=other.runtime_version,
            seconds=round(self.seconds + other.seconds, 3),
            rules=self.rules | other.rules,
            scenarios=other.scenarios,
            parity_arguments=other.parity_arguments,
        )

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (*self.cases, *self.scenarios)

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.provider, self.provider_version]))

    @property
    def version_summary(self) -> str:
        return f"SPEC.md {self.spec_version}, runtime {self.runtime_version}"

    @property
    def verdict_counts(self) -> dict[Verdict, int]:
        return {each: sum(case.verdict is each for case in self.outcomes) for each in Verdict}

    @property
    def verdict_summary(self) -> str:
        parts = [
            f"{n} {VERDICT_LABELS[verdict]}" for verdict, n in self.verdict_counts.items() if n
        ]
        extras = {
            "in the baseline": sum(case.known for case in self.outcomes),
            "stale in the baseline": len(self.stale),
            "not run": self.not_run,
        }
        return "; ".join([", ".join(parts), *(f"{n} {what}" for what, n in extras.items() if n)])

    @property
    def exit_status(self) -> int:
        if self.stale or any(case.fails_run(self.strict) for case in self.outcomes):
            return 1
        return 2 if self.verdict_counts[Verdict.ERROR] else 0

    def format_repeat_command(self, case: Outcome) -> str:
        """Return the shell command that runs only `case`."""
        strict = ["--strict"] if case.verdict is Verdict.WARN else []
        is_scenario = any(scenario.id == case.id for scenario in self.scenarios)
        command = ["parity", *self.parity_arguments] if is_scenario else ["conform"]
        return shlex.join(["inferwire", *command, "--case", case.id, *strict, *self.arguments])


def _truncate_findings(findings: Iterable[Finding]) -> Iterator[Finding]:
    seen = collections.Counter[str]()
    for finding in findings:
        seen[finding.rule] += 1
        if seen[finding.rule] <= FINDINGS_PER_RULE:
            yield attrs.evolve(
                finding,
                expected=truncate_text(finding.expected, TEXT_LIMIT),
                observed=truncate_text(finding.observed, TEXT_LIMIT),
                records=finding.records[:RECORDS_PER_FINDING],
                consequence=finding.consequence and truncate_text(finding.consequence),
            )
