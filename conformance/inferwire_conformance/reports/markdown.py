"""GitHub-flavoured Markdown: a run's summary, the matrix, and bug reports."""

import re
from collections.abc import Iterable, Iterator, Sequence

from inferwire.core import __version__
from inferwire.text import escape_unprintable

from ..results import Verdict
from . import plain
from .faults import Assessment, Fault, FindingFilter, find_faults
from .matrix import Comparison, Difference
from .model import VERDICT_LABELS, Report


def render_report(report: Report) -> str:
    blocks = [
        f"## inferwire: {escape_text(report.label)}",
        escape_text(f"{report.verdict_summary}. {report.version_summary}."),
    ]
    faults = [
        [
            _format_code(fault.rule_id),
            escape_text(fault.rule.level),
            fault.label,
            _escape_prose(fault.summary),
            str(len(fault.outcomes)),
        ]
        for fault in find_faults(report)
    ]
    if faults:
        blocks.append(render_table(["Rule", "Level", "Reach", "Fault", "Cases"], faults))
    rows = [
        [
            _format_code(case.id),
            VERDICT_LABELS[case.verdict] + (", in the baseline" if case.known else ""),
            ", ".join(map(_format_code, case.broken_rules)),
            _format_code(case.findings[0].observed if case.findings else case.reason or ""),
        ]
        for case in sorted(report.outcomes, key=lambda case: case.known)
        if case.verdict not in (Verdict.PASS, Verdict.SKIP)
    ]
    rows += [
        [_format_code(stale.case), "stale in the baseline", "", _format_code(stale.reason)]
        for stale in report.stale
    ]
    if rows:
        blocks.append(render_table(["Case", "Verdict", "Rules", "Observed"], rows))
    return render_document(blocks)


def render_comparison(
    comparison: Comparison,
    differences: Sequence[Difference] = (),
    finding_filter: FindingFilter | None = None,
    *,
    every_case: bool = False,
) -> str:
    labels = [escape_text(report.label) for report in comparison.providers]
    blocks = ["# Providers compared", escape_text(f"{comparison.version_summary}.")]
    if finding_filter:
        blocks.append(f"{finding_filter.description}.")
    blocks += [
        _render_assessment(assessment, every_case)
        for assessment in comparison.rank_providers(finding_filter)
    ]
    blocks += [
        escape_text(f"Not compared: {absent.provider}. {absent.reason}")
        for absent in comparison.not_compared
    ]
    for difference in differences:
        blocks += _render_difference(difference)
    faults = [
        [
            f"{_format_code(row.rule_id)} {_escape_prose(row.rule.title)}",
            escape_text(row.rule.level),
            *(f"**{text}**" if text.startswith("today") else text for text in row.labels),
        ]
        for row in comparison.get_fault_rows(finding_filter)
    ]
    if faults:
        legend = "\n".join(f"- {line}" for line in plain.format_legend())
        blocks += ["## Faults", legend, render_table(["Rule", "Level", *labels], faults)]
    totals = (
        [label, *(str(report.verdict_counts[verdict]) for report in comparison.providers)]
        for verdict, label in VERDICT_LABELS.items()
    )
    blocks += ["## Cases and scenarios", render_table(["Total", *labels], totals)]
    cases = [
        [_format_code(row.id), *(_format_verdict(c.verdict) if c else "-" for c in row.cells)]
        for row in comparison.select_rows(finding_filter)
        if every_case or not row.all_pass
    ]
    if cases:
        blocks.append(render_table(["Case", *labels], cases))
    return render_document(blocks)


def _render_assessment(assessment: Assessment, with_minor: bool) -> str:
    heading = f"**{escape_text(assessment.report.label)}: {assessment.headline}.**"
    lines = [f"{heading} {assessment.remainder[:1].upper()}{assessment.remainder[1:]}".rstrip()]
    lines += [
        f"- {fault.impact}: {_escape_prose(fault.summary)} ({_format_code(fault.rule_id)}, "
        f"{escape_text(fault.rule.level)})"
        for fault in assessment.select_faults(with_minor=with_minor)
    ]
    return "\n".join(lines)


def render_bug_report(report: Report, fault: Fault) -> str:
    """Return an issue for the provider's tracker, from the best evidence of `fault`."""
    case, *others = fault.outcomes
    rule, versions = fault.rule, report.version_summary
    finding = next(finding for finding in case.findings if finding.rule == fault.rule_id)
    blocks = [
        f"### llmInference: breaks {escape_text(plain.format_heading(fault.rule_id, rule))}",
        escape_text(f"Found in {report.label} by inferwire {__version__} ({versions})."),
        f"> {_escape_prose(rule.text)}",
        f"Basis: {_escape_prose(rule.basis)}",
        f"Case {_format_code(case.id)}: {_escape_prose(case.title)}",
        _format_code_block(plain.format_findings([finding])),
        f"Trace ({_format_code(plain.OFFENDING_MARK)} marks the offending records):",
        _format_code_block([*plain.format_trace(case), *plain.format_stderr(case)]),
        "To repeat it:",
        _format_code_block([report.format_repeat_command(case)]),
    ]
    if others:
        blocks.append(f"Also seen in: {', '.join(_format_code(other.id) for other in others)}")
    return render_document(blocks)


def _render_difference(difference: Difference) -> Iterator[str]:
    yield f"## Changes: {escape_text(difference.title)}"
    rows = [[_format_code(c.case), c.kind, _format_code(c.description)] for c in difference.changes]
    yield render_table(["Case", "Change", "Verdict"], rows) if rows else "Nothing changed."


def _format_verdict(verdict: Verdict) -> str:
    return f"**{verdict}**" if verdict is Verdict.FAIL else verdict


def escape_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~#$@]", r"\\\g<0>", escape_unprintable(text))


def _escape_prose(text: str) -> str:
    """Escape `text`, but keep its backtick spans as code."""
    parts = " ".join(text.split()).split("`")
    return "".join((_format_code if n % 2 else escape_text)(part) for n, part in enumerate(parts))


def _make_fence(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def _format_code(text: str) -> str:
    ticks = _make_fence(text, 1)
    pad = " " if len(ticks) > 1 else ""
    return text and f"{ticks}{pad}{escape_unprintable(text)}{pad}{ticks}"


def _format_code_block(lines: Iterable[str]) -> str:
    text = "\n".join(escape_unprintable(line, keep="\t") for line in lines)
    fence = _make_fence(text, 3)
    return f"{fence}\n{text}\n{fence}"


def render_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    # A pipe ends a cell even inside a code span.
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        for row in [head, ["---"] * len(head), *rows]
    )


def render_document(blocks: Iterable[str]) -> str:
    return "\n\n".join(blocks) + "\n"
