"""Steps, the generator, payloads and the shrinker, with no provider."""

import pytest

from inferwire.errors import InferwireError
from inferwire_conformance.explorer import format_steps, generate_conversation, parse_steps
from inferwire_conformance.explorer.executor import WriteOptions
from inferwire_conformance.explorer.payloads import (
    PayloadGenerator,
    find_exchange_labels,
    get_required_byte_count,
)
from inferwire_conformance.explorer.shrinker import shrink_conversation
from inferwire_conformance.explorer.steps import (
    EXCHANGE_VERBS,
    LINK_VERBS,
    ConversationBuilder,
    append_closing_steps,
)

CONVERSATIONS = [generate_conversation(seed) for seed in range(200)]


def collect_verbs(conversations):
    return {step.verb for conversation in conversations for step in conversation}


def test_a_seed_always_gives_the_same_conversation():
    assert [generate_conversation(seed) for seed in range(200)] == CONVERSATIONS
    assert len(set(CONVERSATIONS)) > 190


def test_formatted_steps_parse_back():
    assert [
        parse_steps(format_steps(conversation)) for conversation in CONVERSATIONS
    ] == CONVERSATIONS


def test_a_default_run_uses_every_verb():
    assert collect_verbs(CONVERSATIONS) == {*EXCHANGE_VERBS, *LINK_VERBS}


def test_websocket_can_be_left_out():
    assert "websocket" not in collect_verbs(
        generate_conversation(seed, websocket=False) for seed in range(100)
    )


def test_a_concluded_conversation_is_legal_and_leaves_nothing_open():
    for steps in map(append_closing_steps, CONVERSATIONS):
        builder = ConversationBuilder(steps)
        assert builder.steps == steps
        for state in builder.progress.values():
            assert not state.holding
            assert state.abandoned or not state.upstream_open


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "at least one step"),
        ("http", "must begin with `link.` or a letter"),
        ("a.fly", "none of the verbs http, websocket"),
        ("a.http:1", "must have the form a.http$"),
        ("a.http a.send:text", r"a.send:<ascii\|text\|binary\|encoded>:<0 to 1000000>"),
        ("a.http a.send:text:-1", "must have the form"),
        ("a.http a.send:text:1000001", "must have the form"),
        ("a.http a.send:text:" + "9" * 5000, "must have the form"),
        ("a.send:text:1", "step 1, a.send:text:1, is not legal"),
        ("a.http a.chunked:200", "step 2"),
        ("a.http a.cancel a.end:text:0", "step 3"),
        ("a.websocket a.send:text:1", "step 2"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_steps_are_explained(text, message):
    with pytest.raises(InferwireError, match=message):
        parse_steps(text)


@pytest.mark.parametrize("kind", ["ascii", "text", "binary", "encoded"])
def test_payloads_are_continuous_and_labelled(kind):
    source, sizes = PayloadGenerator("q"), [0, 1, 2, 3, 53, 54, 55, 500]
    chunks = [source.generate_bytes(kind, size) for size in sizes]
    assert list(map(len, chunks)) == sizes
    assert b"".join(chunks) == PayloadGenerator("q").generate_bytes(kind, sum(sizes))
    assert find_exchange_labels(chunks[-1]) == {"q"}


@pytest.mark.parametrize(
    ("data", "length"),
    [(b"", 0), (b"a\xc3", 1), (b"a\xc3\xa9", 3), (b"\xf0\x9f\x98", 0), (b"\xf0\x9f\x98\x80", 4)],
)
def test_only_an_unfinished_character_may_be_held_back(data, length):
    assert get_required_byte_count(data) == length


def test_packets_add_up_to_the_data():
    write_options = WriteOptions()
    write_options.cut_count = 8
    for size in range(1, 200):
        packets = write_options.split(bytes(range(size)))
        assert b"".join(packets) == bytes(range(size))
        assert all(packets)
    assert len(packets) > 4


def test_shrinking_keeps_only_what_the_failure_needs():
    def cancels_large_message(steps):
        """When a large message is cancelled."""
        large = set()
        for step in steps:
            if step.verb == "fragments" and step.arguments[1] > 100:
                large.add(step.subject)
            if step.verb == "cancel" and step.subject in large:
                return True
        return False

    def find_first_failing(candidates):
        assert all(parse_steps(format_steps(candidate)) for candidate in candidates)
        return next(filter(cancels_large_message, candidates), None)

    failing = list(filter(cancels_large_message, map(generate_conversation, range(600))))
    assert failing
    for conversation in failing:
        shrunk = shrink_conversation(conversation, find_first_failing)
        assert [step.verb for step in shrunk] == ["websocket", "accept", "fragments", "cancel"]
        assert shrunk[2].arguments[0] == "ascii"
        assert 100 < shrunk[2].arguments[1] <= 128
