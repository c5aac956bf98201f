"""The three guarantees of recording and replay, as seeded properties and as examples."""

import base64
import itertools
import json
import random
import re
import shutil
import string

import pytest

from inferwire.handlers.replay import replay
from inferwire.testing import scripted_runtime
from inferwire.traces.exchanges import group
from inferwire.traces.files import TraceReader
from inferwire.traces.formats import ResponseReader
from inferwire.traces.recorder import Recorder
from tests.handlers.replay.recordings import OLD, make_chat_request, record_conversation
from tests.support.docs import ROOT
from tests.support.model import Call, make_chat_events, make_response_events
from tests.support.traces import URL, Conversation
from tests.support.vendors import encode_vendor_sse, make_google_events, make_messages_events

FORMATS = [make_chat_events, make_response_events, make_messages_events, make_google_events]
SOCKET = "wss://models.example/v1/responses"
KEY = "made-up-4fQ9zLx27TbWk3Jd8"


def make_key(source, prefix=None):
    alphabet = string.ascii_letters + string.digits
    if prefix is None:
        prefix = source.choice(["", "sk-", "key_"])
        alphabet += source.choice(["", "-_", "+/"])
    return prefix + "".join(source.choices(alphabet, k=source.randint(24, 60))) + "7Z"


def split_randomly(source, text, max_length):
    while text:
        length = source.randint(1, max_length)
        yield text[:length]
        text = text[length:]


def make_answer(source, text):
    """Return `text` as small deltas, or as the arguments of two tool calls."""
    if source.random() < 0.5:
        return list(split_randomly(source, text, 6))
    return [Call("bash", json.dumps({"command": text}))] * 2


def add_exchange(trace, body, chunks=("ok",), name="r", status=200, **fields):
    trace.start(name, **fields).ask(json.dumps(body), name, end=True).head(name, status=status)
    for chunk in chunks:
        trace.answer(chunk, name)
    return trace.answer("", name, end=True)


def make_stream(source, body, text, **fields):
    """Return a trace in which the model says `text`, in a random format and random chunks."""
    make_events = source.choice(FORMATS)
    events = list(make_events(make_answer(source, text)))
    if make_events is make_chat_events and "tool_calls" in str(events):  # Interleave the calls.
        half = len(events) // 2
        events[1:-1] = [
            e for pair in zip(events[1:half], events[half:-1], strict=True) for e in pair
        ]
    data = "".join(encode_vendor_sse(events))
    if source.random() < 0.3:
        data = data.replace("/", "\\/")
    chunks = split_randomly(source, data, source.choice([20, 300, 5000]))
    return add_exchange(
        Conversation(), body, [c.encode() if source.random() < 0.2 else c for c in chunks], **fields
    )


def read_answer(body):
    reader = ResponseReader(content=True)
    reader.feed(body)
    parts = reader.message.parts
    return {json.loads(p.text)["command"] if p.kind == "tool_call" else p.text for p in parts}


def assert_hidden(path, key):
    """No eight consecutive characters are in the file, a decoded body or a joined answer."""
    texts = [path.read_text(encoding="utf-8")]
    for turn in (turn for exchange in group(TraceReader(path)) for turn in exchange.turns):
        request, response = (b"".join(c.data for c in x) for x in (turn.request, turn.response))
        texts += [request.decode(), response.decode(), *read_answer(response)]
    text = "".join(texts).replace("\\", "")
    assert [key[i : i + 8] for i in range(len(key) - 7) if key[i : i + 8] in text] == []


async def replay_once(path, body, url=URL, **fields):
    async with scripted_runtime(replay(path)) as runtime:
        return await runtime.request(url, json.dumps(body), **fields)


@pytest.mark.parametrize("seed", range(60))
async def test_a_replay_says_what_the_model_said_with_this_runs_key(tmp_path, seed):
    source = random.Random(seed)
    old, new, file_key = make_key(source), make_key(source), make_key(source, "ghp_")
    words = source.choices(["{key}", "{file}", "é日本", '"a\\b"', "REDACTED", "sk-", "x"], k=6)
    template = source.choice([" ", ",", "\n"]).join(["{key}", *words])
    prompt = {"prompt": f"{file_key} {old}"}
    trace = make_stream(
        source, prompt, template.format(key=old, file=file_key), headers={"api-key": [old]}
    )
    path = record_conversation(tmp_path, trace)
    assert_hidden(path, old)
    assert_hidden(path, file_key)
    # The prompt has this run's key, or still the recorded one.
    key = source.choice([old, new])
    response = await replay_once(path, {"prompt": f"{file_key} {key}"}, headers={"api-key": new})
    assert read_answer(response.body) == {template.format(key=key, file=file_key)}


@pytest.mark.parametrize("seed", range(40))
async def test_no_credential_can_be_recovered(tmp_path, seed):
    source = random.Random(seed)
    is_known = source.random() < 0.7
    key = make_key(source) if is_known else make_key(source, source.choice(["sk-", "AIza"]))
    echoed = key[source.randint(0, 4) : -source.randint(1, 4)] if is_known else key
    headers = {"authorization": [f"Bearer {key}"]} if is_known else {}
    path = record_conversation(
        tmp_path, make_stream(source, {}, f"It is {echoed}.", headers=headers)
    )
    assert_hidden(path, key)
    response = await replay_once(path, {})
    assert (response.status, b"REDACTED" in response.body) == (400, False)
    assert "has a hidden value" in response.json()["error"]["message"]


@pytest.mark.parametrize("seed", range(40))
async def test_requests_that_differ_in_a_hidden_value_never_match(tmp_path, seed):
    source = random.Random(seed)
    first, second, third = (make_key(source, "ghp_" if seed % 4 == 0 else "t") for _ in range(3))

    def make_request(value):
        return [
            ({"prompt": f"use {value}"}, {}),
            ({}, {"headers": {"x-tenant": [value]}}),
            ({}, {"url": f"{URL}?region={value}"}),
            ({}, {"url": f"https://models.example/openai/deployments/{value}/chat"}),
        ][seed % 4]

    trace = Conversation()
    for name, value in (("first", first), ("second", second)):
        body, fields = make_request(value)
        add_exchange(trace, body, [name], name, **fields)
    path = record_conversation(tmp_path, trace)
    assert_hidden(path, first)
    async with scripted_runtime(replay(path)) as runtime:
        for value, expected in ((third, b"no recorded"), (second, b"second"), (first, b"first")):
            body, fields = make_request(value)
            response = await runtime.request(fields.pop("url", URL), json.dumps(body), **fields)
            assert expected in response.body
            assert value.encode() not in response.body


@pytest.mark.parametrize(
    ("recorded", "live", "status"),
    [
        ({"url": f"{URL}?region=eu"}, {"url": f"{URL}?region=eu"}, 200),
        ({"url": f"{URL}?region=eu"}, {"url": f"{URL}?region=us"}, 400),
        ({"url": f"{URL}?key={KEY}"}, {"url": f"{URL}?key=x"}, 200),
        ({"url": URL.replace("//", "//me:hunter2@")}, {}, 200),
        ({"headers": {"x-tier": ["free"]}}, {"headers": {"x-tier": ["paid"]}}, 400),
        ({"headers": {"x-tier": ["free"]}}, {}, 400),
        ({}, {"headers": {"anthropic-beta": ["x"]}}, 400),
        ({"headers": {"x-acme": [f"Bearer {KEY}"]}}, {"headers": {"x-acme": ["x"]}}, 200),
        ({"headers": {"api-key": [KEY], "x-request-id": ["1"]}}, {}, 200),
        (
            {"headers": {"x-affinity": ["a"]}, "sessionId": "a"},
            {"headers": {"x-affinity": ["b"]}, "session_id": "b"},
            200,
        ),
    ],
)
async def test_the_url_and_headers_are_compared_except_credentials(
    tmp_path, recorded, live, status
):
    path = record_conversation(tmp_path, add_exchange(Conversation(), {}, **recorded))
    assert (await replay_once(path, {}, **live)).status == status


async def test_a_header_can_be_ignored_by_name(tmp_path):
    path = record_conversation(tmp_path, add_exchange(Conversation(), {}, headers={"x-job": ["a"]}))
    async with scripted_runtime(replay(path, ["X-Job"])) as runtime:
        assert (await runtime.request(URL, "{}", headers={"x-job": "b"})).status == 200


@pytest.mark.parametrize("header", ["x-tenant", "api-key"])
async def test_each_tenant_gets_its_own_answer_with_its_name_restored(tmp_path, header):
    tenants = ["acme2024prod", "globex2025dev"] if header == "x-tenant" else [KEY, KEY[::-1]]
    trace = Conversation()
    for number, tenant in enumerate(tenants):
        answer = f"echo {tenant} > {number}.txt"
        add_exchange(trace, {"a": tenant}, [answer], str(number), headers={header: [tenant]})
    path = record_conversation(tmp_path, trace)
    assert_hidden(path, tenants[0])
    async with scripted_runtime(replay(path)) as runtime:
        for number in (1, 0):
            tenant = tenants[number]
            response = await runtime.request(
                URL, json.dumps({"a": tenant}), headers={header: tenant}
            )
            assert response.body.decode() == f"echo {tenant} > {number}.txt"


async def test_a_key_in_websocket_deltas_and_in_a_messages_headers(tmp_path):
    def make_message(key):
        return json.dumps({"type": "response.create", "input": [], "headers": {"X-Key": key}})

    trace = Conversation().socket().ask(make_message(KEY))
    for event in make_response_events([KEY[i : i + 4] for i in range(0, len(KEY), 4)]):
        trace.answer(event)
    path = record_conversation(tmp_path, trace)
    assert not [i for i in range(8, 24, 4) if f'\\"{KEY[i : i + 4]}' in path.read_text()]
    async with scripted_runtime(replay(path)) as runtime:
        socket = await runtime.start(SOCKET, transport="websocket")
        await socket.send(make_message("other-key"), end=True)
        events = map(json.loads, (await socket.finished()).chunks)
    assert "".join(event.get("delta", "") for event in events) == "other-key"


async def test_an_error_that_echoes_most_of_the_key_is_replayed_for_each_retry(tmp_path):
    trace = add_exchange(
        Conversation(), {}, [f"bad {KEY[:-3]}..."], status=401, headers={"api-key": [KEY]}
    )
    path = record_conversation(tmp_path, trace)
    assert_hidden(path, KEY)
    async with scripted_runtime(replay(path)) as runtime:
        for _ in range(2):
            response = await runtime.request(
                URL, "{}", headers={"api-key": "mine"}, agent_invocation_id="1"
            )
            assert (response.status, response.body) == (401, b"bad mine...")


async def test_a_token_in_a_response_body_is_replaced_by_one_of_this_run(tmp_path):
    body = json.dumps({"session_token": KEY, "tokenizer": "o200k_base"}, indent=1)
    trace = add_exchange(Conversation(), {}, split_randomly(random.Random(1), body, 9))
    path = record_conversation(tmp_path, add_exchange(trace, {"state": KEY}, name="next"))
    assert_hidden(path, KEY)
    async with scripted_runtime(replay(path)) as runtime:
        issued = (await runtime.request(URL, "{}")).json()
        assert (issued["session_token"][:9], issued["tokenizer"]) == ("replayed-", "o200k_base")
        assert (
            await runtime.request(URL, json.dumps({"state": issued["session_token"]}))
        ).body == b"ok"


@pytest.mark.parametrize("encode", [str, str.encode])
async def test_a_key_that_a_handler_adds_is_removed_from_the_prompt_before_it(tmp_path, encode):
    async def add_key(exchange):
        await exchange.read()
        keyed = exchange.with_headers({"x-gateway-key": KEY})
        assert_hidden(path, KEY)
        await keyed.respond(200, body=f"saw {KEY}")

    body = {"prompt": f"{KEY} " * 3}
    with Recorder.open(path := tmp_path / "t") as recorder:
        async with scripted_runtime(add_key, recorder=recorder) as runtime:
            assert (await runtime.request(URL, encode(json.dumps(body)))).status == 200
    assert (await replay_once(path, body)).body.decode() == f"saw {KEY}"
    miss = await replay_once(path, {"prompt": f"{KEY[::-1]} " * 3})
    assert (b"(withheld)" in miss.body, KEY[::-1].encode() in miss.body) == (True, False)


def test_a_guessable_credential_has_no_digest_that_confirms_a_guess(tmp_path):
    basic = "Basic " + base64.b64encode(b"administrator:hunter2024").decode()
    headers = {"authorization": [basic], "api-key": ["Summer2024"], "x-tenant": ["acme2024prod"]}
    path = record_conversation(tmp_path, add_exchange(Conversation(), {}, headers=headers))
    [exchange] = group(TraceReader(path))
    assert [value[:10] for [value] in exchange.headers.values()] == ["REDACTED~h"] * 2 + [
        "REDACTED~s"
    ]


def write_version_1(directory, trace):
    lines = [{"format": "inferwire-trace", "version": 1}] + [
        {"time": r.time, "sender": r.sender, "receiver": r.receiver, "message": r.message}
        for r in trace.records
    ]
    (directory / "t").write_text("\n".join(map(json.dumps, lines)))
    return directory / "t"


async def test_version_1_replays_unless_that_would_serve_a_placeholder_or_guess(tmp_path):
    trace = Conversation()
    hidden = {"x-a": ["REDACTED"]}
    add_exchange(trace, {"a": "REDACTED"}, url=f"{URL}?key=REDACTED", headers=hidden)
    add_exchange(trace, {"b": 1}, ["echo REDACTED"], "b", headers=hidden)
    for session, body in itertools.product("12", ({"tenant": "REDACTED"}, {"c": 1})):
        add_exchange(trace, body, name=session, sessionId=session, headers=hidden)
    path, headers = write_version_1(tmp_path, trace), {"api-key": KEY, "x-a": "acme2024prod"}
    assert (await replay_once(path, {"a": KEY}, f"{URL}?key=x", headers=headers)).body == b"ok"
    for body in ({"b": 1}, {"c": 1}, {"tenant": "acme2024prod"}):
        response = await replay_once(path, body, headers=headers)
        assert (response.status, b"version 1" in response.body) == (400, True)


@pytest.mark.parametrize(
    ("query", "headers", "status"),
    [
        ("?region=us", {"x-tier": "paid", "anthropic-beta": "a", "api-key": "k"}, 200),
        ("?region=us", {"x-tier": "paid", "anthropic-beta": "b"}, 400),
        ("?region=us", {"x-tier": "paid", "anthropic-beta": "a", "x-tenant": "acme"}, 400),
        ("?region=us", {"anthropic-beta": "a"}, 400),
        ("?zone=us", {"x-tier": "paid", "anthropic-beta": "a"}, 400),
    ],
)
async def test_version_1_compares_what_it_stores_and_warns_about_the_rest(
    tmp_path, caplog, query, headers, status
):
    recorded = {"x-tier": ["REDACTED"], "anthropic-beta": ["a"], "authorization": ["REDACTED"]}
    trace = add_exchange(Conversation(), {}, url=f"{URL}?region=REDACTED", headers=recorded)
    response = await replay_once(write_version_1(tmp_path, trace), {}, URL + query, headers=headers)
    assert response.status == status
    expected = ["region", "x-tier"] if status == 200 else []
    assert re.findall(r"does not store the value of (\S+),", caplog.text) == expected


async def test_the_sample_of_version_2_replays(tmp_path):
    path = shutil.copy(ROOT / "tests/samples/trace-2.jsonl", tmp_path)
    headers = {"api-key": "this-runs-key", "x-tenant": "acme2024prod"}
    response = await replay_once(path, make_chat_request(OLD, "acme2024prod"), headers=headers)
    assert read_answer(response.body) == {"acme2024prod uses this-runs-key"}
    assert (await replay_once(path, {})).body == b"from the second runtime"


def test_a_key_in_a_burst_of_compact_chat_events(tmp_path):
    events = list(make_chat_events(["word "] * 20 + list(KEY)))[1:-1]
    burst = "".join(f"data: {json.dumps(event, separators=(',', ':'))}\n\n" for event in events)
    trace = add_exchange(Conversation(), {}, [burst], headers={"api-key": [KEY]})
    assert_hidden(record_conversation(tmp_path, trace), KEY)
