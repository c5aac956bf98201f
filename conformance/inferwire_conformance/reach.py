"""Decides what it takes to trigger each finding: its `Reach`.

A conformance case runs on a scripted runtime, so it cannot show that the real one triggers a
fault. Only a parity scenario that the same provider fails makes a finding `Reach.TODAY`.
"""

import fnmatch
import re
from collections.abc import Iterable

import attrs

from .cases import get_all_cases
from .catalog import Selectable
from .reports.model import Outcome, Report
from .results import Finding, Reach, Transport

# Rules whose violation today's runtime tolerates or never provokes, in any case.
OTHER_RUNTIME_RULES = ("LINK-3", "LINK-5", "LINK-7", "LINK-8", "RESP-8")

# Cases in which the scripted runtime does what SPEC.md allows, but the real one does not do.
OTHER_RUNTIME_CASES = """
    body.awaits-end-* body.burst-in-order body.end-of-another body.exact-binary body.exact-empty-*
    body.exact-mixed body.exact-padding body.exact-split-character body.exactly-* body.incomplete-*
    body.large-then-small cancel.data-is-* cancel.in-body-* cancel.in-request-* cancel.invalid-data
    cancel.with-empty-reason cancel.with-end-false cancel.with-invocation cancel.with-surrogate
    cancel.with-text count.*-failed-call duration.acknowledgement duration.request-body
    fail.injection-method* flow.refused-message handler.message-invocation-burst http.method-patch
    http.method-put http.method-unlisted isolate.interleaved-requests isolate.waiting-for-body
    link.json-spelling-* link.notification-variants lost.broken-header lost.in-body-* race.ws-end-*
    redirect.same-origin-302-put size.message-up-binary size.request-64-mib-binary
    size.request-chunks start.close-ids-* start.handler-sees-empty start.identity-values-*
    start.request-id-* start.similar-ids-* ws.empty-kinds ws.empty-up-* ws.end-behind-messages
    ws.end-in-handshake ws.end-with-data ws.kind-up-* ws.last-* ws.mixed-burst ws.no-turns
    ws.up-burst ws.up-byte-order-mark ws.verbatim-up-binary-lengths
""".split()  # noqa: SIM905

# Cases in which the upstream breaks HTTP or WebSocket, or drops the connection.
FAULTY_UPSTREAM_CASES = """
    coding.corrupt-* coding.damaged-* coding.last-byte-* coding.truncated-* count.*-bad-coding
    count.*-bad-location count.*-no-response count.*-reset count.*-truncated
    duration.unanswered-close fail.*-before-error fail.broken-* fail.handshake-* fail.incomplete-*
    fail.last-data-* fail.no-head-* fail.not-tls fail.reset-* fail.reused-connection-*
    fail.secret-after-* fail.stream-* http.body-surrogate http.lenient-* http.no-retry-close
    http.no-retry-reset isolate.*-reset isolate.after-many-broken isolate.neighbour-garbled
    isolate.outlives-* isolate.surplus isolate.surplus-while-idle link.blocked-reset race.*-reset
    race.http-*-close redirect.bad-location-* redirect.endless* secret.echo-* secret.socket-*
    tls.issued-by-leaf tls.refused-* tls.self-signed tls.truncated-stream ws.*-close-bad-opcode
    ws.*-close-invalid-text ws.close-not-answered ws.half-message ws.not-upgraded
    ws.unrequested-subprotocol
""".split()  # noqa: SIM905


def classify_report(report: Report, scenarios: Iterable[Selectable] = ()) -> Report:
    """Return `report` with every transport and reach set. `scenarios` are those that it ran."""
    scenarios_by_id = {scenario.id: scenario for scenario in scenarios}
    scenario_outcomes = tuple(
        _classify_scenario(outcome, scenarios_by_id[outcome.id])
        if outcome.id in scenarios_by_id
        else outcome
        for outcome in report.scenarios
    )
    proofs: dict[tuple[str, str | None], list[Finding]] = {}
    for outcome in scenario_outcomes:
        for finding in outcome.findings:
            if finding.reach is Reach.TODAY:
                proofs.setdefault((finding.rule, outcome.transport), []).append(finding)
    cases = {case.id: case for case in get_all_cases()}

    def classify_case(outcome: Outcome) -> Outcome:
        case = cases.get(outcome.id)  # None if a stored result names a retired case.
        is_websocket = "websocket" in case.needs if case else outcome.id.startswith("ws.")
        transport = outcome.transport or _get_transport(is_websocket)
        if (case and case.violates_spec) or _matches(outcome.id, OTHER_RUNTIME_CASES):
            reach = Reach.OTHER_RUNTIME
        elif _matches(outcome.id, FAULTY_UPSTREAM_CASES):
            reach = Reach.FAULTY_UPSTREAM
        else:
            reach = Reach.UNCONFIRMED

        def classify_finding(finding: Finding) -> Finding:
            if reach is Reach.UNCONFIRMED and (finding.rule, transport) in proofs:
                proof = min(proofs[finding.rule, transport], key=lambda each: each.sort_key)
                return attrs.evolve(
                    finding, reach=Reach.TODAY, consequence=proof.consequence, impact=proof.impact
                )
            is_tolerated = finding.rule in OTHER_RUNTIME_RULES
            finding_reach = Reach.OTHER_RUNTIME if is_tolerated else reach
            return attrs.evolve(finding, reach=finding_reach, consequence=None, impact=None)

        findings = tuple(map(classify_finding, outcome.findings))
        return attrs.evolve(outcome, transport=transport, findings=findings)

    return attrs.evolve(
        report, cases=tuple(map(classify_case, report.cases)), scenarios=scenario_outcomes
    )


def _classify_scenario(outcome: Outcome, scenario: Selectable) -> Outcome:
    is_faulty = getattr(scenario, "faulty_upstream", False)
    reach = Reach.FAULTY_UPSTREAM if is_faulty else Reach.TODAY
    return attrs.evolve(
        outcome,
        transport=_get_transport("websocket" in scenario.needs),
        findings=tuple(attrs.evolve(finding, reach=reach) for finding in outcome.findings),
    )


def _get_transport(is_websocket: bool) -> Transport:
    return "websocket" if is_websocket else "http"


def _matches(case_id: str, patterns: Iterable[str]) -> bool:
    base_id = re.sub(r"-(over-tls|after-redirect|after-reuse)$", "", case_id)  # A repeated case.
    return any(fnmatch.fnmatchcase(base_id, pattern) for pattern in patterns)
