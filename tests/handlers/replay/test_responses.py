"""Which recorded response is served, and its conversion for the new run."""

import json

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from inferwire.handlers.replay import replay
from inferwire.handlers.replay._variables import Substitution
from tests.handlers.replay.recordings import (
    NEW,
    OLD,
    exchange_message,
    make_chat_request,
    open_replay,
    write_conversation,
)
from tests.support.model import (
    Call,
    encode_sse,
    make_chat_events,
    make_response_events,
    split_arguments,
)
from tests.support.traces import URL, Conversation

SOCKET = "wss://models.example/v1/responses"
HALF = 'data: {"half":1}\n\n'


def add_request(name="r", trace=None, body="{}", **fields):
    return (trace or Conversation()).start(name, **fields).ask(body, name, end=True)


async def replay_in_new_run(tmp_path, body):
    trace = add_request(body=json.dumps(make_chat_request(OLD, "hi")))
    trace.head(headers={"content-length": ["1"], "set-cookie": ["REDACTED"], "x-request-id": ["7"]})
    async with open_replay(tmp_path, trace.answer(body, end=True)) as runtime:
        response = await runtime.request(URL, json.dumps(make_chat_request(NEW, "hi")))
    assert response.headers == {"x-request-id": ["7"]}
    return response.body.decode()


def parse_events(body):
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data: {")]


def arguments(run, spell=json.dumps):
    return spell(
        {"path": f"{run.cwd}/a", "note": f"x\n{run.session_directory}", "other": f"{OLD.cwd}le"}
    )


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda value: json.dumps(value, ensure_ascii=False),
        lambda value: json.dumps(value).replace("/", "\\/"),
    ],
)
async def test_paths_in_interleaved_chat_tool_calls(tmp_path, spell):
    call = Call("view", arguments(OLD, spell))
    first, *middle, last = make_chat_events([call, call])
    half = len(middle) // 2
    mixed = [event for pair in zip(middle[:half], middle[half:], strict=True) for event in pair]
    body = await replay_in_new_run(tmp_path, "".join(encode_sse([first, *mixed, last])))
    texts = ["", ""]
    for event in parse_events(body):
        for call in event["choices"][0]["delta"].get("tool_calls", []):
            texts[call["index"]] += call["function"].get("arguments", "")
    assert [json.loads(text) for text in texts] == [json.loads(arguments(NEW))] * 2
    assert body.endswith("data: [DONE]\n\n")


async def test_paths_in_responses_events(tmp_path):
    answer = [*split_arguments(f"See {OLD.cwd}/a."), Call("view", arguments(OLD))]
    events = parse_events(
        await replay_in_new_run(tmp_path, "".join(encode_sse(make_response_events(answer))))
    )

    def streamed(kind):
        return "".join(e["delta"] for e in events if e["type"] == f"response.{kind}.delta")

    call, message = events[-1]["response"]["output"]
    assert streamed("output_text") == message["content"][0]["text"] == f"See {NEW.cwd}/a."
    assert streamed("function_call_arguments") == call["arguments"]
    assert json.loads(call["arguments"]) == json.loads(arguments(NEW))


async def test_paths_in_messages_events(tmp_path):
    deltas = [
        {"type": "input_json_delta", "partial_json": p} for p in split_arguments(arguments(OLD))
    ]
    events = [{"type": "content_block_delta", "index": 1, "delta": delta} for delta in deltas]
    body = await replay_in_new_run(tmp_path, "".join(encode_sse(events)).replace("\n", "\r\n"))
    text = "".join(event["delta"]["partial_json"] for event in parse_events(body))
    assert json.loads(text) == json.loads(arguments(NEW))


async def test_paths_in_a_body_that_is_not_streamed(tmp_path):
    body = await replay_in_new_run(
        tmp_path, json.dumps({"texts": [OLD.cwd, OLD.session_directory]})
    )
    assert json.loads(body) == {"texts": [NEW.cwd, NEW.session_directory]}


async def test_an_answer_with_no_path_keeps_its_bytes(tmp_path):
    body = ': hi\r\nevent: x\r\ndata:{ "a" : 1.10 }\r\n\r\ndata: not JSON\n\n'
    assert await replay_in_new_run(tmp_path, body) == body


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("/ab. ", max_size=4)))
def test_where_a_text_is_cut_does_not_change_its_renaming(fragments):
    substitution = Substitution({"/a": "/b", "/a/b": "X", "/b": "/a"})
    renamed = substitution.apply_across(fragments)
    assert len(renamed) == len(fragments)
    assert "".join(renamed) == substitution.apply("".join(fragments))


async def test_only_the_last_attempt_of_each_invocation_and_those_in_order(tmp_path):
    trace = Conversation()
    for name, invocation, status in [("a", "1", 429), ("b", "1", 200), ("c", "2", 500)]:
        add_request(name, trace, agentInvocationId=invocation)
        trace.head(name, status=status).answer(name, name, end=True)
    async with open_replay(tmp_path, trace) as runtime:
        responses = [await runtime.request(URL, "{}") for _ in range(2)]
    assert [response.body for response in responses] == [b"b", b"c"]
    assert (responses[1].status, responses[1].headers) == (500, {"x-should-retry": ["false"]})


async def test_an_answer_that_the_runtime_dropped_after_its_last_event_is_whole(tmp_path):
    trace = add_request().head().answer("data: [DONE]\n\n").answer("", accepted=False)
    async with open_replay(tmp_path, trace) as runtime:
        assert (await runtime.request(URL, "{}")).error is None


@pytest.mark.parametrize(
    ("ending", "message", "seconds"),
    [
        (lambda trace: trace, "the recording stops", 0),
        (lambda trace: trace.answer("", error={"message": "reset"}), "failed: reset", 0),
        (lambda trace: trace.wait(60).ask("", cancel=True), "was aborted", 65),
    ],
)
async def test_part_of_an_answer_never_passes_for_all(
    tmp_path, autojump_clock, ending, message, seconds
):
    async with open_replay(tmp_path, ending(add_request().head().answer(HALF))) as runtime:
        response = await runtime.request(URL, "{}", agent_invocation_id="1")
        assert (response.body.decode(), message in response.error) == (HALF, True)
        retry = await runtime.request(URL, "{}", agent_invocation_id="1")
        assert (retry.status, message in retry.body.decode()) == (400, True)
        assert round(trio.current_time()) == seconds

    async with open_replay(tmp_path, ending(add_request())) as runtime:
        assert (await runtime.request(URL, "{}")).status == 400

    async with open_replay(
        tmp_path, ending(Conversation().socket().ask("{}").answer("x"))
    ) as runtime:
        socket = await runtime.start(SOCKET, transport="websocket")
        assert await exchange_message(socket, "{}") == "x"
        error = json.loads(await socket.receive())["error"]
        assert (error["code"], message in error["message"]) == ("bad_request", True)


async def test_a_socket_keeps_its_initial_messages_and_the_kinds_of_its_messages(tmp_path):
    trace = Conversation().socket().answer("hello").ask(b"\xff").answer(b"\x00").answer("")
    trace.ask("later")
    add_request("http", trace, url=SOCKET.replace("wss", "https"))
    trace.head("http", status=403).answer("no entry", "http", end=True)
    async with open_replay(tmp_path, trace) as runtime:
        socket = await runtime.start(SOCKET, transport="websocket")
        assert await socket.receive() == "hello"
        assert [await exchange_message(socket, b"\xff"), await socket.receive()] == [b"\x00", ""]
        assert "403 no entry" in await exchange_message(socket, "{}")
        await socket.send(end=True)
        assert (await socket.finished()).error is None
        elsewhere = await runtime.start(f"{SOCKET}/2", transport="websocket")
        assert (await elsewhere.finished()).status == 400


def test_a_recording_that_a_crash_truncated_still_opens(tmp_path, caplog):
    path = write_conversation(tmp_path, add_request().head().answer("ok", end=True))
    path.write_bytes(path.read_bytes()[:-9])
    replay(path)
    assert "middle of its last line" in caplog.text


async def test_a_dropped_incomplete_response_waits_for_an_abort(tmp_path, autojump_clock):
    trace = add_request().head().wait(60).answer(HALF, accepted=False)
    async with open_replay(tmp_path, trace) as runtime:
        assert "was aborted" in (await runtime.request(URL, "{}")).error
    assert round(trio.current_time()) == 65
