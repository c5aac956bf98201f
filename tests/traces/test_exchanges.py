import attrs

from inferwire.traces.exchanges import Grouper, group
from inferwire.traces.records import Record
from tests.support.traces import Conversation


def data(chunks):
    return [chunk.data for chunk in chunks]


def test_interleaved_exchanges_and_a_reused_id():
    conversation = Conversation().ask("early", "b").start("a", sessionId="s").start("b").start("a")
    conversation.ask("é", "a").ask(b"\xff", "a", end=True).ask("late", "a").head("b", status=404)
    conversation.head("a").head("a", status=500).wait(1).answer("x", "a").answer("y", "a", end=True)
    conversation.ask("late", "a").start("a")
    first, second, third = group(conversation.records)
    [turn] = first.turns
    assert (data(turn.request), data(turn.response)) == (["é".encode(), b"\xff"], [b"x", b"y"])
    assert (turn.request_bytes, turn.response_bytes) == (3, 2)
    assert (first.session_id, first.status, first.ending) == ("s", 200, "end")
    assert (first.started, turn.first_byte, first.ended) == (0.001, 1.01, 1.011)
    assert (second.status, second.ending, data(second.turns[0].request)) == (404, None, [b"early"])
    assert third.turns[0].request == []


def test_the_first_ending_stands():
    conversation = (
        Conversation().start("cancelled").start("dropped").start("error").start("rejected")
    )
    conversation.ask("junk", "cancelled", cancel=True, cancelReason="why").head(
        "cancelled", status=499
    )
    conversation.answer("[DONE]", "dropped", accepted=False).answer("", "dropped", end=True)
    conversation.answer("lost", "error", end=True, error={"message": "reset", "code": "c"})
    conversation.answer("x", "rejected").records.pop()
    conversation.say("runtime", id=5, error={"message": "no"})
    assert [
        (e.ending, e.status, e.cancel_reason or e.error, data(e.turns[0].response))
        for e in group(conversation.records)
    ] == [
        ("cancelled", None, "why", []),
        ("dropped", None, None, [b"[DONE]"]),
        ("error", None, "reset", []),
        ("error", None, "no", [b"x"]),
    ]


def test_each_websocket_message_begins_a_turn():
    conversation = Conversation().socket(agentInvocationId="first").answer("hello")
    conversation.ask("one").answer("").answer({"type": "response.completed"})
    conversation.ask(b"two", agentInvocationId="second").answer(b"\xff").ask("", end=True)
    [exchange] = group(conversation.records)
    assert data(exchange.initial_messages) == [b"hello"]
    assert [
        (turn.invocation_id, data(turn.request), [p.binary for p in turn.response])
        for turn in exchange.turns
    ] == [
        ("first", [b"one"], [False, False]),
        ("second", [b"two"], [True]),
    ]


def test_malformed_frames_are_skipped():
    conversation = Conversation().start(headers={"a": ["b"]}).ask("abc").ask("!", binary=True)
    conversation.head(status="200", headers=None).answer(7).answer("de").answer("", error=1)
    conversation.say("runtime", method=[], params={"requestId": {}})
    grouper = Grouper()
    for record in [Record(0, "provider", "upstream", note="GET /"), *conversation.records]:
        grouper.observe(record)
    [exchange] = grouper.exchanges
    [turn] = exchange.turns
    assert (exchange.status, data(turn.request), data(turn.response)) == (None, [b"abc"], [b"de"])
    assert (turn.request_bytes, turn.response_bytes, exchange.ending) == (3, 2, "error")


def test_ids_are_scoped_to_a_runtime_and_a_gap_fails_its_open_exchanges():
    records = Conversation().start().head().answer("x").answer("y", end=True).records
    interleaved = [attrs.evolve(record, runtime=number) for record in records for number in (1, 2)]
    interleaved.insert(-4, Record(0, "provider", "runtime", None, "gap", 2, {"gap": True}))
    assert [(e.runtime, e.ending, data(e.turns[0].response)) for e in group(interleaved)] == [
        (1, "end", [b"x", b"y"]),
        (2, "error", [b"x"]),
    ]
