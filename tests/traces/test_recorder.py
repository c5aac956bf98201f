import base64
import copy
import gzip
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferwire.traces.exchanges import group
from inferwire.traces.files import TraceError, TraceReader
from inferwire.traces.recorder import Recorder
from tests.support.traces import URL, Conversation, shorten_placeholders

KEY = "made-up-4fQ9zLx27TbW"
KEYED = {"x-acme-thing": [KEY]}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "t.jsonl"

    def record(conversation, added=None):
        before = copy.deepcopy(conversation.records)
        with Recorder.open(path, overwrite=True) as recorder:
            if added:
                recorder.add_request_secrets(URL, added)
            conversation.into(recorder)
        assert conversation.records == before
        assert KEY not in path.read_text(encoding="utf-8")
        return read_shortened(path)

    return record


def join_chunks(chunks):
    return shorten_placeholders(b"".join(chunk.data for chunk in chunks))


def read_shortened(path):
    """Return the records, with each placeholder in text as REDACTED."""
    path.write_bytes(shorten_placeholders(path.read_bytes()))
    return list(TraceReader(path))


def test_traffic_without_credentials_is_written_unchanged(record):
    conversation = Conversation().start(headers={"accept": ["a", "b"]}, sessionId="4fQ9zLx27TbW")
    conversation.ask("é\ud800").ask(b"\xff\x00", end=True).head(statusText="OK").answer(
        "x", end=True
    )
    assert [(r.sender, r.receiver, r.message) for r in record(conversation)] == [
        (r.sender, r.receiver, r.message) for r in conversation.records
    ]


def test_only_inference_calls_and_their_replies_are_written(record):
    conversation = Conversation()
    conversation.say("runtime", id=1, method="llmInference.httpRequestChunk", params={})
    conversation.say("provider", id=1, method="connect", params={"token": KEY})
    conversation.say("runtime", id=1, result=KEY)
    conversation.say("provider", id="1", result=KEY)
    conversation.say("runtime", method="session.event", params={"key": KEY})
    conversation.say("provider", id=1, result={})
    conversation.say("provider", id=1, result=KEY)
    assert [r.message for r in record(conversation)] == [
        conversation.records[0].message,
        conversation.records[5].message,
    ]


def test_heads_keep_their_names_and_allowlisted_values(record):
    conversation = Conversation().start(url=f"https://me:{KEY}@h/v1?k={KEY}&alt=sse", headers=KEYED)
    conversation.head(
        statusText=f"No {KEY}", headers={"set-cookie": ["a=1", "b=2"], "server": [KEY]}
    )
    [exchange] = group(record(conversation))
    assert exchange.url == "https://h/v1?k=REDACTED&alt=sse"
    assert exchange.headers == {"x-acme-thing": ["REDACTED"]}
    assert exchange.reason == "No REDACTED"
    assert exchange.response_headers == {"set-cookie": ["REDACTED"] * 2, "server": ["REDACTED"]}


@pytest.mark.parametrize(
    ("fields", "written"),
    [
        ({"headers": {"a": KEY}}, {"headers": {"a": "REDACTED"}}),
        ({"headers": {"a": [12345, None]}}, {"headers": {"a": [0, None]}}),
        ({"headers": [["a", KEY]]}, {"headers": [["REDACTED", "REDACTED"]]}),
        ({"url": {"href": KEY}}, {"url": {"href": "REDACTED"}}),
        ({"headers": KEYED, "new": {KEY: [KEY]}}, {"new": {"REDACTED": ["REDACTED"]}}),
    ],
)
def test_a_malformed_frame_keeps_its_shape_and_loses_its_key(record, fields, written):
    params = record(Conversation().start(**fields))[0].message["params"]
    assert params.items() >= written.items()


def test_errors_and_reasons_lose_even_a_weak_key(record):
    conversation = Conversation().start(headers={"authorization": ["Bearer ollama"]})
    conversation.ask("about ollama", cancel=True, cancelReason="ollama")
    conversation.answer("", end=True, error={"message": "bad ollama"})
    conversation.say("runtime", id=9, method="llmInference.new", params=[KEY])
    conversation.say("provider", id=9, error={"code": 1, "message": "bad ollama"})
    text = json.dumps([r.message for r in record(conversation)])
    assert text.count("ollama") == text.count("about ollama") == 1


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 30), st.booleans()), max_size=40),
    st.sampled_from([200, 401]),
)
def test_a_key_is_removed_however_a_body_is_cut(record, cuts, status):
    body = f'{{"a":"made-up é {KEY}{KEY}","b":"made{KEY}"}} made-'
    chunks, rest = [], body
    for length, binary in cuts:
        chunks.append(rest[:length].encode() if binary else rest[:length])
        rest = rest[length:]
    conversation = Conversation().start()
    for chunk in chunks:
        conversation.ask(chunk)
    conversation.ask(rest, end=True).head(status=status)
    for chunk in chunks:
        conversation.answer(chunk)
    conversation.answer(rest, end=True)
    [turn] = group(record(conversation, added=KEYED))[0].turns
    assert (
        join_chunks(turn.request)
        == join_chunks(turn.response)
        == body.replace(KEY, "REDACTED").encode()
    )


def test_an_escaped_key_is_removed_a_byte_at_a_time(record):
    conversation = Conversation().start(headers={"api-key": ["clé/4fQ9z+Lx27"]}).head(status=401)
    for byte in "clé/4fQ9z+Lx27 cl%C3%A9%2F4fQ9z%2BLx27 cl\\u00e9\\/4fQ9z+Lx27".encode():
        conversation.answer(bytes([byte]))
    [exchange] = group(record(conversation.answer("", end=True)))
    assert join_chunks(exchange.turns[0].response) == b"REDACTED REDACTED REDACTED"


def test_a_stream_that_fails_inside_a_key_shows_none_of_it(record):
    conversation = Conversation().start(headers=KEYED).head().answer(f"bad {KEY[:-1]}")
    conversation.answer("", end=True, error={"message": "reset"})
    assert KEY[:4] not in str(record(conversation))


def test_websocket_messages_keep_their_bounds_and_lose_their_keys(record):
    conversation = Conversation().socket(headers={**KEYED, "api-key": ["ollama"]})
    conversation.ask(f"{KEY} made").answer(b"\xff" + KEY.encode()).answer('ollama {"error": null}')
    conversation.answer({"type": "error", "message": "ollama"})
    [turn] = group(record(conversation))[0].turns
    assert [join_chunks([chunk]) for chunk in turn.request + turn.response] == [
        b"REDACTED made",
        b"\xffREDACTED",
        b'ollama {"error": null}',
        b'{"type": "error", "message": "REDACTED"}',
    ]


def test_ordinary_values_of_unknown_headers_leave_the_bodies_alone(record):
    session = "0d9f4c1e-77aa-4b0e-9c55-3e1f0a6b2d18"
    headers = {"x-role": ["assistant"], "x-n": ["1"], "x-m": ["gpt-4o-mini"], "x-s": [session]}
    body = f'{{"role":"assistant","n":1,"model":"gpt-4o-mini","id":"gen-7Hq2Lx27TbW {session}"}}'
    conversation = Conversation().start(headers=headers, sessionId=session).ask(body, end=True)
    conversation.head(headers={"x-generation-id": ["gen-7Hq2Lx27TbW"]}).answer(body, end=True)
    [turn] = group(record(conversation))[0].turns
    assert join_chunks(turn.request) == join_chunks(turn.response) == body.encode()


def test_an_answer_that_says_error_is_no_error(record):
    body = 'data: {"content":"test"}\n\ndata: {"content":"error"}\n\n'
    conversation = (
        Conversation().start(headers={"authorization": ["Bearer test"]}).head().answer(body)
    )
    conversation.answer('data: {"error" : "bad key: test"}\n\n', end=True)
    good, bad = group(record(conversation))[0].turns[0].response
    assert (good.data.decode(), b"test" in bad.data) == (body, False)


def test_a_cookie_that_the_upstream_sets_is_a_secret(record):
    conversation = (
        Conversation().start().head(headers={"Set-Cookie": [f"a={KEY}; Path=/"]}).answer(KEY)
    )
    assert join_chunks(group(record(conversation))[0].turns[0].response) == b"REDACTED"


def test_what_cannot_be_searched_is_withheld(record):
    conversation = Conversation().start(headers=KEYED)
    conversation.ask(base64.encodebytes(KEY.encode()).decode(), binary=True)
    conversation.head(status=401, headers={"Content-Encoding": ["gzip"]})
    records = record(conversation.answer(gzip.compress(KEY.encode()), end=True))
    assert records[2].message["params"]["data"] == "REDACTED!"
    assert join_chunks(group(records)[0].turns[0].response) == b"REDACTED"


@pytest.mark.parametrize(
    "reencode",
    [str, lambda raw: raw.replace("4", "\\u0034"), lambda raw: raw.replace(", ", ",\r\n")],
)
@pytest.mark.parametrize(("data", "written"), [(KEY, "REDACTED"), ("4", "4")])
@pytest.mark.parametrize("field", ["data", "agentInvocationId"])
@pytest.mark.parametrize("padding", ["", "é" * 5000], ids=["short", "long"])
def test_the_json_encoding_of_a_frame_changes_nothing(
    tmp_path, reencode, data, written, field, padding
):
    message = Conversation().ask(padding, end=True).records[0].message
    message["params"][field] = padding + data
    with Recorder.open(tmp_path / "t") as recorder:
        recorder.add_request_secrets(URL, KEYED)
        recorder.observe(False, message, reencode(json.dumps(message)).encode())
    [record] = read_shortened(tmp_path / "t")
    assert record.message["params"][field] == padding + written


def test_nothing_raises(tmp_path):
    nested = []
    for _ in range(100_000):
        nested = [nested]
    with Recorder.open(tmp_path / "t") as recorder:
        recorder.add_request_secrets(URL, {"api-key": [KEY.encode()], "x-count": [1]})
        recorder.observe(True, {"method": "llmInference.x", "params": {"headers": nested}}, b"")
        recorder.note(False, KEY)
    recorder.observe(True, {"method": "llmInference.x"}, b"")
    recorder.note(True, "too late")
    first, second = read_shortened(tmp_path / "t")
    assert "could not be recorded" in first.note
    assert "4fQ9" not in second.note


@pytest.mark.parametrize("odd", ["\ud800", KEY, object()], ids=["surrogate", "key", "not JSON"])
def test_a_problematic_frame_does_not_affect_its_batch(tmp_path, odd):
    calls = [r.message for r in Conversation().ask("é").ask("é" * 5000).records[::2]]
    with Recorder.open(tmp_path / "t") as recorder:
        recorder.add_request_secrets(URL, KEYED)
        recorder.observe(False, {"method": "llmInference.x", "new": odd}, b"")
        for call in calls:
            recorder.observe(False, call, json.dumps(call).encode())
    first, *others = read_shortened(tmp_path / "t")
    assert KEY not in str(first)
    assert [record.message for record in others] == calls


def test_a_key_in_one_frame_does_not_affect_a_deeply_nested_one(tmp_path):
    conversation = Conversation().start(headers=KEYED).ask(KEY, end=True)
    conversation.say("runtime", method="llmInference.x", new=json.loads("[" * 600 + "]" * 600))
    with Recorder.open(tmp_path / "t") as recorder:
        conversation.into(recorder)
    assert list(TraceReader(tmp_path / "t"))[-1].message == conversation.records[-1].message


def test_an_identity_that_is_no_string_exempts_nothing(record):
    digits = "493827160593827160593827160593827"
    conversation = Conversation().start(headers={"x-acme": [digits]}, agentId=int(digits))
    assert record(conversation.ask(digits, end=True))[2].message["params"]["data"] == "REDACTED"


FILLS_THE_DISK = """
import resource, sys
from inferwire.traces.recorder import Recorder
with Recorder.open(sys.argv[1]) as recorder:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    try:
        for number in range(50):
            recorder.observe(True, {"id": number, "method": "llmInference.x"}, b"")
            recorder.flush()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    print("traffic went on")
"""


@pytest.mark.skipif(os.name != "posix", reason="resource limits")
def test_a_full_disk_stops_the_recording_loudly_and_not_the_traffic(tmp_path):
    command = [sys.executable, "-c", FILLS_THE_DISK, tmp_path / "t"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "traffic went on\n"
    assert done.stderr.count("has stopped: File too large") == 1
    assert "is incomplete" in done.stderr
    assert len(list(TraceReader(tmp_path / "t"))) >= 5


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_disk_that_is_full_already_is_refused():
    with pytest.raises(TraceError, match="No space"), Recorder.open("/dev/full", overwrite=True):
        pass
