"""Rules, failures and traces as lines of plain text, for the terminal, JUnit and bug reports."""

import json
import textwrap
from collections.abc import Iterator, Sequence

from inferwire.text import escape_unprintable

from ..results import Finding
from .evidence import Step
from .faults import IMPACT_DEFINITIONS, REACH_DEFINITIONS, REACH_LABELS
from .model import Outcome, Report, RuleText

WIDTH = 96
OFFENDING_MARK = ">>"


def format_heading(rule_id: str, rule: RuleText) -> str:
    return escape_unprintable(f"{rule_id} ({rule.level}): {rule.title}")


def wrap_paragraph(text: str, indent: str = "  ") -> list[str]:
    text = escape_unprintable(" ".join(text.split()))
    return textwrap.wrap(
        text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def format_failure(report: Report, case: Outcome) -> Iterator[str]:
    """Yield each broken rule with its findings, and the case's `reason`."""
    if case.reason:
        yield from _quote_lines(case.reason)
    for rule_id in case.broken_rules:
        yield format_heading(rule_id, report.rules[rule_id])
        yield from wrap_paragraph(report.rules[rule_id].text)
        findings = [finding for finding in case.findings if finding.rule == rule_id]
        yield from (f"  {line}" for line in format_findings(findings))


def format_findings(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield the lines for one case's `findings` on one rule, which share their reach."""
    for finding in findings:
        yield escape_unprintable(f"Expected: {finding.expected}")
        yield escape_unprintable(f"Observed: {finding.observed}")
    if findings[0].consequence:
        yield escape_unprintable(f"Consequence: {findings[0].consequence}")
    if reach := findings[0].reach:
        yield f"Reach: {REACH_LABELS[reach]} ({REACH_DEFINITIONS[reach]})"


def format_legend() -> list[str]:
    legend = [f"{REACH_LABELS[reach]}: {text}" for reach, text in REACH_DEFINITIONS.items()]
    legend += [f"{impact}: {text}" for impact, text in IMPACT_DEFINITIONS.items()]
    return [*legend, "-: not checked, or filtered out"]


def format_trace(case: Outcome, *, messages: bool = False) -> Iterator[str]:
    """Yield a line per record, and the JSON of each offending frame (with `messages`: of all)."""
    for step in case.iterate_steps_and_gaps():
        if isinstance(step, int):
            yield f"        ... {step:,} more"
            continue
        is_offending = bool(case.get_rules_broken_at(step))
        yield _format_step(step, is_offending)
        if step.message is not None and (is_offending or messages):
            yield escape_unprintable(f"        {json.dumps(step.message, ensure_ascii=False)}")


def format_stderr(case: Outcome) -> Iterator[str]:
    if case.stderr.strip():
        yield "The provider's output:"
        yield from _quote_lines(case.stderr)


def format_case_details(report: Report, case: Outcome) -> Iterator[str]:
    """Yield the findings, trace, provider output and repeat command of `case`."""
    yield from format_failure(report, case)
    yield from format_trace(case)
    yield from format_stderr(case)
    yield escape_unprintable(f"Repeat: {report.format_repeat_command(case)}")


def _format_step(step: Step, is_offending: bool) -> str:
    mark = OFFENDING_MARK if is_offending else ""
    route = f"{step.sender:>8} > {step.receiver:<8}"
    return escape_unprintable(
        f"{mark:2} {step.index:>4} {step.time * 1000:7.1f} ms {route} {step.summary}"
    )


def _quote_lines(text: str) -> Iterator[str]:
    for line in text.replace("\r\n", "\n").rstrip().split("\n"):
        yield escape_unprintable(f"  | {line}", keep="\t")
