"""Which requests count as the same, and what a miss says."""

import json

import attrs
import pytest

from tests.handlers.replay.recordings import (
    NEW,
    OLD,
    exchange_message,
    make_chat_request,
    open_replay,
)
from tests.support.traces import URL, Conversation

AGENT = "0b7f1a52-3c1d-4e6f-8a9b-0c1d2e3f4a5"


def make_timestamp(second):
    return f"<current_datetime>2027-01-01T00:00:0{second}.000+00:00</current_datetime>\n\n"


def make_tool_history(tool, text, call_id="c"):
    call = {"id": call_id, "function": {"name": tool, "arguments": "{}"}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": text},
    ]


def make_messages_request(run, prompt, lines):
    reminder = "<system_reminder>\nx\n</system_reminder>\n\n\n"
    return {
        "system": [{"type": "text", "text": "You help."}, {"type": "text", "text": run.system}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": reminder + run.stamp + prompt}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "glob"}]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "t", "content": lines}],
            },
        ],
    }


def status(digit, seconds, answer):
    return f"Agent is idle. agent_id: {AGENT}{digit}, elapsed: {seconds}s\n\n{answer}"


def make_agent_listing(seconds):
    return f'  x (id): explore - "x" ({seconds}s, owner: me)'


SAME = {
    "nothing but the run": (make_chat_request(OLD, "hi"), make_chat_request(NEW, "hi")),
    "a path in the project": (
        make_chat_request(OLD, f"see {OLD.cwd}/a."),
        make_chat_request(NEW, f"see {NEW.cwd}/a."),
    ),
    "the session's directory": (
        make_chat_request(OLD, OLD.session_directory),
        make_chat_request(NEW, NEW.session_directory),
    ),
    "this run's directory, named in both": (
        make_chat_request(OLD, f"{OLD.cwd}/app/Dockerfile says: WORKDIR /app"),
        make_chat_request(attrs.evolve(NEW, cwd="/app"), "/app/app/Dockerfile says: WORKDIR /app"),
    ),
    "a longer name": (
        make_chat_request(OLD, f"{OLD.cwd}2 x{OLD.cwd}"),
        make_chat_request(NEW, f"{OLD.cwd}2 x{OLD.cwd}"),
    ),
    "the order of keys": ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    "the order of matches": (
        make_chat_request(OLD, "hi", *make_tool_history("grep", "a\nb")),
        make_chat_request(NEW, "hi", *make_tool_history("grep", "b\na")),
    ),
    "an agent's id and time": (
        make_chat_request(OLD, "hi", *make_tool_history("read_agent", status(1, 3, "ok"))),
        make_chat_request(NEW, "hi", *make_tool_history("read_agent", status(2, 40, "ok"))),
    ),
    "a call that the runtime made": (
        make_chat_request(OLD, "hi", *make_tool_history("read_bash", "ok", f"{AGENT}1")),
        make_chat_request(NEW, "hi", *make_tool_history("read_bash", "ok", f"{AGENT}2")),
    ),
    "reasoning, as the model sent it and as the runtime repeats it": (
        {"input": [{"type": "reasoning", "encrypted_content": "x", "status": "completed"}]},
        {"input": [{"type": "reasoning", "encrypted_content": "x"}]},
    ),
    "the times in a list of agents": (
        make_chat_request(OLD, "hi", *make_tool_history("list_agents", make_agent_listing(1))),
        make_chat_request(NEW, "hi", *make_tool_history("list_agents", make_agent_listing(2))),
    ),
    "the Messages format": (
        make_messages_request(OLD, "hi", "a\nb"),
        make_messages_request(NEW, "hi", "b\na"),
    ),
    "a lone surrogate": (make_chat_request(OLD, "\ud800"), make_chat_request(NEW, "\ud800")),
    "no JSON": (b"\xff plain", b"\xff plain"),
    "odd shapes": ({"messages": [1, {"tool_calls": [{}]}], "input": 3},) * 2,
}
DIFFERENT = {
    "a prompt": (make_chat_request(OLD, "hi"), make_chat_request(NEW, "ho")),
    "white space": (make_chat_request(OLD, "hi"), make_chat_request(NEW, "hi ")),
    "a time that the user wrote": (
        make_chat_request(OLD, make_timestamp(1)),
        make_chat_request(NEW, make_timestamp(2)),
    ),
    "a time after the user's own reminder": (
        make_chat_request(OLD, f"<system_reminder></system_reminder>\n{make_timestamp(1)}"),
        make_chat_request(NEW, f"<system_reminder></system_reminder>\n{make_timestamp(2)}"),
    ),
    "the same on Messages": (
        make_messages_request(OLD, f"</system_reminder>\n{make_timestamp(1)}", ""),
        make_messages_request(NEW, f"</system_reminder>\n{make_timestamp(2)}", ""),
    ),
    "a time in a file": (
        make_chat_request(OLD, "hi", *make_tool_history("view", make_timestamp(1))),
        make_chat_request(NEW, "hi", *make_tool_history("view", make_timestamp(2))),
    ),
    "an environment that the user wrote": (
        make_chat_request(OLD, OLD.system),
        make_chat_request(NEW, NEW.system),
    ),
    "a line that the application added to the environment": (
        make_chat_request(OLD, "hi", system=OLD.system.replace("</env", "* Tier: free\n</env")),
        make_chat_request(NEW, "hi", system=NEW.system.replace("</env", "* Tier: paid\n</env")),
    ),
    "a role that the user wrote": (
        make_chat_request(OLD, OLD.cwd),
        make_chat_request(NEW, "⟨cwd⟩"),
    ),
    "the recording's directory": (make_chat_request(OLD, OLD.cwd), make_chat_request(NEW, OLD.cwd)),
    "an id that the user wrote": (
        make_chat_request(OLD, status(1, 1, "")),
        make_chat_request(NEW, status(2, 1, "")),
    ),
    "the order of a file's lines": (
        make_chat_request(OLD, "hi", *make_tool_history("view", "a\nb")),
        make_chat_request(NEW, "hi", *make_tool_history("view", "b\na")),
    ),
    "a time in an agent's answer": (
        make_chat_request(OLD, "hi", *make_tool_history("read_agent", status(1, 1, "elapsed: 1s"))),
        make_chat_request(NEW, "hi", *make_tool_history("read_agent", status(1, 1, "elapsed: 2s"))),
    ),
    "a setting": (
        make_chat_request(OLD, "hi") | {"model": "a"},
        make_chat_request(NEW, "hi") | {"model": "b"},
    ),
    "a nested cache key": ({"a": {"prompt_cache_key": 1}}, {"a": {"prompt_cache_key": 2}}),
    "a number and its text": ({"a": 1}, {"a": "⟨1⟩"}),
    "a key and a path": ({"a.b": 1}, {"a": {"b": 1}}),
    "a number and a boolean": ({"messages": [1]}, {"messages": [True]}),
    "empty things": ({"a": []}, {"a": {}}),
    "bytes": (b"\xff", b"\xfe"),
}


def encode_body(body):
    return body if isinstance(body, bytes) else json.dumps(body)


async def replay_request(tmp_path, recorded, live, url=URL, ignore=(), headers=()):
    trace = Conversation()
    for number, body in enumerate(recorded):
        name = str(number)
        trace.start(name).ask(encode_body(body), name, end=True).head(name).answer(
            name, name, end=True
        )
    async with open_replay(tmp_path, trace, ignore) as runtime:
        return await runtime.request(url, encode_body(live), headers=dict(headers))


@pytest.mark.parametrize(("recorded", "live"), SAME.values(), ids=SAME)
async def test_the_same_request(tmp_path, recorded, live):
    response = await replay_request(tmp_path, [recorded], live)
    assert (response.status, response.body) == (200, b"0")


@pytest.mark.parametrize(("recorded", "live"), DIFFERENT.values(), ids=DIFFERENT)
async def test_a_different_request(tmp_path, recorded, live):
    response = await replay_request(tmp_path, [recorded], live)
    assert response.status == 400
    assert "no recorded request matches" in response.json()["error"]["message"]


async def test_the_url_counts_but_not_a_key_in_it(tmp_path):
    response = await replay_request(tmp_path, [{}], {}, url=f"{URL}x?key=sk-12345678")
    assert b"completionsx" in response.body
    assert (response.status, b"sk-12345678" in response.body) == (400, False)


@pytest.mark.parametrize("ignore", [[r"\d+", "other|models"], r"\d+|other|models"])
async def test_a_user_can_name_more(tmp_path, ignore):
    url = URL.replace("models", "other")
    assert (
        await replay_request(tmp_path, [{"a": "run 1"}], {"a": "run 22"}, url, ignore)
    ).status == 200
    assert (
        await replay_request(tmp_path, [{"a": "run 1"}], {"a": "ran 22"}, url, ignore)
    ).status == 400


async def test_a_miss_shows_the_nearest_request_around_the_difference(tmp_path):
    padding = "x" * 5000
    recorded = [
        make_chat_request(OLD, text) for text in ("other", f"{padding} cats {padding}", "another")
    ]
    response = await replay_request(
        tmp_path, recorded, make_chat_request(NEW, f"{padding} dogs\x1b {padding}")
    )
    _, json_path, old, new = response.json()["error"]["message"].splitlines()
    assert json_path == "messages[1].content:"
    assert (" cats " in old, " dogs\\u001b " in new, len(new) < 300) == (True, True, True)


async def test_a_miss_in_many_places_is_short(tmp_path):
    message = (await replay_request(tmp_path, [{}], {"a": list(range(99))})).json()["error"][
        "message"
    ]
    assert "(absent)" in message
    assert message.endswith("and 97 more")


@pytest.mark.parametrize("ids", [("r1", "r2"), ("same", "same")])
async def test_new_input_on_a_socket_is_matched_with_its_history(tmp_path, ids):
    def message(prompt, previous=None):
        body = {"type": "response.create", "input": [{"role": "user", "content": prompt}]}
        return json.dumps(body | ({"previous_response_id": previous} if previous else {}))

    def done(response_id, text):
        return json.dumps(
            {"type": "response.completed", "response": {"id": response_id}, "x": text}
        )

    trace = Conversation()
    for topic, response_id in zip(("cats", "dogs"), ids, strict=True):
        trace.socket(topic).ask(message(topic), topic).answer(done(response_id, ""), topic)
        trace.ask(message("more", response_id), topic).answer(done("z", f"on {topic}"), topic)
    trace.socket("c").ask(message("cows"), "c").answer(done(ids[0], ""), "c")

    async with open_replay(tmp_path, trace) as runtime:
        for topic, expected in [("dogs", "on dogs"), ("cats", "on cats"), ("cows", "bad_request")]:
            socket = await runtime.start("wss://models.example/v1/responses", transport="websocket")
            await socket.head()
            first = json.loads(await exchange_message(socket, message(topic)))
            assert expected in await exchange_message(
                socket, message("more", first["response"]["id"])
            )


async def test_a_recording_with_no_request_refuses_every_request(tmp_path):
    trace = Conversation().start("half").ask("{", "half")
    trace.start("refused", transport="websocket").head("refused", status=401)
    async with open_replay(tmp_path, trace) as runtime:
        assert b"the recording has no request" in (await runtime.request(URL, "{}")).body
