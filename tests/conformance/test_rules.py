import fnmatch
import re

import pytest

from inferwire_conformance import rules
from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.parity import SCENARIOS
from tests.support.docs import ROOT

SPEC = (ROOT / "SPEC.md").read_text(encoding="utf-8")


def test_the_packaged_rules_are_those_of_the_spec():
    parsed = rules.parse_spec(SPEC)
    hint = "run: python -m inferwire_conformance.rules SPEC.md"
    assert [rules.Rule(**rule) for rule in parsed["rules"]] == list(rules.RULES.values()), hint
    retired = [rules.RetiredRule(**rule) for rule in parsed["retired_rules"]]
    assert retired == list(rules.RETIRED_RULES.values()), hint
    assert parsed["spec_version"] == rules.SPEC_VERSION, hint
    assert parsed["runtime_version"] == rules.RUNTIME_VERSION, hint


def test_a_rule_without_a_basis_is_an_error():
    with pytest.raises(ValueError, match="NEW-1"):
        rules.parse_spec(SPEC + "\n### NEW-1: Title\n\nProvider MUST. Text.\n")


def test_the_spec_refers_only_to_rules_that_exist():
    assert set(re.findall(r"\b[A-Z]+-\d+\b", SPEC)) - {"UTF-8"} == {
        *rules.RULES,
        *rules.RETIRED_RULES,
    }


def test_the_example_frame_has_the_right_length():
    length, body = re.search(r"Content-Length: (\d+).*\n.*\n(.*)", SPEC).groups()
    assert len(body.encode()) == int(length)


def test_retired_ids_are_not_reused():
    assert not rules.RULES.keys() & rules.RETIRED_RULES.keys()
    assert not rules.RETIRED_CASES & {case.id for case in get_all_cases()}
    for retired in rules.RETIRED_RULES.values():
        assert {rules.RULES[rule].since for rule in retired.replaced_by} == {retired.retired_in}


def test_no_case_is_older_than_its_first_rule():
    assert not [
        case.id for case in get_all_cases() if case.since < rules.RULES[case.rules[0]].since
    ]


def get_citations(text):
    """Return the names that follow "Evidence:" in `text`."""
    return re.findall(r"`([^`]+)`", text.partition("Evidence:")[2])


CITATIONS = {name for paragraph in SPEC.split("\n\n") for name in get_citations(paragraph)}


def test_every_observed_basis_cites_evidence():
    observed = [rule for rule in rules.RULES.values() if "observed" in rule.basis.lower()]
    assert observed
    assert [rule.id for rule in observed if not get_citations(rule.basis)] == []


def test_every_cited_test_runs_on_the_real_runtime():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "tests/runtime").glob("test_*.py"))
    tests = set(re.findall(r"^async def (test_\w+)", source, re.MULTILINE))
    assert {name for name in CITATIONS if not name.startswith("parity")} - tests == set()


def test_every_cited_scenario_exists():
    covered = {rule for scenario in SCENARIOS for rule in scenario.rules}
    citing = {rule.id for rule in rules.RULES.values() if "parity" in get_citations(rule.basis)}
    assert citing - covered == set()
    ids = [scenario.id for scenario in SCENARIOS]
    patterns = [name for name in CITATIONS if name.startswith("parity.")]
    assert [pattern for pattern in patterns if not fnmatch.filter(ids, pattern)] == []
