import base64
import json
import weakref

import pytest

from inferwire import core
from inferwire.core import Aborted, Cause, Connection, Notification, Reply, Violation
from tests.core.scripted_runtime import (
    CHUNK,
    CODECS,
    START,
    decode_messages,
    make_chunk_params,
    make_frame,
    make_start_params,
)


@pytest.fixture
def connection():
    return Connection()


def send_message(connection, **message):
    connection.receive_data(make_frame(**message))
    return decode_messages(connection.data_to_send())


def open_exchange(connection):
    send_message(connection, id="start", method=START, params=make_start_params())
    [event] = connection.events()
    return event.exchange


@pytest.mark.parametrize(
    ("result", "version"), [({"version": "1"}, "1"), ({"version": 1}, None), (None, None)]
)
def test_registering_reports_the_runtime_version(connection, result, version):
    connection.register()
    send_message(connection, id=1, result=result)
    send_message(connection, id=2, result={"success": True})
    assert connection.events() == [core.Registered(version)]


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ({"error": {"code": -32002}}, "set COPILOT_CONNECTION_TOKEN"),
        ({"error": {"code": -32003}}, "unset COPILOT_CONNECTION_TOKEN"),
        ({"error": {"code": -32601}}, "upgrade it"),
        ({"error": {"message": "Cannot … while sessions are active"}}, "before the first session"),
        ({"error": {"message": "… is already the LLM inference provider."}}, "has a provider"),
        ({"error": {"message": "novel"}}, "refused this provider: novel"),
        ({"error": "bare"}, "refused this provider: bare"),
        ({"result": {"success": 1}}, "did not report success"),
        ({"result": None}, "did not report success"),
    ],
)
def test_a_failed_registration_says_what_to_do(connection, reply, advice):
    connection.register()
    send_message(connection, id=1, result={})
    send_message(connection, id=2, **reply)
    [failure] = connection.events()
    assert advice in failure.message


def test_the_application_makes_calls_of_its_own():
    connection = Connection(first_call_id=7)
    assert [connection.call("ping"), connection.call("list", [])] == [7, 8]
    assert decode_messages(connection.data_to_send()) == [
        {"jsonrpc": "2.0", "id": 7, "method": "ping", "params": {}},
        {"jsonrpc": "2.0", "id": 8, "method": "list", "params": []},
    ]
    send_message(connection, id=8, error={"code": 1})
    send_message(connection, id=7, result="pong")
    assert send_message(connection, id=7, result="again") == []
    assert connection.events() == [Reply(8, None, {"code": 1}), Reply(7, "pong")]


def test_events_of_both_layers_keep_their_order(connection):
    send_message(connection, method=START, params=make_start_params())
    send_message(connection, method="note", params=[1])
    send_message(connection, method=CHUNK, params=make_chunk_params(cancel=True))
    first, *rest = connection.events()
    assert rest == [Notification("note", [1]), Aborted(first.exchange, Cause.CANCELLED)]
    assert connection.events() == []


def test_a_frame_sent_as_a_notification_gets_no_reply(connection):
    assert send_message(connection, method=CHUNK, params=make_chunk_params()) == []
    assert send_message(connection, method=CHUNK) == []
    assert connection.events() == [Violation("params must be an object")]


@pytest.mark.parametrize("call_id", [0, -1, "", 1.5, None, 2**70])
def test_a_call_id_is_sent_back_as_it_came(call_id):
    assert send_message(Connection(), id=call_id, method=CHUNK, params=make_chunk_params()) == [
        {"jsonrpc": "2.0", "id": call_id, "result": {}}
    ]


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (b'{"id":true,"result":1}', "a JSON-RPC message"),
        (b'{"id":[],"result":1}', "a JSON-RPC message"),
        (b'{"id":1e999,"method":"m"}', "a JSON-RPC message"),
        (b'{"id":1,"method":null,"result":1}', "a JSON-RPC message"),
        (b'{"id":1}', "a JSON-RPC message"),
        (b'{"method":"%b",' % START.encode(), "valid JSON in UTF-8"),
        (b'{"id":1,"result":Infinity}', "valid JSON in UTF-8"),
        (b'\xef\xbb\xbf{"id":1,"result":1}', "valid JSON in UTF-8"),
        (b'{"id":1,"result":"\xed\xa0\x80"}', "valid JSON in UTF-8"),
        (b'{"id":1,"method":"other","params":{"requestId":"a"}', "valid JSON in UTF-8"),
        (b'{"method":"%b","params":{"requestId":1}' % START.encode(), "valid JSON in UTF-8"),
        (b'{"method":"%b","params":{"requestId":"\\x"}}' % START.encode(), "valid JSON in UTF-8"),
    ],
)
def test_an_unreadable_frame_that_names_no_request_gets_only_an_error(codec, body, fault):
    connection = Connection(codec=codec)
    connection.receive_data(core.encode_frame(body))
    [answer] = decode_messages(connection.data_to_send())
    assert (answer["id"], answer["error"]["message"]) == (None, f"a frame is not {fault}")
    assert connection.events() == [Violation(f"a frame is not {fault}")]


def test_a_frame_that_is_both_deep_and_broken_gets_one_answer_from_both_codecs():
    def get_events(codec):
        connection = Connection(codec=codec)
        connection.receive_data(core.encode_frame(b'["\1",' + b"[" * 2000))
        return connection.events()

    assert get_events(CODECS["fast"]) == get_events(CODECS["standard"])


@pytest.mark.parametrize("call_id", [-12, "c"])
@pytest.mark.parametrize("sort_keys", [False, True])
def test_an_oversize_frame_is_traced_to_its_request(call_id, sort_keys):
    decoy = ',"requestId":"decoy","id":0' * 1000
    params = make_start_params('"é\\', headers={"x": [decoy]})
    body = json.dumps({"id": call_id, "method": START, "params": params}, sort_keys=sort_keys)
    connection = Connection(core.Limits(frame_bytes=1000))
    connection.receive_data(core.encode_frame(body.encode()))
    error, head = decode_messages(connection.data_to_send())
    assert (error["id"], head["params"]["requestId"]) == (call_id, '"é\\')
    [body] = send_message(connection, id=head["id"], result={"accepted": True})
    assert "frame_bytes=1000" in body["params"]["data"]


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
def test_an_id_with_an_unpaired_surrogate_is_sent_back_exactly(codec):
    connection = Connection(codec=codec)
    _, head = send_message(connection, id=1, method=START, params={"requestId": "\ud800"})
    assert head["params"]["requestId"] == "\ud800"


def test_the_codec_that_is_passed_in_does_the_work():
    codec = core.Codec(
        loads=lambda text: json.loads(text.replace(b"POST", b"PUT")),
        dumps=lambda value: json.dumps(value).replace("requestId", "dumped").encode(),
        b64decode=lambda text: b"own",
        b64encode=lambda data: "own",
    )
    connection = Connection(codec=codec)
    exchange = open_exchange(connection)
    exchange.start(200)
    exchange.send(b"\xff")
    send_message(connection, method=CHUNK, params=make_chunk_params("QUJD", binary=True))
    [chunk] = send_message(connection, id=1, result={})
    assert (exchange.request.method, exchange.read().data) == ("PUT", b"own")
    assert chunk["params"] == {"dumped": "a", "data": "own", "binary": True}


def test_json_goes_out_compact_and_valid(connection):
    connection.call("m", [1, 2])
    with pytest.raises(ValueError, match="JSON"):
        connection.call("method", float("nan"))
    assert connection.data_to_send() == core.encode_frame(
        b'{"jsonrpc":"2.0","id":1,"method":"m","params":[1,2]}'
    )


def test_a_failed_call_gives_its_message_as_the_reason(connection):
    exchange = open_exchange(connection)
    exchange.start(200)
    connection.data_to_send()
    send_message(connection, id=1, error={"message": "boom"})
    assert connection.events() == [Aborted(exchange, Cause.FAULT, "boom")]


def test_the_observer_sees_both_directions():
    observed = []
    open_exchange(Connection(observer=lambda *arguments: observed.append(arguments)))
    assert [(outgoing, m.get("method")) for outgoing, m, _ in observed] == [
        (False, START),
        (True, None),
    ]
    assert all(json.loads(body) == message for _, message, body in observed)


def test_shutting_down_is_over_when_the_last_frame_is_acknowledged(connection):
    open_exchange(connection)
    connection.shut_down()
    connection.data_to_send()
    send_message(connection, id=1, result={})
    assert not connection.idle
    send_message(connection, id=2, result={})
    assert connection.idle


def test_a_broken_header_closes_after_the_frames_before_it(connection):
    exchange = open_exchange(connection)
    with pytest.raises(core.FramingError):
        connection.receive_data(make_frame(method="note") + b"junk\r\n\r\n")
    assert connection.events() == [Notification("note", None), Aborted(exchange, Cause.LINK_LOST)]


def test_a_closed_connection_ignores_input_and_sends_nothing(connection):
    connection.close()
    connection.call("ping")
    connection.receive_data(make_frame(method="note") + b"junk\r\n\r\n")
    assert (connection.data_to_send(), connection.events()) == (b"", [])


@pytest.mark.parametrize("member", ["result", "error"])
def test_a_reply_that_exceeds_a_limit_fails_its_call(member):
    connection = Connection(core.Limits(frame_bytes=100))
    connection.call("first")
    connection.call("second")
    send_message(connection, **{member: {"id": 1, member: "x" * 100}})
    send_message(connection, id=2, **{member: "x" * 100})
    problem = {"code": -32600, "message": "a frame exceeds the limit frame_bytes=100"}
    violation = Violation(problem["message"])
    assert connection.events() == [violation, Reply(2, error=problem), violation]


def test_frames_behind_an_unreadable_one_are_read(connection):
    connection.receive_data(core.encode_frame(b"{") + make_frame(method="note"))
    assert connection.events()[1:] == [Notification("note", None)]


def test_without_a_token_none_is_sent(connection):
    connection.register()
    assert decode_messages(connection.data_to_send())[0]["params"] == {}


def test_a_closed_connection_releases_its_state(connection):
    exchange = open_exchange(connection)
    exchange.start(200)
    send_message(connection, method=CHUNK, params=make_chunk_params("early and never started", "b"))
    connection.close()
    connection.data_to_send()
    connection.events()
    alive = weakref.ref(exchange)
    del exchange
    assert alive() is None
    assert not connection._lifecycle._early_chunks.take_chunks("b")


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
def test_base64_of_every_length_is_decoded(codec):
    for data in map(bytes, range(20)):
        assert codec.decode_base64(base64.b64encode(data).decode()) == data


def test_registering_can_leave_connect_to_the_application(connection):
    connection.register(connect=False)
    [call] = decode_messages(connection.data_to_send())
    assert (call["method"], call["params"]) == ("llmInference.setProvider", {})
    send_message(connection, id=call["id"], result={"success": True})
    assert connection.events() == [core.Registered(None)]
