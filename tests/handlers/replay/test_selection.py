"""Serving each response once, to the right requester, in the recorded order."""

import json
import tempfile

import attrs
import pytest
import trio

from inferwire.handlers.replay import finish_replay, read_replay_report, replay
from inferwire.testing import scripted_runtime
from tests.handlers.replay.recordings import OLD, make_chat_request, open_replay, write_conversation
from tests.support.model import make_response_events
from tests.support.traces import URL, Conversation


def make_trace(*bodies):
    """The response to each body is its index."""
    trace = Conversation()
    for name, body in ((str(index), json.dumps(body)) for index, body in enumerate(bodies)):
        trace.start(name).ask(body, name, end=True).head(name).answer(name, name, end=True)
    return trace


async def request_bodies(handler, *bodies):
    """Return each response's body, or None for a miss."""
    async with scripted_runtime(handler) as runtime:
        responses = [await runtime.request(URL, json.dumps(body)) for body in bodies]
    return [response.json() if response.status == 200 else None for response in responses]


@pytest.mark.parametrize(("repeat", "expected"), [(False, [0, 1, None]), (True, [0, 1, 0])])
async def test_a_response_is_served_once_unless_repeated(tmp_path, repeat, expected):
    handler = replay(write_conversation(tmp_path, make_trace({}, {})), repeat=repeat)
    assert await request_bodies(handler, {}, {}, {}) == expected
    assert len(handler.get_report().misses) == expected.count(None)


async def test_unused_responses_are_reported(tmp_path, caplog):
    handler = replay(write_conversation(tmp_path, make_trace({}, make_chat_request(OLD, "later"))))
    await request_bodies(handler, {})
    handler.finish()
    assert handler.get_report().unused == [f"{URL}: 'later'"]
    assert "1 of 2 recorded responses were unused" in caplog.text


async def test_replays_with_one_run_id_share_their_state(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = write_conversation(tmp_path, make_trace({}, {}, {"other": 1}))
    assert [await request_bodies(replay(path, run_id=x), {}) for x in "aaab"] == [
        [0],
        [1],
        [None],
        [0],
    ]
    report = read_replay_report(path, "a")
    assert (len(report.misses), len(report.unused)) == (1, 1)
    assert finish_replay(path, "a") == report
    assert len(read_replay_report(path, "a").unused) == 3


async def test_a_fallback_handles_misses(tmp_path):
    async def fallback(exchange):
        await exchange.respond(200, body="7")

    handler = replay(write_conversation(tmp_path, make_trace({})), fallback=fallback)
    assert await request_bodies(handler, {}, {}) == [0, 7]


@pytest.mark.parametrize(
    ("recorded", "live", "expected"),
    [
        (["/a/billing", "/a/search"], ["/b/search", "/b/search", "/b/billing"], [1, None, 0]),
        (["/a/billing", "/a/search"], ["/a/other"], [None]),
        (["/a/billing/src", "/a/search/src"], ["/b/search/src", "/b/billing/src"], [1, 0]),
        (["/a/app/search", "/a/app"], ["/b/checkout", "/b/checkout/search"], [1, 0]),
        (["/tmp/tmpabcd", "/tmp/tmpefgh"], ["/tmp/tmpijkl", "/tmp/tmpmnop"], [0, 1]),
    ],
)
async def test_one_prompt_in_several_directories(tmp_path, recorded, live, expected):
    def make_bodies(directories):
        return [make_chat_request(attrs.evolve(OLD, cwd=cwd), "hi") for cwd in directories]

    handler = replay(write_conversation(tmp_path, make_trace(*make_bodies(recorded))))
    assert await request_bodies(handler, *make_bodies(live)) == expected


@pytest.mark.parametrize("is_turn_requested", [True, False])
async def test_a_response_waits_for_what_it_overlapped(tmp_path, autojump_clock, is_turn_requested):
    trace = Conversation().start("slow", sessionId="s").ask("slow", "slow", end=True).wait(1)
    trace.start("turn", sessionId="s").ask("turn", "turn", end=True).head("turn").wait(1)
    trace.answer("", "turn", end=True).wait(1).head("slow").answer("done", "slow", end=True)
    async with open_replay(tmp_path, trace) as runtime:
        slow = await runtime.start(URL, session_id="t")
        await slow.send("slow", end=True)
        await trio.sleep(4)
        assert slow.response.status is None
        if is_turn_requested:
            await runtime.request(URL, "turn", session_id="t")
        assert (await slow.finished()).body == b"done"
        assert round(trio.current_time()) == (4 if is_turn_requested else 8)


@pytest.mark.parametrize("transport", ["http", "websocket"])
def test_loading_normalizes_each_history_item_once(tmp_path, monkeypatch, transport):
    trace, history = Conversation(), []
    if transport == "websocket":
        trace.socket()
    for turn in range(50):
        history.append({"role": "user", "content": f"turn {turn}"})
        if transport == "http":
            trace.start().ask({"input": history}, end=True).head().answer("ok", end=True)
            history.append({"role": "assistant", "content": "ok"})
        else:
            previous = {"previous_response_id": f"resp_{turn - 1}"} if turn else {}
            trace.ask({"type": "response.create", "input": history[-1:], **previous})
            for event in make_response_events(["ok"], turn):
                trace.answer(event)
    items = []
    monkeypatch.setattr(
        "inferwire.handlers.replay._normalization.canonicalize_item", lambda x: items.append(x) or x
    )
    replay(write_conversation(tmp_path, trace))
    assert len(items) == 99
