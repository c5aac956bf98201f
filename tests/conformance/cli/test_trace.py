import functools
import itertools
import json
import tracemalloc

import pytest

from inferwire.traces.files import write_trace
from inferwire.traces.records import UNREADABLE, Record
from inferwire_conformance.timeline import formatting
from inferwire_conformance.timeline.summary import summarize_trace
from tests.support.browser import NARROW, fits_viewport, open_page
from tests.support.cli import inferwire
from tests.support.docs import ROOT
from tests.support.traces import Conversation, outline

SAMPLE = ROOT / "tests/samples/trace.jsonl"
MARKUP = '</span><img src=x onerror=alert(1)>"\x1b[2J\u202e\ud800'


run_trace = functools.partial(inferwire, "trace")


@pytest.fixture
def save_trace(tmp_path):
    def save(conversation):
        write_trace(tmp_path / "t.jsonl", conversation.records, overwrite=True)
        return tmp_path / "t.jsonl"

    return save


def read_summary(path):
    return json.loads(run_trace(path, "--json", "-").stdout)


def list_attempts(node):
    descendants = [attempt for child in node["children"] for attempt in list_attempts(child)]
    return node["attempts"] + descendants


def test_the_sample_gives_its_tree_and_totals():
    summary = read_summary(SAMPLE)
    assert (summary["format"], summary["version"]) == ("inferwire-trace-summary", 1)
    [session] = summary["sessions"]
    assert outline(session) == (
        "session(agent(invocation[2] subagent(invocation[1] invocation[1]) invocation[1]))"
    )
    assert [
        (a["status"], a["turn"], a["outcome"], a["first_byte"], a["seconds"], a["cancel_reason"])
        for a in list_attempts(session)
    ] == [
        (429, None, "failed", 0.123, 0.123, None),
        (200, None, "complete", 0.403, 1.204, None),
        (101, 1, "complete", 0.301, 0.902, None),
        (101, 2, "complete", 0.201, 0.502, None),
        (200, None, "cancelled", 0.353, 0.854, "runtime cancelled the request"),
    ]
    usage = {"input": 2050, "output": 120, "cached": 1000, "reasoning": 0, "cache_write": 0}
    assert summary["totals"]["usage"] == session["totals"]["usage"] == usage
    assert summary["breaches"] == summary["warnings"] == []


def test_each_broken_rule_names_its_side_its_lines_and_its_attempt(save_trace):
    conversation = Conversation().start("a").ask("", "a", end=True).ask("late", "a")
    conversation.start("b").ask("", "b", end=True).answer("", "b", end=True)
    path = save_trace(conversation)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\n\n", 4))
    result = run_trace(path)
    assert result.exit_code == 1
    assert "The runtime broke RUNTIME-4 (MUST)" in result.stdout
    assert "The provider broke RESP-2 (MUST)" in result.stdout
    summary = read_summary(path)
    assert [a["broken_rules"] for a in list_attempts(summary["sessions"][0])] == [
        ["RUNTIME-4"],
        ["RESP-2"],
    ]
    lines = path.read_text(encoding="utf-8").splitlines()
    end, late = summary["breaches"][0]["examples"][0]["lines"]
    assert '"end":true' in lines[end - 1]
    assert "late" in lines[late - 1]


def test_a_should_fails_only_when_strict(save_trace):
    conversation = Conversation()
    for request in "abcdefghijkl":
        conversation.start(request).head(request, statusText=None)
    path = save_trace(conversation)
    assert [run_trace(path).exit_code, run_trace(path, "--strict").exit_code] == [0, 1]
    assert run_trace(path, "-q").stdout.startswith("The provider broke RESP-8 (SHOULD)")
    [breach] = read_summary(path)["breaches"]
    assert (breach["count"], len(breach["examples"])) == (12, 10)


def test_a_missing_frame_is_attributed_to_its_attempt(save_trace):
    conversation = Conversation().start("a").wait(100).start("b")
    attempts = list_attempts(read_summary(save_trace(conversation))["sessions"][0])
    assert [(a["outcome"], a["broken_rules"]) for a in attempts] == [
        ("unfinished", ["RUNTIME-6"]),
        ("unfinished", []),
    ]


def test_notes_and_a_truncated_line_are_reported(save_trace):
    conversation = Conversation()
    conversation.records += [
        Record(0, "provider", "upstream", note="GET /"),
        Record(0, "runtime", "provider", note="too large to record"),
        Record(0, "provider", "runtime", note=UNREADABLE + "no JSON"),
    ]
    path = save_trace(conversation)
    path.write_bytes(path.read_bytes() + b'{"time":')
    summary = read_summary(path)
    assert [breach["rule"] for breach in summary["breaches"]] == ["LINK-1"]
    assert summary["warnings"] == [
        "Line 3, from the runtime's side: too large to record",
        "Line 5 is incomplete, and was skipped.",
    ]
    assert "holds no traffic" in run_trace(save_trace(Conversation())).stdout


def test_each_websocket_turn_has_its_own_outcome(save_trace):
    conversation = Conversation().socket("idle").socket().ask("1").ask("2").answer("plain")
    conversation.ask("3").answer({"type": "error"}).ask("4").answer({"type": "response.completed"})
    conversation.ask("", cancel=True, cancelReason="closed")
    conversation.start("refused", transport="websocket").head("refused", status=401)
    path = save_trace(conversation)
    assert [
        (a["turn"], a["outcome"]) for a in list_attempts(read_summary(path)["sessions"][0])
    ] == [
        (None, "unfinished"),
        (1, "unfinished"),
        (2, "complete"),
        (3, "failed"),
        (4, "complete"),
        (None, "failed"),
    ]
    assert "later: closed" in run_trace(path).stdout


def test_unknown_cyclic_and_deeply_nested_parents(save_trace):
    conversation = Conversation().start("1", sessionId="unseen", agentId="b", parentAgentId="a")
    conversation.start("2", sessionId="circle", agentId="a", parentAgentId="b")
    conversation.start("3", sessionId="circle", agentId="b", parentAgentId="a")
    for n in range(400):
        conversation.start(f"n{n}", sessionId="chain", agentId=f"{n + 1}", parentAgentId=f"{n}")
    unseen, circle, chain = read_summary(save_trace(conversation))["sessions"]
    assert outline(unseen) == "session(agent(subagent(invocation[1])))"
    assert [len(list_attempts(circle)), len(list_attempts(chain))] == [2, 400]


def test_memory_does_not_grow_with_the_bodies(save_trace):
    conversation = Conversation()
    for request in map(str, range(200)):
        conversation.start(request).ask("x" * 100_000, request, end=True).head(request)
        conversation.answer("y" * 100_000, request, end=True)
    path = save_trace(conversation)
    tracemalloc.start()
    try:
        assert summarize_trace(path).totals.response_bytes == 20_000_000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_usage_error_is_one_line_and_changes_no_file(save_trace, tmp_path):
    path = save_trace(Conversation().start())
    before = path.read_bytes()
    assert run_trace(path, "--json", path).exit_code == 2
    assert path.read_bytes() == before
    missing = run_trace(tmp_path / "missing")
    assert (missing.exit_code, missing.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            [*map(formatting.format_duration, (0.00123, 0.9996, 61, 3600))],
            "1.2 ms,1.0 s,61.0 s,60 min 0 s",
        ),
        (
            [*map(formatting.format_size, (999, 1000, 999_999, 2 * 10**9))],
            "999 B,1.0 kB,1.0 MB,2.0 GB",
        ),
    ],
)
def test_number_formats(text, expected):
    assert ",".join(text) == expected


def make_markup_conversation():
    names = ["sessionId", "agentId", "parentAgentId", "agentInvocationId", "interactionType"]
    fields = dict.fromkeys([*names, "method"], MARKUP)
    conversation = Conversation().start(MARKUP, url=f"http://me:hunter2@h/{MARKUP * 9}", **fields)
    conversation.head(MARKUP, **{MARKUP: 1}).answer("", MARKUP, error={"message": MARKUP})
    conversation.records.append(Record(1, "runtime", "provider", note=MARKUP))
    return conversation


def test_untrusted_text_is_escaped_on_a_terminal(save_trace):
    output = run_trace(save_trace(make_markup_conversation())).stdout
    assert "\\x1b[2J\\u202e" in output
    assert all(line.isprintable() for line in output.split("\n"))


def test_untrusted_text_is_escaped_on_the_page(save_trace, tmp_path):
    run_trace(save_trace(make_markup_conversation()), "--html", tmp_path / "new" / "t.html")
    with open_page(tmp_path / "new" / "t.html") as page:
        page.click(".attempt .label")
        assert page.locator("img").count() == 0
        assert "<img src=x" in page.inner_text("dl")
        assert "hunter2" not in page.content()
        assert fits_viewport(page, NARROW)
        page.click("a.badge")
        assert "The provider broke RESP-8" in page.inner_text(":target")


def test_a_long_trace_opens_row_by_row(save_trace, tmp_path):
    conversation = Conversation()
    for number in range(600):
        conversation.start(
            f"{number}", sessionId=f"s{number % 2}", agentInvocationId=f"i{number % 20}"
        )
    run_trace(save_trace(conversation), "--html", tmp_path / "t.html")
    with open_page(tmp_path / "t.html") as page:
        assert page.locator(".attempt").count() == 0
        for kind in ("session", "agent", "invocation"):
            page.click(f".{kind} > summary")
        page.wait_for_selector(".attempt")
        assert page.locator(".attempt:visible").count() == 30


def test_the_timeline_in_a_browser(tmp_path):
    run_trace(SAMPLE, "--html", tmp_path / "t.html")
    with open_page(tmp_path / "t.html", scheme="dark") as page:
        bars = [bar.bounding_box() for bar in page.locator(".attempt .bar").all()]
        assert len(bars) == 5
        for bar, later in itertools.pairwise(bars):
            assert bar["x"] + bar["width"] < later["x"]
        assert bars[1]["width"] / bars[3]["width"] == pytest.approx(1.204 / 0.502, rel=0.02)
        [pause] = page.locator(".pauses .pause").all()
        assert pause.get_attribute("title") == "A pause of 40.0 s"
        assert pause.bounding_box()["width"] < bars[1]["width"]

        page.locator(".attempt .label").nth(1).click()
        assert "1,200 in (1,000 cached), 80 out" in page.inner_text(".attempt[open] dl")
        page.click(".subagent > summary")
        assert page.locator(".attempt:visible").count() == 3
        page.check("#only-troubled")
        assert page.locator(".attempt .badge:visible").all_inner_texts() == [
            "429 failed",
            "200 cancelled",
        ]
        assert fits_viewport(page, NARROW)
