"""Groups a provider's findings into distinct faults, and summarizes them as a verdict."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import attrs

from ..results import Finding, Impact, Reach, Verdict
from .model import Outcome, Report, RuleText

LEVELS = ("MUST", "SHOULD")
TRANSPORTS = ("http", "websocket")

REACH_LABELS = {
    Reach.TODAY: "today",
    Reach.UNCONFIRMED: "unconfirmed",
    Reach.FAULTY_UPSTREAM: "faulty upstream",
    Reach.OTHER_RUNTIME: "other runtime",
}
REACH_DEFINITIONS = {
    Reach.TODAY: "reproduced on the real runtime, with an ordinary upstream",
    Reach.UNCONFIRMED: "seen in an ordinary exchange, but no parity scenario reproduced it",
    Reach.FAULTY_UPSTREAM: "needs an upstream that breaks the protocol or drops the connection",
    Reach.OTHER_RUNTIME: "needs a runtime that behaves differently from today's",
}
IMPACT_DEFINITIONS = {
    Impact.LEAK: "a credential or a prompt reaches a party that it should not",
    Impact.FAILURE: "the turn fails, hangs, or has a wrong prompt or answer",
    Impact.MINOR: "any other difference from having no provider, such as a retry",
}


class Facets(NamedTuple):
    """The properties of a finding that the filters select on."""

    level: str
    reach: Reach
    transport: str


@attrs.frozen
class FindingFilter:
    """The accepted values of each facet. An empty collection accepts all."""

    levels: Collection[str] = ()
    reaches: Collection[str] = ()
    transports: Collection[str] = ()

    def accepts(self, facets: Facets) -> bool:
        pairs = zip(facets, (self.levels, self.reaches, self.transports), strict=True)
        return all(not accepted or value in accepted for value, accepted in pairs)

    @property
    def description(self) -> str:
        groups = (" or ".join(values) for values in attrs.astuple(self) if values)
        return f"Only findings that are {' and '.join(groups)} are counted"


@attrs.frozen
class Occurrence:
    """One finding, and the case or scenario that has it."""

    outcome: Outcome
    finding: Finding
    facets: Facets

    @property
    def sort_key(self) -> tuple[int, int, bool]:
        """By reach and impact. A long consequence has many conditions, so it comes later."""
        return *self.finding.sort_key, len(self.finding.consequence or "") > 80


@attrs.frozen
class Fault:
    """A rule that a provider breaks, however many cases and scenarios show it."""

    rule_id: str
    rule: RuleText
    occurrences: Sequence[Occurrence]  # By reach and impact, then scenarios, then short traces.

    @property
    def reach(self) -> Reach:
        return self.occurrences[0].facets.reach

    @property
    def outcomes(self) -> list[Outcome]:
        return list({each.outcome.id: each.outcome for each in self.occurrences}.values())

    @property
    def summary(self) -> str:
        """The consequence for a user if a scenario observed one, or else the rule's title."""
        return self.occurrences[0].finding.consequence or self.rule.title

    @property
    def impact(self) -> Impact:
        return self.occurrences[0].finding.impact or Impact.MINOR

    @property
    def label(self) -> str:
        return f"today: {self.impact}" if self.reach is Reach.TODAY else REACH_LABELS[self.reach]

    @property
    def sort_key(self) -> tuple[int, int, bool, int]:
        """By reach, impact and level, and then the fault with the most such findings first."""
        worst = self.occurrences[0].finding.sort_key
        count = sum(each.finding.sort_key == worst for each in self.occurrences)
        return *worst, self.rule.level != "MUST", -count


def get_facets(report: Report, outcome: Outcome) -> list[Facets]:
    """Return the facets of each finding of `outcome`."""
    return [
        Facets(
            report.rules[finding.rule].level,
            finding.reach or Reach.UNCONFIRMED,
            outcome.transport or "http",
        )
        for finding in outcome.findings
    ]


def find_faults(report: Report, finding_filter: FindingFilter | None = None) -> list[Fault]:
    """Return the faults in `report`, by reach, impact and level."""
    occurrences: dict[str, list[Occurrence]] = {}
    by_length = sorted(report.cases, key=lambda outcome: outcome.trace_length)
    for outcome in [*report.scenarios, *by_length]:
        for finding, facets in zip(outcome.findings, get_facets(report, outcome), strict=True):
            if finding_filter is None or finding_filter.accepts(facets):
                occurrence = Occurrence(outcome, finding, facets)
                occurrences.setdefault(finding.rule, []).append(occurrence)
    faults = (
        Fault(rule_id, rule, sorted(occurrences[rule_id], key=lambda each: each.sort_key))
        for rule_id, rule in report.rules.items()
        if rule_id in occurrences
    )
    return sorted(faults, key=lambda fault: fault.sort_key)


@attrs.frozen
class Assessment:
    """The short verdict on one provider."""

    report: Report
    column: int  # The provider's position in the comparison, from 1.
    faults: Sequence[Fault]
    finding_filter: FindingFilter | None  # The filter that selected `faults`.

    @property
    def has_parity(self) -> bool:
        """True if any scenario ran to a verdict on the real runtime."""
        inconclusive = (Verdict.SKIP, Verdict.ERROR)
        return any(outcome.verdict not in inconclusive for outcome in self.report.scenarios)

    def get_faults(self, reach: Reach) -> list[Fault]:
        return [fault for fault in self.faults if fault.reach is reach]

    @property
    def impact_counts(self) -> dict[Impact, int]:
        """The number of today's faults with each impact."""
        impacts = [fault.impact for fault in self.get_faults(Reach.TODAY)]
        return {impact: impacts.count(impact) for impact in Impact}

    def select_faults(self, *, with_minor: bool) -> list[Fault]:
        """Return today's faults: the leaks, the failures and optionally the rest."""
        faults = self.get_faults(Reach.TODAY)
        return [fault for fault in faults if with_minor or fault.impact is not Impact.MINOR]

    @property
    def headline(self) -> str:
        if self.finding_filter and Reach.TODAY not in (self.finding_filter.reaches or Reach):
            return f"{_pluralize(len(self.faults), 'fault')} of the selected reach"
        if not self.has_parity:
            return "not run on the real runtime"
        faults = self.get_faults(Reach.TODAY)
        counts = (_format_impact_count(*item) for item in self.impact_counts.items() if item[1])
        text = f"{_pluralize(len(faults), 'fault')} today"
        return f"{text} ({', '.join(counts)})" if faults else text

    @property
    def remainder(self) -> str:
        """The number of faults at each other reach, and of cases without a verdict."""
        parts = [
            f"{label}: {format_fault_count(faults)}"
            for reach, label in REACH_LABELS.items()
            if reach is not Reach.TODAY and (faults := self.get_faults(reach))
        ]
        return "; ".join([*parts, *self.caveats])

    @property
    def caveats(self) -> list[str]:
        """What the run left unchecked, so that a low count is not mistaken for a good result."""
        outcomes = self.report.outcomes
        websocket = {each.verdict for each in outcomes if each.transport == "websocket"}
        caveats = ["WebSocket not tested"] if websocket == {Verdict.SKIP} else []
        if error_count := sum(outcome.verdict is Verdict.ERROR for outcome in outcomes):
            caveats.append(f"could not tell in {error_count} of {len(outcomes)} checks")
        return caveats

    @property
    def sort_key(self) -> list[int]:
        """Fewest first: today's faults by impact, then those of each other reach by level."""
        counts = (
            sum(fault.rule.level == level for fault in self.get_faults(reach))
            for reach in Reach
            for level in LEVELS
        )
        return [not self.has_parity, *self.impact_counts.values(), *counts]


def _pluralize(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"


def _format_impact_count(impact: Impact, count: int) -> str:
    return f"{count} minor" if impact is Impact.MINOR else _pluralize(count, impact)


def format_fault_count(faults: Iterable[Fault]) -> str:
    """Return "no faults", "1 fault" or "3 faults (2 MUST)"."""
    levels = [fault.rule.level for fault in faults]
    text = _pluralize(len(levels), "fault")
    return f"{text} ({levels.count('MUST')} MUST)" if "MUST" in levels else text
