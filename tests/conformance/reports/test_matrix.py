import pytest

from inferwire.errors import InferwireError
from inferwire_conformance.reports import markdown
from inferwire_conformance.reports.matrix import Comparison
from tests.support.outcomes import MUST, OTHER_MUST, SHOULD, make_report, make_result

PASS, FAIL, WARN = make_result("a"), make_result("a", MUST), make_result("a", SHOULD)
SKIP, ERROR = make_result("a", verdict="skip"), make_result("a", verdict="error")


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ([FAIL], [FAIL], []),
        ([PASS], [WARN], ["worse"]),
        ([WARN], [FAIL], ["worse"]),
        ([FAIL], [make_result("a", OTHER_MUST)], ["worse"]),
        ([FAIL], [WARN], ["better"]),
        ([make_result("a", MUST, SHOULD)], [FAIL], ["better"]),
        ([FAIL], [SKIP], ["changed"]),
        ([FAIL], [ERROR], ["changed"]),
        ([SKIP], [PASS], ["changed"]),
        ([PASS], [make_result("b", MUST)], ["not run", "new case"]),
    ],
)
def test_changes(before, after, kinds):
    [difference] = Comparison((make_report(*after),)).compare_with(
        Comparison((make_report(*before),))
    )
    assert [change.kind for change in difference.changes] == kinds


def test_providers_are_paired_by_version_and_then_by_name():
    old = Comparison((make_report(PASS, version="1"), make_report(PASS, version="2")))
    new = Comparison(
        (
            make_report(PASS, version="1"),
            make_report(PASS, version="3"),
            make_report(PASS, provider="x"),
        )
    )
    assert [difference.title for difference in new.compare_with(old)] == [
        "mine 1",
        "mine 2 -> mine 3",
    ]
    with pytest.raises(InferwireError, match="none of these providers"):
        Comparison((make_report(PASS, provider="x"),)).compare_with(old)


def test_a_rule_is_ok_only_if_a_case_that_checks_it_passed():
    columns = [make_report(case, make_result("b", verdict="skip")) for case in (PASS, FAIL, SKIP)]
    text = markdown.render_comparison(Comparison((*columns, make_report(make_result("c")))))
    assert "| MUST | ok | unconfirmed | - | ok |" in text
    assert "| `a` | pass | **fail** | skip | - |" in text
    assert "`c`" not in text


def test_a_case_that_does_not_apply_is_no_difference():
    for other, differs in [(PASS, True), (SKIP, False)]:
        comparison = Comparison((make_report(FAIL), make_report(other)))
        assert (
            comparison.cases[0].has_differences
            is comparison.get_fault_rows()[0].has_differences
            is differs
        )
