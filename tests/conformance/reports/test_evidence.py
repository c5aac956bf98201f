import json

import attrs
import pytest

from inferwire.traces.records import Record
from inferwire_conformance.harness.formatting import truncate_json
from inferwire_conformance.reports import evidence, html, junit, markdown, saved
from inferwire_conformance.reports.faults import find_faults
from inferwire_conformance.results import Finding
from tests.support.outcomes import MUST, make_report, make_result


def test_a_long_trace_keeps_its_ends_and_the_offending_frame():
    [case] = make_report(make_result("a", MUST, length=10_000, at=5000)).cases
    shown = [
        each if isinstance(each, int) else str(each.index) for each in case.iterate_steps_and_gaps()
    ]
    assert shown[11:21] == ["11", 4985, *map(str, range(4997, 5004)), 4984]
    assert shown[-1] == "9999"
    assert [step.index for step in case.trace if case.get_rules_broken_at(step)] == [5000]


def test_reports_stay_small_whatever_a_provider_sends():
    deep = []
    for _ in range(5000):
        deep = [deep]
    wide = {str(n): list(range(300)) for n in range(300)}
    case = make_result("a", MUST, text="y" * 5_000_000, length=2000)
    oversized_records = [
        Record(0, "provider", "runtime", {"result": {"k" * 10**6: v}}) for v in (deep, wide)
    ]
    findings = [Finding(MUST, "e", "o", tuple(range(n, 2000))) for n in range(500)]
    big = make_report(
        attrs.evolve(case, trace=(*case.trace, *oversized_records), findings=tuple(findings))
    )
    texts = [saved.render_result(big), html.render_report(big), junit.render_report(big)]
    for text in [*texts, markdown.render_bug_report(big, find_faults(big)[0])]:
        assert len(text) < 60_000
        assert "4,999,936 more" in text


def test_a_value_that_the_harness_truncated_is_not_truncated_twice():
    message = truncate_json({"method": "x", "params": {"data": "y" * 50_000}})
    step = evidence.make_step(0, Record(0, "provider", "runtime", message))
    assert step.message["params"]["data"] == "y" * 300 + "… (50,000 characters)"
    assert step.summary == f'x data="{"y" * 64}… (50,000 characters)"'


@pytest.mark.parametrize(
    ("message", "summary"),
    [
        ({"id": 1, "result": {"accepted": False}}, "#1 reply accepted=false"),
        ({"id": "a", "error": {"code": -1}}, '#"a" error code=-1'),
        (
            {"method": "llmInference.x", "params": {"end": False, "headers": {}, "data": "é\n"}},
            'x data="é\\n"',
        ),
        ({"method": 5, "params": [float("nan")]}, '5 ["nan"]'),
        ({"odd": 1}, "odd=1"),
    ],
)
def test_any_message_has_a_summary(message, summary):
    step = evidence.make_step(0, Record(0, "provider", "runtime", message))
    assert step.summary == summary
    json.dumps(step.message, allow_nan=False)
