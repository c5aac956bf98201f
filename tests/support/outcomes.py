"""Builds synthetic results, for tests of the reports and the baseline."""

from types import SimpleNamespace

import attrs

from inferwire.traces.records import Record
from inferwire_conformance.reach import classify_report
from inferwire_conformance.reports.model import Outcome, Report, RuleText
from inferwire_conformance.results import CaseResult, Finding, Impact, Verdict
from inferwire_conformance.rules import RULES

MUST, OTHER_MUST, SHOULD = "FLOW-1", "BODY-1", "FLOW-3"
UNSAFE_TEXT = (
    "</pre></template><script>alert(1)</script><img src=x>]]>&amp;[red]|```\x1b[2J\0\ud800\u202e"
)


def make_frame(number, data="x"):
    params = {"requestId": "r", "data": data}
    message = {"id": number, "method": "llmInference.httpResponseChunk", "params": params}
    return Record(number / 1000, "provider", "runtime", message)


def make_result(case_id, *broken, verdict=None, text="x", length=3, at=1):
    """Return a result that breaks the rules `broken`, with `text` in every free-text field."""
    if verdict is None:
        levels = {RULES[rule].level for rule in broken}
        verdict = "fail" if "MUST" in levels else "warn" if levels else "pass"
    return CaseResult(
        case_id,
        f"Title of {case_id}",
        (MUST, SHOULD),
        "0.1",
        Verdict(verdict),
        findings=tuple(Finding(rule, "one frame", f"saw {text}", (at,)) for rule in broken),
        reason=f"because {text}" if verdict in ("skip", "error") else None,
        trace=(
            Record(0, "provider", "upstream", note=f"GET /{text}"),
            *(make_frame(number, text) for number in range(1, length)),
        ),
        stderr=f"said {text}\n",
    )


def make_scenario(
    scenario_id, *broken, consequence="it fails", impact="failure", needs=(), faulty_upstream=False
):
    """Return a parity scenario, with its result in the attribute `result`."""
    result = make_result(scenario_id, *broken)
    findings = tuple(
        attrs.evolve(finding, consequence=consequence, impact=Impact(impact))
        for finding in result.findings
    )
    result = attrs.evolve(result, findings=findings)
    return SimpleNamespace(
        id=scenario_id, needs=needs, faulty_upstream=faulty_upstream, result=result
    )


def make_report(*results, provider="mine", version="1.0", known=(), scenarios=(), **fields):
    rules = [RULES[rule] for rule in (MUST, OTHER_MUST, SHOULD)]
    report = Report(
        provider,
        version,
        "0.1",
        "1.0.112",
        1.5,
        tuple(Outcome.from_result(case, known=case.id in known) for case in results),
        {rule.id: RuleText(rule.level, rule.title, rule.text, rule.basis) for rule in rules},
        scenarios=tuple(Outcome.from_result(scenario.result) for scenario in scenarios),
        **{"arguments": ("--", "./my provider"), **fields},
    )
    return classify_report(report, scenarios)


def make_report_with_every_verdict(text="x", **fields):
    return make_report(
        make_result("a.pass", text=text),
        make_result("a.fail", MUST, text=text),
        make_result("a.warn", SHOULD, text=text),
        make_result("a.skip", verdict="skip", text=text),
        make_result("a.error", verdict="error", text=text),
        **fields,
    )
