"""Several providers' reports as a matrix, and the differences between two matrices."""

import functools
from collections.abc import Iterator, Sequence

import attrs

from inferwire.errors import InferwireError
from inferwire.text import escape_unprintable

from ..results import Verdict
from ..versions import is_rule_of
from .faults import Assessment, Facets, Fault, FindingFilter, find_faults, get_facets
from .model import Outcome, Report, RuleText


@attrs.frozen
class AbsentProvider:
    provider: str
    reason: str
    failed: bool = False  # False if it was only skipped, as for a missing toolchain.


@attrs.frozen
class CaseRow:
    id: str
    title: str
    cells: Sequence[Outcome | None]  # None where that provider's run lacks the case.

    @property
    def rules(self) -> list[str]:
        return sorted({r for cell in self.cells if cell for r in (*cell.rules, *cell.broken_rules)})

    @property
    def has_differences(self) -> bool:
        return len(self._applicable_verdicts) > 1

    @property
    def all_pass(self) -> bool:
        return self._applicable_verdicts <= {Verdict.PASS}

    @property
    def _applicable_verdicts(self) -> set[Verdict]:
        return {cell.verdict for cell in self.cells if cell} - {Verdict.SKIP}


@attrs.frozen
class FaultRow:
    """A rule that some provider breaks. Each sequence has an item per provider."""

    rule_id: str
    rule: RuleText
    faults: Sequence[Fault | None]
    is_checked: Sequence[bool]  # True if a case that checks the rule passed, and none broke it.

    @property
    def nearest(self) -> Fault:
        return min(filter(None, self.faults), key=lambda fault: fault.sort_key)

    @property
    def facets(self) -> list[Facets]:
        return [each.facets for fault in self.faults if fault for each in fault.occurrences]

    @property
    def labels(self) -> list[str]:
        """The text of each cell: the fault's reach, "ok" or "-"."""
        return [
            fault.label if fault else "ok" if is_checked else "-"
            for fault, is_checked in zip(self.faults, self.is_checked, strict=True)
        ]

    @property
    def has_differences(self) -> bool:
        return len({*self.labels} - {"-"}) > 1


@attrs.frozen
class Change:
    case: str
    before: Outcome | None
    after: Outcome | None
    kind: str  # "worse", "better", "changed", "new case" or "not run".

    @property
    def description(self) -> str:
        before, after = (
            " ".join([case.verdict, *case.broken_rules]) if case else "none"
            for case in (self.before, self.after)
        )
        return f"{before} -> {after}"


@attrs.frozen
class Difference:
    """How one provider changed."""

    before: Report
    after: Report
    changes: Sequence[Change]

    @property
    def title(self) -> str:
        labels = dict.fromkeys([self.before.label, self.after.label])
        return " -> ".join(labels)


@attrs.frozen(slots=False)
class Comparison:
    providers: tuple[Report, ...]
    not_compared: tuple[AbsentProvider, ...] = ()

    @property
    def version_summary(self) -> str:
        return "; ".join(dict.fromkeys(report.version_summary for report in self.providers))

    @functools.cached_property
    def cases(self) -> list[CaseRow]:
        return _make_rows([report.cases for report in self.providers])

    @functools.cached_property
    def scenarios(self) -> list[CaseRow]:
        return _make_rows([report.scenarios for report in self.providers])

    def select_rows(self, finding_filter: FindingFilter | None) -> list[CaseRow]:
        """Return the cases and scenarios with a finding that the filter accepts (None: all)."""
        return [
            row
            for row in [*self.cases, *self.scenarios]
            if finding_filter is None or any(map(finding_filter.accepts, self.get_facets(row)))
        ]

    def get_facets(self, row: CaseRow) -> list[Facets]:
        cells = zip(self.providers, row.cells, strict=True)
        return [facets for report, cell in cells if cell for facets in get_facets(report, cell)]

    def rank_providers(self, finding_filter: FindingFilter | None = None) -> list[Assessment]:
        """Return the verdict on each provider, best first."""
        assessments = (
            Assessment(report, column, find_faults(report, finding_filter), finding_filter)
            for column, report in enumerate(self.providers, 1)
        )
        return sorted(assessments, key=lambda assessment: assessment.sort_key)

    def get_fault_rows(self, finding_filter: FindingFilter | None = None) -> list[FaultRow]:
        """Return a row for each broken rule, by reach, impact and level."""
        columns = [
            {fault.rule_id: fault for fault in find_faults(report, finding_filter)}
            for report in self.providers
        ]
        rules = {fault.rule_id: fault.rule for column in columns for fault in column.values()}
        rows = (
            FaultRow(
                rule_id,
                rule,
                [column.get(rule_id) for column in columns],
                [_keeps_rule(report, rule_id) for report in self.providers],
            )
            for rule_id, rule in rules.items()
        )
        return sorted(rows, key=lambda row: (row.nearest.sort_key, row.rule_id))

    def compare_with(self, earlier: "Comparison") -> list[Difference]:
        """Return each provider's changes. They are paired by name, unless each side has one."""
        if len(earlier.providers) == len(self.providers) == 1:
            pairs = [(earlier.providers[0], self.providers[0])]
        else:
            by_name = {report.provider: report for report in earlier.providers}
            by_label = {report.label: report for report in earlier.providers}
            pairs = [
                (by_label.get(report.label, by_name[report.provider]), report)
                for report in self.providers
                if report.provider in by_name
            ]
        if not pairs:
            names = escape_unprintable(", ".join(report.provider for report in earlier.providers))
            raise InferwireError(f"the earlier result has none of these providers, only {names}")
        return [Difference(old, new, list(_find_changes(old, new))) for old, new in pairs]


def _make_rows(columns: Sequence[Sequence[Outcome]]) -> list[CaseRow]:
    by_id = [{case.id: case for case in column} for column in columns]
    titles = {case.id: case.title for column in columns for case in column}
    return [
        CaseRow(case_id, title, [column.get(case_id) for column in by_id])
        for case_id, title in titles.items()
    ]


def strip_passing_traces(report: Report) -> Report:
    """Drop the frames and output of passing cases, which are most of a saved comparison's size."""

    def strip_trace(case: Outcome) -> Outcome:
        if case.verdict is not Verdict.PASS:
            return case
        trace = tuple(attrs.evolve(step, message=None) for step in case.trace)
        return attrs.evolve(case, trace=trace, stderr="")

    return attrs.evolve(
        report,
        cases=tuple(map(strip_trace, report.cases)),
        scenarios=tuple(map(strip_trace, report.scenarios)),
    )


def _keeps_rule(report: Report, rule_id: str) -> bool:
    if any(rule_id in case.broken_rules for case in report.outcomes):
        return False
    return any(case.verdict is Verdict.PASS and rule_id in case.rules for case in report.outcomes)


def _find_changes(old: Report, new: Report) -> Iterator[Change]:
    both = Comparison((old, new))
    for row in [*both.cases, *(both.scenarios if old.scenarios and new.scenarios else ())]:
        before, after = row.cells
        if not (
            before
            and after
            and (before.verdict, {*before.broken_rules}) == (after.verdict, {*after.broken_rules})
        ):
            yield Change(row.id, before, after, _classify_change(old, before, new, after))


def _classify_change(
    old: Report, before: Outcome | None, new: Report, after: Outcome | None
) -> str:
    """Compare two outcomes of a case, by the rules that both versions of SPEC.md have."""
    if before is None or after is None:
        return "not run" if before else "new case"

    def get_comparable(report: Report, outcome: Outcome) -> tuple[set[str], int]:
        rules = {
            rule
            for rule in outcome.broken_rules
            if is_rule_of(rule, old.spec_version) and is_rule_of(rule, new.spec_version)
        }
        verdict = Verdict.from_levels({report.rules[rule].level for rule in rules})
        return rules, min(verdict.severity, outcome.verdict.severity)

    old_rules, old_severity = get_comparable(old, before)
    new_rules, new_severity = get_comparable(new, after)
    if new_severity > old_severity or (new_severity == old_severity > 0 and new_rules - old_rules):
        return "worse"
    is_judged = after.verdict not in (Verdict.SKIP, Verdict.ERROR)
    return "better" if is_judged and old_severity and old_rules - new_rules else "changed"
