import itertools
import tracemalloc

import pytest

from inferwire.traces.records import Record
from inferwire_conformance import monitor
from inferwire_conformance.monitor import Monitor

ids = itertools.count(1)
ABSENT = object()


def make_record(sender, **members):
    message = {k: v for k, v in ({"jsonrpc": "2.0"} | members).items() if v is not ABSENT}
    return Record(0, sender, "provider" if sender == "runtime" else "runtime", message)


def make_call(sender, method, params, id=None):
    params = {k: v for k, v in ({"requestId": "r"} | params).items() if v is not ABSENT}
    return make_record(sender, id=id or next(ids), method=f"llmInference.{method}", params=params)


def make_start(**params):
    defaults = {"method": "POST", "url": "http://a.invalid/", "headers": {}}
    return make_call("runtime", "httpRequestStart", defaults | params)


def make_chunk(**params):
    return make_call("runtime", "httpRequestChunk", {"data": ""} | params)


def make_head(id=None, **params):
    return make_call("provider", "httpResponseStart", {"status": 200, "headers": {}} | params, id)


def make_data(id=None, **params):
    return make_call("provider", "httpResponseChunk", {"data": "x"} | params, id)


def make_reply(record, **members):
    return make_record(record.receiver, id=record.message["id"], **members)


def with_acceptance(record):
    return [record, make_reply(record, result={"accepted": True})]


def with_refusal(record):
    return [record, make_reply(record, result={"accepted": False})]


def make_end(**params):
    return make_data(data="", end=True, **params)


def make_error(**params):
    return make_data(**{"data": "", "error": {"message": "m"}} | params)


def make_cancel(**params):
    return make_chunk(cancel=True, end=True, **params)


def flatten(steps):
    for step in steps:
        yield from flatten(step) if isinstance(step, list) else [step]


def collect_findings(*steps):
    observer = Monitor()
    found = [finding for record in flatten(steps) for finding in observer.observe(record)]
    return found + observer.finish()


def make_request():
    return [make_start(), make_chunk(end=True)]


def make_open_response():
    return [make_request(), with_acceptance(make_head())]


def make_finished_exchange():
    return [make_open_response(), with_acceptance(make_end())]


LEGAL = {
    "a whole exchange": [
        make_open_response(),
        with_acceptance(make_data()),
        with_acceptance(make_data(end=True)),
    ],
    "a trace that is cut off": [make_open_response(), make_data()],
    "a response before the request's end": [
        make_start(),
        with_acceptance(make_head()),
        with_acceptance(make_end()),
        make_chunk(),
    ],
    "two exchanges in flight": [
        make_open_response(),
        make_data(),
        make_start(requestId="b"),
        make_head(requestId="b"),
    ],
    "one id in both directions": [
        make_call("runtime", "other", {}, 7),
        make_open_response(),
        make_data(id=7),
    ],
    "data that crosses a cancel": [
        make_open_response(),
        make_cancel(),
        with_refusal(make_data()),
        with_refusal(make_data()),
    ],
    "an end that crosses a cancel": [make_open_response(), make_cancel(), with_refusal(make_end())],
    "a cancel that crosses the end": [make_finished_exchange(), make_cancel(), make_cancel()],
    "an unacknowledged response to a cancel": [
        make_request(),
        make_cancel(),
        make_head(status=499),
        make_error(),
    ],
    "a cancel with invalid data": [make_start(), make_cancel(data="!", binary=True)],
    "an error right behind the head": [make_request(), make_head(), make_error()],
    "a terminal frame after a refusal": [
        make_open_response(),
        with_refusal(make_data()),
        with_refusal(make_error()),
    ],
    "an id used again": [make_finished_exchange(), make_finished_exchange()],
    "a late frame under an id used again": [
        make_open_response(),
        make_cancel(),
        make_start(),
        make_error(),
    ],
    "the error for an unreadable message": [
        make_record("provider", id=None, error={"code": -32700})
    ],
    "a WebSocket": [
        make_start(transport="websocket"),
        with_acceptance(make_head(status=101)),
        make_chunk(data="x"),
    ],
    "notes and other calls": [
        Record(0, "upstream", "provider", note="hello"),
        make_record("runtime", method="session.lifecycle"),
        with_acceptance(make_record("provider", id="a", method="connect")),
    ],
}

BROKEN = [
    ("LINK-1", [make_record("provider", jsonrpc=ABSENT, method="ping")]),
    ("LINK-1", [make_record("provider", id=1)]),
    ("LINK-1", [make_record("provider", id=[1], method="ping")]),
    ("LINK-5", [asked := make_start(), make_reply(asked, result={}), make_reply(asked, result={})]),
    ("LINK-5", [asked, make_record("provider", id=str(asked.message["id"]), result={})]),
    ("LINK-5", [make_record("provider", id=None, result={})]),
    ("RESP-1", [make_open_response(), make_data(id=ABSENT)]),
    ("RESP-2", [make_request(), make_data(end=True)]),
    (
        "RESP-3",
        [make_request(), with_acceptance(make_data()), with_acceptance(make_head()), make_end()],
    ),
    ("RESP-3", [make_request(), make_error()]),
    ("RESP-3", [make_start(transport="websocket"), make_end()]),
    ("RESP-3", [make_open_response(), with_refusal(make_head()), with_acceptance(make_data())]),
    ("RESP-5", [make_finished_exchange(), make_data()]),
    ("RESP-6", [make_finished_exchange(), make_error()]),
    ("RESP-6", [make_head()]),
    ("RESP-7", [make_head(requestId=ABSENT)]),
    ("RESP-7", [make_record("provider", id=1, method="llmInference.httpResponseChunk", params=[])]),
    ("RESP-7", [make_request(), make_head(status="200")]),
    ("RESP-7", [make_request(), make_head(status=True)]),
    ("RESP-7", [make_request(), make_head(headers={"a": [1]})]),
    ("RESP-7", [make_open_response(), make_data(data="YQ", binary=True)]),
    ("RESP-7", [make_open_response(), make_data(data="-_8=", binary=True)]),
    ("RESP-7", [make_open_response(), make_data(data="\ud83d")]),
    ("RESP-7", [make_open_response(), make_data(end=1)]),
    ("RESP-7", [make_open_response(), make_error(error={"message": "m", "code": 1})]),
    ("RESP-8", [make_request(), make_head(headers=ABSENT)]),
    ("RESP-8", [make_request(), make_head(headers={"A": ["b"]})]),
    ("RESP-8", [make_request(), make_head(headers={"a": "b"})]),
    ("RESP-8", [make_open_response(), make_data(binary=None)]),
    ("RESP-8", [make_open_response(), make_data(data=ABSENT, end=True)]),
    ("RESP-8", [make_open_response(), make_data(novelty=1)]),
    ("RESP-8", [make_open_response(), make_error(error={})]),
    ("RESP-9", [make_open_response(), make_error(data="x")]),
    ("FLOW-1", [make_request(), make_head(), make_data()]),
    (
        "FLOW-1",
        [
            make_open_response(),
            first := make_data(),
            make_data(),
            with_refusal(first)[1],
            make_data(),
            make_end(),
        ],
    ),
    ("FLOW-3", [make_open_response(), with_refusal(make_data()), make_data()]),
    ("FLOW-4", [make_open_response(), first, make_reply(first, error={"code": 1}), make_data()]),
    (
        "FLOW-6",
        [
            make_open_response(),
            make_start(requestId="b"),
            make_data(id="a"),
            make_head(id="a", requestId="b"),
        ],
    ),
    ("FAIL-3", [make_open_response(), make_data(), make_error()]),
    (
        "CANCEL-4",
        [
            make_open_response(),
            make_cancel(),
            with_refusal(make_data()),
            with_refusal(make_data()),
            make_data(),
        ],
    ),
    ("RUNTIME-1", [make_start(url=ABSENT)]),
    ("RUNTIME-1", [make_start(transport="pigeon")]),
    ("RUNTIME-1", [make_start(), make_chunk(data="!", binary=True)]),
    ("RUNTIME-1", [make_start(requestId=ABSENT), make_head(requestId=ABSENT)]),
    (
        "RUNTIME-2",
        [make_open_response(), make_start(), make_head(), make_data(), make_end(), make_end()],
    ),
    ("RUNTIME-3", [make_chunk(end=True), make_start(), with_acceptance(make_head()), make_end()]),
    ("RUNTIME-4", [make_request(), make_chunk()]),
    ("RUNTIME-4", [make_start(), make_chunk(cancel=True), make_chunk()]),
    ("RUNTIME-5", [make_open_response(), first, make_reply(first, result={})]),
    ("RUNTIME-5", [make_open_response(), with_acceptance(first), with_acceptance(first)[1]]),
    ("RUNTIME-7", [make_start(transport="websocket"), make_chunk(data="x")]),
]


@pytest.mark.parametrize("name", LEGAL)
def test_a_valid_trace_has_no_findings(name):
    assert collect_findings(LEGAL[name]) == []


@pytest.mark.parametrize(("rule", "steps"), BROKEN, ids=[rule for rule, _ in BROKEN])
def test_a_fault_is_reported_once_under_its_own_rule(rule, steps):
    assert [finding.rule for finding in collect_findings(steps)] == [rule]


def test_a_finding_points_at_the_frame_and_at_its_cause():
    [finding] = collect_findings(
        Record(0, "upstream", "provider", note="x"), make_request(), make_head(), make_data()
    )
    assert finding.records == (3, 4)


@pytest.mark.parametrize(
    ("seconds", "rules"), [(59, []), (61, ["LINK-5", "RUNTIME-5", "RUNTIME-6"])]
)
def test_an_answer_is_missing_only_if_the_trace_went_on_long_enough(seconds, rules):
    later = Record(seconds, "runtime", "provider", note="closed")
    assert [finding.rule for finding in collect_findings(make_start(), make_head(), later)] == rules


def test_memory_grows_with_neither_bodies_nor_finished_exchanges(monkeypatch):
    monkeypatch.setattr(monitor, "_MAX_ENDED_EXCHANGES", 50)
    monkeypatch.setattr(monitor, "_MAX_OPEN_CALLS", 50)
    observer = Monitor()
    tracemalloc.start()
    try:
        for number in range(1000):
            name = {"requestId": str(number)}
            body = make_data(data=f"{number:10000}", end=True, **name)
            for record in (
                make_start(**name),
                *with_acceptance(make_head(**name)),
                *with_acceptance(body),
            ):
                assert observer.observe(record) == []
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert allocated < 150_000
