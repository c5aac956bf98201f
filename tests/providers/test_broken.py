"""The suite catches each broken provider, by the rule that it breaks."""

from fnmatch import fnmatch

import pytest

from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.cases.__main__ import get_checked_rules
from inferwire_conformance.harness import run_suite
from inferwire_conformance.rules import RULES
from tests.providers.broken import BROKEN
from tests.providers.broken.registry import TIME_SCALE
from tests.providers.launch import make_provider

CASES = get_all_cases()


def test_every_rule_for_providers_has_a_provider_that_breaks_it():
    binding = {rule.id for rule in get_checked_rules()}
    assert {broken.rules[0] for broken in BROKEN.values()} == binding


def select_cases(broken):
    cases = [case for case in CASES if broken.rules[0] in case.rules]
    if broken.cases:
        return [case for case in cases if fnmatch(case.id, broken.cases)]
    return [case for case in cases if not case.long]


def mark_if_long(name):
    is_long = any(case.long for case in select_cases(BROKEN[name]))
    return pytest.param(name, marks=[pytest.mark.slow] * is_long)


@pytest.mark.parametrize("name", [mark_if_long(name) for name in BROKEN])
async def test_it_is_caught_by_the_rule_that_it_breaks(name):
    broken = BROKEN[name]

    def get_finding_levels(result):
        return [RULES[found.rule].level for found in result.findings if found.rule in broken.rules]

    run = await run_suite(
        make_provider("tests.providers.broken", name, features=broken.features),
        select_cases(broken),
        jobs=1,
        time_scale=TIME_SCALE,
        stop=get_finding_levels,
    )
    caught = next(filter(get_finding_levels, run.cases), None)
    assert caught, [(case.id, case.findings, case.reason) for case in run.cases]
    assert caught.verdict == {"MUST": "fail", "SHOULD": "warn"}[min(get_finding_levels(caught))]
