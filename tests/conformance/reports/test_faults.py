"""Reach, distinct faults, and the verdict on each provider."""

import fnmatch

import pytest

from inferwire_conformance import reach
from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.reports import markdown
from inferwire_conformance.reports.faults import FindingFilter, find_faults
from inferwire_conformance.reports.matrix import Comparison
from inferwire_conformance.reports.terminal import Terminal
from inferwire_conformance.rules import RULES
from tests.support.outcomes import MUST, OTHER_MUST, SHOULD, make_report, make_result, make_scenario

HTTP_CASE, WEBSOCKET_CASE = "response.plain", "ws.opens"
FAILED_TURN = make_scenario("turn", MUST, consequence="the turn fails")


@pytest.mark.parametrize(
    ("case_id", "scenarios", "expected"),
    [
        (HTTP_CASE, [FAILED_TURN], ("today", "the turn fails")),
        (HTTP_CASE, [], ("unconfirmed", None)),
        (HTTP_CASE, [make_scenario("passes")], ("unconfirmed", None)),
        (HTTP_CASE, [make_scenario("other-rule", SHOULD)], ("unconfirmed", None)),
        (HTTP_CASE, [make_scenario("reset", MUST, faulty_upstream=True)], ("unconfirmed", None)),
        (WEBSOCKET_CASE, [FAILED_TURN], ("unconfirmed", None)),
        ("fail.stream-reset", [FAILED_TURN], ("faulty-upstream", None)),
        ("http.no-retry-reset-over-tls", [FAILED_TURN], ("faulty-upstream", None)),
        ("body.exact-binary", [FAILED_TURN], ("other-runtime", None)),
        ("link.stray-reply", [FAILED_TURN], ("other-runtime", None)),
    ],
)
def test_only_a_failed_scenario_of_the_same_rule_and_transport_proves_today(
    case_id, scenarios, expected
):
    [finding] = make_report(make_result(case_id, MUST), scenarios=scenarios).cases[0].findings
    assert (finding.reach, finding.consequence) == expected


def test_the_reach_tables_name_existing_cases_and_rules():
    ids = [case.id for case in get_all_cases()]
    patterns = [*reach.OTHER_RUNTIME_CASES, *reach.FAULTY_UPSTREAM_CASES]
    assert [pattern for pattern in patterns if not fnmatch.filter(ids, pattern)] == []
    assert {*reach.OTHER_RUNTIME_RULES} <= {*RULES}


def test_a_rule_is_one_fault_at_its_nearest_reach():
    report = make_report(
        *(make_result(f"case-{index}", SHOULD) for index in range(24)),
        make_result("link.stray-reply", MUST, SHOULD),
        make_result(WEBSOCKET_CASE, SHOULD),
        scenarios=[make_scenario("gzip", SHOULD, consequence="the turn fails")],
    )

    def describe_faults(**facets):
        faults = find_faults(report, FindingFilter(**facets))
        return [(fault.rule_id, fault.reach, len(fault.outcomes)) for fault in faults]

    assert describe_faults() == [(SHOULD, "today", 27), (MUST, "other-runtime", 1)]
    assert describe_faults(levels=["MUST"]) == [(MUST, "other-runtime", 1)]
    assert describe_faults(reaches=["today"]) == [(SHOULD, "today", 25)]
    assert describe_faults(transports=["websocket"]) == [(SHOULD, "unconfirmed", 1)]


def test_verdicts_come_first_and_are_ordered_by_todays_faults(capsys):
    remote = [make_result("link.stray-reply", MUST, OTHER_MUST, SHOULD)]
    retried = make_scenario("retry", MUST, OTHER_MUST, impact="minor")
    unclear = make_result(WEBSOCKET_CASE, verdict="skip"), make_result("a", verdict="error")
    comparison = Comparison(
        (
            make_report(*unclear, provider="untested"),
            make_report(scenarios=[make_scenario("key", SHOULD, impact="leak")], provider="leaks"),
            make_report(scenarios=[retried, FAILED_TURN], provider="fails"),
            make_report(scenarios=[retried], provider="retries"),
            make_report(*remote, scenarios=[make_scenario("turn")], provider="remote"),
        )
    )
    expected = [
        "remote 1.0: no faults today",
        "runtime: 3 faults (2 MUST)",
        "retries 1.0: 2 faults today (2 minor)",
        "fails 1.0: 2 faults today (1 failure, 1 minor)",
        "the turn fails",
        "leaks 1.0: 1 fault today (1 leak)",
        "untested 1.0: not run on the real runtime",
        "WebSocket not tested; could not tell in 1 of 2 checks",
        "passed",
    ]
    Terminal().print_comparison(comparison, None, every_case=False)
    for text in capsys.readouterr().out, markdown.render_comparison(comparison):
        assert sorted(expected, key=text.index) == expected


def test_a_filter_never_reads_as_a_clean_result():
    comparison = Comparison((make_report(scenarios=[FAILED_TURN]),))
    text = markdown.render_comparison(comparison, (), FindingFilter(reaches=["other-runtime"]))
    assert "no faults of the selected reach" in text
    text = markdown.render_comparison(comparison, (), FindingFilter(["MUST"], (), ["websocket"]))
    assert "Only findings that are MUST and websocket are counted" in text
