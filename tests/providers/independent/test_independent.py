"""The suite catches each fault in faults.py by its rule, and passes the provider without it."""

import pytest

from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.harness import run_suite
from tests.providers.broken.registry import TIME_SCALE
from tests.providers.independent.faults import FAULTS
from tests.providers.launch import make_provider

MODULE = "tests.providers.independent.provider"
CASES = {case.id: case for case in get_all_cases()}
CAUGHT_BY = {
    "LINK-2": "link.split-in-character",
    "LINK-5": "link.call-id-zero",
    "START-8": "start.finished-id",
    "BODY-1": "body.exact-padding",
    "RESP-8": "response.bare-head",
    "RESP-9": "response.error-has-no-data",
    "FLOW-1": "flow.large-body-in-steps",
    "FLOW-2": "flow.text-before-half-character",
    "CANCEL-3": "cancel.in-handshake",
    "HTTP-2": "http.request-header-empty-value",
    "HTTP-6": "http.body-byte-order-mark",
    "CODING-4": "coding.truncated-br",
    "REDIRECT-5": "redirect.same-origin-relative",
    "REDIRECT-2": "redirect.credentials-second-hop",
    "FAIL-4": "fail.secret-after-redirect-loop",
    "WS-19": "ws.queued-at-close",
    "WS-15": "ws.turn-close-1001",
    "ISOLATE-5": "isolate.after-many-failed-unreachable",
    "LOST-2": "lost.closes-in-body",
    "EXTEND-1": "extend.field-in-result",
}


@pytest.mark.parametrize("rule", FAULTS)
async def test_the_fault_is_caught_by_its_rule(rule):
    run = await run_suite(
        make_provider(MODULE, rule), [CASES[CAUGHT_BY[rule]]], jobs=1, time_scale=TIME_SCALE
    )
    [result] = run.cases
    assert rule in [found.rule for found in result.findings], (result.findings, result.reason)


async def test_the_same_cases_pass_without_the_faults():
    run = await run_suite(
        make_provider(MODULE), [CASES[name] for name in CAUGHT_BY.values()], jobs=1
    )
    assert {result.id: result.verdict for result in run.cases} == dict.fromkeys(
        CAUGHT_BY.values(), "pass"
    )
