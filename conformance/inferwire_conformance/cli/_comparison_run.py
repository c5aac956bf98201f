"""Runs the cases and the scenarios on each provider of a comparison."""

from collections.abc import Callable, Sequence

import attrs

from inferwire.errors import InferwireError

from ..adapters import MissingToolchain
from ..catalog import Catalog, Runner, Selectable
from ..reach import classify_report
from ..reports.matrix import AbsentProvider, Comparison, strip_passing_traces
from ..reports.model import Outcome, Report
from ..reports.terminal import Terminal
from ..selection import Selection
from ._run import PreparedProvider, RunSettings, make_report

_DOTNET = AbsentProvider(".NET", "inferwire has no adapter for that SDK.")

PrepareProvider = Callable[..., PreparedProvider]


@attrs.define
class ComparisonRun:
    """Collects a report, or the reason for its absence, from each provider."""

    settings: RunSettings
    selection: Selection
    terminal: Terminal
    reports: list[Report] = attrs.field(factory=list)
    absent: list[AbsentProvider] = attrs.field(factory=list)
    _stages: list[tuple[Catalog, Sequence[Selectable], Runner]] = attrs.field(factory=list)

    def prepare_catalogs(self, catalogs: Sequence[Catalog]) -> None:
        available = [case for catalog in catalogs for case in catalog.cases]
        selected_ids = {case.id for case in self.selection.select_cases(available)}
        for catalog in catalogs:
            if cases := [case for case in catalog.cases if case.id in selected_ids]:
                try:
                    self._stages.append((catalog, cases, catalog.prepare()))
                except InferwireError as error:
                    reason = "The real runtime could not be installed."
                    self._add_absent(catalog.command, error, reason, failed=False)

    def run_provider(self, name: str, prepare: PrepareProvider, *, is_required: bool) -> None:
        try:
            prepared = [prepare(plain=catalog.is_parity) for catalog, _, _ in self._stages]
        except MissingToolchain as error:
            self._add_absent(name, error, failed=False)
            return
        except InferwireError as error:
            # Reports may be published, so the error's local paths stay out of them.
            self._add_absent(name, error, "It could not be installed.", failed=is_required)
            return
        merged = None
        for (catalog, cases, runner), (provider, arguments) in zip(
            self._stages, prepared, strict=True
        ):
            label = f"{name} ({catalog.command})"
            try:
                with self.terminal.show_progress(label, len(cases), lines=False) as report_case:
                    run = self.settings.run_cases(
                        provider,
                        cases,
                        lambda result: report_case(Outcome.from_result(result)),
                        runner=runner,
                        spec=self.selection.spec,
                    )
            except InferwireError as error:
                self._add_absent(label if merged else name, error, failed=True)
                break
            outcomes = [Outcome.from_result(result) for result in run.cases]
            report = make_report(catalog, run, arguments, outcomes)
            Terminal(stderr=True).print_line(f"{label}: {len(cases)} run in {run.seconds:.1f} s")
            merged = merged.merge_scenarios(report) if merged else report
        if merged:
            self.reports.append(strip_passing_traces(merged))

    def make_comparison(self) -> Comparison:
        if not self.reports:
            raise InferwireError("no provider could be run")
        present = {report.provider for report in self.reports}
        if any(report.scenarios for report in self.reports):
            present.add("parity")
        absent = [entry for entry in self.absent if entry.failed or entry.provider not in present]
        reports = map(classify_report, _merge_parity_reports(self.reports))
        return Comparison(tuple(reports), tuple(dict.fromkeys([*absent, _DOTNET])))

    def _add_absent(
        self, name: str, error: InferwireError, reason: str | None = None, *, failed: bool
    ) -> None:
        first, *rest = str(error).split("\n")
        self.terminal.print_line(f"{name}: {'could not run' if failed else 'skipped'}. {first}")
        self.terminal.print_lines(f"| {line}" for line in rest)
        self.absent.append(AbsentProvider(name, reason or first, failed))


def _merge_parity_reports(reports: Sequence[Report]) -> list[Report]:
    """Merge each result of `parity` into a result of `conform` for the same provider."""
    merged = [report for report in reports if report.cases]
    for parity in (report for report in reports if not report.cases):
        for index, report in enumerate(merged):
            if report.label == parity.label and not report.scenarios:
                merged[index] = report.merge_scenarios(parity)
                break
        else:
            merged.append(parity)
    return merged
