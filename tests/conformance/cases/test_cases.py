import re

import pytest

from inferwire_conformance import adapters
from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.cases.__main__ import get_checked_rules, render_page
from inferwire_conformance.harness import run_suite
from inferwire_conformance.rules import SPEC_VERSION
from tests.support.docs import ROOT

CASES = get_all_cases()


def test_every_rule_that_can_be_broken_has_a_case_and_no_other_rule_does():
    assert {rule for case in CASES for rule in case.rules} == {
        rule.id for rule in get_checked_rules()
    }


def test_the_table_is_current():
    written = (ROOT / "docs/cases.md").read_text(encoding="utf-8")
    assert written == render_page(CASES), "run: python -m inferwire_conformance.cases docs/cases.md"


@pytest.mark.parametrize("field", ["id", "title"])
def test_no_two_cases_share_a_name(field):
    names = [getattr(case, field) for case in CASES]
    assert [name for name in names if names.count(name) > 1] == []


def test_ids_need_no_quoting_and_no_case_is_newer_than_the_spec():
    def numbers(version):
        return [int(part) for part in version.split(".")]

    for case in CASES:
        assert re.fullmatch(r"[a-z]+\.[a-z0-9]+(-[a-z0-9]+)*", case.id)
        assert numbers(case.since) <= numbers(SPEC_VERSION)


@pytest.mark.parametrize("long", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_the_reference_passes_every_case(long):
    cases = [case for case in CASES if case.long == long]
    run = await run_suite(adapters.prepare_provider("reference"), cases)
    assert [result.id for result in run.cases] == [case.id for case in cases]
    assert [(r.id, r.findings, r.reason) for r in run.cases if r.verdict != "pass"] == []
