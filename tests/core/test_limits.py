"""Each limit, at its value and just above it."""

import json

import attrs
import pytest

from inferwire import core
from inferwire.core import Limits, RemoteProtocolError, RequestState
from tests.core.scripted_runtime import (
    ACCEPTED,
    CHUNK,
    CHUNK_OVERHEAD,
    CODECS,
    URL,
    ScriptedLifecycle,
    decode_messages,
    read_all,
)

MIB = 2**20


def test_the_defaults():
    assert attrs.asdict(Limits()) == {
        "frame_bytes": 128 * MIB,
        "json_depth": 256,
        "head_bytes": 512 * 1024,
        "open_exchanges": 10_000,
        "finished_ids": 10_000,
        "early_ids": 1_000,
        "request_bytes": 128 * MIB,
        "total_request_bytes": 1024 * MIB,
        "response_bytes": MIB,
    }


@pytest.mark.parametrize("kind", [Limits, core.Codec])
def test_settings_must_be_named(kind):
    with pytest.raises(TypeError, match="positional"):
        kind(1)


@pytest.mark.parametrize("value", [0, -1, float("nan")])
def test_a_limit_must_be_above_zero(value):
    with pytest.raises(ValueError, match=r"^the limit early_ids must be above zero"):
        Limits(early_ids=value)


def get_error_reply(body, codec=None, **limits):
    connection = core.Connection(Limits(**limits), codec)
    connection.receive_data(core.encode_frame(body))
    [reply] = decode_messages(connection.data_to_send())
    return reply.get("error")


def test_frame_bytes():
    body = json.dumps({"id": 1, "method": CHUNK, "params": {"requestId": "a", "data": ""}}).encode()
    assert get_error_reply(body, frame_bytes=len(body)) is None
    assert get_error_reply(body, frame_bytes=len(body) - 1) == {
        "code": -32600,
        "message": f"a frame exceeds the limit frame_bytes={len(body) - 1}",
    }


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
@pytest.mark.parametrize(("opener", "closer"), [(b"[", b"]"), (b'{"":', b"}")])
def test_json_depth(codec, opener, closer):
    def make_nested_call(depth):
        call = b'{"id":1,"method":"%b","params":{"requestId":"a","data":"","x":%b0%b}}'
        return call % (CHUNK.encode(), opener * (depth - 2), closer * (depth - 2))

    too_deep = {"code": -32700, "message": "a frame exceeds the limit json_depth=256"}
    assert get_error_reply(make_nested_call(256), codec) is None
    assert get_error_reply(make_nested_call(257), codec) == too_deep
    assert get_error_reply(make_nested_call(500_000), codec) == too_deep


def test_json_depth_in_the_shortest_frame_that_can_pass_it():
    assert "json_depth" in get_error_reply(b"[[[[]]]]", json_depth=3)["message"]


def test_head_bytes():
    provider = ScriptedLifecycle(head_bytes=len(URL) + 10)
    provider.open_exchange(headers={"ab": ["cde", "fgh"]})
    with pytest.raises(RemoteProtocolError):
        provider.receive_start("b", headers={"ab": ["cde", "fghi"]})
    assert provider.take_error_response() == (
        400,
        "the request's head exceeds the limit head_bytes=29",
    )


def test_open_exchanges():
    provider = ScriptedLifecycle(open_exchanges=2)
    provider.open_exchange("a")
    second = provider.open_exchange("b")
    with pytest.raises(RemoteProtocolError):
        provider.receive_start("c")
    assert provider.take_error_response() == (
        503,
        "the provider exceeds the limit open_exchanges=2",
    )
    second.fail("make room")
    provider.drain_frames()
    assert provider.open_exchange("c").request.request_id == "c"


def test_refusals_that_are_never_acknowledged_are_bounded():
    provider = ScriptedLifecycle(open_exchanges=2, finished_ids=3)
    first = provider.open_exchange("a")
    provider.open_exchange("b")
    for request_id in "cdefg":
        with pytest.raises(RemoteProtocolError, match=r"^the provider exceeds .* open_exchanges=2"):
            provider.receive_start(request_id)
    provider.receive_chunk("late", "g")
    assert {params["requestId"] for params in provider.drain_frames()} == set("cde")
    first.fail("make room")
    provider.drain_frames()
    assert provider.open_exchange("g").read() is RequestState.OPEN


def test_calls_of_replaced_exchanges_are_bounded():
    provider = ScriptedLifecycle(open_exchanges=1, finished_ids=2)
    unanswered = []
    for _ in range(3):
        provider.receive_start()
        provider.receive_chunk(cancel=True)
        unanswered += provider.calls()
    with pytest.raises(RemoteProtocolError, match="open_exchanges"):
        provider.receive_start()
    provider.acknowledge(unanswered[0], ACCEPTED)
    assert provider.receive_start() == {}


def test_finished_ids():
    provider = ScriptedLifecycle(finished_ids=2)
    for request_id in "abc":
        provider.open_exchange(request_id).fail("done")
        provider.drain_frames()
    for request_id in "abc":
        provider.receive_chunk("stray", request_id)
    # The oldest id was forgotten, so its chunk counts as an early one.
    assert [len(read_all(provider.open_exchange(request_id))[0]) for request_id in "abc"] == [
        1,
        0,
        0,
    ]


def test_an_id_that_is_used_again_is_remembered_afresh():
    provider = ScriptedLifecycle(finished_ids=2)
    for request_id in "abac":
        provider.open_exchange(request_id).fail("done")
        provider.drain_frames()
    provider.receive_chunk("late")
    assert provider.open_exchange().read() is RequestState.OPEN


def test_early_ids():
    provider = ScriptedLifecycle(early_ids=2)
    for request_id in "abc":
        provider.receive_chunk("x", request_id)
    provider.receive_chunk("more", "a")  # Kept, it would push out another.
    assert [provider.open_exchange(request_id).read().data for request_id in "bc"] == [b"x", b"x"]
    with pytest.raises(RemoteProtocolError, match=r"before its start.*early_ids"):
        provider.receive_start("a")


def test_early_chunks_share_one_limit_and_their_ids_count():
    provider = ScriptedLifecycle(request_bytes=2 * (CHUNK_OVERHEAD + 1 + 10))
    provider.receive_chunk("x" * 10, "a")
    provider.receive_chunk("x" * 10, "b")
    assert [provider.open_exchange(request_id).read().data for request_id in "ab"] == [
        b"x" * 10
    ] * 2
    provider.receive_chunk("x" * 10, "c")
    provider.receive_chunk("x" * 11, "d")
    assert provider.open_exchange("d").read().data == b"x" * 11
    with pytest.raises(RemoteProtocolError, match="request_bytes"):
        provider.receive_start("c")


def test_request_bytes():
    provider = ScriptedLifecycle(request_bytes=2 * CHUNK_OVERHEAD + 10)
    exchange = provider.open_exchange()
    for _ in range(3):  # Reading makes room, so a body may be longer than the limit.
        provider.receive_chunk("x" * 5)
        provider.receive_chunk("x" * 5)
        assert exchange.read().data == b"x" * 10
    provider.receive_chunk("x" * 5)
    with pytest.raises(RemoteProtocolError):
        provider.receive_chunk("x" * 6)
    assert provider.take_error_response() == (
        400,
        "the request exceeds the limit request_bytes=138",
    )


def test_empty_messages_and_their_invocation_ids_count():
    provider = ScriptedLifecycle(request_bytes=CHUNK_OVERHEAD + 3)
    exchange = provider.open_exchange(transport="websocket")
    provider.receive_chunk(agentInvocationId="123")
    exchange.read()
    with pytest.raises(RemoteProtocolError, match="request_bytes"):
        provider.receive_chunk(agentInvocationId="1234")


def test_the_reason_of_an_early_cancel_counts():
    provider = ScriptedLifecycle(request_bytes=CHUNK_OVERHEAD + 4)
    provider.receive_chunk(cancel=True, cancelReason="1234")
    with pytest.raises(RemoteProtocolError, match="request_bytes"):
        provider.receive_start()


def test_total_request_bytes():
    provider = ScriptedLifecycle(total_request_bytes=2 * CHUNK_OVERHEAD + 10)
    first, _, _ = (provider.open_exchange(request_id) for request_id in "abc")
    provider.receive_chunk("x" * 5, "a")
    provider.receive_chunk("x" * 5, "b")
    first.read()
    with pytest.raises(RemoteProtocolError):
        provider.receive_chunk("x" * 6, "c")
    assert provider.take_error_response() == (
        503,
        "the provider exceeds the limit total_request_bytes=138",
    )
    provider.receive_chunk("", "b", cancel=True)
    provider.receive_chunk("x" * (CHUNK_OVERHEAD + 10), "a")
    assert len(first.read().data) == CHUNK_OVERHEAD + 10


def test_chunks_that_are_kept_count_against_the_total_alone():
    provider = ScriptedLifecycle(
        request_bytes=CHUNK_OVERHEAD + 1, total_request_bytes=2 * (CHUNK_OVERHEAD + 1)
    )
    for request_id in "ab":  # The first one's ending frees all that it kept.
        exchange = provider.open_exchange(request_id)
        for _ in range(2):
            provider.receive_chunk("x", request_id)
            assert exchange.read(keep=True).data == b"x"
        with pytest.raises(RemoteProtocolError, match="total_request_bytes"):
            provider.receive_chunk("x", request_id)
        provider.events()


def test_early_chunks_above_the_total_fail_without_an_opened_event():
    provider = ScriptedLifecycle(total_request_bytes=CHUNK_OVERHEAD)
    provider.receive_chunk("x")
    provider.receive_start()
    assert (provider.events(), provider.take_error_response()[0]) == ([], 503)


@pytest.mark.parametrize(("size", "full"), [(35, False), (36, True)])
def test_response_bytes_tells_a_writer_to_wait(size, full):
    provider = ScriptedLifecycle(response_bytes=CHUNK_OVERHEAD + 36)
    exchange = provider.open_streaming()
    for _ in range(100):  # The count must not drift.
        exchange.send(b"x" * size)
        assert exchange.full is full
        provider.drain_frames()


def test_response_bytes_bounds_a_frame():
    provider = ScriptedLifecycle(response_bytes=4)
    exchange = provider.open_streaming()
    for data in "ab", "cd", "e", "fghijklmn", "o":
        exchange.send(data)
    exchange.end()
    sent = [(params["data"], "end" in params) for params in provider.drain_frames()]
    assert sent == [("abcd", False), ("e", False), ("fghi", False), ("jklm", False), ("no", True)]


def test_the_total_does_not_drift():
    provider = ScriptedLifecycle(total_request_bytes=CHUNK_OVERHEAD + 1)
    for _ in range(3):
        provider.open_exchange()
        with pytest.raises(RemoteProtocolError, match="total_request_bytes"):
            provider.receive_chunk("xx")
        provider.drain_frames()
        provider.events()
    provider.open_exchange()
    assert provider.receive_chunk("x") == {}


def test_a_merged_chunk_that_is_kept_counts_as_one():
    provider = ScriptedLifecycle(total_request_bytes=2 * CHUNK_OVERHEAD + 3)
    exchange = provider.open_exchange()
    provider.receive_chunk("x")
    provider.receive_chunk("y")
    assert exchange.read(keep=True).data == b"xy"
    provider.receive_chunk("z")
    exchange.read()
    with pytest.raises(RemoteProtocolError, match="total_request_bytes"):
        provider.receive_chunk("zz")


def test_a_body_with_a_hole_is_never_served_however_many_ids_were_lost():
    provider = ScriptedLifecycle(early_ids=10, finished_ids=100)
    for index in range(1110):
        provider.receive_chunk("lost", str(index))
    statuses = []
    for index in range(0, 1100, 10):
        provider.receive_chunk("the rest", str(index), end=True)
        with pytest.raises(RemoteProtocolError, match="before its start"):
            provider.receive_start(str(index))
        statuses.append(provider.take_error_response()[0])
    assert (statuses[0], statuses[-1], provider.events()) == (503, 400, [])
    for index in range(500):  # A false positive has a probability of 1e-13.
        provider.open_exchange(f"innocent {index}")


def test_an_exchange_is_still_full_if_exactly_response_bytes_remain():
    provider = ScriptedLifecycle(response_bytes=CHUNK_OVERHEAD + 1)
    exchange = provider.open_streaming(status=101, transport="websocket")
    exchange.send("a")
    exchange.send("b")
    provider.calls()
    assert exchange.full
