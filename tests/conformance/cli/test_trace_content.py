import json
import stat
import tracemalloc

import pytest

from inferwire.traces.files import write_trace
from tests.runtime.applications import PROGRAM
from tests.support.browser import NARROW, WIDE, fits_viewport, open_page
from tests.support.cli import inferwire
from tests.support.model import encode_sse, make_chat_events, make_tool_prompt
from tests.support.runtime import Session, command, environment, open_peer, open_process
from tests.support.traces import Conversation
from tests.support.vendors import VendorModel

MARKUP = '</pre><img src=x onerror=alert(1)><!--content 0-->\x1b[2J\u202e\n "content": 0\n'


def iter_attempts(node):
    yield from node.get("attempts", [])
    for child in node.get("sessions", node.get("children")):
        yield from iter_attempts(child)


def read_attempts(path, *options):
    result = inferwire("trace", path, "--json=-", *options)
    return sorted(iter_attempts(json.loads(result.stdout)), key=lambda attempt: attempt["started"])


def list_texts(content):
    return [part["text"] for message in content["messages"] for part in message["parts"]]


def make_messages(*texts):
    roles = ["system", *(["user", "assistant"] * len(texts))]
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def add_call(conversation, messages, answer="ok", body=(), **fields):
    request_id = str(len(conversation.records))
    conversation.start(request_id, **fields)
    conversation.ask({"model": "gpt", "messages": messages, **dict(body)}, request_id, end=True)
    events = "".join(encode_sse(make_chat_events([answer])))
    return conversation.head(request_id).answer(events, request_id, end=True)


@pytest.fixture
def save_trace(tmp_path):
    def save(conversation):
        write_trace(tmp_path / "t.jsonl", conversation.records)
        return tmp_path / "t.jsonl"

    return save


@pytest.mark.parametrize(
    ("wire_format", "api"),
    [
        ("chat", "chat"),
        ("responses", "responses"),
        ("websocket", "responses"),
        ("messages", "messages"),
        ("google", "google"),
    ],
)
async def test_a_tool_loop_of_the_real_runtime(tmp_path, wire_format, api):
    (tmp_path / "notes.txt").write_text("remember the milk")
    prompt = make_tool_prompt("view", path=str(tmp_path / "notes.txt"))
    path = tmp_path / "t.jsonl"
    runtime_path, *arguments = command("--stdio")
    variables = {"INFERWIRE_RUNTIME_PATH": runtime_path, "INFERWIRE_RECORD": str(path)}
    options = {"env": environment(tmp_path / "home", **variables), "cwd": tmp_path}
    with VendorModel(wire_format) as model:
        async with (
            open_process([PROGRAM, *arguments], **options) as process,
            open_peer(process.stdio) as peer,
        ):
            await peer.call("connect")
            session = await Session.create(peer, model.url, **model.make_session_settings())
            answers = [await session.turn(prompt), await session.turn("thanks")]
            await process.stdin.aclose()
            await process.wait()
    attempts = read_attempts(path, "--content")
    assert [(a["model"], a["usage"]["input"]) for a in attempts] == [(model.model_name, 11)] * 3
    first, second, third = contents = [attempt["content"] for attempt in attempts]
    assert [(c["format"], c["departure"]) for c in contents] == [(api, None)] * 3
    assert ("view" in first["tools"], second["tools"]) == (True, None)
    assert first["messages"][0]["role"] == "system"
    assert list_texts(first)[-1].endswith(prompt)
    [call] = first["answer"]
    assert (call["kind"], call["name"], call["text"]) == ("tool_call", "view", prompt[9:])
    [[result]] = [message["parts"] for message in second["messages"]]
    assert (result["kind"], result["call_id"]) == ("tool_result", call["call_id"])
    assert "remember the milk" in result["text"]
    assert [c["answer"][0]["text"].strip() for c in (second, third)] == [a.strip() for a in answers]
    [text] = list_texts(third)
    assert text.endswith("thanks")


def test_a_departure_is_located_and_unchanged_history_is_not_repeated(save_trace):
    conversation = add_call(Conversation(), make_messages("It is Monday", "a"))
    add_call(conversation, make_messages("It is Monday", "a", "ok", "a"))
    add_call(conversation, make_messages("other agent", "x"), agentId="other")
    add_call(conversation, make_messages("summarize"), interactionType="conversation-compaction")
    history = make_messages("It is Friday", "a", "ok", "a", "ok", "c")
    add_call(conversation, history)
    add_call(conversation, history)
    add_call(
        conversation, history, body={"tools": [{"function": {"name": "t"}, "type": "function"}]}
    )
    add_call(conversation, history, body={"model": "other"})
    path = save_trace(conversation)
    contents = [attempt["content"] for attempt in read_attempts(path, "--content")]
    assert [(list_texts(c), c["departure"] and c["departure"]["path"]) for c in contents] == [
        (["It is Monday", "a"], None),
        (["a"], None),
        (["other agent", "x"], None),
        (["summarize"], "messages[0]"),
        (["It is Friday", "c"], "messages[0]"),
        ([], None),
        ([], "tools"),
        ([], "model"),
    ]
    assert contents[4]["departure"] == {
        "path": "messages[0]",
        "offset": 6,
        "previous": "It is Monday",
        "current": "It is Friday",
    }
    assert (
        "previous request at messages[0], character 6"
        in inferwire("trace", path, "--content").stdout
    )


def test_a_reconnected_websocket_resends_the_history_without_a_departure(save_trace):
    def send_turn(request_id, texts, **fields):
        items = make_messages("unused", *texts)[1:]
        body = {"type": "response.create", "instructions": "s", "input": items, **fields}
        output = [{"role": "assistant", "content": texts[-1].upper()}]
        event = {"type": "response.completed", "response": {"output": output}}
        conversation.ask(body, request_id).answer(event, request_id)

    conversation = Conversation().socket("first")
    send_turn("first", ["a"])
    send_turn("first", ["b"], previous_response_id="1")
    send_turn("first", ["b"], previous_response_id="1")
    send_turn("first", ["b"], previous_response_id="2")
    conversation.socket("second")
    send_turn("second", ["a", "A", "b", "B", "b", "B", "c"])
    send_turn("second", ["d"], previous_response_id="3", instructions="changed")
    contents = [a["content"] for a in read_attempts(save_trace(conversation), "--content")]
    assert [(list_texts(c), c["departure"] and c["departure"]["path"]) for c in contents] == [
        (["s", "a"], None),
        (["b"], None),
        (["b"], None),
        (["b"], None),
        (["c"], None),
        (["changed", "d"], "instructions"),
    ]


def test_an_error_event_in_a_200_stream_is_a_failed_attempt(save_trace):
    conversation = Conversation().start().ask({"model": "gpt"}, end=True).head()
    conversation.answer('data: {"error": {"mess').answer('age": "overloaded"}}\n\n', end=True)
    path = save_trace(conversation)
    [attempt] = read_attempts(path)
    assert (attempt["model"], attempt["outcome"], attempt["error"]) == (
        "gpt",
        "failed",
        "overloaded",
    )
    assert "1 failed" in inferwire("trace", path).stdout


def test_content_is_shown_only_on_request_and_in_private_files(save_trace, tmp_path):
    path = save_trace(add_call(Conversation(), make_messages("s", "a prompt"), "an answer"))
    for name, options in (("plain", []), ("content", ["--content"])):
        files = [tmp_path / f"{name}.json", tmp_path / f"{name}.html"]
        result = inferwire("trace", path, "--json", files[0], "--html", files[1], *options)
        for text in (result.stdout, *(file.read_text() for file in files)):
            assert ("a prompt" in text, "an answer" in text) == (bool(options),) * 2
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


def test_untrusted_content_stays_text(save_trace, tmp_path):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 5000}}
    conversation = add_call(Conversation(), make_messages("s", MARKUP), MARKUP, {"model": MARKUP})
    add_call(conversation, make_messages("s", [{"text": "x" * 500}, image]), body={"model": MARKUP})
    path = save_trace(conversation)
    output = inferwire("trace", path, "--content", "--html", tmp_path / "t.html").stdout
    assert all(line.isprintable() for line in output.split("\n"))
    assert "user attachment image_url" in output
    assert "AAAA" not in output
    assert read_attempts(path, "--content")[0]["content"]["answer"][0]["text"] == MARKUP
    with open_page(tmp_path / "t.html") as page:
        assert page.locator("img").count() == 0
        assert "<img src=x" in page.locator(".answer").first.inner_text()
        assert "messages[1], character 0" in page.inner_text(".departure")
        assert page.locator(".badge.warn").all_inner_texts() == ["prefix changed"]
        assert fits_viewport(page, WIDE)
        assert fits_viewport(page, NARROW)


def test_memory_does_not_grow_with_the_content(save_trace, tmp_path):
    conversation = Conversation()
    for number in range(100):
        text = f"{number}" + "x" * 100_000
        add_call(conversation, make_messages("s", text), text, sessionId=f"{number}")
    path = save_trace(conversation)
    outputs = ["--json", tmp_path / "t.json", "--html", tmp_path / "t.html"]
    inferwire("trace", path, "-q", *outputs)  # Imports the modules and compiles the templates.
    tracemalloc.start()
    try:
        inferwire("trace", path, "-q", "--content", *outputs)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert min(file.stat().st_size for file in outputs[1::2]) > 20_000_000
