"""What SPEC.md 0.1 produced or selected keeps working after rules and cases are retired."""

import attrs
import pytest

from inferwire.errors import InferwireError
from inferwire_conformance.baseline import Baseline, Entry
from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.reports.matrix import Comparison
from inferwire_conformance.reports.model import Outcome, RuleText
from inferwire_conformance.results import Finding
from inferwire_conformance.selection import Selection
from inferwire_conformance.versions import drop_newer_findings
from tests.support.cli import inferwire
from tests.support.outcomes import MUST, SHOULD, make_report, make_result

RETIRED_RULE, SUCCESSOR, NEW_MUST = "CODING-2", "CODING-5", "REDIRECT-6"
RETIRED_CASE = "redirect.follows-307"


def make_baseline(*lines):
    entries = (Entry(case, tuple(rules)) for case, *rules in map(str.split, lines))
    return Baseline({entry.case: entry for entry in entries})


def test_a_retired_rule_covers_only_its_successors():
    baseline = make_baseline(f"a {RETIRED_RULE}")
    assert baseline.is_known_failure(make_result("a", SUCCESSOR), strict=True)
    assert not baseline.is_known_failure(make_result("a", MUST), strict=True)


def test_retired_ids_are_not_stale_and_an_update_replaces_them():
    baseline = make_baseline(
        f"{RETIRED_CASE} REDIRECT-1",
        f"a {RETIRED_RULE}",
        f"b {RETIRED_RULE}",
        f"c {RETIRED_RULE} {MUST}",
    )
    results = [make_result("a", SUCCESSOR), make_result("b"), make_result("c")]
    assert [stale.case for stale in baseline.find_stale_entries(results, "abc")] == ["c"]
    assert baseline.apply_results(results, "abc", strict=False) == make_baseline(f"a {SUCCESSOR}")


def test_an_earlier_version_ignores_newer_rules():
    result = make_result("a", NEW_MUST, SHOULD)
    assert drop_newer_findings(result, "0.2") == result
    assert drop_newer_findings(result, "0.1") == make_result("a", SHOULD)
    baseline, results = make_baseline(f"a {NEW_MUST}"), [make_result("a")]
    assert list(baseline.find_stale_entries(results, "a", "0.1")) == []
    assert baseline.apply_results(results, "a", strict=False, spec="0.1") == baseline


def test_a_selection_may_name_retired_ids():
    def select_cases(**options):
        return Selection(**options).select_cases(get_all_cases())

    assert select_cases(exclude=[RETIRED_CASE]) == select_cases()
    assert select_cases(rules=[RETIRED_RULE]) == select_cases(rules=[SUCCESSOR])
    with pytest.raises(InferwireError, match=f"{RETIRED_CASE} is retired"):
        select_cases(cases=[RETIRED_CASE])
    assert f"Replaced by: {SUCCESSOR}" in inferwire("explain", RETIRED_RULE).stdout


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ([RETIRED_RULE], [SUCCESSOR], "changed"),
        ([RETIRED_RULE], [], "changed"),
        ([], [NEW_MUST], "changed"),
        ([RETIRED_RULE], [SUCCESSOR, SHOULD], "worse"),
    ],
)
def test_only_rules_of_both_versions_make_a_case_worse(before, after, kind):
    def make_comparison(version, broken):
        findings = tuple(Finding(rule, "", "") for rule in broken)
        outcome = Outcome.from_result(make_result("a", *[SHOULD][: len(broken)]))
        rules = {rule: RuleText("SHOULD", "", "", "") for rule in (MUST, SHOULD, *broken)}
        cases = (attrs.evolve(outcome, findings=findings),)
        return Comparison(
            (attrs.evolve(make_report(), spec_version=version, cases=cases, rules=rules),)
        )

    [difference] = make_comparison("0.2", after).compare_with(make_comparison("0.1", before))
    assert [change.kind for change in difference.changes] == [kind]
