"""Results on a terminal, or as plain lines in a log."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from inferwire.text import escape_unprintable

from ..catalog import Selectable
from ..results import Impact, Reach, Verdict
from . import plain
from .faults import Assessment, Fault, FindingFilter, find_faults, format_fault_count
from .matrix import Comparison, Difference
from .model import VERDICT_LABELS, Outcome, Report

_Styled = tuple[str, str]
_COLORS = {
    Verdict.PASS: "green",
    Verdict.FAIL: "bold red",
    Verdict.WARN: "yellow",
    Verdict.SKIP: "dim",
    Verdict.ERROR: "magenta",
}
_IMPACT_COLORS = {Impact.LEAK: "bold red", Impact.FAILURE: "red", Impact.MINOR: "yellow"}


def _get_fault_color(fault: Fault) -> str:
    return _IMPACT_COLORS[fault.impact] if fault.reach is Reach.TODAY else ""


def discard_output(stream: IO[str]) -> None:
    """Redirect `stream` to the null device, so that no later write or flush fails."""
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())


@contextlib.contextmanager
def ignore_broken_pipe(stream: IO[str]) -> Iterator[None]:
    """Continue after the block if the reader of `stream` has closed it, as `head` does."""
    try:
        yield
    except BrokenPipeError:
        discard_output(stream)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Keep running. rich would exit with status 1, which here means a broken rule."""
        self.quiet = True
        discard_output(self.file)


class Terminal:
    def __init__(self, *, stderr: bool = False) -> None:
        self._console = _Console(stderr=stderr, soft_wrap=True)

    def print_line(self, *parts: str | _Styled) -> None:
        """Print one line, made of texts and (text, style) pairs."""
        line = Text()
        encoding = self._console.encoding
        for part in parts:
            text, style = (part, "") if isinstance(part, str) else part
            text = (
                escape_unprintable(text, keep="\t")
                .encode(encoding, "backslashreplace")
                .decode(encoding)
            )
            line.append(text, style)
        try:
            self._console.print(line)
        except OSError as error:  # Such as a full disk. The run and its report files continue.
            self._console.on_broken_pipe()
            if not self._console.stderr:
                Terminal(stderr=True).print_line(f"Cannot write to stdout: {error.strerror}")

    @contextlib.contextmanager
    def show_progress(
        self, label: str, total: int, *, lines: bool
    ) -> Iterator[Callable[[Outcome], None]]:
        """Show a progress bar if interactive, and yield a callback for each finished case.

        With `lines`, also print each verdict, except for passing cases when the bar is shown.
        """
        is_interactive = self._console.is_interactive
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        bar = Progress(*columns, TimeElapsedColumn(), console=self._console, transient=True)
        task = bar.add_task(escape_unprintable(label), total=total)

        def report_case(case: Outcome) -> None:
            bar.advance(task)
            is_routine = case.known or (case.verdict is Verdict.PASS and not case.reason)
            if lines and not (is_interactive and is_routine):
                self._print_verdict(case)

        with bar if is_interactive else contextlib.nullcontext():
            yield report_case

    def print_report(self, report: Report, *, verbose: bool = False) -> None:
        """Print the cases that fail the run: one per set of broken rules, or all if `verbose`."""
        groups = collections.defaultdict(list)
        for case in report.outcomes:
            needs_explanation = case.fails_run(report.strict) or case.verdict is Verdict.ERROR
            if needs_explanation or (verbose and case.findings):
                groups[case.id if verbose else (case.reason, *case.broken_rules)].append(case)
        for cases in groups.values():
            case, *others = sorted(cases, key=lambda case: case.trace_length)
            self.print_line()
            self._print_verdict(case)
            self.print_lines(plain.format_case_details(report, case))
            if others:
                ids = ", ".join(other.id for other in others)
                self.print_lines(
                    plain.wrap_paragraph(f"Same verdict and rules (-v shows each): {ids}", "")
                )
        if faults := find_faults(report):
            self.print_line()
            self.print_line((f"Distinct: {format_fault_count(faults)}", "bold"))
            for fault in faults:
                self._print_fault(fault, f"{fault.label:<16}")
        self._print_summary(report)

    def print_single_case(self, report: Report, case: Outcome) -> None:
        """Print a case with every frame of its trace."""
        self._print_verdict(case)
        self.print_lines(plain.format_failure(report, case))
        self.print_lines(plain.format_trace(case, messages=True))
        self.print_lines(plain.format_stderr(case))
        self._print_summary(report)

    def _print_summary(self, report: Report) -> None:
        self.print_line()
        for stale in report.stale:
            self.print_line(("STALE", _COLORS[Verdict.FAIL]), f" {stale.case}: {stale.reason}")
        if report.stale:
            self.print_line("Run again with --update-baseline to drop the stale entries.")
        color = _COLORS[(Verdict.PASS, Verdict.FAIL, Verdict.ERROR)[report.exit_status]]
        timing = f" in {report.seconds:.1f} s ({report.version_summary})"
        self.print_line((f"{report.label}: {report.verdict_summary}", color), timing)

    def print_case_list(self, cases: Sequence[Selectable]) -> None:
        width = max(len(case.id) for case in cases)
        for case in cases:
            self.print_line(
                f"{case.id:<{width}}  {case.title}", (f"  [{', '.join(case.rules)}]", "dim")
            )

    def print_verdicts(
        self,
        comparison: Comparison,
        finding_filter: FindingFilter | None,
        *,
        with_minor: bool = False,
    ) -> None:
        for assessment in comparison.rank_providers(finding_filter):
            self._print_assessment(assessment, with_minor)
        self.print_line()
        self.print_line(comparison.version_summary)
        if finding_filter:
            self.print_line(f"{finding_filter.description}.")
        for absent in comparison.not_compared:
            self.print_line(f"Not compared: {absent.provider}. {absent.reason}")

    def print_comparison(
        self, comparison: Comparison, finding_filter: FindingFilter | None, *, every_case: bool
    ) -> None:
        """Print the verdict on each provider, the faults and the totals."""
        self.print_verdicts(comparison, finding_filter, with_minor=every_case)
        rows: dict[str, list[_Styled]] = {}
        for row in comparison.get_fault_rows(finding_filter):
            title = f"{row.rule_id:<10} {row.rule.level}"
            rows[title] = [
                (label, _get_fault_color(fault) if fault else "dim")
                for label, fault in zip(row.labels, row.faults, strict=True)
            ]
        if rows:
            self._print_table(comparison.providers, rows)
            self.print_line()
            self.print_lines(plain.format_legend())
        rows = {
            row.id: [(c.verdict, _COLORS[c.verdict]) if c else ("-", "") for c in row.cells]
            for row in (comparison.select_rows(finding_filter) if every_case else ())
        }
        for verdict, label in VERDICT_LABELS.items():
            counts = (report.verdict_counts[verdict] for report in comparison.providers)
            rows[label] = [(str(n), _COLORS[verdict] if n else "dim") for n in counts]
        self._print_table(comparison.providers, rows)

    def _print_assessment(self, assessment: Assessment, with_minor: bool) -> None:
        self.print_line()
        self.print_line((f"{assessment.report.label}: {assessment.headline}", "bold"))
        for fault in assessment.select_faults(with_minor=with_minor):
            self._print_fault(fault, f"{fault.impact:<8}")
        if assessment.remainder:
            self.print_line((f"  {assessment.remainder}", "dim"))

    def _print_fault(self, fault: Fault, prefix: str) -> None:
        rule = f"  {prefix}{fault.rule.level:<6} {fault.rule_id:<11}"
        self.print_line((rule, _get_fault_color(fault)), f" {fault.summary}")

    def print_differences(self, differences: Sequence[Difference]) -> None:
        colors = {"worse": _COLORS[Verdict.FAIL], "better": _COLORS[Verdict.PASS]}
        for difference in differences:
            self.print_line()
            self.print_line(
                (difference.title, "bold"), f": {len(difference.changes) or 'nothing'} changed"
            )
            for change in difference.changes:
                kind = (f"  {change.kind:<8}", colors.get(change.kind, ""))
                self.print_line(kind, f" {change.case}: {change.description}")

    def _print_table(
        self, reports: Sequence[Report], rows: Mapping[str, Sequence[_Styled]]
    ) -> None:
        names = [(report.provider, "bold") for report in reports]
        versions = [(report.provider_version or "", "dim") for report in reports]
        lines = [("", names), ("", versions), *rows.items()]
        widths = [max(len(cells[n][0]) for _, cells in lines) for n in range(len(reports))]
        first = max(map(len, rows))
        self.print_line()
        for title, cells in lines:
            sized = zip(cells, widths, strict=True)
            self.print_line(
                title.ljust(first), *((f"  {text:>{n}}", style) for (text, style), n in sized)
            )

    def _print_verdict(self, case: Outcome) -> None:
        word = (
            ("KNOWN", "dim") if case.known else (f"{case.verdict.name:<5}", _COLORS[case.verdict])
        )
        has_note = case.verdict in (Verdict.SKIP, Verdict.PASS)
        detail = case.reason if has_note else ", ".join(case.broken_rules)
        self.print_line(
            word, f" {case.id}", (f"  {case.title}", "dim"), f" [{detail}]" if detail else ""
        )

    def print_lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.print_line("  ", (line, "red" if line.startswith(plain.OFFENDING_MARK) else ""))
