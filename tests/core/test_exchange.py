"""What the vectors leave out, because it belongs to this interface and not to the protocol."""

import http
import tracemalloc

import attrs
import pytest

from inferwire import core
from inferwire.core import Aborted, Cause, Readable, RequestState, Writable
from inferwire.core._frames import ResponseChunk, ResponseStart
from tests.core.scripted_runtime import (
    ACCEPTED,
    CHUNK,
    DECLINED,
    START,
    URL,
    ScriptedLifecycle,
    make_frame,
    make_start_params,
)


@pytest.fixture
def provider():
    return ScriptedLifecycle()


@pytest.fixture
def exchange(provider):
    return provider.open_exchange()


def test_a_reader_is_woken_once_and_only_if_it_waits(provider, exchange):
    provider.receive_chunk("unasked")
    assert provider.events() == []
    assert exchange.read() == core.RequestChunk(b"unasked")
    assert exchange.read() is RequestState.OPEN
    provider.receive_chunk("one")
    provider.receive_chunk("two", end=True)
    assert provider.events() == [Readable(exchange)]
    assert exchange.read() == core.RequestChunk(b"onetwo", end=True)
    assert exchange.read() is RequestState.COMPLETE
    provider.close()
    assert provider.events() == [Aborted(exchange, Cause.LINK_LOST)]


def test_a_waiting_reader_is_woken_by_the_end_of_the_response(provider):
    exchange = provider.open_streaming()
    exchange.read()
    exchange.end()
    assert provider.events() == [Readable(exchange)]
    assert exchange.read() is RequestState.ABORTED


def test_a_writer_is_woken_when_there_is_room_and_not_before():
    provider = ScriptedLifecycle(response_bytes=100)
    exchange = provider.open_streaming()
    exchange.send(b"x" * 100)
    exchange.send(b"x" * 100)
    [call] = provider.calls()
    assert (exchange.full, provider.events()) == (True, [])
    provider.acknowledge(call, ACCEPTED)
    provider.calls()
    assert (exchange.full, provider.events()) == (False, [Writable(exchange)])


def test_a_waiting_writer_is_woken_by_an_abort():
    provider = ScriptedLifecycle(response_bytes=1)
    exchange = provider.open_streaming()
    exchange.send(b"x")
    provider.receive_chunk(cancel=True, cancelReason="why")
    assert provider.events() == [Aborted(exchange, Cause.CANCELLED, "why"), Writable(exchange)]
    assert not exchange.full


def test_the_first_cancel_reason_is_kept(provider, exchange):
    assert (exchange.cancelled, exchange.cancel_reason) == (False, None)
    provider.receive_chunk(cancel=True, cancelReason="first")
    provider.receive_chunk(cancel=True, cancelReason="second")
    assert (exchange.cancelled, exchange.cancel_reason) == (True, "first")
    assert provider.drain_frames()[-1]["error"]["message"] == "the runtime cancelled the request"


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda e: e.start("200"), "status"),
        (lambda e: e.start(200.0), "status"),
        (lambda e: e.start(200, reason=b"OK"), "^reason must be str, got bytes"),
        (lambda e: e.start(200, {b"name": "value"}), "bytes"),
        (lambda e: e.start(200, {"name": b"value"}), "header name is not a string"),
        (lambda e: e.start(200, {"Name": "a\nb"}), "header name has a character"),
        (lambda e: e.start(200, {"name": "\ud800"}), "header name has a character"),
        (lambda e: e.start(200, {"a: b": ""}), "not an HTTP token"),
        (lambda e: e.fail(OSError("not text")), "^message must be str, got OSError"),
        (lambda e: e.fail("closed", 1006), "^code must be str, got int"),
        (lambda e: e.refuse(None), "^message must be str"),
        (lambda e: e.refuse("no", 4000), "status"),
        (lambda e: e.send("\ud800"), "surrogate"),
        (lambda e: e.send_message(""), "transport is not websocket"),
        (lambda e: e.send(b""), "cannot send data in response state WAITING"),
    ],
)
def test_misuse_is_refused_at_once_and_changes_nothing(provider, exchange, misuse, cause):
    with pytest.raises(core.LocalProtocolError, match=cause):
        misuse(exchange)
    assert provider.calls() == []
    exchange.refuse("still usable")
    assert provider.take_error_response() == (400, "still usable")


@pytest.mark.parametrize("status", [100, 999, http.HTTPStatus.OK])
def test_a_status_goes_out_as_a_plain_integer(provider, status):
    provider.open_exchange().start(status, {"A": "1", "b": ("2", "3"), "c": []}, "")
    [head] = provider.drain_frames()
    assert head == {"requestId": "a", "status": status, "headers": {"a": ["1"], "b": ["2", "3"]}}
    assert type(head["status"]) is int


def test_unpaired_surrogates_never_reach_the_runtime(provider, exchange):
    exchange.start(200, reason="r\ud800")
    exchange.fail("m\udc00", "c\ud800")
    head, chunk = provider.drain_frames()
    assert (head["statusText"], chunk["error"]) == ("r?", {"message": "m?", "code": "c?"})
    provider.open_exchange("b").refuse("é\ud800", 422)
    assert provider.take_error_response() == (422, "é?")


def test_data_of_another_type_is_a_local_error(provider):
    with pytest.raises(core.LocalProtocolError, match="data must be str or bytes"):
        provider.open_streaming().send(None)


def test_an_empty_message_is_still_an_error(provider):
    provider.open_streaming().fail("", "")
    assert provider.drain_frames()[0]["error"] == {"message": "", "code": ""}


def test_a_buffer_may_be_reused_once_it_is_sent(provider):
    exchange = provider.open_streaming(status=101, transport="websocket")
    buffer = bytearray(b"abc")
    exchange.send(buffer)
    buffer[:] = b"xyz"
    assert provider.drain_frames() == [{"requestId": "a", "data": "YWJj", "binary": True}]


def test_a_101_on_http_makes_no_messages(provider):
    exchange = provider.open_streaming(status=101)
    exchange.send("a")
    exchange.send("b")
    assert provider.drain_frames() == [{"requestId": "a", "data": "ab"}]


@pytest.mark.parametrize("result", [None, {}, {"accepted": 0}, {"accepted": None}, [False]])
def test_only_an_explicit_false_declines(provider, exchange, result):
    exchange.start(200)
    exchange.end()
    provider.acknowledge(*provider.calls(), result)
    assert provider.drain_frames() == [{"requestId": "a", "data": "", "end": True}]


def test_a_second_reply_to_a_call_is_ignored(provider, exchange):
    exchange.start(200)
    exchange.send("one")
    [head] = provider.calls()
    provider.acknowledge(head, ACCEPTED)
    [chunk] = provider.calls()
    exchange.send("two")
    provider.acknowledge(head, ACCEPTED)
    provider.acknowledge(head, DECLINED)
    provider.call_failed(head, "late")
    assert (provider.calls(), provider.events()) == ([], [])
    provider.call_failed(chunk, "boom")
    assert provider.events() == [Aborted(exchange, Cause.FAULT, "boom")]


def test_every_accepted_call_has_an_empty_result(provider):
    assert [
        provider.receive_chunk(),
        provider.receive_start(),
        provider.receive_chunk(end=True),
    ] == [{}, {}, {}]


@pytest.mark.parametrize(
    ("method", "params", "message"),
    [
        ("novel", {}, "method not found"),
        (START, [], "params must be an object"),
        (START, {}, "requestId must be a string"),
        (START, make_start_params(), "requestId is already in use"),
        (START, make_start_params("b", method="A B"), "method must be an HTTP token"),
        (START, make_start_params("b", url="http://"), "url must be an absolute"),
        (START, make_start_params("b", url="httpſ://a"), "url must be an absolute"),
        (START, make_start_params("b", url="http://a/\ud800"), "url must be an absolute"),
        (START, make_start_params("b", transport=""), "transport must be http or websocket"),
        (START, make_start_params("b", headers=None), "headers must be an object"),
        (START, make_start_params("b", headers={"a": "b"}), "headers must map each name to a list"),
        (START, make_start_params("b", headers={"X-Key": ["\n"]}), "the header x-key has a"),
        (CHUNK, {"requestId": "b", "data": "", "end": 1}, "end must be a boolean"),
        (CHUNK, {"requestId": "b", "data": "\udfff"}, "data has an unpaired surrogate"),
        (CHUNK, {"requestId": "b", "data": "=", "binary": True}, "data is not valid base64"),
        (CHUNK, {"requestId": "a", "data": ""}, "only a cancel may follow end"),
    ],
)
def test_an_error_names_its_cause(provider, method, params, message):
    provider.receive_start()
    provider.receive_chunk(end=True)
    with pytest.raises(core.RemoteProtocolError, match=f"^{message}"):
        provider.receive(method, params)


def test_nothing_starts_on_a_closed_link(provider):
    provider.close()
    with pytest.raises(core.RemoteProtocolError, match="the link is closed"):
        provider.receive_start()


def test_shutting_down_says_so(provider, exchange):
    provider.shut_down()
    assert provider.events() == [Aborted(exchange, Cause.SHUTDOWN, "the provider is shutting down")]
    assert provider.take_error_response() == (503, "the provider is shutting down")


def test_no_repr_shows_a_credential_or_a_body(provider):
    exchange = provider.open_exchange(
        url="https://model.test/?key=hush", headers={"x-key": ["hush"]}
    )
    provider.receive_chunk("hush")
    chunk = exchange.read()
    exchange.start(200, {"set-cookie": "hush"})
    shown = [exchange.request, chunk, *provider.calls(), core.Oversize(4, b"hush")]
    shown += [ResponseStart(200, {"set-cookie": ["hush"]}), ResponseChunk("hush")]
    assert "hush" not in repr(shown)


def test_a_request_cannot_be_changed():
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        ScriptedLifecycle().open_exchange().request.request_id = "b"


def test_a_finished_response_is_never_full():
    provider = ScriptedLifecycle(response_bytes=1)
    exchange = provider.open_streaming()
    exchange.send(b"x")
    exchange.end()
    assert (exchange.full, provider.events()) == (False, [Writable(exchange)])


def test_an_empty_chunk_of_a_body_is_not_queued(provider, exchange):
    provider.receive_chunk("")
    assert exchange.read() is RequestState.OPEN


def test_the_defaults_are_those_of_the_protocol():
    lifecycle = core.Lifecycle()
    lifecycle.receive(START, make_start_params(transport="http"))
    lifecycle.receive(START, make_start_params("b", transport="websocket"))
    lifecycle.receive(CHUNK, {"requestId": "b", "data": ""})
    plain, socket = (event.exchange for event in lifecycle.events())
    assert plain.request == core.RequestStart("a", "POST", URL, {})
    assert socket.read() == core.RequestChunk()
    lifecycle.receive(CHUNK, {"requestId": "b", "data": "/w==", "binary": True})
    assert socket.read() == core.RequestChunk(b"\xff", binary=True)
    plain.fail("why")
    [head] = lifecycle.calls()
    assert head.params == {"requestId": "a", "status": 502, "headers": {}}
    assert head in {head}  # A caller may use a call as a key.
    lifecycle.acknowledge(head, ACCEPTED)
    assert lifecycle.calls()[0].params["error"] == {"message": "why"}


def test_no_frame_of_a_cancelled_exchange_reaches_the_next_with_its_id(provider):
    provider.receive_start()
    provider.receive_chunk(cancel=True)
    provider.receive_start()
    assert provider.calls() == []


def test_an_abort_is_final(provider, exchange):
    provider.receive_chunk(end=True)
    provider.receive_chunk(cancel=True)
    assert exchange.read() is RequestState.ABORTED
    provider.receive_chunk("late")
    assert exchange.read() is RequestState.ABORTED
    provider.close()
    exchange.start(200)
    assert exchange.response_state is core.ResponseState.ABANDONED


def test_states_and_inputs_read_as_their_names():
    for member in [*core.RequestState, *core.ResponseState, *core.Input]:
        assert f"{member}" == member.name.lower()


@pytest.mark.parametrize("retryable", [True, False])
def test_finalize_sends_an_error_frame_after_the_head(provider, retryable):
    exchange = provider.open_streaming()
    assert (exchange.started, exchange.finished) == (True, False)
    exchange.finalize("why", "code", retryable=retryable)
    assert (exchange.started, exchange.finished) == (True, True)
    exchange.finalize("ignored", retryable=retryable)
    assert [frame["error"] for frame in provider.drain_frames()] == [
        {"message": "why", "code": "code"}
    ]


def test_finalize_before_the_head_refuses_only_what_is_not_retryable(provider, exchange):
    assert (exchange.started, exchange.finished) == (False, False)
    exchange.finalize("why", retryable=False)
    assert provider.take_error_response() == (400, "why")
    provider.open_exchange("b").finalize()
    head, chunk = provider.drain_frames()
    assert head["status"] == 502
    assert chunk["error"] == {"message": "the provider's handler did not end the response"}


def test_buffered_body_chunks_are_read_merged_up_to_64_kib(provider, exchange):
    for size in 2**15 - 64, 2**15 - 64, 2**15 - 64, 2**15 - 63, 2**16:
        provider.receive_chunk("x" * size)
    provider.receive_chunk("/w==", binary=True)
    provider.receive_chunk("y")
    provider.receive_chunk("z", end=True)
    sizes = [len(exchange.read().data) for _ in range(4)]
    assert sizes == [2**16 - 128, 2**15 - 64, 2**15 - 63, 2**16]
    assert exchange.read() == core.RequestChunk(b"\xffyz", binary=True, end=True)


@pytest.mark.parametrize("transport", core.Transport)
def test_an_idle_exchange_holds_no_payload(transport):
    connection = core.Connection()
    connection.receive_data(make_frame(method=START, params=make_start_params(transport=transport)))
    exchange = connection.events()[0].exchange
    exchange.start(101)
    connection.data_to_send()
    connection.receive_data(make_frame(id=1, result=ACCEPTED))
    frame = make_frame(method=CHUNK, params={"requestId": "a", "data": "x" * 10**6})
    tracemalloc.start()
    try:
        connection.receive_data(frame[:100])
        connection.receive_data(frame[100:])
        exchange.send(exchange.read().data)
        assert len(connection.data_to_send()) > 10**6
        connection.receive_data(make_frame(id=2, result=ACCEPTED))
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


def test_a_response_that_ends_before_its_head_says_so(provider):
    provider.open_exchange().ensure_ended()
    assert provider.drain_frames()[1]["error"] == {"message": "the response ended before its head"}
